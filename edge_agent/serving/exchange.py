"""Keeps a live device in step with its lockstep group, apart from forecasts, which never wait for it."""

import threading
import weakref
from collections.abc import Callable

from edge_agent.intake.series import Series
from edge_agent.lockstep.group import Group
from edge_agent.readings.store import Store
from edge_agent.tasks.traffic.areas import Heard
from edge_agent.tasks.traffic.mixer import Mixer

POLL_S = 0.1
RETRY_S = 2.0  # after a silence, which may come at once, as with no uplink


class Exchange:
    """A thread for each job whose model reads other devices' areas. It ends when the job's data is dropped."""

    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store, self._on_change = store, on_change
        self._mixers: weakref.WeakValueDictionary[int, Mixer] = weakref.WeakValueDictionary()
        self._stopping = threading.Event()

    def join(self, group: Group, seed: int, read: Callable[[Series], Series]) -> Mixer:
        """Follows the group for as long as the caller keeps the mixer. `read` picks the job's sensors."""
        mixer = self._mixers[group.enlistment.job_id] = Mixer(group, seed, group.enlistment.least)
        threading.Thread(
            target=self._follow, args=(weakref.ref(mixer), read), name="areas", daemon=True
        ).start()
        return mixer

    def heard(self, job_id: int) -> Heard | None:
        mixer = self._mixers.get(job_id)
        return mixer.heard if mixer else None

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self, held: "weakref.ref[Mixer]", read: Callable[[Series], Series]) -> None:
        seen, rest_s = -1, POLL_S
        while not self._stopping.wait(rest_s) and (mixer := held()):
            revision = self._store.revision
            if (revision != seen or not mixer.in_step) and (series := self._store.series()):
                seen, before = revision, mixer.heard
                while mixer.follow(read(series)) and not self._stopping.is_set():
                    pass
                if mixer.heard is not before:
                    self._on_change()
                rest_s = POLL_S if mixer.in_step else RETRY_S
            del mixer
