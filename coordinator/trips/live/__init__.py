"""What changes while the planner runs: traffic forecasts, road speeds and GTFS-Realtime."""
