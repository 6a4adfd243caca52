"""The fleet and its jobs as plain text. Whatever a device or a user wrote is shown, never obeyed."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from coordinator.api import records as r

SHOWN_TRIALS = 10


def as_json(record: object) -> str:
    return msgspec.json.format(msgspec.json.encode(record)).decode()


def fleet_text(fleet: r.FleetView, devices: Sequence[r.DeviceView]) -> str:
    states = (
        ", ".join(f"{count} {state}" for state, count in sorted(fleet.devices.items())) or "no devices yet"
    )
    lines = [f"Fleet {fleet.name}: {states}. Jobs running: {fleet.jobs.get('running', 0)}."]
    lines += [f"Problem: {problem}" for problem in fleet.health.problems]
    rows = [
        (one.name, one.state, one.district, ",".join(one.tags), _number(one.trust), one.why_not)
        for one in devices
    ]
    return "\n".join(
        lines + _table(("DEVICE", "STATE", "DISTRICT", "TAGS", "TRUST", "NOT TAKING PART BECAUSE"), rows)
    )


def device_text(device: r.DeviceView) -> str:
    facts = msgspec.structs.asdict(device)
    facts["tags"] = ", ".join(device.tags)
    for nested in ("budget", "resources"):
        facts |= msgspec.to_builtins(facts.pop(nested)) or {}
    del facts["jobs"]
    facts |= {key: _time(facts[key]) for key in ("enrolled_at", "heard_at") if facts[key]}
    lines = _aligned([(key, value) for key, value in facts.items() if value not in (None, "")])
    parts = [(one.job_id, one.serving, _number(one.trust), one.why_not) for one in device.jobs]
    return "\n".join(lines + _table(("JOB", "SERVING", "TRUST", "NOT TAKING PART BECAUSE"), parts))


def jobs_text(jobs: Sequence[r.JobView]) -> str:
    rows = [
        (
            one.id,
            one.name,
            one.state,
            _rounds(one),
            one.devices,
            one.served,
            _skill(one.latest_trial),
            one.waiting,
        )
        for one in jobs
    ]
    heading = ("JOB", "NAME", "STATE", "ROUND", "DEVICES", "SERVING", "BELOW BASELINE", "WAITING")
    return "\n".join(_table(heading, rows)[1:]) or "No jobs yet. Start one with `wayside job submit`."


def job_text(detail: r.JobDetail) -> str:
    job, privacy = detail.job, detail.job.privacy
    noise = (
        f"epsilon {privacy.epsilon:g} per {privacy.unit}, delta {privacy.delta:g}; {privacy.epsilon_spent:.3g} spent"
        if privacy.epsilon
        else "no noise"
    )
    spread = job.latest_trial.spread if job.latest_trial else None
    facts = [
        ("job", f"{job.id}, {job.name}: {job.task} with model {job.model}"),
        ("state", job.state),
        ("waiting", job.waiting),
        ("round", _rounds(job)),
        ("devices", f"{job.devices}" + (f", tagged {' or '.join(job.tags)}" if job.tags else "")),
        ("privacy", f"{privacy.mode}, {noise}"),
        ("traffic", f"{job.bytes_up / 1e6:.2f} MB up, {job.bytes_down / 1e6:.2f} MB down"),
        ("serving", f"version {job.served}"),
        ("promoted", ", ".join(str(one.version) for one in detail.models if one.version)),
        ("spread", spread and f"{spread.worst:.1%} to {spread.best:.1%} over {spread.covers}"),
    ]
    trials = [
        (one.round, one.version, "yes" if one.promoted else "no", _share(one.gain), _skill(one))
        for one in detail.trials[-SHOWN_TRIALS:]
    ]
    heading = ("TRIAL AT ROUND", "VERSION", "PROMOTED", "BELOW MODEL IN SERVICE", "BELOW BASELINE")
    estimates = [(name, *one.cells()) for name, one in (detail.estimates or {}).items()]
    tables = _table(heading, trials) + _table(("COEFFICIENT", "ESTIMATE", "ERROR", "ROBUST ERROR"), estimates)
    return "\n".join(_aligned([fact for fact in facts if fact[1]]) + tables)


def audit_text(entries: Sequence[r.AuditEntry]) -> str:
    return "\n".join(
        _aligned([(_time(e.at), e.actor, e.action, e.subject, e.detail) for e in reversed(entries)])
    )


def _table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return ["", *_aligned([heading, *rows])] if rows else []


def _aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _printable(cell: object) -> str:
    text = "-" if cell is None or cell == "" else str(cell)
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def _rounds(job: r.JobView) -> str:
    return f"{job.round} of {job.rounds}" if job.rounds else f"{job.round}, continuous"


def _skill(trial: r.TrialView | None) -> str | None:
    return _share(trial.skill) if trial else None


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def _number(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
