"""A streamed simulation, from its settings to the same results as any other."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from coordinator.rounds.events import JobEvent
from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import Errors, Split
from edge_agent.tasks.traffic.clock import DAY_S
from firmware_profiles import load_profile
from fleet_core.arrays import Floats, Indices
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.job.spec import LEAST_COHORT
from wayside.simulation.federation import Federation
from wayside.simulation.records import JOB_ID
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.replay import Replay
from wayside.simulation.stream.summary import BoardReport, StreamReport
from wayside.simulation.stream.unit import Unit
from wayside.simulation.traffic.resident import DeviceResult
from wayside.simulation.traffic.serving import Served

USUAL_PERIOD_S = 3600  # rounds without a break would take as long to replay as to live through


def settle_stream(simulation: Simulation, series: Series) -> Simulation:
    """Fills in what the stream's settings leave open, and refuses what cannot be replayed."""
    participation, stream = simulation.participation, simulation.stream
    if not stream.enabled:
        if participation.trigger == "events":
            raise InputError(
                "participation.trigger = events needs data that grows. Add --set stream.enabled=true"
            )
        return simulation
    for name in stream.profiles:
        load_profile(name)
    if (simulation.devices or 0) < LEAST_COHORT:
        raise InputError(f"a stream needs at least {LEAST_COHORT} devices, to form a cohort. Raise --devices")
    if simulation.faults.hostile:
        raise InputError("faults are for a fixed data set. Set faults.hostile=0, or stream.enabled=false")
    if "alone" in simulation.baselines:
        raise InputError(
            "the baseline 'alone' is for a fixed data set. Leave it out, or set stream.enabled=false"
        )
    try:
        Split.of(int(stream.history * len(series.values)), test=False)
    except InputError as error:
        raise InputError(f"stream.history = {stream.history:g}: {error}. Raise stream.history") from None
    period_s = (
        max(USUAL_PERIOD_S, series.step_s) if participation.period_s is None else participation.period_s
    )
    if period_s < series.step_s:
        raise InputError(
            f"participation.period_s = {period_s:g} is shorter than the data's step. Set it to {series.step_s} or more"
        )
    participation = replace(participation, trigger=participation.trigger or "events", period_s=period_s)
    return replace(simulation, participation=participation)


def stream(
    simulation: Simulation,
    artifact: Artifact,
    series: Series,
    graph: Floats | None,
    columns: list[Indices],
    watch: Callable[[JobEvent], None],
) -> Federation[DeviceResult]:
    if "areas" in artifact.manifest.settings:
        raise InputError(
            f"a stream does not replay the sums of {artifact.manifest.name}. Set stream.enabled=false"
        )
    profiles = [load_profile(name) for name in simulation.stream.profiles]
    replay = Replay(simulation, artifact, series, graph, columns, profiles, watch)
    replay.play(len(series.values))
    if not replay.run.finished:
        replay.run.finish()
    origins = Split.of(len(series.values)).test
    return Federation(
        run=replay.run,
        events=replay.events,
        results=[_result(replay, unit, origins) for unit in replay.units.values()],
        bytes_up=sum(wire.bytes for wire in replay.up.values()),
        bytes_down=sum(wire.bytes for wire in replay.down.values()),
        dropped=sum((endpoint.dropped for endpoint in replay.endpoints.values()), Counter()),
        stream=summarize(replay),
    )


def summarize(replay: Replay) -> StreamReport:
    """The costs so far."""
    participation, seconds = replay.run.job.participation, replay.timeline.now
    steps = replay.timeline.step_at(seconds) - replay.first_step
    boards = [_board(replay, unit, steps) for unit in replay.units.values()]
    updates = sum(board.updates for board in boards)
    later = updates - sum(board.causes.get("warm-up", 0) for board in boards)
    return StreamReport(
        trigger=participation.trigger or "events",
        period_seconds=participation.period,
        first_step=replay.first_step,
        days=seconds / DAY_S,
        updates=updates,
        participation=min(later * participation.period / max(seconds, 1) / len(boards), 1.0),
        training_seconds=sum(board.training_seconds for board in boards),
        boards=boards,
    )


def _board(replay: Replay, unit: Unit, steps: int) -> BoardReport:
    schedule = unit.schedule.schedules.get(JOB_ID)
    causes = schedule.causes if schedule else Counter()
    return BoardReport(
        name=unit.name,
        profile=unit.board.profile.name,
        updates=causes.total(),
        causes=dict(causes.most_common()),
        steps=schedule.pace.taken if schedule else 0,
        training_seconds=unit.board.busy_s,
        paused_seconds=unit.schedule.paused_s,
        bytes_up=replay.up[unit.name].bytes,
        bytes_down=replay.down[unit.name].bytes,
        held_back={reason: count / max(steps, 1) for reason, count in unit.held_back.most_common()},
    )


def _result(replay: Replay, unit: Unit, origins: Indices) -> DeviceResult:
    series, congestion = unit.district.series, unit.district.congestion
    return DeviceResult(
        name=unit.name,
        served=Served.of(series, unit.forecast, congestion),
        shared=Errors.of(unit.forecast(origins, personalized=False), series.values, origins, congestion),
        alone=None,
        curve=replay.curves[unit.name],
        epsilon=unit.ledger.job_epsilon(JOB_ID, replay.run.job.privacy),
        dropped=replay.endpoints[unit.name].dropped,
    )
