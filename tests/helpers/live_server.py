"""Runs `signrt serve` or `signrt webcam` as a process of its own."""

import re
import subprocess
from contextlib import contextmanager, suppress

from tests.helpers.support import SIGNRT

TOKEN = "a-token-for-the-tests"


@contextmanager
def command(*arguments):
    """Start signrt on a free port, and yield the process and the address that it announces."""
    with subprocess.Popen(
        [*SIGNRT, *map(str, arguments), "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"https?://\S+", line)))
            yield process, url
        finally:
            with suppress(ProcessLookupError):
                process.kill()
