"""Stores the agent's releases and serves them to enrolled devices. It holds no key that could sign one."""
