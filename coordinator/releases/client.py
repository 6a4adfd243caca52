"""The operator's side of the calls for releases."""

from collections.abc import Callable
from pathlib import Path

from coordinator.releases.depot import UPLOAD_BYTES, Heard, Holding
from fleet_core import release as r
from fleet_core.identity.https import Remote


def fetch_catalog(remote: Remote) -> r.Catalog | None:
    return remote.call("GET", r.CATALOG_PATH, r.News).catalog


def fetch_standings(remote: Remote) -> dict[str, Heard]:
    return remote.call("GET", r.STANDINGS_PATH, dict[str, Heard])


def send_catalog(remote: Remote, catalog: r.Catalog, bundle_named: Callable[[str], Path]) -> None:
    """First sends whatever the coordinator lacks of its bundles."""
    for digest in sorted(catalog.unverified_index.digests):
        holding = remote.call("GET", f"{r.BUNDLES_PATH}/{digest}/holding", Holding)
        if not holding.whole:
            _send_bundle(remote, digest, bundle_named(digest), holding.size_bytes)
    remote.call("PUT", r.CATALOG_PATH, r.News, catalog)


def _send_bundle(remote: Remote, digest: str, path: Path, held_bytes: int) -> None:
    total, step = path.stat().st_size, UPLOAD_BYTES
    with path.open("rb") as file:
        for offset in range(file.seek(min(held_bytes, total - 1)), total, step):
            place = f"{r.BUNDLES_PATH}/{digest}?offset={offset}&total={total}"
            remote.call("PUT", place, Holding, file.read(step))
