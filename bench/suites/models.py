"""The four classifiers, each beside its source framework."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from signrt.bench.baselines.frameworks import CLIP, LIVE, Framework, milliseconds
from signrt.bench.contenders import Contender, find_contenders, usual_precision
from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession, with_ratios
from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.export.synthetic import synthetic_signing
from signrt.export.verification.verify import verify
from signrt.runtime import Classifier, Settings
from signrt.runtime.backends.registry import BACKENDS
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError

SUITE = "models"
BUDGET_SECONDS = 8
Times = dict[tuple[str, str], float]


def run(session: BenchSession) -> list[Row]:
    """Milliseconds for a live prediction and for a clip: of the session's classifier, or of four seeded ones."""
    model = session.model
    if isinstance(model, ClassifierCheckpoint | Bundle):
        return _compare(session, model)
    from signrt.export.verification.seeded_classifiers import seeded_classifiers

    with TemporaryDirectory(prefix="signrt-") as folder:
        return [row for seeded in seeded_classifiers(Path(folder)) for row in _compare(session, seeded)]


def _compare(session: BenchSession, checkpoint: ClassifierCheckpoint | Bundle) -> list[Row]:
    with ExitStack() as stack:
        tasks = list(_tasks(session, checkpoint, stack))
        if not isinstance(checkpoint, Bundle):
            framework = stack.enter_context(Framework(checkpoint, session.gpu, session.options.threads))
            tasks.insert(0, lambda: {(case, BASELINE): spent for case, spent in framework.time().items()})
        samples = session.take_turns(tasks, BUDGET_SECONDS, in_this_process=False)
    rows = [
        Row.of(SUITE, f"{checkpoint.family.name}: {case}", subject, "ms", values)
        for (case, subject), values in samples.items()
    ]
    return with_ratios(row.noting(framework.name) if row.subject == BASELINE else row for row in rows)


def _tasks(
    session: BenchSession, checkpoint: ClassifierCheckpoint | Bundle, stack: ExitStack
) -> Iterator[Callable[[], Times]]:
    precision = session.options.precision
    if precision == "auto":
        precision = usual_precision(checkpoint.family, session.device_kind)
    for contender in find_contenders(
        checkpoint.family, session.device_kind, session.options.backend, precision
    ):
        if isinstance(checkpoint, Bundle) and not BACKENDS[contender.backend].runs_bundles:
            continue
        threads = session.options.threads
        try:
            opened = contender.open(checkpoint, session.device, threads=threads)
            classifier = stack.enter_context(Classifier(opened, threads=threads, allow_untrained=True))
            if not isinstance(checkpoint, Bundle):  # A bundle has been held to its known answers.
                (check,) = verify(classifier, checkpoint, [], Settings())
                if not check.agrees:
                    raise BackendError(f"not timed: {check.difference:.2g} from the reference")
        except BackendError as error:
            session.note(f"No figures for {checkpoint.family.name} on {contender}: {error}")
        else:
            yield partial(_time, contender, classifier)


def _time(contender: Contender, classifier: Classifier) -> Times:
    info = classifier.info
    stream = classifier.stream()
    clip = synthetic_signing(info, info.span)
    for frame in clip:
        stream.push(frame)
    times = {LIVE: milliseconds(lambda: stream.push(clip[0]))}
    if info.span > 1:
        times[CLIP] = milliseconds(lambda: classifier.classify(np.asarray(clip)))
    return {(case, str(contender)): spent for case, spent in times.items()}
