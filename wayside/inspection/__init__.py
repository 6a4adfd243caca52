"""What `wayside data inspect` shows: how the files were read, and the health of the readings."""
