"""`signrt webcam` and `signrt serve`."""

import json
import math
import threading
import webbrowser
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from signrt.cli.options import (
    FLOW_SPAN_HELP,
    VOCABULARY_HELP,
    AnyModelOptions,
    DeviceOptions,
    GloveOptions,
    expand_option_groups,
)
from signrt.cli.signals import finishing_on_signal
from signrt.cli.terminal import log, show_logs_as_json
from signrt.export.formats import Prepared
from signrt.export.labels import is_classifier
from signrt.export.launcher import Launcher
from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import (
    DEFAULT_PORT,
    Limits,
    LocalMode,
    ServerConfig,
    check_fps,
    is_loopback,
)
from signrt.runtime.errors import OptionError
from signrt.runtime.files.text import read_column
from signrt.runtime.files.word_lists import read_vocabulary
from signrt.runtime.host import require_packages
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.model.training import TrainingFacts
from signrt.runtime.settings import DEFAULTS, parse_crop

if TYPE_CHECKING:
    from signrt.runtime.apps.server.server import Server

USUAL = Limits()


@dataclass(frozen=True)
class LiveOptions(GloveOptions, DeviceOptions):
    """How a model runs on live frames."""

    threads: Annotated[int | None, Option(min=1, help="CPU threads.")] = None
    window: Annotated[
        int | None,
        Option(
            "--window", "--frames_window", help="Read each frame from this many frames around it; 0 streams."
        ),
    ] = None
    fps: Annotated[
        float | None, Option("--fps", "--target-fps", "--target_fps", help="Frames a second. MiCT-RANet: 15.")
    ] = None
    flow_span: Annotated[
        int | None,
        Option(
            "--flow-span",
            "--flows_window",
            help=FLOW_SPAN_HELP,
            show_default=str(MICT_RANET.live_settings.flow_span),
        ),
    ] = None
    denoise: Annotated[
        bool, Option("--denoise", "--denoising", help="Denoise the picture that flow sees.")
    ] = False
    mirror: Annotated[
        bool, Option("--mirror", help="Mirror the model's input, for a left-handed signer.")
    ] = False
    crop: Annotated[
        str,
        Option(
            help="auto (the model's own), centre, corner, none, or X,Y,WIDTH,HEIGHT in the camera's pixels."
        ),
    ] = "auto"
    decoder: Annotated[Literal["beam", "greedy"], Option(help="How scores become text.")] = "beam"
    vocabulary: Annotated[Path | None, Option(help=VOCABULARY_HELP, metavar="FILE")] = None
    preview: Annotated[
        bool, Option(help="Use spare time to show letters before the look-ahead has passed.")
    ] = True

    def settings(self, model: Prepared) -> Settings:
        """The settings that suit this model on a camera, changed as the options say."""
        usual = model.family.live_settings
        fps = usual.fps if self.fps is None else self.fps
        check_fps(fps)
        chosen = {name: vars(self)[name] for name in ("decoder", "mirror", "denoise")}
        chosen["flow_span"] = MICT_RANET.live_settings.flow_span if self.flow_span is None else self.flow_span
        crop = usual.crop if self.crop == "auto" else parse_crop(self.crop)
        if self.vocabulary:
            if is_classifier(model):
                raise OptionError("--vocabulary is for MiCT-RANet, which spells. A classifier has --labels.")
            chosen["vocabulary"] = read_vocabulary(self.vocabulary)
        return replace(usual, fps=fps, crop=crop, hues=self.hues(), **chosen)

    def upload_settings(self, live: Settings) -> Settings:
        """The `live` settings, but with a file's default wherever a camera's was taken for want of an option."""
        not_given = {
            "fps": self.fps is None,
            "flow_span": self.flow_span is None,
            "crop": self.crop == "auto",
        }
        return replace(live, **{name: getattr(DEFAULTS, name) for name in not_given if not_given[name]})

    def open(self, model: Prepared, settings: Settings, facts: TrainingFacts) -> LiveModel:
        """Load the model, with what its user knows of a classifier's training."""
        launcher = Launcher(self.backend, self.device, self.precision, self.window, self.threads)
        return launcher.open_live(model, settings, facts, self.preview)


@dataclass(frozen=True)
class NetworkOptions:
    """Where a server listens, and who may use it."""

    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT
    token: Annotated[str | None, Option(envvar="SIGNRT_TOKEN", help="What clients must present.")] = None
    cert: Annotated[Path | None, Option(help="A PEM certificate, for HTTPS.")] = None
    key: Annotated[Path | None, Option(help="The certificate's key.")] = None

    def listen(
        self,
        settings: Settings,
        limits: Limits,
        upload_settings: Settings,
        local_mode: LocalMode | None = None,
    ) -> "Server":
        """Take the port, and return the server. `local_mode` is for the interpreter, which has one user."""
        require_packages(
            "starlette", "uvicorn", "websockets", "prometheus_client", "python_multipart", extra="live"
        )
        from signrt.runtime.apps.server.server import Server

        config = ServerConfig(
            self.host,
            self.port,
            self.token,
            self.cert,
            self.key,
            settings,
            limits,
            local_mode,
            upload_settings,
        )
        return Server(replace(config, logs_requests=local_mode is None))

    def explain_link(self, url: str) -> None:
        """If there is a token, say how to make the page's link. The token itself stays out of the log."""
        if self.token:
            log.info(
                "To use the page, open %s#token=TOKEN with your token (SIGNRT_TOKEN or --token) in place of TOKEN.",
                url,
            )
            if not is_loopback(self.host):
                log.info("From another device, put this machine's name or address in that link.")


