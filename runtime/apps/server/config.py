"""What a server is asked to be, and its limits."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from signrt.runtime import Settings
from signrt.runtime.errors import OptionError
from signrt.runtime.settings import DEFAULTS

DEFAULT_PORT = 8470
MAX_FPS = 120


@dataclass(frozen=True)
class Limits:
    """The most that clients may ask of a server.

    Attributes:
        streams: Connections and uploads at once.
        message_bytes: The size of one WebSocket message.
        picture_pixels: The size of one decoded picture.
        upload_bytes: The size of one upload.
        upload_frames: The frames in one upload.
        idle_seconds: How long a client may be silent, leave a reply unread, or take to send an upload.
        text_characters: The length of a restored caption.
        drain_seconds: How long uploads and streams have to end, once the server has begun to drain.
    """

    streams: int = 16
    message_bytes: int = 2_000_000
    picture_pixels: int = 4096 * 2304
    upload_bytes: int = 64_000_000
    upload_frames: int = 18_000
    idle_seconds: float = 60.0
    text_characters: int = 100_000
    drain_seconds: float = 30.0


@dataclass(frozen=True)
class LocalMode:
    """Marks a server as one person's interpreter. Only then can a client change the model or stop it.

    Attributes:
        recordings: The folder in which each recording gets a folder.
        source: A camera's number, a URL or a file for the server to read. None uses the browser's camera.
        words: The words to practise.
        keep_every: One camera frame in this many is kept.
    """

    recordings: Path
    source: str | None = None
    words: tuple[str, ...] = ()
    keep_every: int = 1


@dataclass(frozen=True)
class ServerConfig:
    """How to run a server.

    Attributes:
        host: The address to listen on. Any but loopback needs a token.
        port: The port to listen on; 0 takes a free one.
        token: What clients must present, if anything.
        certificate: A PEM certificate, for HTTPS.
        key: The certificate's key.
        settings: What each stream starts with. None means the live settings of the model's family.
        limits: The most that clients may ask.
        local_mode: Given for `signrt webcam`, and None for `signrt serve`.
        upload_settings: What an upload is read with, where its request does not say.
        logs_requests: Whether each request and stream gets a line in the log.

    Raises:
        InputError: The fields are unsafe or do not fit together.
    """

    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    token: str | None = None
    certificate: Path | None = None
    key: Path | None = None
    settings: Settings | None = None
    limits: Limits = Limits()
    local_mode: LocalMode | None = None
    upload_settings: Settings = DEFAULTS
    logs_requests: bool = False

    def __post_init__(self) -> None:
        if self.settings is not None:
            check_fps(self.settings.fps)
        if self.token is None and not is_loopback(self.host):
            raise OptionError(
                f"Listening on {self.host} needs a token. Set SIGNRT_TOKEN, for example to the output of: "
                'python -c "import secrets; print(secrets.token_urlsafe())"'
            )
        if self.token is not None and not re.fullmatch(r"[\w.~-]{16,256}", self.token, re.ASCII):
            raise OptionError("The token must be 16 to 256 letters, digits or any of _ . ~ -")
        if (self.certificate is None) != (self.key is None):
            raise OptionError("HTTPS needs both --cert and --key.")


def check_fps(fps: float) -> None:
    """Raise an InputError unless a live stream can have `fps` as its target frame rate."""
    if not 1 <= fps <= MAX_FPS:
        raise OptionError(f"The target FPS must be from 1 to {MAX_FPS}, not {fps:g}.")


def is_loopback(host: str | None) -> bool:
    """Whether `host`, a name or an IP address, can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
