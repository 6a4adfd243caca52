"""Signs releases of the agent, on the operator's own machine."""
