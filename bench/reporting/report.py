"""A benchmark's results, and their JSON form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median

from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_json_object

FORMAT = "signrt bench"
VERSION = 1
BASELINE = "baseline"
NOISY = 0.2  # A spread of more than this share of the median.


@dataclass(frozen=True)
class Row:
    """One figure. `ratio` is how many times better than the case's baseline it is, whichever way `unit` runs."""

    suite: str
    case: str
    subject: str
    unit: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    samples: int = 0
    ratio: float | None = None
    details: dict[str, float] = field(default_factory=dict)
    note: str = ""

    @classmethod
    def of(
        cls, suite: str, case: str, subject: str, unit: str, samples: Sequence[float], **details: float
    ) -> "Row":
        middle = median(samples)
        low = min(samples)
        high = max(samples)
        note = "noisy" if high - low > NOISY * middle else ""
        return cls(suite, case, subject, unit, middle, low, high, len(samples), None, details, note)

    def noting(self, note: str) -> "Row":
        return replace(self, note=", ".join(filter(None, [note, self.note])))


@dataclass(frozen=True)
class Report:
    created: str
    machine: dict[str, str]
    versions: dict[str, str]
    protocol: dict[str, str]
    rows: list[Row]
    notes: list[str]

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=indent)

    @classmethod
    def read(cls, path: Path) -> "Report":
        document = read_json_object(path)
        if document.pop("format", None) != FORMAT:
            raise InputError(f"{path} is not a result of `signrt bench`.")
        if (version := document.pop("version", None)) != VERSION:
            raise InputError(
                f"{path} has format version {version}; this signrt reads {VERSION}. Upgrade signrt."
            )
        try:
            document["rows"] = [Row(**row) for row in document["rows"]]
            return cls(**document)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error
