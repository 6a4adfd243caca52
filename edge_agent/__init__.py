"""On the device: data intake, tasks, training and its part in each round."""
