"""The road network that the trip planner, map matching and the trace tasks share."""
