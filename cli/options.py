"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from signrt.cli.terminal import log
from signrt.export import Checkpoint
from signrt.export.formats import Prepared, prepare, prepare_speller
from signrt.export.models.mict_ranet.conf import read_conf
from signrt.export.onnx.int8 import MAX_DRIFT, calibrate
from signrt.runtime import Classifier, Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.backends.choice import OpenedBackend, recheck_backend
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_column
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.model.labels import numbered_classes
from signrt.runtime.settings import DEFAULT_FPS, DEFAULTS, parse_crop

NO_MODEL = """A model is needed: give a checkpoint or a bundle with -m.
signrt has no trained weights. Florent Mahoudeau links his from the README of
https://github.com/fmahoudeau/MiCT-RANet-ASL-FingerSpelling; download one in a browser:
  MiCT-RANet18_FSBoard_Medium_47m_224p.pth    for a webcam or a phone (his choice)
  MiCT-RANet18_ChicagoFS_Large_69m_224p.pth   for online video
  MiCT-RANet34.pth                            the 2020 model: the fastest, with the least lag"""
Ray = Annotated[str | None, Option(help="Spread the work over Ray: local, or a cluster's address.")]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of a command's dataclass parameters, as options of the command itself."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {
            name: groups[name](**{field: values.pop(field) for field in fields[name]}) for name in groups
        }
        command(**values, **built)

    flat = [p for name in own for p in (fields[name].values() if name in groups else [own[name]])]
    wrapper.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in flat}
    return wrapper


def speller(model: Prepared) -> Checkpoint | Bundle | None:
    return model if isinstance(model, Checkpoint | Bundle) and model.family is MICT_RANET else None


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[Path | None, Option("--model", "-m", help="A checkpoint or a bundle.")] = None
    size: Annotated[int | None, Option(help="Input size in pixels. Default: from the file name, or 224.")] = (
        None
    )
    conf: Annotated[Path | None, Option(help="The author's conf.ini: alphabet, size and normalisation.")] = (
        None
    )

    def _path(self) -> Path:
        path = self.model or (read_conf(self.conf).checkpoint if self.conf else None)
        if path is None:
            raise InputError(NO_MODEL)
        return path

    def prepare(self) -> Checkpoint | Bundle:
        return prepare_speller(self._path(), self.size, self.conf)


@dataclass(frozen=True)
class AnyModelOptions(ModelOptions):
    labels: Annotated[Path | None, Option(help="A classifier's class names, one on each line.")] = None
    pooling: Annotated[
        Literal["attention", "last"] | None, Option(help="For the gesture BiLSTM; last is its baseline.")
    ] = None

    def prepare_any(self) -> Prepared:
        model = prepare(self._path(), size=self.size, conf=self.conf, pooling=self.pooling)
        if self.labels and model.family is MICT_RANET:
            raise InputError("--labels is for the classifiers. MiCT-RANet's alphabet comes from --conf.")
        return model

    def read_labels(self) -> list[str] | None:
        return read_column(self.labels) if self.labels else None


@dataclass(frozen=True)
class GloveOptions:
    hue: Annotated[
        list[int] | None, Option(help="A glove's hue, from 0 to 179; once or twice. Default: 60 and 160.")
    ] = None

    def hues(self) -> tuple[int, ...]:
        return tuple(self.hue or DEFAULTS.hues)


def ask_for_labels(classes: tuple[str, ...]) -> None:
    if classes == numbered_classes(len(classes)):
        log.warning(
            "The model's file has no class names, so its classes are numbered. Name them with --labels."
        )


@dataclass(frozen=True)
class ReadingOptions:
    decoder: Annotated[Literal["beam", "greedy"], Option(help="How scores become text.")] = "beam"
    beam_size: Annotated[int, Option(help="Hypotheses that beam search keeps.")] = 5
    flow_span: Annotated[int, Option(help="Flows averaged in each motion prior (odd).")] = 3
    fps: Annotated[float, Option(help="Most frames a second to take from a video; 0 takes all.")] = (
        DEFAULT_FPS
    )
    crop: Annotated[str, Option(help="auto (the centre square), none, or X,Y,WIDTH,HEIGHT.")] = "auto"
    mirror: Annotated[bool, Option("--mirror", help="Mirror the picture, for a left-handed signer.")] = False
    denoise: Annotated[bool, Option("--denoise", help="Denoise the picture that flow sees.")] = False

    def settings(self, keep_probabilities: bool = False) -> Settings:
        fields: dict[str, Any] = vars(self) | {"crop": parse_crop(self.crop)}
        return Settings(**fields, keep_probabilities=keep_probabilities)


@dataclass(frozen=True)
class CalibrationOptions:
    calibrate: Annotated[
        list[Path] | None, Option(help="A clip of signing to calibrate INT8 on. Repeat it for more.")
    ] = None
    max_drift: Annotated[float, Option(min=0, help="Percent of held-out letters that INT8 may change.")] = (
        MAX_DRIFT
    )

    def check(self, precision: str) -> None:
        if self.calibrate and precision != "int8":
            raise InputError("--calibrate goes with --precision int8.")

    def apply(self, bundle: Bundle, settings: Settings) -> Bundle:
        return calibrate(bundle, self.calibrate, settings, self.max_drift) if self.calibrate else bundle


@dataclass(frozen=True)
class DeviceOptions:
    backend: Annotated[
        Literal["auto", "tensorrt", "onnxruntime", "torch"], Option(help="auto takes the first that works.")
    ] = "auto"
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"], Option(help="auto is fp16 on a GPU and fp32 on the CPU.")
    ] = "auto"


@dataclass(frozen=True)
class RunOptions(CalibrationOptions, DeviceOptions):
    threads: Annotated[int | None, Option(min=1, help="CPU threads, for each worker under Ray.")] = None
    window: Annotated[
        int | None, Option(help="Window mode: read each frame from the W frames around it.")
    ] = None

    def _arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("backend", "device", "precision", "window", "threads")}

    def _calibrated(self, model: Checkpoint | Bundle, settings: Settings) -> Checkpoint | Bundle:
        self.check(self.precision)
        return self.apply(model.bundle("int8"), settings) if self.calibrate else model

    def open(
        self, model: Checkpoint | Bundle, settings: Settings, allow_untrained: bool = False
    ) -> Recognizer:
        recognizer = Recognizer(
            self._calibrated(model, settings), **self._arguments(), allow_untrained=allow_untrained
        )
        log.info("Using %s", recognizer.description)
        return recognizer

    def open_classifier(self, model: Prepared, labels: list[str] | None) -> Classifier:
        self.check(self.precision)
        classifier = Classifier(model, labels=labels, **self._arguments())
        log.info("Using %s", classifier.description)
        ask_for_labels(classifier.info.classes)
        return classifier

    def recheck(self, bundle: Bundle, settings: Settings) -> OpenedBackend:
        self.check(self.precision)
        return recheck_backend(self.apply(bundle, settings), **self._arguments())

    def open_runner(
        self, model: Checkpoint | Bundle, settings: Settings, ray: str | None
    ) -> Recognizer | Cluster:
        if ray is None:
            return self.open(model, settings)
        cluster = Cluster(ray, self._calibrated(model, settings), **self._arguments())
        log.info("Using %s", cluster.description)
        return cluster
