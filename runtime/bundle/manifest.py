"""A bundle's `manifest.json`."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import PureWindowsPath

from signrt.runtime.files.schema import FileFormat
from signrt.runtime.model.families import FAMILIES, MICT_RANET
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature

FORMAT = FileFormat("signrt-bundle", 2, "a signrt manifest")


def _check_inside(file: str) -> None:
    if PureWindowsPath(file).name != file:  # This flavour of path knows both kinds of separator.
        raise ValueError(f"the file {file!r} is outside the bundle")


@dataclass(frozen=True)
class GraphEntry:
    """One ONNX file. Its `role` is "backbone", "step" or "whole-clip", which only other runtimes use."""

    role: str
    precision: str
    file: str
    sha256: str
    signature: Signature

    def __post_init__(self) -> None:
        _check_inside(self.file)


@dataclass(frozen=True)
class AnswersEntry:
    """A file of known answers. `precision` is the one that they were computed in."""

    precision: str
    file: str
    sha256: str

    def __post_init__(self) -> None:
        _check_inside(self.file)


FileEntry = GraphEntry | AnswersEntry


@dataclass(frozen=True)
class Manifest:
    """What a bundle holds.

    Attributes:
        model: The model's facts.
        exported_from: All that the graphs were made from, so that a change in any of it can be noticed.
        graphs: The ONNX files.
        answers: The files of known answers.
    """

    model: ModelInfo
    exported_from: dict[str, str]
    graphs: tuple[GraphEntry, ...]
    answers: tuple[AnswersEntry, ...] = ()

    @property
    def files(self) -> tuple[FileEntry, ...]:
        """Every file that the manifest lists."""
        return (*self.graphs, *self.answers)

    def to_json(self) -> str:
        """The file's text. It also states two derived facts, for people and other programs."""
        document = FORMAT.header | asdict(self)
        document["model"] |= {"input_size": self.model.input_size, "look_ahead": self.model.look_ahead}
        return json.dumps(document, indent=1) + "\n"

    @classmethod
    def from_json(cls, content: bytes, name: str) -> "Manifest":
        """Read a manifest of this or any earlier version. Errors call its file `name`."""
        try:
            document = json.loads(content)
        except ValueError as error:
            raise FORMAT.damaged(name, error) from error
        version = FORMAT.version_of(document, name)
        manifest = FORMAT.convert(document, cls, name)
        model = _from_version_1(manifest.model) if version == 1 else manifest.model
        try:
            if model.family in FAMILIES:  # A family from a later release gets its own message on use.
                FAMILIES[model.family].check_info(model)
        except ValueError as error:
            raise FORMAT.damaged(name, error) from error
        return replace(manifest, model=model)


def _from_version_1(model: ModelInfo) -> ModelInfo:
    """Version 1 stored a classifier's span as its only temporal depth."""
    if model.family == MICT_RANET.name or not model.temporal_depths:
        return model
    return replace(model, temporal_depths=(), span=model.temporal_depths[0])