@expand_option_groups
def webcam(
    options: AnyModelOptions,
    live: LiveOptions,
    network: NetworkOptions,
    denoising_value: Annotated[Literal["0", "1"] | None, Argument(hidden=True, metavar="")] = None,
    source: Annotated[
        str | None, Option(help="A camera's number, an RTSP URL or a file. Default: the browser's camera.")
    ] = None,
    headless: Annotated[
        bool, Option("--headless", help="Print JSON lines instead of serving a page.")
    ] = False,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    skip_frames: Annotated[
        int, Option("--skip-frames", "--skip_frames", min=1, help="Keep one frame in N.")
    ] = 1,
    words: Annotated[Path | None, Option(help="Practice words, one on each line.")] = None,
    recordings: Annotated[Path, Option(help="Where recordings go.")] = Path("recordings"),
) -> None:
    """Read fingerspelling, or signs, live, in a web page."""
    from signrt.runtime.apps.interpreter.headless import readings
    from signrt.runtime.apps.interpreter.interpreter import Interpreter
    from signrt.runtime.media.capture import Capture, check_source

    if denoising_value is not None:  # `--denoising 0` and `--denoising 1`
        if not live.denoise:
            raise OptionError(
                f"Unexpected argument {denoising_value}. For a camera, give --source {denoising_value}."
            )
        live = replace(live, denoise=denoising_value == "1")
    if source is not None:
        check_source(source)
    model = options.prepare_any()
    facts = options.training_facts()
    settings = live.settings(model)
    if headless:
        with closing(live.open(model, settings, facts)) as opened:
            interpreter = Interpreter(opened.recognizer, settings, previews=opened.previews)
            capture = Capture(source or "0", settings.fps, skip_frames)
            with finishing_on_signal(capture.close):
                for reading in readings(interpreter, capture):
                    print(json.dumps(reading))
        return
    local_mode = LocalMode(recordings, source, tuple(read_column(words)) if words else (), skip_frames)
    with (
        closing(
            network.listen(settings, Limits(streams=1), live.upload_settings(settings), local_mode)
        ) as server,
        closing(live.open(model, settings, facts)) as opened,
        ExitStack() as while_serving,
    ):

        def announce() -> None:
            while_serving.enter_context(finishing_on_signal(server.stop))
            log.info("The interpreter is at %s", server.url)
            network.explain_link(server.url)
            if browser:  # A text-mode browser would block.
                page = server.url + (f"#token={network.token}" if network.token else "")
                threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()

        server.run(opened, announce)


@expand_option_groups
def serve(
    options: AnyModelOptions,
    live: LiveOptions,
    network: NetworkOptions,
    max_streams: Annotated[int, Option(min=1, help="Connections and uploads at once.")] = USUAL.streams,
    max_upload_mb: Annotated[float, Option(min=0, help="The largest upload.")] = USUAL.upload_bytes / 1e6,
    idle_seconds: Annotated[
        float, Option(min=0.1, help="How long a client may be silent.")
    ] = USUAL.idle_seconds,
    drain_seconds: Annotated[
        float, Option(min=0, help="After SIGTERM, how long uploads and streams have to end.")
    ] = USUAL.drain_seconds,
    log_format: Annotated[Literal["text", "json"], Option(help="The form of the log's lines.")] = "text",
) -> None:
    """Serve live streams and uploads to many clients."""
    if log_format == "json":
        show_logs_as_json()
    numbers = {
        "--max-upload-mb": max_upload_mb * 1e6,
        "--idle-seconds": idle_seconds,
        "--drain-seconds": drain_seconds,
    }
    for option, number in numbers.items():
        if not math.isfinite(number):
            raise OptionError(f"{option} must be a finite number.")
    limits = Limits(
        streams=max_streams,
        upload_bytes=round(max_upload_mb * 1e6),
        idle_seconds=idle_seconds,
        drain_seconds=drain_seconds,
    )
    live = replace(live, window=live.window or 0)  # A window's cost would be paid by every stream.
    model = options.prepare_any()
    facts = options.training_facts()
    settings = live.settings(model)
    with (
        closing(network.listen(settings, limits, live.upload_settings(settings))) as server,
        closing(live.open(model, settings, facts)) as opened,
    ):

        def announce() -> None:
            log.info("Serving at %s", server.url)
            network.explain_link(server.url)

        server.run(opened, announce)
