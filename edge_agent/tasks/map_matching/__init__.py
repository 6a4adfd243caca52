"""Task `map-matching`: from operators' sparse, noisy traces to the routes that people drove."""
