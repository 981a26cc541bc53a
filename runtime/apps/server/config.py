"""What a server is asked to be, and its limits."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from signrt.runtime import Settings
from signrt.runtime.errors import InputError

LIVE_SETTINGS = Settings(fps=15, flow_span=5)  # What the author advises for a webcam.
DEFAULT_PORT = 8470
MAX_FPS = 120


@dataclass(frozen=True)
class Limits:
    streams: int = 16  # Connections and uploads together.
    message_bytes: int = 2_000_000
    picture_pixels: int = 4096 * 2304
    upload_bytes: int = 64_000_000
    upload_frames: int = 18_000
    idle_seconds: float = 60.0
    text_characters: int = 100_000


@dataclass(frozen=True)
class LocalMode:
    """Marks a server as one person's interpreter. Only then can a client change the model or stop it."""

    recordings: Path
    source: str | None = None
    words: tuple[str, ...] = ()
    keep_every: int = 1


@dataclass(frozen=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    token: str | None = None
    certificate: Path | None = None
    key: Path | None = None
    settings: Settings = LIVE_SETTINGS
    limits: Limits = Limits()
    local_mode: LocalMode | None = None

    def __post_init__(self) -> None:
        check_fps(self.settings.fps)
        if self.token is None and not is_loopback(self.host):
            raise InputError(
                f"Listening on {self.host} needs a token. Set SIGNRT_TOKEN, for example to the output of: "
                'python -c "import secrets; print(secrets.token_urlsafe())"'
            )
        if self.token is not None and not re.fullmatch(r"[\w.~-]{16,256}", self.token, re.ASCII):
            raise InputError("The token must be 16 to 256 letters, digits or any of _ . ~ -")
        if (self.certificate is None) != (self.key is None):
            raise InputError("HTTPS needs both --cert and --key.")


def check_fps(fps: float) -> None:
    if not 1 <= fps <= MAX_FPS:
        raise InputError(f"The target FPS must be from 1 to {MAX_FPS}, not {fps:g}.")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
