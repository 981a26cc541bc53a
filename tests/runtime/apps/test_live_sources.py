"""Network streams that drop, videos that end, gaps in playback, and the signals that stop a camera."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from websockets.sync.client import connect

from signrt.runtime.apps.interpreter.headless import readings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.errors import InputError
from signrt.runtime.media import capture as capture_module
from signrt.runtime.media import playback
from signrt.runtime.media.capture import Capture, Interruption, check_source
from signrt.runtime.media.network import NetworkStream, Patience, stream_name
from signrt.runtime.media.recording import read_recording
from signrt.runtime.model.families import MICT_RANET
from tests.helpers.cameras import (
    NO_LENGTH,
    STALL,
    UNAVAILABLE,
    RtspCamera,
    http_camera,
    jpeg,
    mjpeg,
    with_length,
)
from tests.helpers.support import SIGNRT, read_frames, write_video

QUICK = Patience(first_pause=0.01, longest_pause=0.04)
BRIEF = Patience(first_pause=0.01, longest_pause=0.04, to_return=0.2)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
each_signal = pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])


@pytest.fixture(scope="module")
def mediamtx():
    """A real RTSP server. CI must have it."""
    if not os.environ.get("SIGNRT_MEDIAMTX"):
        assert not os.environ.get("CI"), "MediaMTX is missing"
        pytest.skip("needs MediaMTX: set SIGNRT_MEDIAMTX")
    return os.environ["SIGNRT_MEDIAMTX"]


@pytest.fixture(scope="module")
def jpegs(clip):
    return [jpeg(picture) for picture in clip]


def receive(url, count=None, patience=QUICK):
    """The times of a stream's first frames, and what it announced."""
    said = []
    with closing(iter(NetworkStream(url, patience, threading.Event(), said.append))) as frames:
        return [frame.time for frame in islice(frames, count)], said


def is_rising(times):
    return all(earlier < later for earlier, later in pairwise(times))


def test_an_rtsp_camera_that_drops_returns_and_then_stays_away(mediamtx, recognizer, clip, tmp_path, caplog):
    camera = RtspCamera(mediamtx, tmp_path)
    with camera.running(clip):
        with pytest.raises(InputError, match=r"cannot be opened.*401") as refusal:
            receive(camera.url.replace("secret", "secret2"))
        capture = Capture(camera.url, 15, patience=Patience(first_pause=0.1, longest_pause=0.2, to_return=8))
        lines = readings(Interpreter(recognizer, MICT_RANET.live_settings), capture)
        before = list(islice(lines, 20))
    with camera.running(clip):
        after = list(islice(lines, 20))
    last = next(line for line in lines if "final" in line)
    with pytest.raises(InputError, match=r"127\.0\.0\.1.*has not come back within 8 s") as failure:
        next(lines)
    assert is_rising([line["time"] for line in before + after])
    assert after[-1]["frames"] == 40
    assert len(last["text"]) > len(before[-1]["text"]) > 0
    assert (caplog.text.count("dropped. Reconnecting"), caplog.text.count("is back")) == (2, 1)
    assert "secret" not in f"{caplog.text} {refusal.value} {failure.value}"


def test_a_dropped_stream_is_tried_again_with_longer_pauses(jpegs):
    pauses = []
    stopped = SimpleNamespace(is_set=lambda: False, wait=pauses.append)
    responses = [mjpeg(jpegs[:5]), *[UNAVAILABLE] * 3, mjpeg(jpegs[:5]), mjpeg(jpegs[:5])]
    with http_camera(*responses) as (url, _):
        times = [frame.time for frame in islice(NetworkStream(url, QUICK, stopped, print), 15)]
    assert len(times) == 15
    assert is_rising(times)
    assert pauses == [0.01, 0.02, 0.04, 0.04, 0.01]


def test_a_stream_that_falls_silent_has_dropped(jpegs):
    with http_camera((mjpeg(jpegs * 5), STALL), mjpeg(jpegs)) as (url, _):
        times, said = receive(url, 240, Patience(to_read=0.5, first_pause=0.01))
    assert len(times) == 240
    assert ["dropped" in said[0], "is back" in said[1]] == [True, True]


def test_a_torn_jpeg_does_not_end_a_stream(jpegs):
    torn = [*jpegs[:10], jpegs[10][:40], *jpegs[11:30]]
    with http_camera(mjpeg(torn)) as (url, _):
        times, said = receive(url, 29, BRIEF)
    assert (len(times), said) == (29, [])


