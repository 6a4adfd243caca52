"""The SQLite store: devices, jobs, models and the audit log."""
