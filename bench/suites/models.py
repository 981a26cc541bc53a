"""The four classifiers, each beside its source framework."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from signrt.bench.arena import Arena, with_ratios
from signrt.bench.contenders import Contender, candidates
from signrt.bench.frameworks import CLIP, LIVE, Framework, milliseconds
from signrt.bench.report import BASELINE, Row
from signrt.export.classifiers.checkpoints import ClassifierCheckpoint
from signrt.export.classifiers.stand_ins import seeded_classifiers
from signrt.export.classifiers.verify import verify
from signrt.export.synthetic import synthetic_signing
from signrt.runtime import Classifier, Settings
from signrt.runtime.classify.families import gpu_precision
from signrt.runtime.errors import BackendError

SUITE, BUDGET_SECONDS = "models", 8
Times = dict[tuple[str, str], float]


def run(arena: Arena) -> list[Row]:
    if arena.classifier is not None:
        return _compare(arena, arena.classifier)
    with TemporaryDirectory(prefix="signrt-") as folder:
        return [row for model in seeded_classifiers(Path(folder)) for row in _compare(arena, model)]


def _compare(arena: Arena, checkpoint: ClassifierCheckpoint) -> list[Row]:
    with ExitStack() as stack:
        tasks = list(_tasks(arena, checkpoint, stack))
        framework = stack.enter_context(Framework(checkpoint, arena.gpu))
        tasks.insert(0, lambda: {(case, BASELINE): spent for case, spent in framework.time().items()})
        samples = arena.take_turns(tasks, BUDGET_SECONDS)
    rows = [
        Row.of(SUITE, f"{checkpoint.family}: {case}", subject, "ms", values)
        for (case, subject), values in samples.items()
    ]
    return with_ratios(row.noting(framework.name) if row.subject == BASELINE else row for row in rows)


def _tasks(arena: Arena, checkpoint: ClassifierCheckpoint, stack: ExitStack) -> Iterator[Callable[[], Times]]:
    precision = arena.options.precision
    if precision == "auto":
        precision = "fp32" if arena.gpu is None else gpu_precision(checkpoint.family)
    for contender in candidates(arena.gpu is not None, arena.options.backend, precision):
        try:
            choice = contender.open(checkpoint, arena.device)
            classifier = stack.enter_context(Classifier(choice, allow_untrained=True))
            (check,) = verify(classifier, checkpoint, [], Settings())
            if not check.agrees:
                raise BackendError(f"not timed: {check.difference:.2g} from the reference")
        except BackendError as error:
            arena.note(f"No figures for {checkpoint.family} on {contender}: {error}")
        else:
            yield partial(_time, contender, classifier)


def _time(contender: Contender, classifier: Classifier) -> Times:
    info, stream = classifier.info, classifier.stream()
    clip = synthetic_signing(info, info.span)
    for frame in clip:
        stream.push(frame)
    times = {LIVE: milliseconds(lambda: stream.push(clip[0]))}
    if info.span > 1:
        times[CLIP] = milliseconds(lambda: classifier.classify(np.asarray(clip)))
    return {(case, str(contender)): spent for case, spent in times.items()}
