"""One client's caption, and what each of its messages does to it. Nothing here touches the network."""

import threading
from contextlib import suppress

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.calibration import CalibrationClip
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.server import protocol
from signrt.runtime.apps.server.config import check_fps
from signrt.runtime.apps.server.protocol import Command, Reply
from signrt.runtime.apps.server.service import Refusal, Service
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import BackendError, InputError, SignrtError
from signrt.runtime.media.pictures import decode_picture


class Session:
    """Turns one client's messages into replies. Its methods block, so call them through `Service.run`.

    Args:
        service: What the server's clients share.
        is_local: Whether the client is on the server's own machine.

    Attributes:
        interpreter: The caption. It is replaced when the settings or the model change.
        wants_to_quit: Whether the owner has asked the server to stop.
    """

    def __init__(self, service: Service, is_local: bool) -> None:
        self._service = service
        self._model = service.model
        self._local_mode = service.config.local_mode
        # The owner is the person at the machine. Nobody else may cause a write to the disk.
        self._is_owner = self._local_mode is not None and is_local
        self._has_server_source = self._local_mode is not None and self._local_mode.source is not None
        self._lock = threading.Lock()
        self._calibration: CalibrationClip | None = None
        self.interpreter = Interpreter(self._model.recognizer, service.settings)
        self.wants_to_quit = False

    def state(self, notice: str = "") -> protocol.State:
        """The `state` message as things stand, with a `notice` for the user."""
        interpreter = self.interpreter
        local_mode = self._local_mode
        recognizer = interpreter.recognizer
        settings = interpreter.settings.to_dict()
        settings["window"] = recognizer.window
        return protocol.State(
            protocol=protocol.PROTOCOL,
            text=interpreter.text,
            notice=notice,
            backend=recognizer.description,
            family=recognizer.info.family,
            crop=settings["crop"],
            classes=recognizer.info.classes,
            input_size=recognizer.info.input_size,
            settings={name: settings[name] for name in protocol.ChangeSettings.__struct_fields__},
            owner=self._is_owner,
            offers_int8=self._is_owner and self._model.offers_int8,
            calibrating=self._calibration is not None,
            recording=str(interpreter.recorder.folder) if interpreter.recorder else None,
            server_source=self._has_server_source,
            keep_every=local_mode.keep_every if local_mode else 1,
            words=local_mode.words if local_mode else (),
        )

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
                return protocol.Error(reason, str(error), fatal=False)
            except OSError as error:  # Only a recording writes to the disk.
                return self.state(self._abandon_recording(error))

    def close(self) -> None:
        """Save any recording that is in progress."""
        with self._lock:
            self.interpreter.stop_recording()

    def _answer_frame(self, message: bytes) -> Reply:
        if self._has_server_source:
            raise InputError("This server takes its pictures from its own source.")
        time, encoded = protocol.split_frame(message)
        picture = decode_picture(encoded, "The frame", self._service.limits.picture_pixels)
        if not self.interpreter.admits(time):
            return protocol.Skipped(time)
        return self._read_picture(picture, time)

    def _read_picture(self, picture: Pixels, time: float) -> Reply:
        reading = protocol.Reading(**self.interpreter.push(picture, time))
        self._service.frames.inc()
        self._service.frame_seconds.observe(reading.runtime_ms / 1000)
        if self._calibration is not None:
            if self._calibration.is_complete(time):
                return self.state(self._change_to_int8(self._calibration.frames()))
            self._calibration.add(picture, time, self.interpreter.settings)
            reading.calibration_left = self._calibration.seconds_left(time)
        return reading

    def _answer_command(self, command: Command) -> Reply:
        if command.needs_owner:
            self._require_owner()
        recorder = self.interpreter.recorder
        self._obey(command)
        if recorder and not self.interpreter.recorder:
            return self.state(f"Saved the recording in {recorder.folder}.")
        return self.state()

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
            case protocol.SpeedUp():
                if not self._model.offers_int8:
                    raise InputError("INT8 is not offered for this model, device and precision.")
                self._calibration = CalibrationClip(self._model.recognizer.info.input_size)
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
        self._pause()
        self._resume(self.interpreter.settings, text)

    def _change_settings(self, command: protocol.ChangeSettings) -> None:
        changes = command.changes()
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

    def _change_to_int8(self, frames: Pixels) -> str:
        """Calibrate on the frames, and return what to tell the user."""
        self._calibration = None
        self._pause()
        try:
            self._model.use_int8(frames)
        except (SignrtError, OSError) as error:
            return str(error)
        finally:
            self._resume(self.interpreter.settings, self.interpreter.text)
        return "Now using INT8. Start with --precision int8 to use it next time too."

    def _abandon_recording(self, error: OSError) -> str:
        """Close a recording that cannot be written, and return what to tell the user."""
        recorder = self.interpreter.recorder
        self.interpreter.recorder = None
        if recorder is not None:
            with suppress(OSError):
                recorder.close()
        return f"Recording failed: {error.strerror}."

    def _pause(self) -> None:
        self.interpreter.stop_recording()  # A recording has one set of settings.
        self.interpreter.flush()

    def _resume(self, settings: Settings, text: str) -> None:
        self.interpreter = Interpreter(self._model.recognizer, settings, text)
