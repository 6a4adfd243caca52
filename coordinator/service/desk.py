"""Hands work from the API's thread to the one thread that owns the jobs and the store."""

import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from coordinator.service.core import Service

T = TypeVar("T")


class Desk:
    def __init__(self, service: Service, wake: Callable[[], None]) -> None:
        self.attended_at = time.monotonic()
        self._service, self._wake = service, wake
        self._queue: queue.SimpleQueue[tuple[Callable[[Service], Any], Future[Any]]] = queue.SimpleQueue()

    def ask(self, work: Callable[[Service], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((work, future))
        self._wake()
        return future

    def attend(self) -> None:
        """One piece of work at a time, so that a busy API cannot starve the rounds."""
        self.attended_at = time.monotonic()
        if self._queue.empty():
            return
        work, future = self._queue.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(self._service))
            except Exception as error:
                future.set_exception(error)
        self._wake()  # for what it posted, and for the next piece
