"""The one thread that does a process's training, so that the network thread always answers."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

NICENESS = 5


class Workshop(ThreadPoolExecutor):
    def __init__(self, wake: Callable[[], None], give_way: bool = False) -> None:
        """`wake` is called whenever a piece of work is done."""
        super().__init__(
            max_workers=1, thread_name_prefix="training", initializer=_give_way if give_way else None
        )
        self._wake = wake

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(work, *args, **kwargs)
        future.add_done_callback(lambda _: self._wake())
        return future


def _give_way() -> None:
    """Lets forecasts and the network have the processor first. Only Linux keeps a niceness for each thread."""
    if sys.platform == "linux":
        os.nice(NICENESS)
