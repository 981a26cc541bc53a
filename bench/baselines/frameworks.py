"""A classifier as its author runs it, in a process of its own: TensorFlow and PyTorch share one badly."""

import importlib.util
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint, GestureCheckpoint
from signrt.export.models.keras.loading import import_keras
from signrt.export.synthetic import synthetic_signing
from signrt.runtime import Settings
from signrt.runtime.model.family import ClassifierFamily
from signrt.runtime.preprocess.crop import cropped

LIVE = "a live prediction"
CLIP = "a whole clip"
SECONDS = 0.25  # For each figure of each round.
_loaded: list[ClassifierCheckpoint] = []


def milliseconds(work: Callable[[], object]) -> float:
    """The median time of `work`, which is called once untimed and then for `SECONDS`."""
    work()
    times: list[float] = []
    while sum(times) < SECONDS:
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return 1000 * median(times)


class Framework(ExitStack):
    """A child process that holds a classifier in its source framework. Use it in a `with` block.

    Args:
        checkpoint: The classifier.
        gpu: A CUDA device number, or None for the CPU.
        threads: The most CPU threads for the framework. None leaves that to it.

    Attributes:
        name: The framework and how it is called, for the report.
    """

    def __init__(self, checkpoint: ClassifierCheckpoint, gpu: int | None, threads: int | None) -> None:
        super().__init__()
        self._process = self.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        self.name = self._process.submit(_load, checkpoint, gpu, threads).result()

    def time(self) -> dict[str, float]:
        """Milliseconds by case: for `LIVE` and, if the model reads more than one frame, for `CLIP`."""
        return self._process.submit(_time).result()


def _load(checkpoint: ClassifierCheckpoint, gpu: int | None, threads: int | None) -> str:
    if threads:
        import torch

        torch.set_num_threads(threads)
        os.environ |= {"TF_NUM_INTRAOP_THREADS": str(threads), "TF_NUM_INTEROP_THREADS": "1"}
    _loaded.append(checkpoint)
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    if isinstance(checkpoint, GestureCheckpoint):
        checkpoint.model.to(device)
        return "eager PyTorch"
    # On a GPU, PyTorch is the engine known to reach it.
    engine = "tensorflow" if gpu is None and importlib.util.find_spec("tensorflow") else "torch"
    os.environ |= {"KERAS_BACKEND": engine, "KERAS_TORCH_DEVICE": device, "TF_CPP_MIN_LOG_LEVEL": "3"}
    if gpu is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    advice = "" if engine == "tensorflow" else "; TensorFlow would be faster"
    return f"Keras {import_keras().__version__} on {engine}, predict_on_batch{advice}"


def _time() -> dict[str, float]:
    (checkpoint,) = _loaded
    info = checkpoint.info
    family = checkpoint.family.require(ClassifierFamily)
    clip = synthetic_signing(info, info.span)
    window = deque[Any](maxlen=info.span)

    def predict(frames: Any) -> None:
        for frame in frames:
            if family.prepare is not None:
                frame = family.prepare(
                    cropped(frame, family.live_settings.crop), info.frame_shape, Settings()
                )
            window.append(frame)
        checkpoint.plain_probabilities(np.stack(window))

    predict(clip)
    live = {LIVE: milliseconds(lambda: predict(clip[:1]))}
    return live | ({CLIP: milliseconds(lambda: predict(clip))} if info.span > 1 else {})
