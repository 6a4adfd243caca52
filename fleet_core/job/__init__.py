"""The job: what a fleet trains, and how."""
