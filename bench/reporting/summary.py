"""The rows of the `summary` suite, arranged by subject, and the sentences that they come to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from signrt.bench.reporting.colours import precision_of
from signrt.bench.reporting.report import BASELINE, PEER, Report, Row

SUITE = "summary"
FILES = "files"
LIVE = "live"
LAG = "lag"
KEY = (
    "Figures are medians, with half of their range after ±. Lag runs from a frame's arrival to its settled text, "
    "without previews. The last column is the largest difference from FP32 in any probability of one clip."
)


class Standing(NamedTuple):
    """One subject's figures.

    Attributes:
        label: What to call it beside the others, such as "signrt, openvino bf16" or "peer, openvino fp32".
        files: Its frames a second on files.
        live: Its frames a second when they come one at a time.
        lag: Its milliseconds from a frame to that frame's settled text.
    """

    label: str
    files: Row
    live: Row
    lag: Row


def standings(report: Report) -> list[Standing]:
    """The baseline, the peers and then signrt's contenders. A report without the summary suite has none."""
    rows = {(row.subject, row.case): row for row in report.rows if row.suite == SUITE}
    return [
        Standing(label(subject, report), rows[subject, FILES], rows[subject, LIVE], rows[subject, LAG])
        for subject, case in rows
        if case == FILES
    ]


def label(subject: str, report: Report) -> str:
    """A subject of the summary, named so that the baseline, the peers and signrt are told apart at a glance."""
    if subject == BASELINE:
        return f"baseline, {report.protocol['baseline']}"
    return f"peer, {subject.removeprefix(PEER)}" if subject.startswith(PEER) else f"signrt, {subject}"


def headlines(report: Report) -> Iterator[str]:
    """A sentence for signrt's best on files and live, and for its best in FP32 where another precision won."""
    figures = standings(report)
    for where, rows in (
        ("On files", [one.files for one in figures]),
        ("Live", [one.live for one in figures]),
    ):
        in_fp32 = [row for row in rows if row.subject == BASELINE or precision_of(row.subject) == "fp32"]
        overall = _headline(rows, "peer")
        if overall:
            yield f"{where}: {overall}"
        if len(in_fp32) < len(rows) and (exact := _headline(in_fp32, "FP32 peer")):
            yield f"{where}, in FP32: {exact}"


def _headline(rows: Sequence[Row], peer_name: str) -> str:
    fastest_first = sorted(rows, key=lambda row: -(row.value or 0))
    ours = next((row for row in fastest_first if not row.is_peer and row.subject != BASELINE), None)
    if ours is None:
        return ""
    peer = next((row for row in fastest_first if row.is_peer), None)
    parts = [f"{ours.value:,.1f} FPS with {ours.subject}"]
    if ours.ratio:
        parts.append(f"{ours.ratio:.2f}x the baseline")
    if peer is not None:
        parts.append(
            f"{ours.times_better_than(peer):.2f}x the best {peer_name} ({peer.subject.removeprefix(PEER)})"
        )
    return ", ".join(parts) + "."
