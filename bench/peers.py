"""The peers: what a user would get alone, by exporting the plain model to a library that signrt also uses."""

import logging
from collections.abc import Iterator, Sequence

from signrt.bench.baselines.original import run_clip
from signrt.bench.baselines.plain_export import OPENVINO_DEFAULTS, PLAIN_BACKENDS, Backbone, plain_backbone
from signrt.bench.contenders import Contender, usual_precision
from signrt.bench.reporting.report import PEER
from signrt.bench.session import BASELINE_WINDOW, BenchSession
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.openvino.api import import_openvino
from signrt.runtime.errors import BackendError

log = logging.getLogger(__name__)
OPENVINO_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}


def load_peers(session: BenchSession) -> dict[str, Backbone]:
    """By subject, the peers that agree with the reference, warmed up. Each one that is left out gets a note."""
    backbones = {}
    lengths = [BASELINE_WINDOW, *map(len, session.clips)]
    for name, contender, precision in _offered(session):
        subject = PEER + name
        config = BackendConfig(session.gpu, precision, threads=session.options.threads)
        try:
            backbone = plain_backbone(session.baseline, contender.backend, config, lengths)
            session.check(
                subject, contender, run_clip(session.baseline, session.clips[0], backbone).probabilities
            )
        except BackendError as error:
            session.note(f"No figure for the {subject}: {error}")
            continue
        log.info("Timing the %s", subject)
        for clip in session.clips[1:]:  # A library prepares for each new length when it first meets it.
            run_clip(session.baseline, clip, backbone)
        backbones[subject] = backbone
    return backbones


def _offered(session: BenchSession) -> Iterator[tuple[str, Contender, str]]:
    """Each peer's name, what it really runs on and in, and the precision to ask its library for."""
    # A user who exports alone would take the device's usual precision.
    usual = usual_precision(session.model.family, session.device_kind)
    for backend in dict.fromkeys(loaded.contender.backend for loaded in session.contenders):
        contender = Contender(backend, usual)
        is_the_baseline = contender == Contender("torch", "fp32")
        if backend in PLAIN_BACKENDS and not is_the_baseline:
            yield str(contender), contender, usual
        if backend == "openvino" and (its_own := _openvino_default()) != usual:
            yield f"openvino {its_own} by default", Contender(backend, its_own), OPENVINO_DEFAULTS


def _openvino_default() -> str:
    """The precision that OpenVINO picks on this processor when it is not told one."""
    hint = import_openvino().Core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    return OPENVINO_PRECISIONS[hint.get_type_name()]


def clocked_rate(session: BenchSession, backbone: Backbone | None, clips: Sequence[Pixels]) -> float:
    """Frames a second by the author's clock, for a peer's backbone or, with None, for the baseline."""
    # Untimed: memory that has lain idle is slow at first. PyTorch gives all of its own back between clips.
    run_clip(session.baseline, session.clips[0] if backbone else max(session.clips, key=len), backbone)
    return sum(map(len, clips)) / sum(run_clip(session.baseline, clip, backbone).clocked for clip in clips)
