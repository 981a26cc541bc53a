"""The `signrt` command."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from signrt.cli import bench, bundles, classify, evaluate, live, machine, transcribe, verify
from signrt.cli.signatures import with_current_choices
from signrt.cli.terminal import report_error, show_logs
from signrt.runtime import SignrtError

INTERRUPTED = 130
GRACE_SECONDS = 1.0
COMMANDS = (
    transcribe.transcribe,
    classify.classify,
    bundles.export,
    bundles.build,
    verify.verify,
    evaluate.evaluate,
    bench.bench,
    live.webcam,
    live.serve,
    machine.doctor,
    machine.cache,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"signrt {metadata.version('signrt')}")
        raise typer.Exit


def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fast inference for MiCT-RANet, a video model that reads ASL fingerspelling."""
    show_logs()


def build_app() -> typer.Typer:
    """The command line, whose choices include every back end that has been registered by now."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_start)
    for command in COMMANDS:
        app.command()(with_current_choices(command))
    return app


def _exit_soon_after_interrupt() -> None:
    """Python cannot raise KeyboardInterrupt inside an engine build or a long inference, so a thread ends those."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())

    def watch() -> None:
        with reader, writer:
            while reader.recv(1)[0] != signal.SIGINT:
                pass
            time.sleep(GRACE_SECONDS)
            if sys.stderr.isatty():
                os.write(2, b"\x1b[?25h\n")  # A progress bar hides the cursor.
            os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def run(arguments: Sequence[str]) -> NoReturn:
    """Run a command line, given without the program's name, and exit with its status. Errors get no traceback."""
    try:
        build_app()(arguments, prog_name="signrt")
    except SignrtError as error:
        sys.exit(report_error(str(error)))
    except OSError as error:
        sys.exit(report_error(f"{error.filename}: {error.strerror}." if error.filename else str(error)))
    except MemoryError:
        sys.exit(report_error("The machine ran out of memory. Lower --threads, --window or --size."))
    sys.exit(0)


def main() -> None:
    """The entry point: set up Ctrl+C and standard output, then run this process's command line."""
    _exit_soon_after_interrupt()
    # Each line is flushed, so that an interrupt loses no finished result.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    try:
        run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
