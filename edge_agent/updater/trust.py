"""Believes a catalog only as far as the board's trust root vouches for it. python-tuf does the checking."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from tuf.api.exceptions import DownloadError, DownloadHTTPError, RepositoryError
from tuf.ngclient import FetcherInterface, Updater

from fleet_core import release as r
from fleet_core.errors import ProtocolError

_PLACE = "catalog:/"


class _InMemory(FetcherInterface):
    def __init__(self, catalog: r.Catalog) -> None:
        self._files = catalog.files

    def _fetch(self, url: str) -> Iterator[bytes]:
        if (name := url.removeprefix(_PLACE)) not in self._files:
            raise DownloadHTTPError(f"it has no {name}", 404)
        return iter([self._files[name].encode()])


def verify(catalog: r.Catalog, trust_root: bytes, memory: Path) -> r.Index:
    """Raises ProtocolError if it is unsigned, altered, or older than one that the folder `memory` has seen."""
    memory.mkdir(parents=True, exist_ok=True)
    try:
        client = Updater(str(memory), _PLACE, str(memory), _PLACE, _InMemory(catalog), bootstrap=trust_root)
        if not (listed := client.get_targetinfo(r.INDEX)):
            raise RepositoryError("it lists no releases")
        return msgspec.json.decode(Path(client.download_target(listed)).read_bytes(), type=r.Index)
    except (RepositoryError, DownloadError, msgspec.MsgspecError) as error:
        raise ProtocolError(f"the catalog is not the newest that the release key signed: {error}") from None