def test_the_text_is_kept_over_a_drop_and_staying_away_is_an_error(
    signrt, bundle, recognizer, clip, jpegs, monkeypatch, no_dropped_frames
):
    monkeypatch.setattr(capture_module, "Capture", partial(Capture, patience=BRIEF))

    def read(*responses):
        with http_camera(*responses) as (url, _):
            outcome = signrt("webcam", "--source", url, "--headless", "--fps", 30, "-m", bundle)
        assert outcome.refused("dropped. Reconnecting", "has not come back").status == 1
        assert "secret" not in outcome.out + outcome.err
        return json.loads(outcome.out.splitlines()[-1])

    once = read(mjpeg(jpegs[:20]))
    twice = read(mjpeg(jpegs[:20]), UNAVAILABLE, mjpeg(jpegs[:20]))
    assert once["text"]
    assert twice["final"]
    assert twice["frames"] >= 39
    assert twice["text"].startswith(once["text"])
    assert len(twice["text"]) > len(once["text"])


@pytest.mark.parametrize(
    ("name", "respond", "connections"),
    [("a.ts", with_length, 1), ("a.mkv", NO_LENGTH.__add__, 1), ("a.ts", NO_LENGTH.__add__, 2)],
    ids=["with its size", "with its duration", "with neither"],
)
def test_a_video_on_a_web_server_is_read_once(name, respond, connections, clip, tmp_path):
    response = respond(write_video(tmp_path / name, clip[:10], "libx264", "yuv420p").read_bytes())
    with http_camera(response, response, response) as (url, requests):
        times, _ = receive(url)
    assert times == pytest.approx(np.arange(10) / 30, abs=0.001)
    assert len(requests) == connections


