"""Real fleets on loopback, ours and Flower's, for the `rounds` and `scale` suites."""
