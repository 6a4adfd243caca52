"""The fleet's folder on the cloud host: settings, authority, keys and backups."""
