"""The mathematics of differential privacy that devices and the coordinator share."""
