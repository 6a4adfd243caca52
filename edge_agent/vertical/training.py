"""The ten steps of two-dimensional hybrid federated learning (Lu et al.), as each party takes them.

1 operators intersect their ids; 2 they encode; 3 they upload encrypted maps; 4 the middle opens their sum and
trains; 5 it uploads; 6 the cloud adds; 7 it distributes; 8 the middle updates; 9 it returns gradients;
10 the operators update. `work` starts from the first of them at each seating.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.privacy.ledger import Ledger
from edge_agent.training.engine import TrainState
from edge_agent.vertical.circles import Circle, answer_common, ask_common
from edge_agent.vertical.half import Half
from edge_agent.vertical.post import Disagreement, Post
from edge_agent.vertical.progress import Progress
from edge_agent.vertical.release import Release
from edge_agent.vertical.task import Case, Holding, Labels, Records
from fleet_core.arrays import Floats, Ints, pack_weights, unpack_weights
from fleet_core.errors import InputError, ProtocolError
from fleet_core.vertical.plan import Pair, Plan

log = logging.getLogger(__name__)


class Greeting(msgspec.Struct, frozen=True):
    plan: bytes
    purpose: str
    public: bytes = b""
    states: tuple[int, ...] = ()  # the steps from which it can go on


def greet(post: Post, own: Greeting) -> dict[str, Greeting]:
    post.tell_all("greeting", own)
    heard: dict[str, Greeting] = {name: post.receive(name, "greeting", Greeting) for name in post.others}
    for name, other in heard.items():
        both = f"{post.name} and {name}"
        if other.plan != own.plan:
            raise Disagreement(f"{both} hold different plans. Give all a copy of the same folder")
        if other.purpose != own.purpose:
            raise Disagreement(f"one of {both} was started to train, and one to serve. Start them alike")
        if own.public and other.public not in (b"", own.public):
            raise Disagreement(f"{both} hold different public data, such as the map. Give all the same file")
    return heard | {post.name: own}


def map_circle(post: Post, plan: Plan, pair: Pair) -> Circle:
    """The second operator adds, so the middle, which holds the key, is never sent a single map."""
    return Circle(post, plan.terms.sums, "feature maps", pair.operators, pair.operators[1], [pair.middle])


class Party:
    """By itself it is the cloud, which holds no data, no model and no key."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.terms, self.parties = plan, plan.terms, plan.terms.parties
        self.notes: list[str] = []

    def work(self, post: Post) -> None:
        first = self._meet(post, Greeting(self.plan.digest, "train"))
        steps = self._steps_in_epoch(post, None) * self.terms.job.rounds
        circles = [circle for circle in (self._decoders(post), self._encoders(post)) if circle]
        for _ in range(first, steps):
            for circle in circles:
                circle.add()  # steps 6 and 7

    def _meet(self, post: Post, own: Greeting) -> int:
        """The step from which all go on."""
        held = {name: set(one.states) for name, one in greet(post, own).items() if one.states}
        post.patience_s = self.terms.job.lockstep.patience_s
        if not (common := set.intersection(*held.values())):
            behind = min(held, key=lambda name: max(held[name]))
            raise Disagreement(
                f"{behind} has lost its progress. Restore its state folder, or submit a new job"
            )
        return max(common)

    def _steps_in_epoch(self, post: Post, own: int | None) -> int:
        if own is not None:
            post.tell_all("steps", own)
        others = [name for name in self.parties.middles if name != post.name]
        told: list[int] = [own or 0, *(post.receive(name, "steps", int) for name in others)]
        if (most := max(told)) < 1:
            raise Disagreement(
                "no common users: no middle server has labels for anyone whom its operators can describe. "
                "Check that all files use the same ids, and set data.region for national phone numbers"
            )
        return most

    def _decoders(self, post: Post) -> Circle | None:
        middles = self.parties.middles
        if len(middles) == 1:
            return None
        return Circle(post, self.terms.sums, "middle models", middles, self.parties.adder, middles)

    def _encoders(self, post: Post) -> Circle | None:
        operators = self.parties.operators
        if self.terms.encoders == "own":
            return None
        return Circle(post, self.terms.sums, "bottom models", operators, self.parties.adder, operators)


