"""Scripts that run in the peers' own environment, .venv-peers, and print their figures as JSON."""
