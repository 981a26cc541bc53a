"""A JSON Lines file that gains a line as each input finishes, and lets a rerun skip what is done."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import filelock

from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import changes, check_output, errors_naming, real_path, write_output
from signrt.runtime.media.recording import stored_settings
from signrt.runtime.model.families import find_family
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.settings import DEFAULTS, Settings

LINE_START = b'{"source": '
# What a run meant if its line is from before these settings existed.
UNSTATED = {"start": "0.0", "end": "None", "min_confidence": "0.0", "vocabulary": "None"}


def describe_run(info: ModelInfo, precision: str, window: int | None, settings: Settings) -> dict[str, str]:
    """The `run` field of a result: all that decides it, but for the back end, which must agree with the reference.

    Args:
        info: The model.
        precision: The precision that it runs in.
        window: Window mode's number of frames, or None for streaming.
        settings: Only those that the model's family uses are included.

    Returns:
        Each value as text, by name.
    """
    configuration = hashlib.sha256(repr((info.classes, info.mean, info.std)).encode()).hexdigest()[:12]
    stored = settings.to_dict()
    relevant = {name: stored[name] for name in find_family(info.family).setting_names}
    fields = {"size": info.input_size, "precision": precision, "window": window, **relevant}
    fields["vocabulary"] = _fingerprint(tuple(settings.vocabulary)) if settings.vocabulary else None
    identity = {"model": info.source_sha256, "configuration": configuration}
    return identity | {name: str(value) for name, value in fields.items()}


@lru_cache(maxsize=4)
def _fingerprint(vocabulary: tuple[str, ...]) -> str:
    """What stands for a whole vocabulary on each line."""
    return hashlib.sha256(json.dumps(vocabulary).encode()).hexdigest()[:12]


@contextmanager
def sole_writer(lock_file: Path, output: Path) -> Iterator[None]:
    """Hold the lock that guards `output`, or raise an InputError at once if another process holds it."""
    lock = filelock.FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another signrt is writing to {output}.") from None
    try:
        yield
    finally:
        lock.release()


class ResultsFile(ExitStack):
    """A results file, locked against other writers. In a `with` block, call `resume` and then `append`.

    Args:
        path: The file, which need not exist yet.

    Raises:
        InputError: Its folder is missing, or another process is writing it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        check_output(path, lambda path: True)  # Its lines are checked by `resume`.
        real = real_path(path)  # Every link to the file must lead to the same lock.
        self.enter_context(sole_writer(real.with_name(f".{real.name}.lock"), path))

    def resume(
        self, inputs: Sequence[Path], settings: Settings, describe: Callable[[Settings], dict[str, str]]
    ) -> list[Path]:
        """Open the file for appending. The inputs' error lines, and a line torn by a kill, are dropped.

        Args:
            inputs: All the clips of the job.
            settings: The caller's settings. A recording's own fill in those that were not given.
            describe: Gives the `run` field for the settings that an input is read with; see `describe_run`.

        Returns:
            The inputs that have no result yet.

        Raises:
            InputError: The file is from another run or another program. It is left as it is.
        """
        self._settings = settings
        self._describe = describe
        usual_run = describe(settings)
        wanted = {str(real_path(path)): path for path in inputs}
        done = set()
        kept_size = 0

        def is_kept(record: dict[str, Any]) -> bool:
            return record["path"] not in wanted or not ("error" in record or self._ignored_an_option(record))

        for line, record in self._records():
            run = self._run_for(record["recorded"]) if "recorded" in record else usual_run
            if "recorded_vocabulary" in record and settings.keeps_stored_vocabulary:
                run = run | {"vocabulary": record["recorded_vocabulary"]}
            # Only the fields of `run` are compared. Older files also hold settings that change no transcript.
            if changed := changes(UNSTATED | record["run"], run):
                raise InputError(f"{self.path} holds results of another run: {changed}. Choose another file.")
            if is_kept(record):
                done.add(record["path"])
                kept_size += len(line)
        if self.path.exists() and kept_size != self.path.stat().st_size:
            write_output(self.path, b"".join(line for line, record in self._records() if is_kept(record)))
        self._file = self.path.open("ab")
        self.callback(self._close_file)
        return [path for real, path in wanted.items() if real not in done]

    def _run_for(self, recorded: Settings | None) -> dict[str, str]:
        return self._describe(self._settings if recorded is None else self._settings.over(recorded))

    def _ignored_an_option(self, record: dict[str, Any]) -> bool:
        """Whether the first release wrote this line, for a recording, and passed over an option that was given.

        It wrote no `recorded` field, and used only those options that differed from their defaults.
        """
        recorded = None if "recorded" in record else stored_settings(Path(record["path"]))
        if recorded is None:
            return False
        usual = DEFAULTS.to_dict()
        used = {name: value for name, value in self._settings.to_dict().items() if value != usual.get(name)}
        return self._describe(Settings.from_dict(used).over(recorded)) != self._run_for(recorded)

    def _close_file(self) -> None:
        with errors_naming(self.path), self._file:
            os.fsync(self._file.fileno())

    def _records(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    record = json.loads(line)
                    record["run"] = dict(record["run"])
                    record["path"] = str(record["path"])
                    if "recorded" in record:
                        record["recorded"] = Settings.from_dict(dict(record["recorded"]))
                except (KeyError, TypeError, ValueError) as error:
                    torn = isinstance(error, json.JSONDecodeError) and LINE_START.startswith(
                        line[: len(LINE_START)]
                    )
                    if not line.strip() or (torn and not line.endswith(b"\n")):
                        continue
                    raise InputError(
                        f"{self.path}, line {number}, is not a result of `signrt transcribe --output`. "
                        "The file was left as it is."
                    ) from error
                yield line if line.endswith(b"\n") else line + b"\n", record

    def append(self, source: Path, record: dict[str, Any]) -> None:
        """Write `record`, the JSON result or error for the clip at `source`, as one line."""
        recorded = stored_settings(source)
        record = record | {"path": str(real_path(source)), "run": self._run_for(recorded)}
        if recorded is not None:  # With these a rerun can check `run`, even after the recording has gone.
            record["recorded"] = recorded.to_dict()
            if record["recorded"].pop("vocabulary", None):
                record["recorded_vocabulary"] = _fingerprint(tuple(recorded.vocabulary))
        with errors_naming(self.path):
            self._file.write(json.dumps(record).encode() + b"\n")
            self._file.flush()
