"""What devices and the coordinator must agree on."""
