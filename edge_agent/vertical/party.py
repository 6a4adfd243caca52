"""Runs one party from its files to its trained model, whatever its role."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from edge_agent.daemon.system import sole_use_of
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.training.engine import Engine
from edge_agent.vertical.post import Post
from edge_agent.vertical.progress import Progress, progress_file
from edge_agent.vertical.seat import Access, Seat, connected
from edge_agent.vertical.task import VerticalData, VerticalTask
from edge_agent.vertical.training import Greeting, Middle, Operator, Party, Trainer, greet
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from fleet_core.vertical.plan import Plan

LEDGER_FILE = "ledger.json"
LINGER_S = 60.0
OPEN_POLICY = {"lockstep": "always"}  # starting a party is consent to its sums, unless a policy file objects

log = logging.getLogger(__name__)


class Summary(msgspec.Struct, frozen=True):
    name: str
    role: str
    people: int
    shared_people: int  # who have both operators of a pair
    steps: int
    epsilon: float | None
    cpu_s: float  # after reading its files
    notes: Sequence[str]


def role_of(plan: Plan, name: str) -> str:
    parties = plan.terms.parties
    if name not in parties.everyone:
        raise InputError(
            f"this device is enrolled as {name}, and the plan is for {', '.join(parties.everyone)}. "
            "Give the --state of one of those"
        )
    return "middle" if name in parties.middles else "operator" if name in parties.operators else "cloud"


def train(
    task: VerticalTask[Any],
    plan: Plan,
    settings: VerticalData,
    access: Access,
    policy: Policy,
    state: Path,
    out: Path | None,
) -> Summary:
    """Blocks until all parties have finished. After any crash, calling it again resumes."""
    name = access.identity.name
    role, seat = role_of(plan, name), Seat(name, plan.terms, plan.terms.parties.everyone, policy)
    with sole_use_of(state):
        party, notes = _party(task, plan, settings, role, policy, state)
        for note in notes:
            log.warning("%s", note)
        trainer, began = party if isinstance(party, Trainer) else None, time.process_time()
        log.info("%s is the %s, and waits for the others", name, role)
        with connected(access, seat):
            _see_through(party, seat)
        if trainer and (final := trainer.progress.final) and out:
            save_artifact(dataclasses.replace(plan.artifact, weights=final.weights), out / "artifact")
            if role == "operator" or plan.terms.encoders == "shared":
                task.finish(plan, final.weights, out)
    cpu_s, notes = time.process_time() - began, [*notes, *party.notes]
    if trainer is None:
        return Summary(name, role, 0, 0, 0, None, cpu_s, notes)
    counts = trainer.people, trainer.shared_people, max(trainer.progress.stored.states)
    return Summary(name, role, *counts, trainer.release.epsilon, cpu_s, notes)


def _party(
    task: VerticalTask[Any], plan: Plan, settings: VerticalData, role: str, policy: Policy, state: Path
) -> tuple[Party, Sequence[str]]:
    if role == "cloud":
        return Party(plan), ()
    if not settings.paths:
        raise InputError(f"no data. Give this {role}'s own files with --data")
    ledger, path = Ledger(policy, state / LEDGER_FILE), progress_file(state, plan.terms.job_id)
    if role == "middle":
        labels = task.labels(settings, plan)
        return Middle(plan, labels, ledger, path), labels.notes
    records = task.records(settings, plan)
    return Operator(plan, records, ledger, path), records.notes


def _see_through(party: Party, seat: Seat) -> None:
    """A party that has finished stays a while, for any other that died before it had the whole model."""
    parting = False

    def finished() -> bool:
        return party.progress.stored.finished if isinstance(party, Trainer) else parting

    def work(post: Post) -> None:
        nonlocal parting
        if finished():  # the coordinator may have seated it with parties that have long left
            post.patience_s = min(LINGER_S, post.patience_s)
        parting = False
        party.work(post)
        if isinstance(party, Trainer):
            party.progress.finish(party.state)
        parting, post.patience_s = True, min(LINGER_S, post.patience_s)
        post.tell_all("farewell", None)
        for other in post.others:
            post.receive(other, "farewell", None)

    patience_s = party.terms.job.lockstep.patience_s
    try:
        seat.attend(work, lambda: min(LINGER_S, patience_s) if finished() else patience_s)
    except InputError:
        if not finished():
            raise


def serve(
    task: VerticalTask[Any],
    plan: Plan,
    settings: VerticalData,
    access: Access,
    policy: Policy,
    state: Path,
    out: Path | None,
    middle: str | None = None,
) -> str:
    """Once, with the two other parties of a pair and the model that training left in `state`."""
    name = access.identity.name
    role = role_of(plan, name)
    pairs = [pair for pair in plan.terms.parties.pairs_of(name) if middle in (None, pair.middle)]
    if role == "cloud":
        raise InputError("the cloud takes no part in serving. Start a middle server and its two operators")
    if len(pairs) != 1:
        own = " or ".join(pair.middle for pair in plan.terms.parties.pairs_of(name))
        raise InputError(f"{name} serves with {own}. Give one of them with --middle")
    if (role == "middle") != (out is not None):
        raise InputError("the middle server writes the result. Give --out to it, and to no operator")
    seat = Seat(name, plan.terms, pairs[0].names, policy)
    with sole_use_of(state):
        start = Engine(plan.artifact).start(plan.artifact.weights)
        if (final := Progress(progress_file(state, plan.terms.job_id), plan.digest, start).final) is None:
            raise InputError(f"{state}: {name} has not finished training. Run `wayside vertical train` first")
        service = task.service(settings, plan, final.weights, out)
        for note in service.notes:
            log.warning("%s", note)

        def work(post: Post) -> str:
            greet(post, Greeting(plan.digest, "serve", service.public))
            return service.held(post, pairs[0])

        log.info("%s is the %s, and waits for the others", name, role)
        with connected(access, seat):
            return seat.attend(work, lambda: plan.terms.job.lockstep.patience_s)
