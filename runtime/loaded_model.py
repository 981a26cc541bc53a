"""What Recognizer and Classifier share: a model on a back end, and its lifetime."""

import os
from typing import ClassVar, Self

from signrt.runtime.backends.choice import OpenedBackend, choose_backend
from signrt.runtime.backends.contract import Model
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError, OptionError, SignrtError
from signrt.runtime.host import usable_cores
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import Family

ModelSource = str | os.PathLike[str] | Model | OpenedBackend


class LoadedModel:
    """A model that is ready to run. Use it in a `with` block, or call `close`.

    A back end, device or precision other than "auto" is either honoured or an error.

    Args:
        model: A bundle's folder, or what `signrt.export.prepare` returns.
        backend: "tensorrt", "torch", "onnxruntime" or "openvino". "auto" takes the first that works.
        device: "cpu", "cuda" or "cuda:N". "auto" prefers the first GPU.
        precision: "fp32", "fp16", "bf16" or "int8". "auto" is FP32 on the CPU, and mostly FP16 on a GPU.
        window: For window mode, how many frames around each frame it is read from. None streams.
        threads: The most CPU threads to use. None uses every core.
        allow_untrained: Whether to accept random weights, which are fit only for measuring speed.

    Attributes:
        info: The model's classes, input shape and other facts.
        backend: The name of the back end that is in use. `device`, `precision`, `window` and `threads` likewise.
        description: The back end, device and precision in one line.

    Raises:
        InputError: The model or an argument cannot be used.
        BackendError: No back end that fits the arguments starts and gives the model's known answers.
    """

    _family_kind: ClassVar[type[Family]]

    def __init__(
        self,
        model: ModelSource,
        *,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        window: int | None = None,
        threads: int | None = None,
        allow_untrained: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise OptionError(f"The number of threads must be at least 1, not {threads}.")
        if isinstance(model, OpenedBackend):
            opened = model
            find_family(opened.backend.info.family).require(self._family_kind)
        else:
            source = model if isinstance(model, Model) else Bundle(model)
            source.family.require(self._family_kind)  # A wrong model is refused before it is exported.
            opened = choose_backend(source, backend, device, precision, window, threads)
        self.info = opened.backend.info
        self.backend = opened.name
        self.device = opened.backend.device_name
        self.precision = opened.precision
        self.window = window
        self.threads = threads or usable_cores()
        self.description = str(opened)
        self._backend = opened.backend
        self._is_open = True
        self._process = os.getpid()
        if self.info.untrained and not allow_untrained:
            self._backend.close()
            raise InputError("This model's weights are untrained, so its answers would mean nothing.")

    @property
    def _is_inherited(self) -> bool:
        """Whether this is a forked child's copy. Its threads and its GPU context stayed in the parent."""
        return self._process != os.getpid()

    def _check_process(self) -> None:
        if self._is_inherited:
            raise SignrtError(
                f"This {type(self).__name__} was opened before the process forked, and cannot run in the child. "
                'Open one in each process, and start the processes with the "spawn" method.'
            )

    def _check_open(self) -> None:
        self._check_process()
        if not self._is_open:
            raise SignrtError(f"The {type(self).__name__.lower()} has been closed.")

    def close(self) -> None:
        """Release the model's memory. Its streams stop working. Closing twice, or in a forked child, does nothing."""
        if self._is_open and not self._is_inherited:
            self._is_open = False
            self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
