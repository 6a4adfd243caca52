"""What each task makes of a device's records: examples to train on, and scores."""
