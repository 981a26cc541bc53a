"""A benchmark's results, and their JSON form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import msgspec

from signrt.runtime.files.schema import FileFormat
from signrt.runtime.files.text import read_json_object

FORMAT = "signrt bench"
REPORT_FORMAT = FileFormat(FORMAT, 1, "a result of `signrt bench`")
BASELINE = "baseline"
PEER = "plain Conv3d export, "  # How a peer's subject begins. Its library and precision follow.
TO_BEST_PEER = "times_the_best_peer"  # A name in `Row.details`, as is the next.
FROM_FP32 = "difference_from_FP32"
BUSY = "The machine was busy"  # How the note about other programs begins.
NOISY = 0.2  # A spread of more than this share of the median.


@dataclass(frozen=True)
class Row:
    """One figure.

    Attributes:
        suite: The suite that measured it, such as "throughput".
        case: What was done, such as "a clip at a time".
        subject: What did it: `BASELINE`, a peer, or a contender such as "onnxruntime fp32".
        unit: The unit of `value`, `low` and `high`.
        value: The median of the samples.
        low: The smallest sample.
        high: The largest sample.
        samples: How many there were. 0 marks a figure that is quoted and not measured.
        ratio: How many times better than the baseline it is, whether the unit is a speed or a time.
        details: More numbers by name, such as "p99".
        note: A remark for the reader.
    """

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
        """The row for one or more samples, noted as noisy if they spread widely. The rest is as in `Row`."""
        middle = median(samples)
        low = min(samples)
        high = max(samples)
        note = "noisy" if high - low > NOISY * middle else ""
        return cls(suite, case, subject, unit, middle, low, high, len(samples), details=details, note=note)

    @property
    def is_peer(self) -> bool:
        """Whether its subject is the plain model on another library, and not signrt."""
        return self.subject.startswith(PEER)

    def times_better_than(self, other: "Row | None") -> float | None:
        """How many times better its figure is, whether a speed or a time. None if either is missing or zero."""
        if other is None or not (self.value and other.value):
            return None
        return other.value / self.value if self.unit in ("ms", "s") else self.value / other.value

    def noting(self, note: str) -> "Row":
        """A copy with `note` put before its own."""
        return replace(self, note=", ".join(filter(None, [note, self.note])))


@dataclass(frozen=True)
class Report:
    """The result of one run. Its fields and `Row`'s are also the schema of its JSON file.

    A field that is added needs a default, so that earlier files still open.

    Attributes:
        created: When the run ended, in ISO 8601.
        machine: The device, memory and system.
        versions: Each package's version.
        protocol: The model, the clips, how thorough the run was, and the memory that it took.
        rows: The figures.
        notes: What the baseline is, and what could not be measured.
    """

    created: str
    machine: dict[str, str]
    versions: dict[str, str]
    protocol: dict[str, str]
    rows: list[Row]
    notes: list[str]

    def to_json(self, indent: int | None = None) -> str:
        """The report as JSON: on one line, or with each level indented by `indent` spaces."""
        return json.dumps(REPORT_FORMAT.header | msgspec.to_builtins(self), indent=indent)

    @classmethod
    def read(cls, path: Path) -> "Report":
        """Open a report that this release or an earlier one saved as JSON.

        Raises:
            InputError: It is damaged, of another format, or newer. The message names the file and the field.
        """
        document = read_json_object(path)
        REPORT_FORMAT.version_of(document, str(path))
        return REPORT_FORMAT.convert(document, cls, str(path))
