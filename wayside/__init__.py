"""The front door: the command, the Python API, simulation and reports."""
