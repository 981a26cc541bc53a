"""The `signrt` command."""

import gc
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from signrt.cli import bench, bundles, classify, compare, evaluate, live, machine, transcribe, verify
from signrt.cli.signals import INTERRUPTED, start_watchdog
from signrt.cli.signatures import with_current_choices
from signrt.cli.terminal import report_error, show_logs, standard_output
from signrt.runtime import SignrtError
from signrt.runtime.errors import OptionError

WRONG_OPTION = 2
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


def run(arguments: Sequence[str]) -> NoReturn:
    """Run a command line, given without the program's name, and exit with its status. Errors get no traceback."""
    try:
        # `bench` takes suites where a subcommand would stand, so `compare` is picked out here.
        if list(arguments[:2]) == ["bench", "compare"]:
            app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
            app.command()(compare.compare)
            app(arguments[2:], prog_name="signrt bench compare")
        else:
            build_app()(arguments, prog_name="signrt")
    except OptionError as error:
        report_error(str(error))
        sys.exit(WRONG_OPTION)
    except SignrtError as error:
        sys.exit(report_error(str(error)))
    except OSError as error:
        sys.exit(report_error(f"{error.filename}: {error.strerror}." if error.filename else str(error)))
    except MemoryError:
        sys.exit(report_error("The machine ran out of memory. Lower --threads, --window or --size."))
    sys.exit(0)


def main() -> None:
    """The entry point: set up Ctrl+C and standard output, then run this process's command line."""
    start_watchdog()
    try:
        with standard_output():
            run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        # Everything has been closed. Python's last collection would only walk Numba's and PyTorch's objects, slowly.
        gc.freeze()
