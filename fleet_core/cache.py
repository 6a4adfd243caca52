"""Where work that can be redone is kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("WAYSIDE_CACHE") or platformdirs.user_cache_path("wayside")) / name