@pytest.mark.parametrize("respond", [with_length, NO_LENGTH.__add__])
def test_a_download_that_breaks_off_is_an_error(respond, clip, tmp_path):
    response = respond(write_video(tmp_path / "a.mkv", clip[:20]).read_bytes())
    with (
        http_camera(response[: len(response) // 2]) as (url, _),
        pytest.raises(InputError, match="cut short"),
    ):
        receive(url)


def test_a_live_transport_stream_is_not_taken_for_a_video(clip, tmp_path):
    parts = [write_video(tmp_path / f"{at}.ts", clip[at : at + 10], "libx264", "yuv420p") for at in (0, 10)]
    with http_camera(*(NO_LENGTH + part.read_bytes() for part in parts)) as (url, _):
        times, _ = receive(url, 20)
    assert len(times) == 20
    assert is_rising(times)


def test_a_slow_reader_misses_no_interruption(jpegs):
    with http_camera(mjpeg(jpegs[:5]), mjpeg(jpegs[:5])) as (url, _):
        capture = Capture(url, 0, patience=BRIEF)
        capture._thread.join()
    assert [type(item) for item in islice(capture, 5)] == [
        Interruption,
        Interruption,
        tuple,
        tuple,
        Interruption,
    ]


@pytest.mark.parametrize(
    "password", ["secret", "a@secret/b", "a@secret#b", "a@secret?b", "[secret", "1/secret"]
)
def test_no_message_shows_a_password(password):
    assert stream_name(f"rtsp://user:{password}@127.0.0.1/a") in ("The stream", "The stream from 127.0.0.1")
    for scheme in ("rtps://", "rtsp:/", " rtsp://", ""):
        with pytest.raises(InputError, match="rtsp://") as refusal:
            check_source(f"{scheme}user:{password}@127.0.0.1/a")
        assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("over_http", [False, True])
def test_playback_does_not_wait_out_a_gap(over_http, clip, tmp_path, monkeypatch, no_dropped_frames):
    monkeypatch.setattr(playback, "LONGEST_WAIT", 0.05)
    times = [0, 0.1, 3600, 3600.1]
    path = write_video(tmp_path / "a.mkv", clip[:4], times=times)
    with http_camera(with_length(path.read_bytes())) as (url, _):
        capture = Capture(url if over_http else str(path), 15)
        capture._thread.join(30)
        capture.close()
    assert [stamp for _, stamp in capture] == pytest.approx(times)


# A slow flush stands in for a large model on a slow CPU.
SLOW_FLUSH = """
import sys, time
from signrt.runtime.apps.interpreter.interpreter import Interpreter
flush = Interpreter.flush
def slow_flush(self):
    print("flushing", file=sys.stderr)
    time.sleep({seconds})
    flush(self)
Interpreter.flush = slow_flush
"""
# Playback drops no frame and waits out every gap, so the machine's speed does not matter.
PATIENT_PLAYBACK = """
from signrt.runtime.media import capture, playback
capture.WAITING_FRAMES = playback.LONGEST_WAIT = float("inf")
"""


@contextmanager
def webcam(*arguments, setup=None):
    """`signrt webcam` in a process of its own, which first runs the Python in `setup`."""
    program = [sys.executable, "-c", f"{setup}from signrt.cli.app import main; main()"] if setup else SIGNRT
    command = [*program, "webcam", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def long_video(clip, tmp_path):
    return write_video(tmp_path / "long.mkv", [*clip] * 20, rate=15)


@posix_only
def test_ctrl_c_keeps_the_last_letter_of_hello(published, reference, tmp_path):
    frames = read_frames(reference / "hello.mp4")
    times = [*(np.arange(len(frames)) / 15), 3600]  # The source is still open when the signal comes.
    video = write_video(tmp_path / "hello.mkv", [*frames, frames[-1]], times=times)
    options = ["--headless", "--no-preview", "-m", published("reader")]
    with webcam("--source", video, *options, setup=PATIENT_PLAYBACK) as process:
        *_, shown = map(json.loads, islice(process.stdout, len(frames)))
        assert shown["text"] == "hell"
        process.send_signal(signal.SIGINT)
        last = json.loads(process.stdout.readlines()[-1])
        assert (last["text"], last["final"], process.wait()) == ("hello", True, 130)


@pytest.mark.slow
@posix_only
@each_signal
def test_a_signal_waits_for_a_slow_flush(number, status, bundle, recognizer, long_video):
    options = ["--headless", "--no-preview", "-m", bundle]
    with webcam("--source", long_video, *options, setup=SLOW_FLUSH.format(seconds=2)) as process:
        shown = [json.loads(line) for line in islice(process.stdout, 3)]
        process.send_signal(number)
        last = json.loads(process.stdout.readlines()[-1])
        assert process.wait() == status
        assert "Traceback" not in process.stderr.read()
    assert shown[-1]["text"] == ""  # All three frames are still within the look-ahead.
    assert last["final"]
    assert last["text"]


@pytest.mark.slow
@posix_only
def test_a_second_signal_ends_the_flush(bundle, long_video):
    with webcam(
        "--source", long_video, "--headless", "-m", bundle, setup=SLOW_FLUSH.format(seconds=600)
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "flushing\n" in process.stderr
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def page_socket(process):
    url = next(line.split()[-1] for line in process.stderr if "is at" in line)
    return connect(f"ws{url[4:]}stream", proxy=None, close_timeout=1, max_queue=None)


def replies(socket):
    return (json.loads(message) for message in socket if isinstance(message, str))


@pytest.mark.slow
@posix_only
@each_signal
def test_a_signal_closes_the_recording(number, status, bundle, long_video, tmp_path):
    options = ["--no-browser", "--port", 0, "--recordings", tmp_path / "recordings", "-m", bundle]
    with (
        webcam("--source", long_video, *options, setup=SLOW_FLUSH.format(seconds=2)) as process,
        page_socket(process) as socket,
    ):
        socket.send(json.dumps({"type": "record", "on": True}))
        assert any(reply.get("recording") for reply in replies(socket))
        assert len(list(islice(replies(socket), 3))) == 3
        process.send_signal(number)
        assert process.wait(50) == status
        assert "Traceback" not in process.stderr.read()
    (folder,) = (tmp_path / "recordings").iterdir()
    assert len(read_frames(read_recording(folder).video)) >= 3
    assert "char" in (folder / "transcript.jsonl").read_text()  # Only the flush can have read these frames.


def test_the_page_says_that_the_stream_dropped(chromium, bundle, jpegs):
    from playwright.sync_api import expect

    from tests.helpers.browser import opened

    with (
        http_camera(mjpeg(jpegs)) as (source, _),
        webcam("--source", source, "--no-browser", "--port", 0, "-m", bundle) as process,
        opened(next(line.split()[-1] for line in process.stderr if "is at" in line)) as page,
    ):
        expect(page.locator("#notice")).to_contain_text("127.0.0.1 dropped. Reconnecting")
        expect(page.locator("#caption")).not_to_be_empty()
