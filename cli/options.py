"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from signrt.cli.signatures import AutoOr
from signrt.cli.signatures import expand_option_groups as expand_option_groups
from signrt.export.formats import Prepared, prepare, prepare_speller
from signrt.export.labels import is_classifier
from signrt.export.launcher import Launcher
from signrt.export.models.mict_ranet.conf import read_conf
from signrt.export.onnx.int8 import MAX_DRIFT
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.registry import BACKENDS, all_precisions
from signrt.runtime.errors import OptionError
from signrt.runtime.files.label_files import read_labels
from signrt.runtime.files.word_lists import read_vocabulary
from signrt.runtime.model.training import TrainingFacts
from signrt.runtime.settings import DEFAULT_FPS, DEFAULTS, parse_crop, parse_time
from signrt.runtime.temporal.window import check_window

FLOW_SPAN_HELP = "How many frames of optical flow are averaged to tell the model where the hand moves (odd)."
VOCABULARY_HELP = "Names and terms that are likely to be spelled, one on each line."
NO_MODEL = """A model is needed: give a checkpoint or a bundle with -m.
signrt has no trained weights. Florent Mahoudeau links his from the README of
https://github.com/fmahoudeau/MiCT-RANet-ASL-FingerSpelling; download one in a browser:
  MiCT-RANet18_FSBoard_Medium_47m_224p.pth    for a webcam or a phone (his choice)
  MiCT-RANet18_ChicagoFS_Large_69m_224p.pth   for online video
  MiCT-RANet34.pth                            the 2020 model: the fastest, with the least lag"""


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
            raise OptionError(NO_MODEL)
        return path

    def prepare(self) -> Prepared:
        """The checkpoint or bundle. A classifier is refused."""
        return prepare_speller(self._path(), self.size, self.conf)


@dataclass(frozen=True)
class AnyModelOptions(ModelOptions):
    """Which model to use, of any family."""

    labels: Annotated[Path | None, Option(help="A classifier's class names, one on each line.")] = None
    keypoints: Annotated[
        str | None,
        Option(help="The order of keypoints that the model was trained on, such as left,right,pose."),
    ] = None
    pooling: Annotated[
        Literal["attention", "last"] | None, Option(help="For the gesture BiLSTM; last is its baseline.")
    ] = None

    def prepare_any(self) -> Prepared:
        """The checkpoint or bundle."""
        model = prepare(self._path(), size=self.size, conf=self.conf, pooling=self.pooling)
        self.check_classifier_options(model)
        return model

    def check_classifier_options(self, model: Prepared) -> None:
        """Refuse `--labels` and `--keypoints` for a model that spells."""
        if self.labels and not is_classifier(model):
            raise OptionError("--labels is for the classifiers. MiCT-RANet's alphabet comes from --conf.")
        if self.keypoints is not None and not is_classifier(model):
            raise OptionError(
                "--keypoints is for the classifiers that read keypoints. MiCT-RANet reads pictures."
            )

    def training_facts(self) -> TrainingFacts:
        """The class names in the `--labels` file, and the order of keypoints."""
        return TrainingFacts(read_labels(self.labels) if self.labels else None, self.keypoints)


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

    # None means that the option was not given, so that a recording's own setting applies.
    decoder: Annotated[
        Literal["beam", "greedy"] | None,
        Option(help="How scores become text.", show_default=DEFAULTS.decoder),
    ] = None
    beam_size: Annotated[
        int | None, Option(help="Hypotheses that beam search keeps.", show_default=str(DEFAULTS.beam_size))
    ] = None
    vocabulary: Annotated[Path | None, Option(help=VOCABULARY_HELP, metavar="FILE")] = None
    flow_span: Annotated[int | None, Option(help=FLOW_SPAN_HELP, show_default=str(DEFAULTS.flow_span))] = None
    fps: Annotated[
        float | None,
        Option(
            help="Most frames a second to take from a video; 0 takes all.", show_default=f"{DEFAULT_FPS:g}"
        ),
    ] = None
    crop: Annotated[
        str | None,
        Option(help="auto (finds the signer), centre, none, or X,Y,WIDTH,HEIGHT.", show_default="auto"),
    ] = None
    mirror: Annotated[bool | None, Option(help="Mirror the picture, for a left-handed signer.")] = None
    denoise: Annotated[bool | None, Option(help="Denoise the picture that flow sees.")] = None

    def settings(self, keep_probabilities: bool = False) -> Settings:
        """These options as checked `Settings`."""
        return given_settings(**vars(self), keep_probabilities=keep_probabilities)


@dataclass(frozen=True)
class TranscriptOptions(ReadingOptions):
    """Those, and which part of each input becomes a transcript."""

    start: Annotated[str | None, Option(help="Where to begin, in seconds or H:MM:SS.", metavar="TIME")] = None
    end: Annotated[str | None, Option(help="Where to stop, in seconds or H:MM:SS.", metavar="TIME")] = None
    min_confidence: Annotated[
        float | None, Option(help="Leave out segments with less confidence, from 0 to 1.", show_default="0")
    ] = None


def given_settings(**options: Any) -> Settings:
    """`Settings` from options of the same names, with the crop as text. Those that are None were not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if "crop" in given:
        given["crop"] = parse_crop(given["crop"])
    for name in given.keys() & {"start", "end"}:
        given[name] = parse_time(given[name])
    if "vocabulary" in given:
        given["vocabulary"] = read_vocabulary(given["vocabulary"])
    return Settings(**given)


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
            raise OptionError("--calibrate goes with --precision int8.")


@dataclass(frozen=True)
class DeviceOptions:
    """Where a model runs. The choices come from the table of back ends."""

    backend: Annotated[str, Option(help="auto takes the first that works."), AutoOr(BACKENDS.keys)] = "auto"
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[
        str,
        Option(help="auto is fp16 on a GPU and fp32 on the CPU; bf16 and int8 are for CPUs."),
        AutoOr(all_precisions),
    ] = "auto"

    def __post_init__(self) -> None:
        parse_device(self.device)


@dataclass(frozen=True)
class RayOptions:
    """Whether to spread the work over Ray, and how."""

    ray: Annotated[str | None, Option(help="Spread the work over Ray: local, or a cluster's address.")] = None
    workers_per_gpu: Annotated[
        int | None,
        Option(min=1, help="Ray workers that share each GPU.", show_default="2 with 8 cores a GPU, else 1"),
    ] = None

    def __post_init__(self) -> None:
        if self.workers_per_gpu and self.ray is None:
            raise OptionError("--workers-per-gpu goes with --ray.")


@dataclass(frozen=True)
class RunOptions(CalibrationOptions, DeviceOptions):
    """All that starting a model takes."""

    threads: Annotated[int | None, Option(min=1, help="CPU threads, for each worker under Ray.")] = None
    window: Annotated[
        int | None, Option(help="Window mode: read each frame from the W frames around it; 0 streams.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.precision)
        if self.window:
            check_window(self.window)

    def launcher(self) -> Launcher:
        """What starts a model with these options."""
        return Launcher(
            self.backend,
            self.device,
            self.precision,
            self.window or None,
            self.threads,
            self.calibrate or (),
            self.max_drift,
        )

    def open_runner(self, model: Prepared, settings: Settings, spread: RayOptions) -> Recognizer | Cluster:
        """Load a model that spells: in this process, or on the Ray cluster that `spread` names."""
        return self.launcher().open_runner(model, settings, spread.ray, spread.workers_per_gpu)
