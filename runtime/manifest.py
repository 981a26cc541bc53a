"""A bundle's `manifest.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from signrt.runtime.errors import InputError
from signrt.runtime.signature import ModelInfo, Signature, TensorSpec

FORMAT = "signrt-bundle"
VERSION = 1
T = TypeVar("T")


class NewerFormatError(InputError):
    """A file from a later release."""


@dataclass(frozen=True)
class GraphEntry:
    role: str
    precision: str
    file: str
    sha256: str
    signature: Signature


@dataclass(frozen=True)
class AnswersEntry:
    """A file of known answers. `precision` is the one that they were computed in."""

    precision: str
    file: str
    sha256: str


FileEntry = GraphEntry | AnswersEntry


@dataclass(frozen=True)
class Manifest:
    model: ModelInfo
    exported_from: dict[str, str]
    graphs: tuple[GraphEntry, ...]
    answers: tuple[AnswersEntry, ...] = ()

    @property
    def files(self) -> tuple[FileEntry, ...]:
        return (*self.graphs, *self.answers)

    def to_json(self) -> str:
        document = {"format": FORMAT, "version": VERSION, **asdict(self)}
        document["model"] |= {"input_size": self.model.input_size, "look_ahead": self.model.look_ahead}
        return json.dumps(document, indent=1) + "\n"

    @classmethod
    def from_json(cls, content: bytes, name: str) -> "Manifest":
        try:
            document = json.loads(content)
            if document["format"] != FORMAT:
                raise ValueError(f"its format is {document['format']!r}")
            version = _typed(document["version"], int)
            if version <= VERSION:
                graphs = tuple(_graph(entry) for entry in _typed(document["graphs"], list))
                answers = tuple(_answers(entry) for entry in _typed(document.get("answers", []), list))
                return cls(
                    _model(document["model"]), _typed(document["exported_from"], dict), graphs, answers
                )
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{name} is not a signrt manifest, or is damaged: {cause}.") from error
        raise NewerFormatError(
            f"{name} has format version {version}; this signrt reads {VERSION}. Upgrade signrt."
        )


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {value!r}")
    return value


def _model(fields: Any) -> ModelInfo:
    return ModelInfo(
        architecture=_typed(fields["architecture"], str),
        classes=tuple(_typed(name, str) for name in _typed(fields["classes"], list)),
        frame_shape=tuple(_typed(size, int) for size in _typed(fields["frame_shape"], list)),
        temporal_depths=tuple(_typed(depth, int) for depth in _typed(fields["temporal_depths"], list)),
        source_sha256=_typed(fields["source_sha256"], str),
        untrained=_typed(fields["untrained"], bool),
        mean=tuple(_typed(value, float) for value in _typed(fields["mean"], list)),
        std=tuple(_typed(value, float) for value in _typed(fields["std"], list)),
        family=_typed(fields["family"], str),
    )


def _check_inside(file: str) -> None:
    if PureWindowsPath(file).name != file:  # This flavour of path knows both kinds of separator.
        raise ValueError(f"the file {file!r} is outside the bundle")


def _answers(fields: Any) -> AnswersEntry:
    entry = AnswersEntry(*(_typed(fields[key], str) for key in ("precision", "file", "sha256")))
    _check_inside(entry.file)
    return entry


def _graph(fields: Any) -> GraphEntry:
    role, precision, file, sha256 = (
        _typed(fields[key], str) for key in ("role", "precision", "file", "sha256")
    )
    _check_inside(file)
    inputs, outputs = (
        tuple(
            TensorSpec(_typed(spec["name"], str), _typed(spec["dtype"], str), tuple(spec["shape"]))
            for spec in fields["signature"][side]
        )
        for side in ("inputs", "outputs")
    )
    return GraphEntry(role, precision, file, sha256, Signature(inputs, outputs))
