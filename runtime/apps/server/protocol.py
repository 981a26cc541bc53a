"""The messages of the WebSocket protocol, which docs/server.md describes.

To add a command, define its struct, list it in COMMANDS, and handle it in `Session._obey`.
"""

import json
import struct
from typing import Any, ClassVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from signrt.runtime.apps.interpreter.calibration import CalibrationStatus
from signrt.runtime.errors import InputError
from signrt.runtime.text.editing import Key

PROTOCOL = 1
TIME = struct.Struct("<d")  # A binary message begins with its frame's time in seconds.


class Command(Struct, tag_field="type"):
    """A client's text message. Each is answered with a `State` or an `Error`.

    Attributes:
        rule: What the client is told if the fields are wrong, before the name of the field at fault.
        needs_owner: Whether only the person at the machine that runs `signrt webcam` may send it.
    """

    rule: ClassVar[str] = "The message is malformed."
    needs_owner: ClassVar[bool] = False


class PressKey(Command, tag="key"):
    """Edit the caption with `key`."""

    rule: ClassVar[str] = "The key must be one of space, enter, backspace, delete."
    key: Key


class Finish(Command, tag="finish"):
    """Read the frames that are still within the look-ahead. The stream can then go on."""


class Restore(Command, tag="restore"):
    """Replace the caption with `text`, as after a reconnection."""

    rule: ClassVar[str] = "The text must be a string."
    text: str


class ChangeSettings(Command, tag="settings", forbid_unknown_fields=True):
    """Change the fields of `Settings` that are given, which checks their ranges. A `window` of 0 or null streams."""

    rule: ClassVar[str] = (
        "The settings are fps, flow_span and window (numbers), denoise and mirror (booleans), and hues (a list)."
    )
    fps: float | UnsetType = UNSET
    flow_span: int | UnsetType = UNSET
    denoise: bool | UnsetType = UNSET
    mirror: bool | UnsetType = UNSET
    hues: list[int] | UnsetType = UNSET
    window: int | UnsetType | None = UNSET

    def changes(self) -> dict[str, Any]:
        """The fields that the client gave, by name."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not UNSET}


class Ping(Command, tag="ping"):
    """Change nothing, and keep the connection open until another client needs its place."""


class Record(Command, tag="record"):
    """Start a recording if `on`, and otherwise end it."""

    needs_owner: ClassVar[bool] = True
    on: bool = False


class SpeedUp(Command, tag="speed_up"):
    """Calibrate INT8 on the next frames and then change to it if `on`, and otherwise cancel that."""

    needs_owner: ClassVar[bool] = True
    on: bool = True


class Quit(Command, tag="quit"):
    """Stop the server."""

    needs_owner: ClassVar[bool] = True


COMMANDS: dict[object, type[Command]] = {
    command.__struct_config__.tag: command
    for command in (PressKey, Finish, Restore, ChangeSettings, Ping, Record, SpeedUp, Quit)
}


class Reply(Struct, tag_field="type", kw_only=True):
    """A server's text message. A field that is UNSET is left out.

    Attributes:
        from_source: True if it answers no message, because the server's own camera or file caused it.
        dropped: How many of that source's frames came too fast to be read.
    """

    from_source: bool | UnsetType = UNSET
    dropped: int | UnsetType = UNSET


class TextReply(Reply, kw_only=True):
    """A reply with the caption: whole, in the first two fields, or as changes, in the other two.

    Attributes:
        text: The whole caption.
        provisional: The end of `text` that may still change.
        keep: How many code points of the client's text stay.
        letters: What follows those, as `ChangeTracker.take` gives it.
    """

    text: str | UnsetType = UNSET
    provisional: str | UnsetType = UNSET
    keep: int | UnsetType = UNSET
    letters: list[dict[str, Any]] | UnsetType = UNSET


class State(TextReply, tag="state"):
    """All that a client needs to know, apart from readings.

    Attributes:
        protocol: The protocol's version.
        notice: Something to tell the user once, or "".
        backend: The back end, device and precision in one line.
        family: The model's family. `classes` and `input_size` are the model's too.
        crop: The part of each picture that the model sees.
        settings: The present value of each field of `ChangeSettings`.
        owner: Whether this client may send the commands that need the owner.
        offers_int8: Whether this client may send `SpeedUp`.
        calibrating: Whether frames are being collected or worked on for INT8.
        recording: The folder of the recording in progress, if any.
        server_source: Whether the pictures come from the server's own source.
        keep_every: The page should send one camera frame in this many.
        words: The words to practise.
        server_id: A name that is new each time that the server starts.
        defaults: The `settings` that the server was started with.
        box: The rectangle that `--crop` gave, as [x, y, width, height] in the camera's pixels, if any.
        idle_seconds: How long the client may be silent.
        calibration: The progress of a change to INT8, or, once, its outcome.
    """

    protocol: int
    notice: str
    backend: str
    family: str
    crop: str
    classes: tuple[str, ...]
    input_size: int
    settings: dict[str, Any]
    owner: bool
    offers_int8: bool
    calibrating: bool
    recording: str | None
    server_source: bool
    keep_every: int
    words: tuple[str, ...]
    server_id: str
    defaults: dict[str, Any]
    box: list[int] | None
    idle_seconds: float
    calibration: CalibrationStatus | UnsetType = UNSET


class Reading(TextReply, tag="reading"):
    """The answer to a frame: what `Interpreter.read` returns, and the progress of any calibration."""

    time: float
    frames: int
    runtime_ms: float
    fps: float
    look_ahead_ms: int | UnsetType = UNSET
    probabilities: list[float] | UnsetType = UNSET
    attention: list[int] | UnsetType = UNSET
    sign: str | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    calibration_left: float | UnsetType = UNSET
    calibration: CalibrationStatus | UnsetType = UNSET
    text_lag_ms: int | UnsetType = UNSET


class Skipped(Reply, tag="skipped"):
    """The frame at `time` was not read, because frames come faster than the target rate."""

    time: float


class Error(Reply, tag="error"):
    """A refusal. `reason` is a word for programs, and the connection closes if it is `fatal`."""

    reason: str
    message: str
    fatal: bool


class SourceEnded(Reply, tag="source_ended"):
    """The server's own source has no more frames, and `message` says why."""

    message: str


def decode_command(text: str) -> Command:
    """The command in a text message. If it is malformed, an InputError names the field."""
    try:
        # Unlike msgspec's parser, this one takes the half of a surrogate pair that a browser may send.
        document = json.loads(text)
        tag = str(document["type"])
    except (KeyError, RecursionError, TypeError, ValueError):
        raise InputError('A text message is a JSON object with a "type".') from None
    if tag not in COMMANDS:
        *others, last = (str(name) for name, command in COMMANDS.items() if not command.needs_owner)
        raise InputError(f"The type must be {', '.join(others)} or {last}.")
    try:
        return msgspec.convert(document, COMMANDS[tag])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{COMMANDS[tag].rule} {error}.") from None


def split_frame(message: bytes) -> tuple[float, bytes]:
    """A binary message's time in seconds, and its encoded picture. One that is too short is an InputError."""
    if len(message) <= TIME.size:
        raise InputError(
            "A frame is its time, as a little-endian float64, followed by a JPEG or PNG picture."
        )
    (time,) = TIME.unpack_from(message)
    return time, message[TIME.size :]


def encode_reply(reply: Reply) -> str:
    """The reply as the JSON text that is sent."""
    return json.dumps(msgspec.to_builtins(reply))
