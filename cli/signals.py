"""What Ctrl-C and SIGTERM do: most commands end at once, and a live one first finishes its text."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SIGNAL_STATUS = 128  # A shell adds the signal's number to this.
INTERRUPTED = SIGNAL_STATUS + signal.SIGINT
GRACE_SECONDS = 1.0
FINISH_SECONDS = 60.0  # Enough for a full-size model to read its look-ahead on a slow CPU.
ECHO_SECONDS = 0.25  # Wrappers such as `timeout` deliver one signal twice.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_has_work_to_finish = threading.Event()


def start_watchdog() -> None:
    """Python cannot act on a signal inside an engine build or a long inference, so a thread ends those."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())

    def watch() -> None:
        with reader, writer:
            while True:
                (number,) = reader.recv(1)
                if number in STOP_SIGNALS and _has_work_to_finish.is_set():
                    _wait_for_second_signal(reader)
                    break
                if number == signal.SIGINT:
                    time.sleep(GRACE_SECONDS)
                    break
            if sys.stderr.isatty():
                os.write(2, b"\x1b[?25h\n")  # A progress bar hides the cursor.
            os._exit(SIGNAL_STATUS + number)

    threading.Thread(target=watch, daemon=True).start()


def _wait_for_second_signal(signals: socket.socket) -> None:
    """Return when the user insists, or after FINISH_SECONDS. `signals` gives each signal's number as a byte."""
    began = time.monotonic()
    signals.settimeout(FINISH_SECONDS)
    with suppress(TimeoutError):
        while signals.recv(1)[0] not in STOP_SIGNALS or time.monotonic() - began < ECHO_SECONDS:
            pass


@contextmanager
def finishing_on_signal(stop: Callable[[], object]) -> Iterator[None]:
    """Within the block, Ctrl-C and SIGTERM call `stop` on another thread, and the block runs to its end.

    Raises:
        SystemExit: After the block, if a signal came. The status is 130 for Ctrl-C and 143 for SIGTERM.
    """
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # The interrupted code may hold a lock that `stop` needs.
            threading.Thread(target=stop, daemon=True).start()

    earlier_handlers = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    _has_work_to_finish.set()
    try:
        yield
    finally:
        if (
            not received
        ):  # Otherwise the process is ending, and an echo of the signal must not cut that short.
            _has_work_to_finish.clear()
            for number, handler in earlier_handlers.items():
                signal.signal(number, handler)
    if received:
        sys.exit(SIGNAL_STATUS + received[0])
