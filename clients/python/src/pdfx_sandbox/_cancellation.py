"""Stopping jobs from another thread, or from asyncio."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Cancellation:
    """Pass it as `cancel=` to any number of calls. `cancel()` stops them, and all later ones."""

    def __init__(self) -> None:
        self._cancelled = False
        self._listeners: list[Callable[[], None]] = []
        # Re-entrant, so that a signal handler may cancel.
        self._lock = threading.RLock()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel()` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Returns at once. Each call raises `Cancelled` when its job has ended."""
        with self._lock:
            self._cancelled = True
            for listener in self._listeners:
                listener()


@contextlib.contextmanager
def on_cancel(cancellation: Cancellation | None, listener: Callable[[], None]) -> Iterator[None]:
    if cancellation is None:
        yield
        return
    with cancellation._lock:
        cancellation._listeners.append(listener)
        if cancellation.cancelled:
            listener()
    try:
        yield
    finally:
        with cancellation._lock:
            cancellation._listeners.remove(listener)


def awaitable(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The asyncio form of a function that takes `cancel=`. Its files never block the loop."""

    @functools.wraps(blocking)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        # Blocking callers are spared these imports, which take longer than a job.
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        own = Cancellation()
        given: Any = kwargs.get("cancel")
        kwargs["cancel"] = own
        # Long jobs in the loop's own pool would hold up its name look-ups.
        pool = ThreadPoolExecutor(1, "pdfx-sandbox")
        with on_cancel(given, own.cancel):
            work = asyncio.wrap_future(pool.submit(blocking, *args, **kwargs))
            pool.shutdown(wait=False)
            try:
                return await asyncio.shield(work)
            except asyncio.CancelledError:
                own.cancel()
                await asyncio.gather(work, return_exceptions=True)
                raise

    return call
