"""The owner's policy, and the ledger of what the device has given away."""
