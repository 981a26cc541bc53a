"""Sets saved reports against each other: which machine made each, its best in each case, and what is not alike."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from signrt.bench.reporting.report import BASELINE, BUSY, Report, Row

RATES = ("FPS", "a second", "streams")  # The units in which more is better.
DELAYS = ("ms", "s")  # The units in which less is better.


class Case(NamedTuple):
    """What rows must share to be compared. The fields are those of `Row`."""

    suite: str
    name: str
    unit: str


@dataclass(frozen=True)
class Machine:
    """One saved report.

    Attributes:
        name: Its device, with as much of its file's name as tells it from the others.
        report: What the file holds.
    """

    name: str
    report: Report

    @property
    def model(self) -> str:
        """The model that was timed, without its size or its weights, which do not affect speed."""
        return re.sub(r" at \d+ px.*", "", self.report.protocol.get("model", ""))

    @property
    def size(self) -> int | None:
        """The side of the model's square in pixels, if the report gives one."""
        found = re.search(r" at (\d{1,9}) px", self.report.protocol.get("model", ""))
        return int(found[1]) if found else None


@dataclass(frozen=True)
class Entry:
    """One machine's figure, beside the other machines'.

    Attributes:
        machine: Where it was measured.
        row: The figure.
        against_first: How many times better it is than that of the first machine that has one, whether the unit
            is a speed or a time. None if that cannot be said.
    """

    machine: Machine
    row: Row
    against_first: float | None


@dataclass(frozen=True)
class Comparison:
    """Any number of reports, side by side.

    Attributes:
        machines: One for each file, in the order given.
        best: For each case, each machine's best figure from signrt, on whichever back end and precision.
        figures: Every row of every report, with those of the same case and subject together.
        warnings: The ways in which the reports did not measure the same thing, and any busy machine.
    """

    machines: list[Machine]
    best: dict[Case, list[Entry]]
    figures: list[Entry]
    warnings: list[str]

    @property
    def notes(self) -> list[str]:
        """The reports' own notes. Each stands once, and says whose it is."""
        owners: dict[str, list[str]] = {}
        for machine in self.machines:
            for note in dict.fromkeys(machine.report.notes):
                owners.setdefault(note, []).append(machine.name)
        return [
            note if len(names) == len(self.machines) else f"{'; '.join(names)}: {note}"
            for note, names in owners.items()
        ]


def compare(paths: Sequence[Path]) -> Comparison:
    """Read saved reports and compare them, against the first.

    Raises:
        InputError: A file is not a report that can be read.
    """
    reports = [Report.read(path) for path in paths]
    machines = [Machine(*pair) for pair in zip(_names(paths, reports), reports, strict=True)]
    by_case: dict[Case, dict[str, list[tuple[Machine, Row]]]] = {}
    for machine in machines:
        for row in machine.report.rows:
            subjects = by_case.setdefault(Case(row.suite, row.case, row.unit), {})
            subjects.setdefault(row.subject, []).append((machine, row))
    figures = [
        entry for subjects in by_case.values() for found in subjects.values() for entry in _entries(found)
    ]
    best = {}
    for case in by_case:
        if found := [(machine, top) for machine in machines if (top := _best_row(machine.report, case))]:
            best[case] = _entries(found)
    warnings = _differences(machines)
    warnings += [
        f"{machine.name} was busy, so its figures may be too slow."
        for machine in machines
        if any(note.startswith(BUSY) for note in machine.report.notes)
    ]
    if len(machines) > 1 and all(len(entries) < 2 for entries in best.values()):
        warnings.append("No case was measured in more than one of these files.")
    return Comparison(machines, best, figures, warnings)


def is_measured(row: Row) -> bool:
    """Whether the row holds a figure of the machine's own, and not a quoted one or a gap."""
    return row.samples > 0 and row.value is not None and math.isfinite(row.value)


def _names(paths: Sequence[Path], reports: Sequence[Report]) -> list[str]:
    # A GPU's architecture and driver follow its name. The table of set-ups has them.
    names = [
        re.sub(r", sm\d.*", "", report.machine.get("device", "")) or path.stem
        for path, report in zip(paths, reports, strict=True)
    ]
    stems = [path.stem for path in paths]
    numbers = [f"file {number}" for number in range(1, len(paths) + 1)]
    for suffixes in (stems, numbers):
        uses = Counter(names)
        names = [
            f"{name} ({suffix})" if uses[name] > 1 else name
            for name, suffix in zip(names, suffixes, strict=True)
        ]
    return names


def _best_row(report: Report, case: Case) -> Row | None:
    if case.unit not in RATES + DELAYS:
        return None
    ours = [
        row
        for row in report.rows
        if (row.suite, row.case, row.unit) == case
        and is_measured(row)
        and row.subject != BASELINE
        and not row.is_peer
    ]
    choose = max if case.unit in RATES else min
    return choose(ours, key=lambda row: row.value or 0, default=None)


def _entries(found: Sequence[tuple[Machine, Row]]) -> list[Entry]:
    first = next((row for _, row in found if is_measured(row)), None)

    def against_first(row: Row) -> float | None:
        return row.times_better_than(first) if is_measured(row) and row.unit in RATES + DELAYS else None

    return [Entry(machine, row, against_first(row)) for machine, row in found]


def _differences(machines: Sequence[Machine]) -> list[str]:
    facts: dict[str, Callable[[Machine], str | None]] = {
        "models": lambda machine: machine.model,
        "sizes": lambda machine: f"{machine.size} px" if machine.size else None,
        "clips": lambda machine: re.sub(r"^\d+ |, \d+ frames$", "", machine.report.protocol.get("clips", "")),
    }
    warnings = []
    for what, fact_of in facts.items():
        known = {machine.name: fact for machine in machines if (fact := fact_of(machine))}
        if len(set(known.values())) > 1:
            listed = "; ".join(f"{fact} on {name}" for name, fact in known.items())
            warnings.append(
                f"The {what} differ, so these figures do not compare the machines alone: {listed}."
            )
    return warnings