class Trainer(Party):
    """A party with half of the model."""

    def __init__(self, plan: Plan, hub: bool, public: bytes, ledger: Ledger, path: Path) -> None:
        super().__init__(plan)
        self.half, self._public = Half(plan.artifact, hub), public
        self.release = Release(plan.terms, ledger, int(self.half.own.sum()))
        self.state: TrainState = self.half.engine.start(plan.artifact.weights)
        if self.release.epsilon and not path.exists():
            raise InputError(
                f"{path} is gone, but the ledger shows that this job was begun. Submit a new job"
            )
        self.progress = Progress(path, plan.digest, self.state)
        self.people = self.shared_people = 0
        self._per_epoch = 1

    def _resume(self, post: Post) -> None:
        own = Greeting(self.plan.digest, "train", self._public, tuple(self.progress.stored.states))
        self.state = self.progress.state_at(self._meet(post, own))

    def _steps(self, post: Post, own: int | None, cases: object) -> range:
        """With other examples a person might come twice in an epoch, which the noise does not allow for."""
        self._per_epoch = self._steps_in_epoch(post, own)
        stored, digest = (
            self.progress.stored,
            hashlib.sha256(msgspec.msgpack.encode((cases, self._per_epoch))),
        )
        if stored.uploads and stored.cases != digest.digest():
            raise Disagreement("the people to train on have changed. Restore the files, or submit a new job")
        stored.cases = digest.digest()
        self.progress.save()
        steps = range(self.state.steps, self._per_epoch * self.terms.job.rounds)
        log.info("%d people; training from step %d of %d", self.people, steps.start, steps.stop)
        return steps

    def _upload(self, step: int, gradient: Floats) -> Ints:
        """A step that is tried again releases the same integers, so a crash costs no privacy."""
        self.release.pay_for(step // self._per_epoch)
        if (values := self.progress.upload_for(step)) is None:
            values = self.release.encode(gradient)
            self.progress.keep_upload(step, values)
        return values

    def _update(self, circle: Circle | None, values: Ints) -> None:
        if circle:
            circle.contribute(values)
            values = circle.open(len(values))
        gradient, epoch = np.zeros_like(self.state.weights), self.state.steps // self._per_epoch
        gradient[self.half.own] = self.release.decode(values)
        self.half.passes.step(self.state, gradient, self.terms.job.learning_rate(epoch))
        self.progress.commit(self.state)
        if not self.state.steps % self._per_epoch:
            log.info("epoch %d of %d", epoch + 1, self.terms.job.rounds)

    def _own_weights(self) -> bytes:
        return pack_weights(self.state.weights[self.half.own])

    def _take_other_half(self, post: Post, name: str, topic: str) -> None:
        other = ~self.half.own
        self.state.weights[other] = _floats(post.receive(name, topic, bytes), (int(other.sum()),))


class Operator(Trainer):
    def __init__(self, plan: Plan, holding: Holding[Records], ledger: Ledger, path: Path) -> None:
        super().__init__(plan, False, holding.public, ledger, path)
        self._records = holding.held

    def work(self, post: Post) -> None:
        self._resume(post)
        pairs, method = self.parties.pairs_of(post.name), self.terms.intersection
        common = [self._common(post, pair) for pair in pairs]  # step 1
        alone = set(self._records.people).difference(*common) if self.terms.encoders == "shared" else set()
        for pair, shared in zip(pairs, common, strict=True):
            answer_common(post, pair.middle, method, shared | alone)
        self.people, self.shared_people = len(self._records.people), len(set().union(*common))
        steps = self._steps(post, None, None)
        maps, encoders = [map_circle(post, self.plan, pair) for pair in pairs], self._encoders(post)
        for step in steps:
            self._update(encoders, self._upload(step, self._gradient(post, pairs, maps)))  # step 10
        if encoders:
            for pair in pairs:
                if post.name == pair.operators[0]:
                    post.send(pair.middle, "bottom model", self._own_weights())
        for pair in pairs:
            self._take_other_half(post, pair.middle, "top model")

    def _common(self, post: Post, pair: Pair) -> set[str]:
        (first, second), people = pair.operators, self._records.people
        if post.name == first:
            common = ask_common(post, second, self.terms.intersection, people)
            post.send(second, "common ids", sorted(common))
        else:
            answer_common(post, first, self.terms.intersection, people)
            common = set(post.receive(first, "common ids", list[str])).intersection(people)
        return common

    def _gradient(self, post: Post, pairs: Sequence[Pair], circles: Sequence[Circle]) -> Floats:
        half, weights, waiting = self.half, self.state.weights, []
        for pair, circle in zip(pairs, circles, strict=True):
            told = post.receive(pair.middle, "cases", list[Case | None])
            cases, maps = [case for case in told if case], np.zeros((len(told), *half.shape), np.float32)
            if not all(case.person in self._records.people for case in cases):
                raise ProtocolError(f"{pair.middle} asked about someone outside the intersection")
            if cases:
                batch = self._records.inputs(cases)
                maps[[case is not None for case in told]] = half.encode(weights, batch)  # step 2
                waiting.append((pair.middle, batch, [case.person for case in cases]))
            circle.contribute(half.fixed(maps))  # step 3
        total = np.zeros(int(half.own.sum()), np.float32)
        for middle, batch, people in waiting:
            slopes = _floats(post.receive(middle, "gradients", bytes), (len(people), *half.shape))
            total += half.gradient(weights, batch, slopes, people, self.release.clip)[0]
        # Even with no cases it waits for its middles, so that it never gets two steps ahead of them.
        for pair in pairs:
            post.receive(pair.middle, "step done", None)
        return total


class Middle(Trainer):
    def __init__(self, plan: Plan, holding: Holding[Labels], ledger: Ledger, path: Path) -> None:
        super().__init__(plan, True, holding.public, ledger, path)
        self._labels = holding.held

    def work(self, post: Post) -> None:
        self._resume(post)
        (pair,), job = self.parties.pairs_of(post.name), self.terms.job
        rows, known = self._choose(post, pair)
        people = sorted(rows)
        own_steps = math.ceil(len(people) / job.training.batch_size)
        steps = self._steps(
            post, own_steps, [[self._labels.cases[row] for row in rows[one]] for one in people]
        )
        maps, decoders, encoders = (
            map_circle(post, self.plan, pair),
            self._decoders(post),
            self._encoders(post),
        )
        for step in steps:
            epoch, turn = divmod(step, self._per_epoch)
            order = np.random.default_rng([job.seed, epoch]).permutation(len(people))
            batch = [row for at in order[turn :: self._per_epoch] for row in rows[people[at]]]
            gradient, send_back = self._train(post, maps, known, batch, epoch)  # step 4
            self._update(decoders, self._upload(step, gradient))  # steps 5 and 8
            send_back()  # step 9
            if encoders and post.name == self.parties.adder:
                encoders.add()
        for name in pair.operators:
            post.send(name, "top model", self._own_weights())
        if encoders:
            self._take_other_half(post, pair.operators[0], "bottom model")

    def _choose(self, post: Post, pair: Pair) -> tuple[dict[str, list[int]], dict[str, set[str]]]:
        """Each person's rows of the labels, and whom each operator can describe.

        Someone whom an earlier middle has is left to it, so that nobody is counted twice.
        """
        method, labelled = self.terms.intersection, {case.person for case in self._labels.cases}
        known = {name: ask_common(post, name, method, labelled) for name in pair.operators}
        people, middles = set[str]().union(*known.values()), self.parties.middles
        place = middles.index(post.name)
        for earlier in middles[:place]:
            people -= ask_common(post, earlier, method, people)
        for later in middles[place + 1 :]:
            answer_common(post, later, method, people)
        self.people, self.shared_people = len(people), len(people.intersection(*known.values()))
        self.notes = [] if self.shared_people else [_no_common_users(pair, self.people)]
        for note in self.notes:
            log.warning("%s", note)
        rows: dict[str, list[int]] = {}
        for row, case in enumerate(self._labels.cases):
            if case.person in people:
                rows.setdefault(case.person, []).append(row)
        return rows, known

    def _train(
        self, post: Post, maps: Circle, known: dict[str, set[str]], rows: list[int], epoch: int
    ) -> tuple[Floats, Callable[[], None]]:
        """An operator is told nothing of another's people: neither their ids nor their gradients."""
        half, cases = self.half, [self._labels.cases[row] for row in rows]
        for name, its in known.items():
            post.send(name, "cases", [case if case.person in its else None for case in cases] or [None])
        gradient, slopes = np.zeros(int(half.own.sum()), np.float32), np.zeros(0, np.float32)
        people = [case.person for case in cases]
        # An empty batch still waits for both operators, so that the middle never gets two steps ahead.
        totals = half.floating(maps.open(half.values_in(len(rows) or 1))).reshape(-1, *half.shape)
        if rows:
            ports = self._labels.ports(rows, totals, epoch)
            gradient, slopes = half.gradient(self.state.weights, ports, totals, people, self.release.clip)

        def send_back() -> None:
            for name, its in known.items():
                if any(held := [person in its for person in people]):
                    post.send(name, "gradients", pack_weights(slopes[held]))
                post.send(name, "step done", None)

        return gradient, send_back


def _no_common_users(pair: Pair, people: int) -> str:
    effect = "they train horizontally only" if people else "the pair adds nothing"
    return (
        f"{' and '.join(pair.operators)} have no common users with labels, so {effect}. If they should have, "
        "check that their files use the same ids, and set data.region for national phone numbers"
    )


def _floats(data: bytes, shape: tuple[int, ...]) -> Floats:
    if len(data) != 4 * math.prod(shape):
        raise ProtocolError("an array of the wrong size")
    return unpack_weights(data).reshape(shape)
