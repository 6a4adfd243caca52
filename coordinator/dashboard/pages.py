"""Turns a snapshot into HTML. Every value is escaped, and no template marks one as safe."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from coordinator.dashboard import atlas, charts, listing, words
from coordinator.dashboard.snapshot import Snapshot
from coordinator.service.refusals import NotFound

ROOT = "/dashboard"


class Pages:
    def __init__(self, fleet: str) -> None:
        self._templates = Environment(
            loader=PackageLoader("coordinator.dashboard"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {
            "fleet": fleet,
            "root": ROOT,
            "atlas": atlas,
            "listing": listing,
            "zip": zip,
        }
        self._templates.tests["known"] = words.known
        filters = words.figure, words.count, words.counted, words.size, words.distance, words.position
        for one in (*filters, words.moment, words.baseline, charts.error_of):
            self._templates.filters[one.__name__] = one

    def overview(self, snapshot: Snapshot, query: listing.Query) -> str:
        devices = listing.list_devices(snapshot.devices.values(), query)
        return self._render(
            "overview",
            snapshot=snapshot,
            query=query,
            devices=devices,
            taking_part=sum(device.why_not is None for device in snapshot.devices.values()),
            reasons=listing.count_reasons(devices.found),
            map=atlas.draw_map(devices.framed, devices.found),
        )

    def device(self, snapshot: Snapshot, name: str) -> str:
        if (device := snapshot.devices.get(name)) is None:
            raise NotFound(f"there is no device {name[:80]!r}")
        return self._render(
            "device",
            snapshot=snapshot,
            device=device,
            job_names={job.id: job.name for job in snapshot.jobs},
            map=None if device.lat is None else atlas.draw_map(list(snapshot.devices.values()), [device]),
        )

    def job(self, snapshot: Snapshot, job_id: int) -> str:
        detail, devices = snapshot.details[job_id], listing.in_job(snapshot.devices.values(), job_id)
        scored = [trial for trial in detail.trials if trial.skill is not None]
        serving = next((trial for trial in reversed(scored) if trial.version == detail.job.served), None)
        compared = serving or (scored[-1] if scored else None)
        members = [
            device
            for device in devices
            if not detail.job.tags or not set(detail.job.tags).isdisjoint(device.tags)
        ]
        spenders = [one for one in members if one.budget and words.known(one.budget.epsilon_spent)]
        return self._render(
            "job",
            snapshot=snapshot,
            detail=detail,
            job=detail.job,
            query=listing.Query(job=job_id),
            reasons=listing.count_reasons(devices),
            scored=scored,
            serving=serving,
            compared=compared,
            spenders=spenders,
            errors=charts.error_chart(detail.trials, words.baseline(detail.job.task)),
            fairness=charts.fairness_bars(compared) if compared else None,
            rounds=charts.rounds_chart(detail.rounds),
            bytes=charts.bytes_chart(detail.rounds),
        )

    def sign_in(self, refused: bool) -> str:
        return self._render("sign-in", snapshot=None, refused=refused)

    def problem(self, problem: str) -> str:
        return self._render("problem", snapshot=None, problem=problem)

    def _render(self, page: str, **values: object) -> str:
        return self._templates.get_template(f"{page}.html.jinja").render(values)
