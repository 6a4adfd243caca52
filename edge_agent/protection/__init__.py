"""Before a trace is shared: how easily it would be re-identified, and the lightest protection that is enough."""
