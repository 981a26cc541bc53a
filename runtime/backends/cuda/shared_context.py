"""A CUDA context that threads take turns with, and that is closed only when none is using it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from signrt.runtime.backends.cuda.driver import Context
from signrt.runtime.errors import BackendError


class SharedContext:
    """Guards a context, which it closes in the end."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Condition(threading.Lock())
        self._closed = False
        self._paused_turns = 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Have the context current, and to this thread alone."""
        with self._lock:
            if self._closed:
                raise BackendError("The model has been closed.")
            with self._context.current():
                yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Within a turn, let other threads take theirs. The context stays open until this turn has ended."""
        self._paused_turns += 1
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
            self._paused_turns -= 1
            self._lock.notify_all()

    def close(self) -> None:
        """Refuse new turns, wait for those in progress, and close the context."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._lock.wait_for(lambda: not self._paused_turns)
            self._context.close()
