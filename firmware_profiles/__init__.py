"""Board profiles: what each kind of device can bear."""
