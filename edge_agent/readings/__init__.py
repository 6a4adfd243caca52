"""How live readings reach a device, and the store that keeps them."""
