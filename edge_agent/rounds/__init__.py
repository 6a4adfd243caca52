"""The device's part in jobs and rounds. No I/O."""
