"""The running coordinator: the rounds' state machine, joined to the store, the broker and the API."""
