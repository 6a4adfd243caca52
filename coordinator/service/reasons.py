"""Says in words why a device is not taking part, and why a job is not moving."""

from coordinator.phones.names import PHONES, is_phone
from coordinator.rounds.run import JobRun
from coordinator.service.core import Service
from coordinator.store.devices import DeviceRow
from fleet_core.job.spec import LEAST_COHORT, cohort_objection


def heard_at(service: Service, device: DeviceRow) -> float | None:
    traffic = service.door.traffic.get(device.name)
    return (traffic.heard_at if traffic else None) or device.heard_at


def absence(service: Service, device: DeviceRow) -> str | None:
    """Why it can be in no job at all."""
    now, heard = service.clock(), heard_at(service, device)
    if device.public_key is None:
        if device.token_sha256 is None:
            return "revoked by the operator"
        if now >= (device.token_expires_at or 0):
            return "not enrolled: its token has expired"
        return "not enrolled: its token has not been used"
    if heard is None:
        return "offline: enrolled, but its agent has never connected"
    if device.name not in service.jobs.fleet.online or now - heard > service.settings.offline_after_s:
        return f"offline: last heard {_span(now - heard)} ago"
    return None


def exclusion(service: Service, run: JobRun, name: str) -> str | None:
    """Why a device that is online is not taking part in this job. None if it is."""
    fleet, roster = service.jobs.fleet, run.roster
    if not fleet.aims_at(run, name):
        if fleet.is_worker(name):
            return "a worker, which opens sums and trains nothing"
        if is_phone(name):
            return f"the job is not tagged {PHONES}"
        return f"not tagged {' or '.join(sorted(run.tags))}"
    if name in run.declined:
        return f"declined: {run.declined[name]}"
    if run.finished:
        return "the job has ended"
    if name in run.referee.quarantined:
        return f"quarantined: {run.referee.quarantined[name]}"
    if service.door.fault:
        return "the coordinator is paused"
    if name not in run.holdings:
        return "fetching the model"
    if len(run.holdings) < LEAST_COHORT:
        return _too_few(run)
    if (least := run.holdings[name].least_cohort) > len(run.holdings):
        return f"too few devices: {cohort_objection(least)}"
    if name in roster.pool and _updates(run) < LEAST_COHORT:
        return f"too few devices: its update waits for {LEAST_COHORT - _updates(run)} more"
    status = fleet.statuses.get(name)
    reason = status.why_not.get(run.job_id) if status else None
    held_up = status and status.state == "paused" and reason  # as by heat, after it had asked to train
    if name in roster.pool or (
        not held_up and any(name in group for group in (roster.ready, roster.training, roster.had_turn))
    ):
        return None
    return f"gate shut: {reason or 'it has not asked to train'}"


def hold_up(service: Service, run: JobRun) -> str | None:
    if run.finished:
        return None
    if problems := service.health().problems:
        return problems[0]
    if len(run.holdings) < LEAST_COHORT:
        return _too_few(run)
    if run.roster.expected_back:
        return f"waiting for {len(run.roster.expected_back)} devices to reconnect"
    if not (run.roster.had_turn or run.promotions.trial) and _updates(run) < run.job.least_devices:
        needs = f"a cohort needs {run.job.least_devices}"
        return f"waiting for devices' gates to open: {_updates(run)} are ready, and {needs}"
    return None


def _updates(run: JobRun) -> int:
    return len(run.roster.ready) + len(run.roster.training) + len(run.roster.pool)


def _too_few(run: JobRun) -> str:
    declined = f" ({len(run.declined)} declined)" if run.declined else ""
    return f"too few devices: {len(run.holdings)} in the job{declined}, and a cohort needs {LEAST_COHORT}"


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
