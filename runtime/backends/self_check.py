"""No back end is used until it has reproduced the model's known answers. A pass is remembered."""

import hashlib
import json
import logging
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from signrt.runtime.backends.contract import AnswerSource, Backend, BackendConfig
from signrt.runtime.backends.trials import Trial, run_trials
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import cache_folder, locked

log = logging.getLogger(__name__)
# The largest `relative_error` that passes. Rounding stays far below these, and faults far above.
ERROR_LIMITS = {"fp32": 0.01, "fp16": 0.05, "bf16": 0.15, "int8": 0.25}


class WrongAnswersError(BackendError):
    """A back end that started, but did not reproduce the known answers."""


def check_backend(backend: Backend, config: BackendConfig, source: AnswerSource) -> list[Trial]:
    """Run the known answers, unless this very set-up has passed them before.

    Returns:
        The trials that ran: none if the pass was remembered, or if the model has no answers.

    Raises:
        WrongAnswersError: An answer was wrong.
    """
    record = _pass_record(backend, config, source)
    if not config.recheck and record.is_file():
        return []
    answers = source.known_answers(config.precision)
    if answers is None:
        return []
    trials = []
    for trial in run_trials(backend, config, answers):
        if not trial.error <= ERROR_LIMITS[config.precision]:
            with suppress(OSError):
                record.unlink()  # A failed `verify` withdraws an earlier pass.
            raise WrongAnswersError(_describe_failure(trial, config.precision))
        trials.append(trial)
    try:
        with locked(record.parent):
            record.touch()
    except OSError as error:
        log.info("The known answers will run again at each start, as the cache cannot be written: %s", error)
    return trials


def _describe_failure(trial: Trial, precision: str) -> str:
    failure = f"It failed the model's known answers in {trial.name}"
    if trial.error < float("inf"):
        return f"{failure}: its error is {trial.error:.2g}, and the limit is {ERROR_LIMITS[precision]:g}."
    advice = " The model overflows FP16: use --precision fp32." if precision == "fp16" else ""
    return f"{failure}: it gave non-finite probabilities.{advice}"


def _pass_record(backend: Backend, config: BackendConfig, source: AnswerSource) -> Path:
    """An empty file, named for all that could change the outcome."""
    set_up = {
        "model": dict(source.fingerprint(config.precision)),
        "precision": config.precision,
        "layouts": [layout.name for layout in backend.layouts],
        "environment": backend.environment,
        "processor": _processor(),
        "signrt": _runtime_source_sha256(),
    }
    name = hashlib.sha256(json.dumps(set_up, sort_keys=True).encode()).hexdigest()[:16]
    return cache_folder() / "checks" / name


@cache
def _processor() -> str:
    """Libraries choose their kernels by the processor, and machines can share a cache."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            first_core = file.read(4096).partition("\n\n")[0]
    except OSError:
        return platform.machine()
    return " ".join(re.findall(r"^(?:model name|flags|Features|CPU part)\s*: (.*)", first_core, re.MULTILINE))


@cache
def _runtime_source_sha256() -> str:
    """signrt's own wiring is part of what is checked, and it can change while the version number stands."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
