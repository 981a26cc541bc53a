"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from signrt.cli.signatures import AutoOr
from signrt.cli.signatures import expand_option_groups as expand_option_groups
from signrt.export.formats import Prepared, prepare, prepare_speller
from signrt.export.labels import takes_labels
from signrt.export.launcher import Launcher
from signrt.export.models.mict_ranet.conf import read_conf
from signrt.export.onnx.int8 import MAX_DRIFT
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.backends.registry import BACKENDS, all_precisions
from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_column
from signrt.runtime.settings import DEFAULT_FPS, DEFAULTS, parse_crop

FLOW_SPAN_HELP = "How many frames of optical flow are averaged to tell the model where the hand moves (odd)."
NO_MODEL = """A model is needed: give a checkpoint or a bundle with -m.
signrt has no trained weights. Florent Mahoudeau links his from the README of
https://github.com/fmahoudeau/MiCT-RANet-ASL-FingerSpelling; download one in a browser:
  MiCT-RANet18_FSBoard_Medium_47m_224p.pth    for a webcam or a phone (his choice)
  MiCT-RANet18_ChicagoFS_Large_69m_224p.pth   for online video
  MiCT-RANet34.pth                            the 2020 model: the fastest, with the least lag"""
Ray = Annotated[str | None, Option(help="Spread the work over Ray: local, or a cluster's address.")]


@dataclass(frozen=True)
class ModelOptions:
    """Which model that spells to use. In each group of options, a field's help describes it."""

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

    def prepare(self) -> Prepared:
        """The checkpoint or bundle. A classifier is refused."""
        return prepare_speller(self._path(), self.size, self.conf)


@dataclass(frozen=True)
class AnyModelOptions(ModelOptions):
    """Which model to use, of any family."""

    labels: Annotated[Path | None, Option(help="A classifier's class names, one on each line.")] = None
    pooling: Annotated[
        Literal["attention", "last"] | None, Option(help="For the gesture BiLSTM; last is its baseline.")
    ] = None

    def prepare_any(self) -> Prepared:
        """The checkpoint or bundle."""
        model = prepare(self._path(), size=self.size, conf=self.conf, pooling=self.pooling)
        self.check_labels(model)
        return model

    def check_labels(self, model: Prepared) -> None:
        """Refuse `--labels` if it does not apply to this model."""
        if self.labels and not takes_labels(model.family):
            raise InputError("--labels is for the classifiers. MiCT-RANet's alphabet comes from --conf.")

    def read_labels(self) -> list[str] | None:
        """The class names in the `--labels` file, or None if there is none."""
        return read_column(self.labels) if self.labels else None


@dataclass(frozen=True)
class GloveOptions:
    """The colours that the model for gloves looks for."""

    hue: Annotated[
        list[int] | None, Option(help="A glove's hue, from 0 to 179; once or twice. Default: 60 and 160.")
    ] = None

    def hues(self) -> tuple[int, ...]:
        """The value for `Settings.hues`."""
        return tuple(self.hue or DEFAULTS.hues)


@dataclass(frozen=True)
class ReadingOptions:
    """How pictures are prepared and scores are decoded."""

    decoder: Annotated[Literal["beam", "greedy"], Option(help="How scores become text.")] = "beam"
    beam_size: Annotated[int, Option(help="Hypotheses that beam search keeps.")] = 5
    flow_span: Annotated[int, Option(help=FLOW_SPAN_HELP)] = 3
    fps: Annotated[float, Option(help="Most frames a second to take from a video; 0 takes all.")] = (
        DEFAULT_FPS
    )
    crop: Annotated[str, Option(help="auto (the centre square), none, or X,Y,WIDTH,HEIGHT.")] = "auto"
    mirror: Annotated[bool, Option("--mirror", help="Mirror the picture, for a left-handed signer.")] = False
    denoise: Annotated[bool, Option("--denoise", help="Denoise the picture that flow sees.")] = False

    def settings(self, keep_probabilities: bool = False) -> Settings:
        """These options as checked `Settings`."""
        fields: dict[str, Any] = vars(self) | {"crop": parse_crop(self.crop)}
        return Settings(**fields, keep_probabilities=keep_probabilities)


@dataclass(frozen=True)
class CalibrationOptions:
    """How to calibrate INT8."""

    calibrate: Annotated[
        list[Path] | None, Option(help="A clip of signing to calibrate INT8 on. Repeat it for more.")
    ] = None
    max_drift: Annotated[float, Option(min=0, help="Percent of held-out letters that INT8 may change.")] = (
        MAX_DRIFT
    )

    def check(self, precision: str) -> None:
        """Refuse `--calibrate` unless the `precision` is int8."""
        if self.calibrate and precision != "int8":
            raise InputError("--calibrate goes with --precision int8.")


@dataclass(frozen=True)
class DeviceOptions:
    """Where a model runs. The choices come from the table of back ends."""

    backend: Annotated[str, Option(help="auto takes the first that works."), AutoOr(BACKENDS.keys)] = "auto"
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[
        str, Option(help="auto is fp16 on a GPU and fp32 on the CPU."), AutoOr(all_precisions)
    ] = "auto"


@dataclass(frozen=True)
class RunOptions(CalibrationOptions, DeviceOptions):
    """All that starting a model takes."""

    threads: Annotated[int | None, Option(min=1, help="CPU threads, for each worker under Ray.")] = None
    window: Annotated[
        int | None, Option(help="Window mode: read each frame from the W frames around it.")
    ] = None

    def launcher(self) -> Launcher:
        """What starts a model with these options."""
        self.check(self.precision)
        return Launcher(
            self.backend,
            self.device,
            self.precision,
            self.window,
            self.threads,
            self.calibrate or (),
            self.max_drift,
        )

    def open_runner(self, model: Prepared, settings: Settings, ray: str | None) -> Recognizer | Cluster:
        """Load a model that spells: in this process, or on the Ray cluster at the address `ray`."""
        return self.launcher().open_runner(model, settings, ray)
