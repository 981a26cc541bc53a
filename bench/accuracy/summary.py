"""An evaluation's result as sentences and tables."""

from typing import Any

from signrt.bench.reporting.tables import TextTable


def summary_lines(result: dict[str, Any]) -> list[str]:
    """The accuracy, the errors and the speed in what `evaluate` returned, each as one line."""
    errors = (f"{kind} {result[kind]:,}" for kind in ("substitutions", "deletions", "insertions"))
    spaces = (f"{count:,} {outcome}" for outcome, count in result["spaces"].items())
    lines = [
        f"Letter accuracy: {_percent(result)} on {result['letters']:,} letters in {result['clips']:,} clips",
        f"Errors: {', '.join(errors)}",
        f"Spaces: {', '.join(spaces)}",
        f"Speed: {result['fps']:,.1f} FPS on {result['frames']:,} frames ({result['clock']})",
    ]
    if result["left_out"]:
        lines.append(f"Left out: {result['left_out']:,} clips, for the characters in their labels")
    return lines


def summary_tables(result: dict[str, Any]) -> list[TextTable]:
    """From what `evaluate` returned, the most confused letters, if any, and accuracy by signing speed."""
    tables = []
    if result["confusions"]:
        rows = [
            [repr(row["label"]), repr(row["predicted"]), str(row["count"])] for row in result["confusions"]
        ]
        tables.append(TextTable("Most confused", ["Signed", "Read", "Times"], rows))
    rows = [
        [pace, str(row["letters"]), _percent(row)] for pace, row in result["by_frames_per_letter"].items()
    ]
    tables.append(TextTable("By signing speed", ["Frames per letter", "Letters", "Accuracy"], rows))
    return tables


def _percent(errors: dict[str, Any]) -> str:
    return "none" if errors["letter_accuracy"] is None else f"{errors['letter_accuracy']:.2f}%"
