"""Routes on foot, by bicycle and by car."""
