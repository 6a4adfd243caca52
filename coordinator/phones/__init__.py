"""Travellers' phones: their own port, how they enrol, and their way to the broker."""
