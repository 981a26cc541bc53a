"""The report as Markdown: a summary, the aims, and then each step's output."""

import textwrap

from signrt.bench.reporting.report import BASELINE

FILE_RATIO_AIM = 15
LIVE_MILLISECONDS_AIM = 4
JPEG_CASE = "with JPEG decoding"  # The one test on files that needs no PyAV.
LIVE_CASE = "all processing"


def report_text(headline, steps, on_gpu, clean):
    """The whole report. `clean` takes the private words out of a text."""
    summary = [[step.name, step.result, f"{step.seconds:.0f}"] for step in steps]
    rows = [row for step in steps for row in step.figures]
    figures = [row for row in rows if row.subject != BASELINE and not row.is_peer]
    parts = [
        "# signrt GPU report",
        clean(headline),
        "## Aims",
        _table(["Aim", "Case", "Best measured", "Verdict"], _aims(figures, on_gpu)),
        "## Steps",
        _table(["Step", "Result", "Seconds"], summary),
    ]
    for step in steps:
        if step.output:
            transcript = f"$ python {' '.join(step.arguments)}\n{step.output.rstrip()}"
            parts += [f"## {step.name}", textwrap.indent(clean(transcript), "    ")]
    return "\n\n".join(parts) + "\n"


def _aims(figures, on_gpu):
    def verdict(is_met):
        if not on_gpu:
            return "none: this is a CPU"
        return "met" if is_met else "missed"

    lines = []
    aim = f"{FILE_RATIO_AIM} times the baseline on files"
    on_files = [row for row in figures if row.ratio and (row.suite == "files" or row.case == JPEG_CASE)]
    for case in dict.fromkeys(row.case for row in on_files):
        best = max((row for row in on_files if row.case == case), key=lambda row: row.ratio)
        measured = f"{best.ratio:.2f} times, {best.subject}"
        lines.append([aim, case, measured, verdict(best.ratio >= FILE_RATIO_AIM)])
    if not on_files:
        lines.append([aim, "", "", "not measured"])

    aim = f"Under {LIVE_MILLISECONDS_AIM} ms at p99 for a live frame"
    if live := [row for row in figures if (row.suite, row.case) == ("latency", LIVE_CASE)]:
        best = min(live, key=lambda row: row.details["p99"])
        p99 = best.details["p99"]
        measured = f"{p99:.2f} ms over {best.samples} frames, {best.subject}"
        lines.append([aim, LIVE_CASE, measured, verdict(p99 < LIVE_MILLISECONDS_AIM)])
    else:
        lines.append([aim, "", "", "not measured"])
    return lines


def _table(header, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])
