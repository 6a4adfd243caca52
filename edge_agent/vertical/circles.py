"""The conversations between parties: intersecting ids, and sums with their keys, senders and adder."""

import itertools
from collections.abc import Collection, Sequence

from edge_agent.vertical.post import Post
from fleet_core.arrays import Ints
from fleet_core.errors import InputError
from fleet_core.vertical import sums
from fleet_core.vertical.intersection import MOST_IDS, Method, answerer_for, asker_for


def ask_common(post: Post, other: str, method: Method, ids: Collection[str]) -> set[str]:
    """Those of `ids` that the other party holds. It calls `answer_common`, and learns only how many were asked."""
    own, asker = _listed(ids), asker_for(method, post.receive(other, "intersection key", bytes))
    post.send(other, "blinded ids", asker.blind(own))
    asker.expect(post.receive(other, "tags", bytes))
    return set(itertools.compress(own, asker.found(post.receive(other, "answers", bytes))))


def answer_common(post: Post, other: str, method: Method, ids: Collection[str]) -> None:
    answerer = answerer_for(method)
    post.send(other, "intersection key", answerer.key)
    post.send(other, "tags", answerer.tags(_listed(ids)))
    post.send(other, "answers", answerer.answer(post.receive(other, "blinded ids", bytes)))


def _listed(ids: Collection[str]) -> list[str]:
    if len(ids) > MOST_IDS:
        raise InputError(f"{len(ids):,} ids are more than the {MOST_IDS:,} of one intersection. Give fewer")
    return sorted(set(ids))


class Circle:
    """One recurring sum. The first opener deals the keys, and the adder, who gets no opening key, adds."""

    def __init__(
        self,
        post: Post,
        kind: sums.Kind,
        topic: str,
        senders: Sequence[str],
        adder: str,
        openers: Sequence[str],
    ) -> None:
        """Every sender and opener makes it at the same point of its work."""
        assert adder not in openers
        self._post, self._kind, self._topic = post, kind, topic
        self.senders, self._adder, self._openers = senders, adder, openers
        self._sealed, self._opened = itertools.count(), itertools.count()
        self._own: list[sums.Sealed] = []
        self._key = sums.Key(b"", b"")
        if post.name == openers[0]:
            keys = sums.deal(kind, senders, openers)
            self._key = keys.pop(post.name)
            for name, key in keys.items():
                post.send(name, f"key for {topic}", key)
        elif post.name in (*senders, *openers):
            self._key = post.receive(openers[0], f"key for {topic}", sums.Key)

    def contribute(self, values: Ints) -> None:
        part = sums.seal(self._kind, self._key, self._post.name, values, next(self._sealed))
        if self._post.name == self._adder:
            self._own = [part]
            self.add()
        else:
            self._post.send(self._adder, self._topic, part)

    def add(self) -> None:
        others = [name for name in self.senders if name != self._post.name]
        parts = [self._post.receive(name, self._topic, sums.Sealed) for name in others]
        total = sums.add(self._kind, [*parts, *self._own])
        for name in self._openers:
            self._post.send(name, f"sum of {self._topic}", total)

    def open(self, count: int) -> Ints:
        total = self._post.receive(self._adder, f"sum of {self._topic}", sums.Sealed)
        return sums.open_sum(self._kind, self._key, total, self.senders, count, next(self._opened))
