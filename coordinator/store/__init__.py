"""The store, in SQLite or PostgreSQL: devices, jobs, models and the audit log."""
