"""The trip planner: OpenStreetMap and GTFS in, unranked options out. It keeps no requests."""
