"""Board profiles: what each kind of device can bear."""

from firmware_profiles.catalog import load_profile, profile_names

__all__ = ["load_profile", "profile_names"]
