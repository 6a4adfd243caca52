"""The one thread that does a process's training, so that the network thread always answers."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Workshop(ThreadPoolExecutor):
    def __init__(self, wake: Callable[[], None]) -> None:
        """`wake` is called whenever a piece of work is done."""
        super().__init__(max_workers=1, thread_name_prefix="training")
        self._wake = wake

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(work, *args, **kwargs)
        future.add_done_callback(lambda _: self._wake())
        return future
