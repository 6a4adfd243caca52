"""Lets a piece of work wait for the network without holding the training thread.

One thread may host every member of a simulated group, and each must reach a sum before any can go on.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from greenlet import getcurrent, greenlet

P = ParamSpec("P")
T = TypeVar("T")


class _Fiber(greenlet):  # type: ignore[misc]
    pass


def wait(future: Future[T]) -> T:
    """On a fiber it frees the thread meanwhile. Anywhere else it blocks."""
    fiber = getcurrent()
    if isinstance(fiber, _Fiber) and fiber.parent is not None and not future.done():
        fiber.parent.switch(future)
    return future.result()


class Fibers(Executor):
    """Runs its work in order, one piece at a time, on the one thread of another executor."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._queue.append((future, partial(work, *args, **kwargs)))
            idle = len(self._queue) == 1
        if idle:
            self._executor.submit(self._resume, None)
        return future

    def _resume(self, fiber: _Fiber | None) -> None:
        fiber = _Fiber(self._run_first) if fiber is None else fiber
        fiber.parent = getcurrent()
        awaited = fiber.switch()
        if not fiber.dead:
            awaited.add_done_callback(lambda _: self._executor.submit(self._resume, fiber))
            return
        with self._lock:
            self._queue.popleft()
            more = bool(self._queue)
        if more:
            self._executor.submit(self._resume, None)

    def _run_first(self) -> None:
        future, work = self._queue[0]
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
