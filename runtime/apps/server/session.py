"""One client's side of the WebSocket protocol: messages in, replies out. docs/server.md describes it."""

import json
import struct
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.server.config import check_fps
from signrt.runtime.apps.server.service import Refusal, Service
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import BackendError, InputError, SignrtError
from signrt.runtime.media.pictures import decode_picture
from signrt.runtime.preprocess.crop import to_model_square

PROTOCOL = 1
TIME = struct.Struct("<d")
CALIBRATION_SECONDS = 12
MAX_CALIBRATION_FRAMES = 300
SETTING_TYPES: dict[str, tuple[type, ...]] = {
    "fps": (int, float),
    "flow_span": (int,),
    "denoise": (bool,),
    "mirror": (bool,),
    "hues": (list,),
    "window": (int, type(None)),
}
Reply = dict[str, Any]


class Session:
    def __init__(self, service: Service, is_local: bool) -> None:
        self._service = service
        self._model = service.model
        self._local_mode = service.config.local_mode
        self._owner = (
            self._local_mode is not None and is_local
        )  # Only the owner may cause a write to the disk.
        self._lock = threading.Lock()
        self._calibration: list[tuple[Pixels, float]] | None = None
        self.interpreter = Interpreter(self._model.recognizer, service.config.settings)
        self.wants_to_quit = False

    def state(self, notice: str = "") -> Reply:
        interpreter = self.interpreter
        local_mode = self._local_mode
        recognizer = interpreter.recognizer
        recorder = interpreter.recorder
        settings = interpreter.settings.to_dict() | {"window": recognizer.window}
        return {
            "type": "state",
            "protocol": PROTOCOL,
            "text": interpreter.text,
            "notice": notice,
            "backend": recognizer.description,
            "family": recognizer.info.family,
            "crop": settings["crop"],
            "classes": recognizer.info.classes,
            "input_size": recognizer.info.input_size,
            "settings": {name: settings[name] for name in SETTING_TYPES},
            "owner": self._owner,
            "offers_int8": self._owner and self._model.offers_int8,
            "calibrating": self._calibration is not None,
            "recording": str(recorder.folder) if recorder else None,
            "server_source": bool(local_mode and local_mode.source is not None),
            "keep_every": local_mode.keep_every if local_mode else 1,
            "words": local_mode.words if local_mode else (),
        }

    def answer(self, message: str | bytes | tuple[Pixels, float]) -> Reply:
        """Exactly one reply. A fault in the message leaves the session as it was; a failing model ends it."""
        with self._lock:
            try:
                if isinstance(message, str):
                    return self._command(message)
                return self._frame(message) if isinstance(message, bytes) else self._push(*message)
            except (InputError, Refusal) as error:
                reason = error.reason if isinstance(error, Refusal) else "input"
                self._service.refusals.labels(reason).inc()
                return {"type": "error", "reason": reason, "message": str(error), "fatal": False}

    def _frame(self, message: bytes) -> Reply:
        if self._local_mode and self._local_mode.source is not None:
            raise InputError("This server takes its pictures from its own source.")
        if len(message) <= TIME.size:
            raise InputError(
                "A frame is its time, as a little-endian float64, followed by a JPEG or PNG picture."
            )
        (time,) = TIME.unpack_from(message)
        picture = decode_picture(message[TIME.size :], "The frame", self._service.limits.picture_pixels)
        return (
            self._push(picture, time) if self.interpreter.admits(time) else {"type": "skipped", "time": time}
        )

    def _push(self, picture: Pixels, time: float) -> Reply:
        try:
            reading = self.interpreter.push(picture, time)
        except OSError as error:
            return self.state(self._abandon_recording(error))
        self._service.frames.inc()
        self._service.frame_seconds.observe(reading["runtime_ms"] / 1000)
        if self._calibration is None:
            return {"type": "reading", **reading}
        frames = self._calibration
        settings = self.interpreter.settings
        if frames and (time - frames[0][1] >= CALIBRATION_SECONDS or len(frames) >= MAX_CALIBRATION_FRAMES):
            return self.state(self._change_to_int8(np.stack([square for square, _ in frames])))
        size = self.interpreter.recognizer.info.input_size
        frames.append((to_model_square(picture, settings.crop, size, settings.mirror).copy(), time))
        return {"type": "reading", **reading, "calibration_left": CALIBRATION_SECONDS - (time - frames[0][1])}

    def _abandon_recording(self, error: OSError) -> str:
        recorder = self.interpreter.recorder
        self.interpreter.recorder = None
        if recorder is not None:
            with suppress(OSError):
                recorder.close()
        return f"Recording failed: {error.strerror}."

    def _change_to_int8(self, frames: Pixels) -> str:
        self._calibration = None
        self._pause()
        try:
            self._model.use_int8(frames)
        except (SignrtError, OSError) as error:
            return str(error)
        finally:
            self._resume(self.interpreter.settings, self.interpreter.text)
        return "Now using INT8. Start with --precision int8 to use it next time too."

    def _pause(self) -> None:
        self.interpreter.stop_recording()  # A recording has one set of settings.
        self.interpreter.flush()

    def _resume(self, settings: Settings, text: str) -> None:
        self.interpreter = Interpreter(self._model.recognizer, settings, text)

    def _command(self, text: str) -> Reply:
        try:
            command = json.loads(text)
            kind = command.pop("type")
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            raise InputError('A text message is a JSON object with a "type".') from None
        if kind in ("record", "speed_up", "quit"):
            self._require_owner()
        try:
            return self.state(self._obey(kind, command))
        except OSError as error:
            return self.state(self._abandon_recording(error))

    def _obey(self, kind: object, command: dict[str, Any]) -> str:
        interpreter = self.interpreter
        saved = f"Saved the recording in {interpreter.recorder.folder}." if interpreter.recorder else ""
        if kind == "key":
            interpreter.press(str(command.get("key")))
        elif kind == "finish":
            interpreter.flush()
        elif kind == "restore":
            self._restore(command.get("text"))
        elif kind == "settings":
            self._configure(command)
        elif kind == "record" and command.get("on") and self._local_mode:
            interpreter.start_recording(self._local_mode.recordings)
        elif kind in ("record", "quit"):
            self._pause()
            self.wants_to_quit = kind == "quit"
        elif kind == "speed_up" and self._model.offers_int8:
            self._calibration = []
        elif kind != "ping":
            raise InputError("The type must be key, finish, restore, settings or ping.")
        return "" if self.interpreter.recorder else saved

    def _require_owner(self) -> None:
        if not self._owner:
            raise Refusal("forbidden", 403, "Only `signrt webcam`, used on its own machine, allows that.")

    def _restore(self, text: object) -> None:
        limit = self._service.limits.text_characters
        if not isinstance(text, str) or len(text) > limit:
            raise InputError(f"The text must be a string of at most {limit:,} characters.")
        self._pause()
        self._resume(self.interpreter.settings, text)

    def _configure(self, changes: dict[str, Any]) -> None:
        for name, value in changes.items():
            if type(value) not in SETTING_TYPES.get(name, ()):
                raise InputError(
                    "The settings are fps, flow_span and window (numbers), denoise and mirror (booleans), "
                    "and hues (a list)."
                )
        window = changes.pop("window", self._model.recognizer.window) or None
        settings = Settings.from_dict(self.interpreter.settings.to_dict() | changes)
        check_fps(settings.fps)
        if window != self._model.recognizer.window:
            self._require_owner()  # It replaces the model, and may build an engine.
        self._pause()
        try:
            self._model.use_window(window)
        except BackendError as error:
            raise InputError(str(error)) from error
        finally:
            self._resume(settings, self.interpreter.text)

    def close(self) -> None:
        with self._lock:
            self.interpreter.stop_recording()
