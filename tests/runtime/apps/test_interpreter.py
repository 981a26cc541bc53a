"""The live caption, capture, recordings and `webcam --headless`."""

import functools
import http.server
import json
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from signrt.bench.null_backend import null_recognizer
from signrt.export import prepare
from signrt.runtime import Recognizer, Settings, SignrtError
from signrt.runtime.apps.interpreter import live_model as models
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.media.capture import Capture
from signrt.runtime.media.recording import read_recording
from signrt.runtime.model.families import MICT_RANET
from tests.helpers.support import read_frames, write_video


def sign(interpreter, frames):
    start = interpreter.frames
    return [interpreter.push(frame, index / 15) for index, frame in enumerate(frames, start)]


def test_headless_text_grows_to_hello(signrt, published, reference, no_dropped_frames):
    options = ["--headless", "--no-preview"]  # Which frames get a preview depends on the machine's speed.
    out = (
        signrt("webcam", "--source", reference / "hello.mp4", *options, "-m", published("reader"))
        .succeeded()
        .out
    )
    lines = [json.loads(line) for line in out.splitlines()]
    assert list(dict.fromkeys(line["text"] for line in lines)) == ["", "h", "he", "hel", "hell", "hello"]
    assert lines[-1] == {"text": "hello", "frames": 36, "dropped": 0, "final": True}


def test_the_original_s_flags(signrt, bundle, recognizer, clip, tmp_path, no_dropped_frames):
    path = write_video(tmp_path / "a.mkv", clip[:16], rate=20)
    flags = "--frames_window 5 --flows_window 3 --skip_frames 2 --target_fps 5 --denoising 1 --device cpu"
    out = signrt("webcam", "--source", path, "--headless", "-m", bundle, *flags.split()).succeeded().out
    *readings, last = map(json.loads, out.splitlines())
    assert [reading["time"] for reading in readings] == pytest.approx([0, 0.2, 0.4, 0.6])
    with Recognizer(bundle, device="cpu", window=5) as windowed:
        assert last["text"] == windowed.transcribe(clip[:16:4], Settings(denoise=True)).text


def test_keys(recognizer, clip):
    interpreter = Interpreter(recognizer, MICT_RANET.live_settings)
    word = recognizer.transcribe(clip[:20], MICT_RANET.live_settings).text
    for key, added in [("space", " "), ("enter", "\n")]:
        before = interpreter.text
        sign(interpreter, clip[:20])
        interpreter.press(key)
        assert (
            interpreter.text == before + word + added
        )  # Each word from a fresh LSTM, with its last letters.
    shown = sign(interpreter, clip[:20])[-1]["text"]
    interpreter.press("backspace")
    assert interpreter.text == shown[:-1]
    interpreter.press("delete")
    interpreter.flush()
    assert interpreter.text == ""


def test_a_pause_freezes_the_text_and_bounds_what_is_kept(recognizer, clip):
    with null_recognizer(recognizer.info) as speller:  # Eight letters, then a long pause, over and over.
        interpreter = Interpreter(speller, MICT_RANET.live_settings)
        texts = [reading["text"] for reading in sign(interpreter, [clip[0]] * 378)]
    assert texts[-1] == texts[125] * 3
    assert len(texts[125]) == 8
    assert interpreter._reader.provisional == ()


def test_a_recording_replays_with_its_settings(signrt, bundle, clip, tmp_path):
    settings = replace(MICT_RANET.live_settings, mirror=True, flow_span=7)
    with Recognizer(bundle, device="cpu", window=7) as windowed:
        interpreter = Interpreter(windowed, settings)
        sign(interpreter, clip[:5])
        assert list(tmp_path.iterdir()) == [bundle]
        interpreter.start_recording(tmp_path / "recordings")
        before = interpreter.text
        sign(interpreter, clip[:30, :31])
        interpreter.press("space")
        interpreter.stop_recording()
        (folder,) = (tmp_path / "recordings").iterdir()
        *letters, key = map(json.loads, (folder / "transcript.jsonl").read_text().splitlines())
        assert before + "".join(letter["char"] for letter in letters) + " " == interpreter.text
        assert (letters[-1]["end"] <= 2.001, key["key"]) == (True, "space")
        recording = read_recording(folder)
        frames = read_frames(recording.video)
        assert np.abs(frames.astype(int) - clip[:30, :31]).mean() < 3
        expected = windowed.transcribe(clip[:30, :31], replace(settings, keep_probabilities=True))
    signrt("transcribe", folder, "-m", bundle, "--device", "cpu", "--probs", tmp_path / "p.npy").succeeded()
    assert np.allclose(np.load(tmp_path / "p.npy"), expected.probabilities, atol=1e-5)
    (folder / "recording.json").write_text('{"format": "signrt-recording", "version": 1}')
    signrt("transcribe", folder, "-m", bundle).refused("recording.json", "is damaged", "`settings`")


def test_a_recording_that_was_never_closed_can_be_read(recognizer, clip, tmp_path):
    interpreter = Interpreter(recognizer, MICT_RANET.live_settings)
    interpreter.start_recording(tmp_path)
    sign(interpreter, clip)
    assert recognizer.transcribe(interpreter.recorder.folder).frames >= 30
    interpreter.stop_recording()


def test_a_slow_reader_gets_the_newest_frames(clip, tmp_path):
    capture = Capture(str(write_video(tmp_path / "a.mkv", clip[:20], rate=100)), fps=100)
    capture._thread.join()
    assert [stamp for _, stamp in capture] == pytest.approx([0.18, 0.19])
    assert capture.dropped == 18


@pytest.mark.parametrize(("frames", "cause"), [(None, "missing, busy"), (3, "still plugged in")])
def test_a_camera_that_is_busy_or_unplugged(frames, cause, signrt, bundle, clip, monkeypatch):
    pictures = iter(clip[:frames])
    released = []

    def read():
        time.sleep(0.1)
        picture = next(pictures, None)
        return picture is not None, picture

    camera = SimpleNamespace(
        isOpened=lambda: frames, set=lambda *_: True, read=read, release=lambda: released.append(1)
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: camera)
    out = signrt("webcam", "--source", "2", "--headless", "-m", bundle).refused("Camera 2", cause).out
    assert released
    assert frames is None or json.loads(out.splitlines()[-1])["final"]


def test_a_network_source(clip, tmp_path):
    write_video(tmp_path / "a.ts", clip[:10], "libx264", "yuv420p")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as camera:
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        address = f"user:secret@127.0.0.1:{camera.server_port}"
        capture = Capture(f"http://{address}/a.ts", fps=30)
        assert len(list(capture)) + capture.dropped == 10
        with pytest.raises(SignrtError, match=r"stream from 127\.0\.0\.1 cannot be opened") as failure:
            list(Capture(f"rtsp://{address}/a", fps=30))
        camera.shutdown()
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("generation", "fps", "fast", "window"), [(1, 15, True, None), (1, 10, True, 17), (1, 10, False, None)]
)
def test_the_default_mode(generation, fps, fast, window, tiny_checkpoint, monkeypatch):
    checkpoint = prepare(tiny_checkpoint(generation))
    live = LiveModel(
        lambda size, int8: Recognizer(checkpoint, device="cpu", window=size), None, previews=False
    )
    assert (models.keeps_up(live.recognizer, 0.01), models.keeps_up(live.recognizer, 1e6)) == (True, False)
    monkeypatch.setattr(models, "keeps_up", lambda recognizer, fps: fast or recognizer.window is None)
    live.shorten_lag(fps)
    assert live.recognizer.window == window
    live.close()
