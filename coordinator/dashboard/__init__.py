"""The live dashboard: read-only pages, drawn on the coordinator from the API's records."""
