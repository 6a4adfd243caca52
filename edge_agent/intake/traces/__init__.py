"""The one reader of GPS traces: GeoLife folders, GPX files and tables."""
