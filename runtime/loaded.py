"""What Recognizer and Classifier share: a model on a back end, and its lifetime."""

import os
from abc import ABC, abstractmethod
from typing import TypeVar

from signrt.runtime.backends.choice import Choice, Model, choose_backend
from signrt.runtime.backends.contract import usable_cores
from signrt.runtime.bundle import Bundle
from signrt.runtime.errors import InputError, SignrtError

ModelSource = str | os.PathLike[str] | Model | Choice
Opened = TypeVar("Opened", bound="LoadedModel")


class LoadedModel(ABC):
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
            raise InputError(f"The number of threads must be at least 1, not {threads}.")
        if isinstance(model, Choice):
            self._accept(model.backend.info.family)
        else:
            source = model if isinstance(model, Model) else Bundle(model)
            self._accept(source.family)
            model = choose_backend(source, backend, device, precision, window, threads)
        self._backend, self.window, self.threads = model.backend, window, threads or usable_cores()
        self.info, self.backend, self.precision = model.backend.info, model.name, model.precision
        self.device, self.description = model.backend.device_name, str(model)
        self._is_open = True
        if self.info.untrained and not allow_untrained:
            self._backend.close()
            raise InputError("This model's weights are untrained, so its answers would mean nothing.")

    @abstractmethod
    def _accept(self, family: str) -> None:
        """Refuse a family that this class does not run, before any export."""

    def _check_open(self) -> None:
        if not self._is_open:
            raise SignrtError(f"The {type(self).__name__.lower()} has been closed.")

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open:
            self._backend.close()

    def __enter__(self: Opened) -> Opened:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
