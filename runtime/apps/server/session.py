"""One client's caption, and what each of its messages does to it. Nothing here touches the network."""

import logging
import shutil
import threading
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.calibration import CalibrationStatus
from signrt.runtime.apps.interpreter.caption import Caption
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.recorder import Recorder
from signrt.runtime.apps.server import protocol
from signrt.runtime.apps.server.changes import ChangeTracker
from signrt.runtime.apps.server.config import check_fps
from signrt.runtime.apps.server.protocol import Command, Reply
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.media.pictures import decode_picture
from signrt.runtime.media.recording import VIDEO_NAME
from signrt.runtime.settings import Box
from signrt.runtime.temporal.window import check_window

log = logging.getLogger(__name__)


class Session:
    """Turns one client's messages into replies. Its methods block, so call them through `Service.run`.

    Args:
        service: What the server's clients share.
        is_local: Whether the client is on the server's own machine.
        changes_only: Whether replies carry changes to the text, instead of all of it. None may then go unsent.

    Attributes:
        interpreter: The caption. It is replaced when the settings or the model change.
        wants_to_quit: Whether the owner has asked the server to stop.
    """

    def __init__(self, service: Service, is_local: bool, changes_only: bool = False) -> None:
        self._service = service
        self._model = service.model
        self._local_mode = service.config.local_mode
        # The owner is the person at the machine. Nobody else may cause a write to the disk.
        self._is_owner = self._local_mode is not None and is_local
        self._has_server_source = self._local_mode is not None and self._local_mode.source is not None
        self._lock = threading.Lock()
        self._changes = ChangeTracker() if changes_only else None
        self._calibrator = service.calibrator
        self._has_sent_outcome = False
        self._notices: list[str] = []  # What the next `state` must tell the user.
        self._last_used = monotonic()
        self.interpreter = Interpreter(
            self._model.recognizer, service.settings, previews=self._model.previews
        )
        self.wants_to_quit = False

    def greet(self) -> protocol.State:
        """The first message. It tells the owner of a recording that the last connection's end cut off."""
        with self._lock:
            if self._is_owner:
                self._notices.append(self._service.unheard_notice)
                self._service.unheard_notice = ""
            return self._state(tells_outcome=False)

    def is_unused(self) -> bool:
        """Whether the client has sent only pings, or refused messages, for the idle time. It does not block."""
        return monotonic() - self._last_used > self._service.limits.idle_seconds

    def _state(self, tells_outcome: bool = True) -> protocol.State:
        """The `state` message as things stand, with the notices that have not been sent yet.

        A calibration's outcome always comes as a reply, so that a client has one place to look for it.
        """
        calibration = self._calibration_status()
        outcome = self._service.unheard_outcome if self._is_owner and tells_outcome else None
        self._has_sent_outcome = outcome is not None
        if outcome is not None:
            self._notices.insert(0, outcome.message)
        interpreter = self.interpreter
        local_mode = self._local_mode
        recognizer = interpreter.recognizer
        crop = interpreter.settings.crop
        return protocol.State(
            protocol=protocol.PROTOCOL,
            notice=self._take_notices(),
            backend=recognizer.description,
            family=recognizer.info.family,
            crop=interpreter.settings.to_dict()["crop"],
            classes=recognizer.info.classes,
            input_size=recognizer.info.input_size,
            settings=_changeable(interpreter.settings, recognizer.window),
            owner=self._is_owner,
            offers_int8=self._is_owner and self._model.offers_int8,
            calibrating=calibration is not UNSET,
            recording=str(interpreter.recorder.folder) if interpreter.recorder else None,
            server_source=self._has_server_source,
            keep_every=local_mode.keep_every if local_mode else 1,
            words=local_mode.words if local_mode else (),
            server_id=self._service.server_id,
            defaults=_changeable(self._service.settings, self._service.window),
            box=list(crop) if isinstance(crop, Box) else None,
            idle_seconds=self._service.limits.idle_seconds,
            calibration=outcome or calibration,
            **self._take_text(),
        )

    def _take_text(self) -> dict[str, Any]:
        """The fields of a `TextReply`, for one that is sure to be sent."""
        if self._changes:
            return self._changes.take(self.interpreter)
        return {"text": self.interpreter.text, "provisional": self.interpreter.provisional}

    def answer(self, message: str | bytes | Command | tuple[Pixels, float]) -> Reply:
        """Act on one message.

        Args:
            message: A client's text or binary message; or, from the server itself, a command, or an RGB
                picture [height, width, 3] with its time in seconds.

        Returns:
            The one reply. A fault in the message gives an `Error`, and leaves the session as it was.

        Raises:
            SignrtError: The model failed, which ends the session.
        """
        with self._lock:
            if self._has_sent_outcome:  # This message shows that the connection was alive to carry it.
                self._service.unheard_outcome = None
                self._has_sent_outcome = False
            try:
                if isinstance(message, str):
                    message = protocol.decode_command(message)
                if isinstance(message, Command):
                    return self._answer_command(message)
                if isinstance(message, bytes):
                    return self._answer_frame(message)
                return self._read_picture(*message)
            except (InputError, Refusal) as error:
                reason = error.reason if isinstance(error, Refusal) else "input"
                self._service.refusals.labels(reason).inc()
                return protocol.Error(reason, f"{error} {self._take_notices()}".strip(), fatal=False)
            except OSError as error:  # Only a recording writes to the disk.
                self._abandon_recording(error)
                return self._state()

    def close(self) -> None:
        """Save any recording that is in progress, and leave word of that for the owner's next connection."""
        with self._lock:
            self._end_recording("The connection ended, and so did the recording.")
            if notice := self._take_notices():
                log.info("%s", notice)
                self._service.unheard_notice = notice

    def _take_notices(self) -> str:
        notice = " ".join(filter(None, self._notices))
        self._notices.clear()
        return notice

    def _answer_frame(self, message: bytes) -> Reply:
        if self._has_server_source:
            raise InputError("This server takes its pictures from its own source.")
        time, encoded = protocol.split_frame(message)
        picture = decode_picture(encoded, "The frame", self._service.limits.picture_pixels)
        if not self.interpreter.admits(time):
            return protocol.Skipped(time)
        return self._read_picture(picture, time)

    def _read_picture(self, picture: Pixels, time: float) -> Reply:
        reading = protocol.Reading(**self.interpreter.read(picture, time))
        self._service.frames.inc()
        self._service.frame_seconds.observe(reading.runtime_ms / 1000)
        self._last_used = monotonic()
        if not self._is_owner:
            return replace(reading, **self._take_text())
        self._finish_calibration()
        if self._service.unheard_outcome is not None:
            return self._state()  # A reading cannot say that the back end has changed.
        self._calibrator.add(picture, time, self.interpreter.settings)
        reading.calibration = self._calibration_status()
        if self._calibrator.clip is not None:
            reading.calibration_left = self._calibrator.clip.seconds_left
        return replace(reading, **self._take_text())

    def _answer_command(self, command: Command) -> Reply:
        if command.needs_owner:
            self._require_owner()
        self._obey(command)
        if not isinstance(command, protocol.Ping):
            self._last_used = monotonic()
        if self._is_owner:
            self._finish_calibration()
        return self._state()

    def _obey(self, command: Command) -> None:
        match command:
            case protocol.PressKey(key=key):
                self.interpreter.press(key)
            case protocol.Finish():
                self.interpreter.flush()
            case protocol.Restore(text=text):
                self._restore(text)
            case protocol.ChangeSettings():
                self._change_settings(command)
            case protocol.Record(on=True) if self._local_mode:
                self.interpreter.start_recording(self._local_mode.recordings)
            case protocol.Record():
                self._pause()
            case protocol.SpeedUp(on=True):
                self._calibrator.start()
                self._service.unheard_outcome = None
            case protocol.SpeedUp():
                self._calibrator.cancel()
            case protocol.Quit():
                self._pause()
                self.wants_to_quit = True

    def _require_owner(self) -> None:
        if not self._is_owner:
            raise Refusal("forbidden", 403, "Only `signrt webcam`, used on its own machine, allows that.")

    def _restore(self, text: str) -> None:
        limit = self._service.limits.text_characters
        if len(text) > limit:
            raise InputError(f"The text must be a string of at most {limit:,} characters.")
        self._pause("Replacing the text ended the recording.")
        self._resume(self.interpreter.settings, Caption(text))

    def _change_settings(self, command: protocol.ChangeSettings) -> None:
        changes = command.changes()
        window = changes.pop("window", self._model.recognizer.window) or None
        settings = Settings.from_dict(self.interpreter.settings.to_dict() | changes)
        check_fps(settings.fps)
        if window != self._model.recognizer.window:
            self._require_owner()  # It replaces the model, and may build an engine.
        elif settings == self.interpreter.settings and self.interpreter.recorder:
            return  # Nothing changes, so the recording goes on.
        if window is not None:
            check_window(window)
        self._pause("Changing a setting ended the recording.")
        try:
            self._model.use_window(window)
        except BackendError as error:
            raise InputError(str(error)) from error
        finally:
            self._resume(settings, self.interpreter.caption)

    def _calibration_status(self) -> CalibrationStatus | UnsetType:
        return (self._calibrator.status if self._is_owner else None) or UNSET

    def _finish_calibration(self) -> None:
        """If the work in the background has ended, act on its outcome."""
        if not self._calibrator.is_ready:
            return
        replaces_model = self._calibrator.has_succeeded
        if replaces_model:
            self._pause("The change to INT8 ended the recording.")
        self._service.unheard_outcome = self._calibrator.finish()
        if replaces_model:
            self._resume(self.interpreter.settings, self.interpreter.caption)

    def _end_recording(self, cause: str = "") -> None:
        """Close any recording, and tell the user what became of it, after the `cause` if it was not asked for."""
        recorder = self.interpreter.recorder
        if recorder is None:
            return
        self._notices.append(cause)
        try:
            self.interpreter.stop_recording()
        except OSError as error:
            self._notices.append(_failure(error))
            _keep_if_filmed(recorder)
            return
        if _keep_if_filmed(recorder):
            self._notices.append(f"Saved the recording in {recorder.folder}.")
        else:
            self._notices.append("Nothing was recorded, because no picture arrived.")

    def _abandon_recording(self, error: OSError) -> None:
        """Close a recording that cannot be written, and tell the user."""
        recorder = self.interpreter.recorder
        self.interpreter.recorder = None
        if recorder is not None:
            with suppress(OSError):
                recorder.close()
            _keep_if_filmed(recorder)
        self._notices.append(_failure(error))

    def _pause(self, cause: str = "") -> None:
        self._end_recording(cause)  # A recording has one model and one set of settings.
        self.interpreter.flush()

    def _resume(self, settings: Settings, caption: Caption) -> None:
        self.interpreter = Interpreter(
            self._model.recognizer, settings, caption, self.interpreter.held, self._model.previews
        )


def _keep_if_filmed(recorder: Recorder) -> bool:
    """Whether a closed recording has a video. If it has none, its folder is removed."""
    if (recorder.folder / VIDEO_NAME).exists():
        return True
    shutil.rmtree(recorder.folder, ignore_errors=True)
    return False


def _failure(error: OSError) -> str:
    return f"Recording failed: {error.strerror}."


def _changeable(settings: Settings, window: int | None) -> dict[str, Any]:
    """The value of each field of `ChangeSettings`, by name."""
    values = settings.to_dict() | {"window": window}
    return {name: values[name] for name in protocol.ChangeSettings.__struct_fields__}
