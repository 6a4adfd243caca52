"""The agent as a service: its settings, its stored jobs, its uplink, and the threads that tie them together."""
