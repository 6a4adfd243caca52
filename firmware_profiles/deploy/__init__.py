"""Installs the agent on a running unit, over SSH."""
