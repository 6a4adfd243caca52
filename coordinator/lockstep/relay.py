"""One job's groups on the coordinator. It stores nothing: after a restart the members enlist again."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.lockstep.seating import Names, can_sit, remembered, share_out
from fleet_core.errors import ProtocolError
from fleet_core.lockstep.messages import (
    NO_GROUP,
    Disband,
    Enlist,
    Letter,
    Part,
    Sealed,
    Seating,
    Silence,
    ToRelay,
    Total,
)
from fleet_core.lockstep.settings import Lockstep
from fleet_core.protocol.messages import Outgoing
from fleet_core.secure_sum.seeds import check_usable

MOST_ASKS = 4  # open at once, from one device in one group: it bounds the memory that a member can take


@dataclass
class Tally:
    """One exchange, until every party has spoken."""

    asks: dict[str, tuple[int, bool]] = field(default_factory=dict)  # each party's number, and if it listens
    words: NDArray[Any] | None = None

    def add(self, part: Part) -> bool:
        """False if the part does not fit the others."""
        kind = np.dtype(f"<u{part.bits // 8}" if part.bits else "<i8")
        if len(part.words) % kind.itemsize:
            return False
        words = np.frombuffer(part.words, kind)
        if self.words is None:
            self.words = words.copy() if words.size else None
        elif words.size == self.words.size:
            (np.add if part.bits else np.minimum)(self.words, words, out=self.words)
        elif words.size:
            return False
        return True


@dataclass
class Table:
    """A group that is seated."""

    names: Names
    tallies: dict[object, Tally] = field(default_factory=dict)
    sealed: bool = False


class Relay:
    def __init__(self, job_id: int, settings: Lockstep) -> None:
        self.job_id, self.settings = job_id, settings
        self.tables: dict[int, Table] = {}
        self._enlisted: dict[str, Enlist] = {}
        self._away = dict.fromkeys(
            settings.groups, math.inf
        )  # groups short of a member; when to give them up
        self._serials = itertools.count(1)
        self._changed = False
        self._settled_at = math.inf

    @property
    def gathering(self) -> bool:
        return self._settled_at < math.inf

    def receive(self, device: str, message: ToRelay, now: float) -> Outgoing:
        if isinstance(message, Enlist):
            check_usable(message.key)
            outgoing = self.lost(device, now)
            self._enlisted[device] = message
            self._changed, self._settled_at = True, now + self.settings.settle_s
            return outgoing
        if isinstance(message, Silence):
            return self._give_up(device, message.ask)
        table = self.tables.get(message.group)
        if table is None:  # it crossed with the news that the group is disbanded
            return []
        if device not in table.names:
            raise ProtocolError("not in that group")
        if isinstance(message, Letter):
            if message.seat >= len(table.names):
                raise ProtocolError("not in that group")
            letter = Letter(self.job_id, message.group, table.names.index(device), message.sealed)
            return [(table.names[message.seat], letter)]
        if isinstance(message, Part):
            return self._take(table, device, message)
        if device != table.names[0] or table.sealed or len(message.copies) != len(table.names):
            raise ProtocolError("out of turn")
        table.sealed = True
        pairs = zip(table.names[1:], message.copies[1:], strict=True)
        return [(name, Sealed(self.job_id, message.group, (copy,))) for name, copy in pairs]

    def lost(self, device: str, now: float) -> Outgoing:
        outgoing: Outgoing = []
        self._enlisted.pop(device, None)
        for serial in [serial for serial, table in self.tables.items() if device in table.names]:
            names = self.tables.pop(serial).names
            self._away[names] = math.inf if self.settings.groups else now + self.settings.regroup_s
            outgoing += [(name, Disband(self.job_id, serial)) for name in names if name != device]
        return outgoing

    def tick(self, now: float, started: bool, complete: bool) -> Outgoing:
        """New groups form once the job has `started`: at once if it is `complete`, and else after a lull."""
        for names in [names for names, until in self._away.items() if now >= until]:
            del self._away[names]
            self._settled_at = now + self.settings.settle_s
        ready = [names for names in self._away if self._changed and can_sit(names, self._enlisted)]
        due = started and now >= (self._settled_at - self.settings.settle_s * complete)
        if not self.settings.groups and (self._changed or due):
            taken = [*self._away, *(table.names for table in self.tables.values())]
            free = self._enlisted.keys() - set(itertools.chain(*taken))
            ready += remembered(free, self._enlisted)
            if due:
                ready += share_out(free - set(itertools.chain(*ready)), self._enlisted, self.settings)
        self._changed = False
        outgoing = [sent for names in ready for sent in self._seat(names)]
        if due:
            self._settled_at = math.inf
            seated = {name for table in self.tables.values() for name in table.names}
            outgoing += [(name, Disband(self.job_id, NO_GROUP)) for name in self._enlisted.keys() - seated]
        return outgoing

    def _seat(self, names: Names) -> Outgoing:
        self._away.pop(names, None)
        serial = next(self._serials)
        self.tables[serial] = Table(names)
        seating = Seating(self.job_id, serial, names, tuple(self._enlisted[name].key for name in names))
        return [(name, seating) for name in names]

    def _take(self, table: Table, device: str, part: Part) -> Outgoing:
        parties = table.names if part.with_hub else table.names[1:]
        if device not in parties or sum(device in one.asks for one in table.tallies.values()) >= MOST_ASKS:
            return [(device, Silence(self.job_id, part.ask))]
        key = part.topic, part.index, part.with_hub, part.bits
        tally = table.tallies.setdefault(key, Tally())
        if device in tally.asks:
            return [(device, Silence(self.job_id, part.ask))]
        tally.asks[device] = part.ask, part.listens
        if not tally.add(part):
            return self._silence(table.tallies.pop(key))
        if len(tally.asks) < len(parties):
            return []
        del table.tallies[key]
        words = b"" if tally.words is None else tally.words.tobytes()
        return [
            (name, Total(self.job_id, ask, words if listens else b""))
            for name, (ask, listens) in tally.asks.items()
        ]

    def _give_up(self, device: str, ask: int) -> Outgoing:
        for table in self.tables.values():
            for key, tally in table.tallies.items():
                if device in tally.asks and tally.asks[device][0] == ask:
                    return self._silence(table.tallies.pop(key))
        return []

    def _silence(self, tally: Tally) -> Outgoing:
        return [(name, Silence(self.job_id, ask)) for name, (ask, _) in tally.asks.items()]
