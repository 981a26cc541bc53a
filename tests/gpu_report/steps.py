"""Runs one command in a process of its own, so that a crash or a hang costs only that step."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

CLONE = Path(__file__).parents[2]
# Output must reach the file before a crash does, and a crash must leave a traceback.
CHILD_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONIOENCODING": "utf-8",
    "PYTEST_ADDOPTS": "",
    "NO_COLOR": "1",
}


@dataclass
class Step:
    """A command, given as Python's arguments, and what came of it."""

    name: str
    arguments: list[str]
    result: str = "not run"
    seconds: float = 0
    output: str = ""
    figures: list = field(default_factory=list)  # A benchmark's rows.

    @property
    def failed(self):
        return self.result.startswith(("failed", "timed out"))

    def run(self, limit_seconds):
        """Fill in the result, the time and the output, even if the user interrupts."""
        began = time.monotonic()
        self.result = "interrupted"
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                [sys.executable, *self.arguments],
                cwd=CLONE,
                env=os.environ | CHILD_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            try:
                status = process.wait(limit_seconds)
                self.result = "passed" if status == 0 else f"failed with status {status}"
            except subprocess.TimeoutExpired:
                self.result = "timed out"
            finally:
                _end_with_its_children(process)
                self.seconds = time.monotonic() - began
                log.seek(0)
                self.output = log.read().decode(errors="replace")


def _end_with_its_children(process):
    """A child that lived on would keep its share of the GPU, and spoil the later figures."""
    if process.poll() is not None:
        return
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()
