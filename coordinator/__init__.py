"""On the cloud host: cohorts, trust, aggregation and promotion."""
