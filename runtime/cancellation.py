"""Lets one thread end the work of another, even in the middle of a run of the model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from signrt.runtime.errors import SignrtError


class Cancelled(SignrtError):
    """The work was ended because its result is no longer wanted."""


class Cancellation:
    """One piece of work that may be ended. The work cooperates through `check_cancelled` and `interruptible`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._interrupt: Callable[[], object] | None = None

    def run[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments)`, called on this thread. After `cancel`, it soon raises Cancelled."""
        earlier = _current.set(self)
        try:
            return function(*arguments)
        finally:
            _current.reset(earlier)

    def cancel(self) -> None:
        """Ask the work to end, and return at once. Any thread may call this."""
        with self._lock:
            self._is_cancelled = True
            if self._interrupt is not None:
                self._interrupt()

    def _set_interrupt(self, interrupt: Callable[[], object] | None) -> None:
        with self._lock:
            self._interrupt = interrupt


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def check_cancelled() -> None:
    """Raise Cancelled if this thread's work has been cancelled."""
    work = _current.get()
    if work is not None and work._is_cancelled:
        raise Cancelled("The work was cancelled.")


@contextmanager
def interruptible(interrupt: Callable[[], object]) -> Iterator[None]:
    """Mark a long call into a library, which another thread can end by calling `interrupt`.

    Raises:
        Cancelled: This thread's work was cancelled. It replaces the error that the library then gives.
    """
    work = _current.get()
    if work is None:
        yield
        return
    work._set_interrupt(interrupt)
    try:
        check_cancelled()
        yield
    finally:
        work._set_interrupt(None)
        check_cancelled()
