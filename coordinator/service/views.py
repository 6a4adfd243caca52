"""Turns the coordinator's state into the API's records."""

import statistics
from collections import Counter, defaultdict

from coordinator.api import records as r
from coordinator.rounds.events import GroupSkill, TrialClosed
from coordinator.rounds.run import JobRun
from coordinator.service import reasons
from coordinator.service.core import Service
from coordinator.service.door import Traffic
from coordinator.store import history
from coordinator.store.devices import DeviceRow
from coordinator.store.jobs import JobRow


def fleet_view(service: Service) -> r.FleetView:
    return r.FleetView(
        name=service.settings.fleet,
        now=service.clock(),
        health=service.health(),
        devices=dict(Counter(device_state(service, one) for one in service.registry.devices.values())),
        jobs=dict(Counter(row.state for row in service.jobs.rows.values())),
    )


def device_state(service: Service, device: DeviceRow) -> r.DeviceState:
    if device.public_key is None:
        return "invited" if device.token_sha256 else "revoked"
    if reasons.absence(service, device):
        return "offline"
    fleet, name = service.jobs.fleet, device.name
    running = [run for run in fleet.runs.values() if not run.finished]
    if any(name in run.referee.quarantined for run in running):
        return "quarantined"
    status = fleet.statuses.get(name)
    if status and status.state == "paused":
        return "paused"
    busy = any(name in run.roster.training or name in run.roster.had_turn for run in running)
    return "training" if busy else "idle"


def device_view(service: Service, device: DeviceRow) -> r.DeviceView:
    fleet, absence = service.jobs.fleet, reasons.absence(service, device)
    offered = fleet.runs_for(device.name)
    runs = [run for run in fleet.runs.values() if not run.finished or run in offered]
    parts = tuple(_part(service, run, device.name, absence) for run in runs)
    live = [part for part, run in zip(parts, runs, strict=True) if not run.finished]
    nearest = [part for part in live if fleet.runs[part.job_id] in offered] or live
    why_not = absence or (nearest[-1].why_not if nearest else "no job is running")
    status = fleet.statuses.get(device.name)
    resources, budget = r.told(status) if status else (None, None)
    traffic = service.door.traffic.get(device.name, Traffic())
    return r.DeviceView(
        name=device.name,
        tags=device.tags,
        district=device.district,
        lat=device.lat,
        lon=device.lon,
        state=device_state(service, device),
        why_not=None if any(part.taking_part for part in parts) else why_not,
        trust=min((part.trust for part in parts if part.trust is not None), default=None),
        quarantine=next((part.quarantine for part in parts if part.quarantine), None),
        budget=budget,
        resources=resources,
        jobs=parts,
        enrolled_at=device.enrolled_at,
        heard_at=reasons.heard_at(service, device),
        bytes_up=traffic.bytes_up,
        bytes_down=traffic.bytes_down,
    )


def _part(service: Service, run: JobRun, name: str, absence: str | None) -> r.Part:
    why_not, holding = absence or reasons.exclusion(service, run, name), run.holdings.get(name)
    return r.Part(
        job_id=run.job_id,
        taking_part=why_not is None,
        why_not=why_not,
        trust=run.referee.scores.get(name),
        quarantine=run.referee.quarantined.get(name),
        serving=holding.served if holding else None,
    )


def job_view(service: Service, row: JobRow) -> r.JobView:
    plan, privacy, run = row.plan, row.plan.job.privacy, service.jobs.fleet.runs.get(row.id)
    latest = history.trials(service.store, row.id, 1)
    return r.JobView(
        id=row.id,
        name=plan.name,
        task=plan.job.task,
        model=plan.job.model,
        tags=plan.tags,
        state=row.state,
        waiting=reasons.hold_up(service, run) if run else None,
        round=row.round,
        rounds=None if plan.continuous else plan.job.rounds,
        version=row.version,
        served=row.served,
        devices=len(run.holdings) if run else 0,
        bytes_up=row.bytes_up,
        bytes_down=row.bytes_down,
        privacy=r.PrivacyView(
            mode=privacy.mode,
            unit=privacy.unit,
            epsilon=privacy.budget if privacy.noised else None,
            epsilon_spent=service.jobs.epsilon_spent(row),
            delta=privacy.delta,
        ),
        submitted_at=row.submitted_at,
        latest_trial=trial_view(*latest[0]) if latest else None,
    )


def job_detail(service: Service, row: JobRow, limit: int) -> r.JobDetail:
    store = service.store
    return r.JobDetail(
        job=job_view(service, row),
        rounds=tuple(history.rounds(store, row.id, limit)),
        trials=tuple(trial_view(*one) for one in history.trials(store, row.id, limit)),
        models=tuple(history.models(store, row)),
        estimates=run.estimates() if (run := service.jobs.fleet.runs.get(row.id)) else None,
    )


def trial_view(at: float, trial: TrialClosed) -> r.TrialView:
    return r.TrialView(
        round=trial.round,
        at=at,
        version=trial.version,
        promoted=trial.promoted,
        gain=trial.gain,
        skill=statistics.median(trial.skills) if trial.skills else None,
        groups=tuple(
            r.GroupView(district=g.district, devices=g.devices, skill=g.skill) for g in trial.groups
        ),
        spread=_spread(trial.groups),
    )


def _spread(groups: tuple[GroupSkill, ...]) -> r.Spread | None:
    """Only a group's sum is known, so a district is compared only where whole groups lie within it."""
    if len(groups) < 2:
        return None
    own: defaultdict[str, list[float]] = defaultdict(list)
    for group in groups:
        if group.district:
            own[group.district] += [group.skill] * group.devices
    districts = {district: statistics.fmean(skills) for district, skills in sorted(own.items())}
    voters, placed = sum(group.devices for group in groups), sum(map(len, own.values()))
    if by_district := len(districts) >= 2:
        values, covers = (
            list(districts.values()),
            f"{len(districts)} districts, with {placed} of {voters} voters",
        )
        covers += "; the rest voted in mixed groups or have no district" if placed < voters else ""
    else:
        values = [group.skill for group in groups]
        covers = (
            f"{len(groups)} voting groups, not districts: fewer than two districts have a group of their own"
        )
    return r.Spread(
        across="districts" if by_district else "groups",
        covers=covers,
        worst=min(values),
        median=statistics.median(values),
        best=max(values),
        districts=districts,
    )
