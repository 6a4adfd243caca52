"""Decides what a device does about the releases on offer. It does no I/O and reads no clock."""

from dataclasses import dataclass

from edge_agent.updater.launcher import RESTARTED, UNREACHED, Boot
from fleet_core import release as r

ATTEMPTS = 3  # at a release whose failures may not be its own fault. Otherwise one
NOT_INSTALLED = "was not installed"
_PASSING = (RESTARTED, UNREACHED, NOT_INSTALLED)


@dataclass(frozen=True)
class Choice:
    state: str
    target: str | None = None
    detail: str = ""
    build: r.Build | None = None  # to install
    go_back: bool = False  # to the spare slot, as it is


def choose(index: r.Index, boot: Boot, device: str, platform: str) -> Choice:
    if boot.trial:
        return Choice("trial", boot.versions.get(boot.trial))
    running, spare = boot.versions[boot.active], boot.versions.get(boot.spare)
    withdrawn = running in index.withdrawn  # the operator's signature on this is the only way down
    if withdrawn and spare is not None and spare not in index.withdrawn:
        return Choice("trial", spare, f"{running} is withdrawn", go_back=True)
    setbacks = []
    for release in reversed(index.releases):
        if not release.is_for(device) or not (withdrawn or r.order(release.version) > r.order(running)):
            continue
        reasons = boot.failures.get(release.version, [])
        if not (build := release.build_for(platform)):
            setbacks.append(Choice("refused", release.version, f"it has no bundle for {platform}"))
        elif _spent(reasons, release.retries):
            setbacks.append(Choice("failed", release.version, reasons[-1]))
        else:
            return Choice(
                "downloading", release.version, f"before, it {reasons[-1]}" if reasons else "", build
            )
    if withdrawn:
        return Choice("waiting", running, "it is withdrawn, and there is no other release to go to")
    return setbacks[0] if setbacks else Choice("current")


def _spent(reasons: list[str], retries: int) -> bool:
    own_faults = sum(not reason.startswith(_PASSING) for reason in reasons)
    return own_faults > retries or len(reasons) >= ATTEMPTS + retries
