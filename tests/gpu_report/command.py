"""Chooses the steps, runs them in turn, and saves the report after each."""

import argparse
import signal
import tempfile
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from signrt.bench.reporting.report import Report
from signrt.runtime.backends.cuda.driver import find_gpu
from signrt.runtime.backends.registry import backends_for
from signrt.runtime.errors import BackendError
from tests.gpu_report.privacy import private_words, redact
from tests.gpu_report.steps import CLONE, Step
from tests.gpu_report.text import report_text

SIGNRT = ["-m", "signrt.cli"]
# Each suite, with the optional modules that it needs. Those that measure the aims come first.
SUITES = {
    "latency": (),
    "throughput": (),
    "files": ("av",),
    "summary": (),
    "pipeline": (),
    "windows": (),
    "streams": (),
    "models": ("keras",),
    "server": ("starlette", "uvicorn", "websockets", "prometheus_client", "python_multipart"),
    "ray": ("ray", "av"),
    "vocabulary": (),
}


def parse_options(arguments):
    parser = argparse.ArgumentParser(
        "python -m tests.gpu_report",
        description="Run doctor and every GPU test and benchmark, into one file.",
    )
    default = CLONE / "build" / f"gpu-report-{datetime.now():%Y%m%d-%H%M%S}.md"
    parser.add_argument("-o", "--output", type=Path, default=default, help="a new file for the report")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="run only these")
    parser.add_argument("--sample", action="store_true", help="sample each benchmark, which is quicker")
    parser.add_argument("--architecture", default="v1-34", help="the seeded model to time")
    parser.add_argument("--size", type=int, default=224, help="its input size in pixels")
    parser.add_argument("--minutes", type=float, default=45, help="how long one step may take")
    parser.add_argument("--cpu", action="store_true", help="time the CPU instead, to try the report out")
    options = parser.parse_args(arguments)
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.touch(exist_ok=False)
    except OSError as error:
        parser.error(f"The report cannot be saved as {options.output}: {error.strerror}.")
    return options


def gpu_tests():
    # Other files are not even collected, because they may import PyAV.
    files = sorted(path for path in (CLONE / "tests").rglob("test_*.py") if b"mark.gpu" in path.read_bytes())
    # This -m replaces the default one, which leaves out the slow tests.
    arguments = ["-m", "pytest", "-m", "gpu", "-v", "--tb=short", "--continue-on-collection-errors"]
    if find_spec("xdist"):  # It replaces a worker that crashes, so that the other tests still run.
        arguments += ["-n", "1", "--max-worker-restart", "100"]
    return Step("GPU tests", arguments + [path.relative_to(CLONE).as_posix() for path in files])


def benchmark(suite, options, folder, backend="auto"):
    name = f"bench {suite}" if backend == "auto" else f"bench {suite}, {backend} alone"
    arguments = [*SIGNRT, "bench", suite, "--device", "cpu" if options.cpu else "cuda", "--backend", backend]
    arguments += ["--architecture", options.architecture, "--size", str(options.size)]
    if not options.sample:
        arguments.append("--full")
    step = Step(name, [*arguments, "--format", "markdown", "-o", str(folder / f"{suite}-{backend}.json")])
    if missing := [module for module in SUITES[suite] if find_spec(module) is None]:
        step.result = f"skipped: needs {', '.join(missing)}"
    return step


def run_steps(steps, options, folder, save):
    """Run each step that is not skipped. A failed benchmark adds steps to the list."""
    suites = {f"bench {suite}": suite for suite in options.suites}
    for step in steps:
        if step.result != "not run":
            continue
        print(f"{step.name}: ", end="", flush=True)
        step.result = "started"
        save()
        step.run(60 * options.minutes)
        print(step.result)
        if "-o" in step.arguments and step.result == "passed":
            step.figures = Report.read(Path(step.arguments[-1])).rows
        if step.failed and step.name in suites and not options.cpu:
            # One back end's crash must not cost the others their figures.
            steps.extend(
                benchmark(suites[step.name], options, folder, spec.name) for spec in backends_for("gpu")
            )


def describe_device(options):
    """A sentence for the top of the report, and whether a GPU is tested."""
    if options.cpu:
        return "No GPU was tested: these figures are the CPU's.", False
    try:
        gpu = find_gpu(0)
    except BackendError as error:
        return f"There is no usable NVIDIA GPU here, so only doctor was run. ({error})", False
    return f"Tested on {gpu.name}, sm{gpu.capability}, with a driver for CUDA {gpu.cuda}.", True


def main(arguments=None):
    """Returns 0 if every step passed or was skipped, 130 if interrupted, and otherwise 1."""
    options = parse_options(arguments)
    device, on_gpu = describe_device(options)
    clean = partial(redact, words=private_words(CLONE))
    steps = [Step("doctor", [*SIGNRT, "doctor"])]
    model = f"seeded {options.architecture} at {options.size} px"

    def save(state="The run had not finished when this was saved."):
        headline = f"{device} {state}"
        if on_gpu or options.cpu:
            headline += f" The benchmarks' model is {model}."
        draft = options.output.with_name(options.output.name + ".part")
        draft.write_text(report_text(headline, steps, on_gpu, clean), encoding="utf-8")
        draft.replace(options.output)

    print(device)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="signrt-") as name:
        if on_gpu:
            steps.append(gpu_tests())
        if on_gpu or options.cpu:
            steps.extend(benchmark(suite, options, Path(name)) for suite in dict.fromkeys(options.suites))
        try:
            run_steps(steps, options, Path(name), save)
        except KeyboardInterrupt:
            print("interrupted")
            save("The run was interrupted.")
            return 130
        else:
            failures = sum(step.failed for step in steps)
            save(f"Steps that failed: {failures} of {len(steps)}.")
            return 0 if failures == 0 and (on_gpu or options.cpu) else 1
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
            print(f"The report is {options.output}")
