"""The duty of a device that holds people's records: it follows their files, and answers their questions."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIEnvironment

import msgspec
import numpy as np

from edge_agent.daemon.duty import Part
from edge_agent.readings.pushed import MAX_BODY_BYTES
from edge_agent.rounds.crowd import Crowd, Pooled, learner_for
from edge_agent.rounds.device import NotYet
from edge_agent.rounds.learner import Learner
from edge_agent.serving.outlook import Model
from edge_agent.serving.web import Answer, Route
from edge_agent.tasks.catalog import AnyTask
from edge_agent.tasks.definition import Context, Dataset, TaskData
from edge_agent.tasks.examples import Examples
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

LOOK_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """The files as last read without fault."""

    dataset: Dataset[Any]
    changed_s: int


class PeopleDuty:
    adapt_every_s = 1.0

    def __init__(
        self,
        task: AnyTask,
        settings: TaskData,
        answering: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._task, self._settings, self._answering = task, settings, answering
        self.busy_since: float | None = None
        self._reading: Reading | None = None
        self._stamp: object = None
        self._problem: str | None = None
        self._model: Model | None = None
        self._lock = threading.Lock()  # one question at a time
        self._ready: dict[str, tuple[Examples, Floats]] = {}  # by person, for the model and reading below
        self._ready_for: tuple[Model, Reading] | None = None
        self._taken: weakref.WeakKeyDictionary[Learner, Reading] = weakref.WeakKeyDictionary()
        self._look()

    @property
    def newest_s(self) -> int:
        return self._reading.changed_s if self._reading else 0

    def prepare(self, job: Job, manifest: Manifest) -> Pooled:
        if job.task != self._task.name:
            raise InputError(f"the agent's records are for the {self._task.name} task, not for {job.task}")
        if not (self._reading and self._reading.dataset.people):
            raise NotYet(
                "waiting for records"
            )  # why they cannot be read is for the owner, not the coordinator
        return Pooled(list(self._examples(self._reading, job, manifest).values()))

    def specialize(self, learner: Learner, artifact: Artifact) -> Learner:
        assert self._reading
        reading, job, engine = self._reading, learner.job, learner.engine
        people = self._examples(reading, job, engine.manifest)
        own = learner_for(job, engine, artifact.weights, people, self._task.learner, learner.rng)
        self._taken[own] = reading
        return own

    def take_in(self, learner: Learner) -> None:
        reading = self._reading
        if reading and reading.dataset.people and self._taken.get(learner) is not reading:
            people = self._examples(reading, learner.job, learner.engine.manifest)
            if isinstance(learner, Crowd):
                learner.admit(people)
            elif len(people) == 1:
                (learner.data,) = people.values()
            else:
                self._problem = "the files now hold several people. Restart the agent to train on them all"
            self._taken[learner] = reading

    def serve(self, model: Model) -> None:
        self._model = model

    def routes(self) -> Mapping[str, Route]:
        return {"/predict": ("POST", self._predict)}

    def parts(self) -> list[Part]:
        return [self._watch]

    def describe(self) -> dict[str, Any]:
        people = len(self._reading.dataset.people) if self._reading else 0
        model = self._model.origin if self._model else None
        return {"task": self._task.name, "people": people, "model": model, "problems": [self._problem]}

    def chores(self) -> None:
        """It has none, and nothing to interrupt or close: the records are the owner's files."""

    interrupt = close = chores

    def _watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(LOOK_S):
            self._look()

    def _look(self) -> None:
        """A file that is half written or at fault leaves the last good reading in place."""
        try:
            stamp = _stamp(self._settings.paths)
            if stamp != self._stamp:
                self._stamp = stamp
                changed_s = max((changed for _, changed, _ in stamp), default=0) // 10**9
                self._reading = Reading(self._task.read(self._settings), max(changed_s, self.newest_s + 1))
                self._problem = None
        except Exception as error:  # a plug-in's reader may raise anything
            problem = _in_words(error)
            if problem != self._problem:
                log.warning("cannot read the records: %s", problem)
            self._problem = problem

    def _examples(self, reading: Reading, job: Job, manifest: Manifest) -> dict[str, Examples]:
        context = Context(job, manifest, self._settings, reading.dataset.public, False)
        try:
            return {name: self._task.prepare(own, context) for name, own in reading.dataset.people.items()}
        except Exception as error:  # from a plug-in, anything
            self._problem = _in_words(error)  # it may quote a record, so it stays here
            raise InputError("the device's records do not fit the job's model; its status says why") from None

    def _predict(self, request: WSGIEnvironment) -> Answer:
        model, reading = self._model, self._reading
        if not (model and reading and reading.dataset.people):
            return (
                HTTPStatus.SERVICE_UNAVAILABLE,
                "no model or no records yet. `wayside agent status` may say why",
            )
        try:
            question = msgspec.json.decode(
                request["wsgi.input"].read(MAX_BODY_BYTES) or b"{}", type=dict[str, Any]
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return HTTPStatus.BAD_REQUEST, f"send the question as one JSON object ({error})"
        with self._lock, self._answering():
            self.busy_since = time.monotonic()
            try:
                data, weights = self._person(question.pop("person", None), model, reading)
                answer = data.answer(partial(model.engine.predict, weights), question, model.engine.manifest)
            except InputError as error:
                return HTTPStatus.UNPROCESSABLE_ENTITY, str(error)
            finally:
                self.busy_since = None
        return HTTPStatus.OK, {"format": 1, "model": model.origin, **answer}

    def _person(self, asked: object, model: Model, reading: Reading) -> tuple[Examples, Floats]:
        people, manifest = reading.dataset.people, model.engine.manifest
        name = next(iter(people)) if asked is None and len(people) == 1 else str(asked)
        if name not in people:
            raise InputError('name one of the people in this device\'s files, as in {"person": "NAME"}')
        if not self._ready_for or self._ready_for[0] is not model or self._ready_for[1] is not reading:
            self._ready, self._ready_for = {}, (model, reading)
        if name not in self._ready:
            context = Context(model.job, manifest, self._settings, reading.dataset.public, False)
            data, weights = self._task.prepare(people[name], context), model.weights
            if len(people) > 1 or not model.origin.personalized:  # one person's weights suit no other
                own = self._task.learner(model.job, model.engine, weights, data, np.random.default_rng(0))
                weights = own.personalize(weights)
            self._ready = dict(list(self._ready.items())[-15:]) | {name: (data, weights)}
        return self._ready[name]


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, InputError | OSError) else repr(error)


def _stamp(paths: tuple[str, ...]) -> list[tuple[Path, int, int]]:
    """By ctime, which also moves when a copy keeps its dates, or a file is made readable."""
    files = [
        file for path in map(Path, paths) for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    ]
    return [(file, found.st_ctime_ns, found.st_size) for file in files for found in [file.stat()]]
