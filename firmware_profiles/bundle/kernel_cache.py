"""Lets an agent that cannot write to its slot use the kernels that were compiled there.

Numba ignores a cache folder that it cannot write to. This locator copies the slot's kernels to the user's own
cache, where they can also be replaced, as they must be when a card moves to a board with another processor.
"""

import shutil
from pathlib import Path

from numba.core.caching import UserWideCacheLocator


class SeededLocator(UserWideCacheLocator):
    def ensure_cache_path(self) -> None:
        super().ensure_cache_path()  # type: ignore[no-untyped-call]
        source, cache = Path(self._py_file), Path(self.get_cache_path())  # type: ignore[no-untyped-call]
        seeded, stamp = cache / f"{source.stem}.seeded", str(source.stat().st_mtime_ns)
        if not seeded.exists() or seeded.read_text() != stamp:
            for compiled in source.with_name("__pycache__").glob(f"{source.stem}.*.nb[ic]"):
                shutil.copyfile(compiled, cache / compiled.name)
            seeded.write_text(stamp)
