"""The back ends and precisions that a machine offers, each checked before it is timed."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from signrt.export import Checkpoint
from signrt.export.onnx.int8 import add_graphs, quantise, whole_clip_inputs
from signrt.export.synthetic import synthetic_clip
from signrt.export.verification.verify import TOLERANCES
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import OpenedBackend, choose_backend
from signrt.runtime.backends.contract import BackendConfig, Model
from signrt.runtime.backends.onnxruntime import import_onnxruntime, open_session
from signrt.runtime.backends.registry import DeviceKind, backends_for
from signrt.runtime.errors import BackendError
from signrt.runtime.model.family import Family

if TYPE_CHECKING:
    from signrt.export.models.mict_ranet.reference import Reference

log = logging.getLogger(__name__)
MIN_INT8_SIMILARITY = 0.97  # Cosine, between its features and the reference's.
MAX_INT8_SHIFT = 0.1  # The share of probability that may move, averaged over frames.
INT8_FRAMES = 8
# On the CPU, FP16 is for finding overflow without a GPU. Nobody would choose it for speed.
NEVER_TIMED = {("cpu", "fp16")}


@dataclass(frozen=True)
class Contender:
    """One way to run the model that a benchmark times. As text it is a row's subject, such as "torch fp16".

    Attributes:
        backend: A name from the table of back ends.
        precision: One of the precisions that it runs.
    """

    backend: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}"

    def open(
        self, checkpoint: Model, device: str, window: int | None = None, threads: int | None = None
    ) -> OpenedBackend:
        """Load a model on this back end, in this precision.

        Args:
            checkpoint: The model.
            device: "cpu" or "cuda:N".
            window: Window mode's number of frames, or None for streaming.
            threads: The most CPU threads to use. None uses every core.

        Raises:
            BackendError: It does not start, or misses the model's known answers.
        """
        return choose_backend(checkpoint, self.backend, device, self.precision, window, threads)

    def disagreement(self, found: NDArray[np.float32] | None, expected: NDArray[np.float32]) -> str:
        """Compare this contender's probabilities with the reference's. Both are [frames, classes].

        Returns:
            Why it must not be timed, or "" if they agree within the limit for its precision.
        """
        assert found is not None
        differences = np.abs(found - expected)
        if self.precision == "int8":
            difference = differences.sum(1).mean() / 2
            limit = MAX_INT8_SHIFT
        else:
            difference = differences.max()
            limit = TOLERANCES[self.precision]
        if difference <= limit:
            return ""
        return f"not timed: {difference:.2g} from the reference, over {limit:g}"


def usual_precision(family: Family, kind: DeviceKind) -> str:
    """The precision that "auto" means for this family on this kind of device."""
    return family.gpu_precision if kind == "gpu" else "fp32"


def find_contenders(family: Family, kind: DeviceKind, backend: str, precision: str) -> list[Contender]:
    """What the table of back ends offers on a device. The first is what a user gets by default.

    Args:
        family: The model's family, whose usual precision comes first.
        kind: "gpu" or "cpu".
        backend: The one back end to keep, or "auto" for all.
        precision: The one precision to keep, or "auto" for all.

    Raises:
        BackendError: Nothing fits. The message lists what would.
    """
    offered = [
        Contender(spec.name, its_precision)
        for spec in backends_for(kind)
        for its_precision in spec.devices[kind].precisions
        if (kind, its_precision) not in NEVER_TIMED
    ]
    offered.sort(key=lambda contender: contender.precision != usual_precision(family, kind))
    chosen = [
        contender
        for contender in offered
        if backend in ("auto", contender.backend) and precision in ("auto", contender.precision)
    ]
    if not chosen:
        names = ", ".join(map(str, offered))
        raise BackendError(f"On the {kind.upper()}, bench can time only these: {names}.")
    return chosen


def prepare_int8(checkpoint: Checkpoint, reference: "Reference", clip: Pixels) -> None:
    """Make sure that the model has an INT8 backbone whose features are close to the reference's.

    Seeded weights are calibrated here. Trained ones must have been calibrated by the user, on real signing.

    Args:
        checkpoint: The model.
        reference: The same model in plain PyTorch, on the CPU.
        clip: RGB uint8 frames to compare on, [frames, size, size, 3].

    Raises:
        BackendError: There is no calibration, or its features are too far off.
    """
    import torch

    config = BackendConfig(None, "int8")
    ort = import_onnxruntime(config)
    bundle = checkpoint.bundle("int8")
    if bundle.find("backbone", "int8") is None:
        if not checkpoint.untrained:
            raise BackendError(
                "INT8 has not been calibrated for this model; see --calibrate in `signrt transcribe`."
            )
        log.info("Calibrating INT8 on a synthetic clip")
        calibration = synthetic_clip(INT8_FRAMES, bundle.info.input_size, seed=1000)
        bundle = add_graphs(bundle, quantise(bundle, [calibration]))
    frames = clip[:INT8_FRAMES]
    session = open_session(ort, bundle.checked_path(bundle.graph("backbone", "int8")), config)
    with torch.inference_mode():
        expected = (
            reference.model.cnn(reference.normalise(torch.from_numpy(frames))).flatten(2).transpose(1, 2)
        )
    found = torch.from_numpy(session.run(["features"], whole_clip_inputs(bundle, frames))[0])
    similarity = float(
        torch.cosine_similarity(found[..., : expected.shape[2]].flatten(), expected.flatten(), 0)
    )
    if not similarity >= MIN_INT8_SIMILARITY:
        raise BackendError(
            f"Its features' similarity to the reference is {similarity:.3f}, under {MIN_INT8_SIMILARITY}."
        )
