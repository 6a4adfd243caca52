"""The HTTPS API: its records, routes, description and client."""
