"""What the operator, the coordinator and a device must agree on about releases of the agent."""

# The public keys that may sign releases. `wayside update init` leaves this file in the operator's fleet folder.
# It is copied from there to the settings folder of each board, /etc/wayside, where only root may change it.
TRUST_ROOT = "release-root.json"
# edge_agent/updater/launcher.py: the one file that is copied out of the first slot, to /opt/wayside.
LAUNCHER = "launcher.py"
