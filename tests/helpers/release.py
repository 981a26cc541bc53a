"""Runs the code of the first release, so that tests get the very files that its users have."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.helpers.support import run_process

COMMIT = "a735fc2"  # It wrote version 1 of every format.
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def check_out(cls, folder):
        """None if git or the commit is not here."""
        archive = folder.with_suffix(".tar")
        if not shutil.which("git") or run_process("git", "archive", "-o", archive, COMMIT, cwd=ROOT).status:
            return None
        # Its top-level folders install as packages under signrt.
        shutil.unpack_archive(archive, folder / "signrt")
        return cls(folder)

    def python(self, script, *arguments, cache):
        environment = os.environ | {"PYTHONPATH": str(self.folder), "SIGNRT_CACHE": str(cache)}
        guard = f"import signrt.runtime; assert signrt.runtime.__file__.startswith({str(self.folder)!r})\n"
        return run_process(
            sys.executable, "-B", "-c", guard + script, *arguments, env=environment, cwd=self.folder
        )

    def signrt(self, *arguments, cache):
        return self.python("from signrt.cli.app import main; main()", *arguments, cache=cache)
