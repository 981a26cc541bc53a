"""Standard error, for messages and progress, and standard output, which is for results alone."""

import io
import json
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from signrt.runtime.files.storage import errors_naming

log = logging.getLogger("signrt")


class _CurrentStderr(logging.Handler):
    """Looks standard error up each time, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


class _JsonLines(logging.Formatter):
    """One JSON object for each record, with the record's `fields` if it has any, and otherwise its message."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = getattr(record, "fields", None) or {"event": "message", "message": super().format(record)}
        return json.dumps({"time": moment, "level": record.levelname.lower(), **fields})


class _NamedOutput(io.TextIOWrapper):
    """Standard output is often a file, so a full disk's error must say that this is what failed."""

    def write(self, text: str) -> int:
        with errors_naming("Standard output"):
            return super().write(text)

    def flush(self) -> None:
        with errors_naming("Standard output"):
            super().flush()


@contextmanager
def standard_output() -> Iterator[None]:
    """Make standard output UTF-8, and flush each line, so that an interrupt loses no finished result."""
    output = _NamedOutput(sys.stdout.buffer, "utf-8", "backslashreplace", line_buffering=True)
    sys.stdout = output
    try:
        yield
    finally:
        try:
            output.flush()
        except OSError:  # This has been reported. Python would try again as it exits, and print it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def printable(text: str) -> str:
    """The text with its control characters written out. File names and labels can hold terminal escapes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def show_logs() -> None:
    """Send signrt's log to standard error, as plain lines."""
    log.handlers = [_CurrentStderr()]
    log.propagate = False
    log.setLevel(logging.INFO)


def show_logs_as_json() -> None:
    """Send signrt's log, and the web server's errors, to standard error as one JSON object a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    for logger in (log, logging.getLogger("uvicorn")):
        logger.handlers = [handler]


def report_error(message: str) -> int:
    """Print an error on standard error, and return the exit status for it, 1."""
    print(f"error: {printable(message)}", file=sys.stderr)
    return 1


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table on standard output. Each row has one cell for each name in `header`."""
    is_wide = len(header) > 6  # Full padding would not leave room for the cells in 80 columns.
    table = Table(*header, title=Text(title), title_justify="left", collapse_padding=is_wide)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # In a file or a pipe, nothing is gained by folding cells to 80 columns.
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def frame_progress(
    total_inputs: int, total_frames: Callable[[], int | None]
) -> Iterator[Callable[..., None]]:
    """Yields `advance(frames=0, inputs=0)`. The bar follows frames if their total is known, else inputs."""
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )
    expected = total_frames() if console.is_terminal else None
    task = bar.add_task("", total=expected or total_inputs)
    began = time.monotonic()
    done: Counter[str] = Counter()

    def advance(frames: int = 0, inputs: int = 0) -> None:
        done.update(frames=frames, inputs=inputs)
        rate = done["frames"] / max(time.monotonic() - began, 1e-9)
        summary = f"{done['inputs']:,}/{total_inputs:,} inputs, {done['frames']:,} frames, {rate:,.1f} FPS"
        bar.update(task, advance=frames if expected else inputs, description=summary)

    with bar:
        yield advance
