"""When a device trains, and how much: its resources against its profile, and events in its data."""
