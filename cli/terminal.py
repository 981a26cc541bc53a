"""Standard error: messages and progress. Standard output is for results alone."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

log = logging.getLogger("signrt")


class _CurrentStderr(logging.Handler):
    """Looks standard error up each time, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def printable(text: str) -> str:
    """File names and labels can hold terminal escapes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def show_logs() -> None:
    log.handlers, log.propagate = [_CurrentStderr()], False
    log.setLevel(logging.INFO)


def report_error(message: str) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return 1


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*header, title=Text(title), title_justify="left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # In a file or a pipe, nothing is gained by folding cells to 80 columns.
    Console(width=None if sys.stdout.isatty() else 200).print(table)


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.completed:,.0f} frames, {task.speed or 0:,.1f} FPS")


@contextmanager
def frame_progress(inputs: int, frames: Callable[[], int | None]) -> Iterator[Callable[..., None]]:
    """Yields `advance(frames=0, inputs=0)`. `frames` estimates the total, and is called only on a terminal."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), _Rate(), TimeRemainingColumn())
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )
    task, total, done = (
        bar.add_task(f"0/{inputs}", total=frames() if console.is_terminal else None),
        inputs,
        0,
    )

    def advance(frames: int = 0, inputs: int = 0) -> None:
        nonlocal done
        done += inputs
        bar.update(task, advance=frames, description=f"{done}/{total}")

    with bar:
        yield advance
