"""The folder that `--output-dir` fills: one file for each input, in the inputs' own tree."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from signrt.runtime.apps.archive.ledger import LEDGER_NAME, Entry, Ledger
from signrt.runtime.apps.archive.names import file_names, places_in_tree
from signrt.runtime.apps.archive.results import sole_writer
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.storage import changes, file_sha256, real_path, write_atomically
from signrt.runtime.media.recording import stored_settings
from signrt.runtime.results import Result, UnreadableSource
from signrt.runtime.settings import Settings
from signrt.runtime.text.formats import OutputFormat, transcript_of

log = logging.getLogger(__name__)
LOCK_NAME = ".signrt-outputs.lock"


class OutputFolder(ExitStack):
    """An output folder, locked against other writers. In a `with` block, call `resume` and then `save`.

    Args:
        path: The folder, which is made if need be.
        output_format: The format of its files.
        given: The paths that the user named as inputs.

    Attributes:
        refusals: After `resume`, a message for each input whose file may not be written.

    Raises:
        InputError: The folder cannot be used, or another process is writing to it.
    """

    def __init__(self, path: Path, output_format: OutputFormat, given: Sequence[Path]) -> None:
        super().__init__()
        self.path = path
        self.refusals: list[str] = []
        self._format = output_format
        self._given = given
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(f"The folder {path} cannot be made: {error.strerror}.") from error
        self._real = real_path(path)
        with ExitStack() as cleanup:
            cleanup.enter_context(sole_writer(path / LOCK_NAME, path))
            self._ledger = Ledger(path)
            self.push(cleanup.pop_all())

    def holds(self, path: Path) -> bool:
        """Whether this is one of the folder's own files, which a search for inputs should pass over."""
        real = real_path(path)
        if not real.is_relative_to(self._real):
            return False
        name = real.relative_to(self._real).as_posix()
        return name in (LEDGER_NAME, LOCK_NAME) or name in self._ledger.entries

    def resume(
        self, inputs: Sequence[Path], settings: Settings, describe: Callable[[Settings], dict[str, str]]
    ) -> list[Path]:
        """Give each input its file, and return the inputs that are still to be read.

        The arguments are those of `ResultsFile.resume`.

        Raises:
            InputError: The folder holds files that were made with another model or other settings.
        """

        def run_for(recorded: Settings | None) -> dict[str, str]:
            return describe(settings if recorded is None else settings.over(recorded))

        self._run_for = run_for
        self._check_same_run()
        self._names = self._choose_names(inputs)
        self._stamps = {clip: _stamp(clip) for clip in self._names}
        left = []
        for clip in self._names:
            try:
                if self._is_to_write(clip):
                    left.append(clip)
            except InputError as error:
                self.refusals.append(str(error))
        return left

    def save(self, clip: Path, result: Result) -> None:
        """Write an input's file, whole or not at all. If the input failed, a rerun will try it again.

        Raises:
            InputError: This file may not or cannot be written. Others still can.
        """
        complete = not isinstance(result, UnreadableSource)
        if not complete and not transcript_of(result).frames:
            return
        if not self._is_to_write(clip):  # The file may have been edited while the input was being read.
            return
        target = real_path(self.path / self._names[clip])
        content = self._format.write(result, target.parent).encode()
        recorded = stored_settings(clip)
        path, relative_path = self._addresses(clip)
        entry = Entry(
            file=self._names[clip],
            sha256=hashlib.sha256(content).hexdigest(),
            complete=complete,
            path=path,
            relative_path=relative_path,
            stamp=self._stamps[clip],
            run=self._run_for(recorded),
            recorded=None if recorded is None else recorded.to_dict(),
        )
        self._ledger.add(entry)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, content)
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"{self.path / entry.file} cannot be written: {error.strerror}.") from error

    def _check_same_run(self) -> None:
        usual_run = self._run_for(None)
        for name, (*_, entry) in self._ledger.entries.items():
            run = usual_run if entry.recorded is None else self._run_for(Settings.from_dict(entry.recorded))
            if (changed := changes(entry.run, run)) and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path} holds results of another run, such as {name}: {changed}. Choose another folder."
                )

    def _choose_names(self, inputs: Sequence[Path]) -> dict[Path, str]:
        """An input keeps the name that it was once given, whatever other inputs come with it this time."""
        present = {
            address: name
            for name, (*_, entry) in self._ledger.entries.items()
            if name.endswith(self._format.suffix) and os.path.lexists(self.path / name)
            for address in (entry.path, entry.relative_path)
        }
        clips: dict[str, Path] = {}
        for clip in inputs:
            clips.setdefault(self._addresses(clip)[0], clip)
        kept: dict[str, Path] = {}
        for path, clip in clips.items():
            if path in present:
                kept[present[path]] = clip
        unnamed = set(clips.values()) - set(kept.values())
        for clip in unnamed:
            if name := present.get(self._addresses(clip)[1]):
                kept.setdefault(name, clip)
        names = {clip: name for name, clip in kept.items()}
        places = places_in_tree(self._given, list(clips.values()))
        new = {clip: place for clip, place in places.items() if clip not in names}
        names |= file_names(new, self._format.suffix, present.values())
        return {clip: names[clip] for clip in clips.values()}

    def _addresses(self, clip: Path) -> tuple[str, str]:
        """A clip's absolute path, and its path from the folder. A link to a video is an input of its own."""
        path = real_path(clip.parent) / clip.name if os.path.islink(clip) else real_path(clip)  # noqa: PTH114
        with suppress(ValueError):  # On Windows, no path leads from one drive to another.
            return str(path), Path(os.path.relpath(path, self._real)).as_posix()
        return str(path), str(path)

    def _is_to_write(self, clip: Path) -> bool:
        """Whether the clip's file is missing or out of date. An InputError says why it may not be written."""
        name = self._names[clip]
        target = self.path / name
        if not real_path(target).is_relative_to(self._real):
            raise InputError(f"{target} was not written, as a link leads it out of {self.path}.")
        try:
            target.lstat()
        except FileNotFoundError:
            return True
        except OSError as error:
            raise InputError(f"{target} cannot be written: {error.strerror}.") from error
        entries = self._ledger.entries.get(name)
        if not entries or not target.is_file():
            raise InputError(
                f"{target} exists, and is not an earlier result of this command. Move it to have {clip} read."
            )
        found = file_sha256(target)
        written = [entry for entry in entries if entry.sha256 == found]
        if not written:
            log.info("Keeping %s, which has been edited", target)
            return False
        return not written[-1].complete or written[-1].stamp != self._stamps[clip]


def _stamp(clip: Path) -> str:
    """What changes when a video is replaced. A folder has none, as writing results into it would change it."""
    if not os.path.isfile(clip):  # noqa: PTH113  # Unlike pathlib's test, this never raises an error.
        return ""
    status = clip.stat()
    return f"{status.st_size} {int(status.st_mtime)}"
