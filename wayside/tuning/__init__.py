"""`wayside tune`: a search for a job's settings, and the comparison of the traffic models."""
