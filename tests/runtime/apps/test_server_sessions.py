"""What outlasts a message or a connection: places, calibrations, recordings and the server's own options."""

import json
import signal
import time
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np
import pytest

from signrt.bench.serving import frame_message, serving
from signrt.export import launcher
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.apps.interpreter.calibration import CalibrationClip, CalibrationRefused, check_signing
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import Limits, LocalMode, ServerConfig
from signrt.runtime.apps.server.session import Session
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.model.training import TrainingFacts
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.settings import Box
from tests.helpers.live_server import TOKEN, HeldCalibration, Site, command
from tests.helpers.support import read_frames, write_video


@pytest.fixture
def recordings(tmp_path):
    return tmp_path / "recordings"


@pytest.fixture
def webcam(bundle, recordings):
    """Starts a server as `signrt webcam` does. The FP32 model stands in for INT8's too."""
    with ExitStack() as stack:

        def start(calibrate=None, source=None, **config):
            model = LiveModel(
                lambda window, int8: Recognizer(bundle, device="cpu", window=window), None, calibrate
            )
            stack.callback(model.close)
            config = ServerConfig(
                local_mode=LocalMode(recordings, source), limits=Limits(streams=1), **config
            )
            return Site(stack.enter_context(serving(model, config)))

        yield start


def sign_for_calibration(ask, frames, period=0.5):
    assert ask(type="speed_up")["calibration"]["stage"] == "collecting"
    return [ask(frame_message(frame, index * period)) for index, frame in enumerate(frames)]


def wait_for_outcome(ask):
    deadline = time.monotonic() + 60
    while (state := ask(type="ping"))["calibrating"]:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return state


def test_a_calibration_holds_up_no_message_and_survives_a_reconnection(webcam, clip):
    held = HeldCalibration()
    site = webcam(held)
    with site.stream("?client=a") as old:
        statuses = [reading["calibration"] for reading in sign_for_calibration(old, clip[:25])]
        assert [status["stage"] for status in statuses] == ["collecting"] * 24 + ["working"]
        assert statuses[12]["progress"] == 0.5
        assert held.started.wait(30)
        assert old(frame_message(clip[25], 13))["calibration"]["progress"] == 0.5
        assert old(type="speed_up")["calibration"]["stage"] == "working"
        with site.stream("?client=a") as ask:
            assert ask.first["calibration"]["stage"] == "working"
            ask(type="restore", text="kept")
            ask(type="settings", window=3)
            ask(type="record", on=True)
            ask(frame_message(clip[0], 0))
            held.release.set()
            state = wait_for_outcome(ask)
            assert (state["calibration"]["stage"], state["settings"]["window"]) == ("done", 3)
            assert state["text"].startswith("kept")
            assert "INT8 ended the recording. Saved" in state["notice"]
            assert "calibration" not in ask(type="ping")
            assert ask(frame_message(clip[1], 1))["type"] == "reading"


@pytest.mark.parametrize(
    ("error", "told"),
    [(CalibrationRefused("Give clips.", "Sign again."), "Sign again."), (MemoryError("no room"), "no room")],
)
def test_a_failure_reaches_the_next_connection(error, told, webcam, clip):
    held = HeldCalibration(error)
    site = webcam(held)
    with site.stream("?client=a") as ask:
        sign_for_calibration(ask, clip[:25])
        held.release.set()
        wait_for_outcome(ask)  # Nothing follows, so the server cannot know that this arrived.
    with site.stream("?client=a") as ask:
        state = ask(frame_message(clip[0], 0))
        assert (state["type"], state["calibration"]["stage"]) == ("state", "failed")
        assert state["calibration"]["message"].endswith(told)
        assert ask(frame_message(clip[1], 1))["type"] == "reading"
        assert ask(type="speed_up")["calibration"]["stage"] == "collecting"


def test_a_calibration_can_be_cancelled_at_either_stage(webcam, clip):
    held = HeldCalibration()
    with webcam(held).stream() as ask:
        ask(type="speed_up")
        assert "calibration" not in ask(type="speed_up", on=False)
        sign_for_calibration(ask, clip[:25])
        assert held.started.wait(30)
        state = ask(type="speed_up", on=False)
        assert (state["calibrating"], state["offers_int8"]) == (False, True)
        assert held.ended.wait(30)
        assert "calibration" not in ask(type="ping")


@pytest.mark.parametrize(("count", "period", "cause"), [(25, 0.5, "still picture"), (13, 2, "and got 13")])
def test_a_still_picture_or_too_few_frames_is_refused(count, period, cause, webcam, clip):
    held = HeldCalibration()
    with webcam(held).stream() as ask:
        sign_for_calibration(ask, [clip[0]] * count, period)
        status = wait_for_outcome(ask)["calibration"]
    assert (status["stage"], cause in status["message"]) == ("failed", True)
    assert not any(word in status["message"] for word in ("--", "clips"))
    assert not held.started.is_set()


def test_noise_and_exposure_are_not_signing(reference):
    frames = np.array([to_model_square(frame, "auto", 224) for frame in read_frames(reference / "hello.mp4")])
    check_signing([frames])
    noise = np.random.default_rng(0).normal(0, 8, (24, 224, 224, 3))
    exposure = np.linspace(-15, 15, 24).reshape(-1, 1, 1, 1)
    with pytest.raises(CalibrationRefused, match="still picture"):
        check_signing([(frames[0] + noise + exposure).clip(0, 255).astype(np.uint8)])


def test_an_outage_does_not_use_up_the_countdown(clip):
    collected = CalibrationClip(32)
    for seconds in (50, 50.5, 0, 0.5, 900):
        collected.add(clip[0], seconds, MICT_RANET.live_settings)
    assert collected.seconds_left == 10


def test_live_frames_are_not_cropped_twice_for_calibration(bundle, clip, monkeypatch):
    given = []
    monkeypatch.setattr(launcher, "calibrate", lambda _, clips, settings, progress: given.append(settings))
    settings = replace(MICT_RANET.live_settings, crop=Box(8, 8, 20, 20), mirror=True)
    live = launcher.Launcher(device="cpu", window=0).open_live(Bundle(bundle), settings, TrainingFacts())
    with pytest.raises(SignrtError, match=r"(?i)int8"):  # No INT8 graphs were made.
        live.open_int8(clip, print)
    live.close()
    assert [(each.crop, each.mirror) for each in given] == [("none", False)]


def test_a_client_replaces_only_its_own_connection(webcam):
    site = webcam(token=TOKEN)
    allowed = {"subprotocols": ["signrt", f"token.{TOKEN}"]}
    refusals = [
        ("?client=b", allowed["subprotocols"], "streams", "another tab"),
        ("?client=a", ["signrt"], "token", "needs its token"),
        ("?client=a", ["signrt", "token.wrong"], "token", "token is wrong"),
    ]
    with site.stream("?client=a", **allowed) as old:
        for query, subprotocols, reason, message in refusals:
            with site.stream(query, subprotocols=subprotocols) as refused:
                assert (refused.first["reason"], message in refused.first["message"]) == (reason, True)
        assert old(type="ping")["type"] == "state"
        with site.stream("?client=a", **allowed) as new:
            assert new.first["server_id"] == old.first["server_id"]
            assert old()["reason"] == "replaced"


def test_a_client_that_only_pings_gives_way(webcam, clip, monkeypatch):
    now = [0]
    monkeypatch.setattr(f"{Session.__module__}.monotonic", lambda: now[0])
    site = webcam()
    with site.stream() as first:
        now[0] = 59
        first(frame_message(clip[0], 0))
        now[0] = 100
        with site.stream() as refused:
            assert refused.first["reason"] == "streams"
        now[0] = 120
        assert first(type="ping")["type"] == "state"
        with site.stream() as second:
            assert second.first["type"] == "state"
            assert first()["reason"] == "idle"


def test_the_state_tells_the_server_s_own_settings(webcam):
    settings = replace(MICT_RANET.live_settings, fps=10, crop=Box(1, 2, 20, 21))
    with webcam(settings=settings).stream() as ask, webcam().stream() as other:
        state = ask(type="settings", fps=5, window=3)
        assert state["defaults"] == ask.first["settings"]
        assert (state["crop"], state["box"], state["idle_seconds"]) == ("1,2,20,21", [1, 2, 20, 21], 60)
        assert other.first["box"] is None
        assert other.first["server_id"] != state["server_id"]


def test_a_recording_with_no_video_is_not_kept(webcam, recordings):
    with webcam().stream() as ask:
        ask(type="record", on=True)
        assert ask(type="record", on=False)["notice"] == "Nothing was recorded, because no picture arrived."
    assert not list(recordings.iterdir())


def test_whatever_ends_a_recording_says_so(webcam, clip, recordings):
    site = webcam()
    endings = [
        ({"type": "settings", "mirror": True}, "Changing a setting ended the recording. Saved"),
        ({"type": "restore", "text": "a"}, "Replacing the text ended the recording. Saved"),
        ({"type": "record", "on": False}, "Saved"),
    ]
    with site.stream("?client=a") as ask:
        for message, notice in endings:
            ask(type="record", on=True)
            ask(frame_message(clip[0], 0))
            assert ask(type="settings", window=4)["type"] == "error"
            assert ask(type="settings", fps=15)["recording"]
            state = ask(**message)
            assert (state["recording"], state["notice"].startswith(notice)) == (None, True), state["notice"]
        folder = ask(type="record", on=True)["recording"]
        ask(frame_message(clip[0], 1))
    with site.stream("?client=a") as ask:
        assert ask.first["notice"].startswith("The connection ended")
        assert ask.first["notice"].endswith(f"Saved the recording in {folder}.")
        assert ask(type="ping")["notice"] == ""
    assert len(list(recordings.iterdir())) == 4


def test_a_left_hand_in_the_other_corner_looks_like_a_right_hand():
    picture = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    left_handed = np.ascontiguousarray(picture[:, ::-1])
    assert np.array_equal(to_model_square(left_handed, "corner", 400, mirror=True), picture[:400, :400])


@pytest.mark.parametrize(("crop", "width"), [("auto", 640), (Box(700, 0, 80, 80), 800), ("corner", 800)])
def test_a_source_s_picture_keeps_the_pixels_that_its_crop_counts(crop, width, webcam, tmp_path):
    video = write_video(tmp_path / "wide.mkv", np.zeros((2, 100, 800, 3), np.uint8))
    with webcam(source=str(video), settings=replace(MICT_RANET.live_settings, crop=crop)).stream() as ask:
        jpeg = np.frombuffer(ask.websocket.recv(30), np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape[1] == width


def test_webcam_crops_its_own_source(signrt, bundle, recognizer, clip, tmp_path, no_dropped_frames):
    height, width = clip.shape[1:3]
    wide = np.pad(clip[:12], [(0, 0), (0, 0), (2 * width, 0), (0, 0)])
    video = write_video(tmp_path / "wide.mkv", wide, rate=15)
    options = ["--source", video, "--headless", "-m", bundle, "--crop"]
    signrt("webcam", *options, "1,2").refused("X,Y,WIDTH,HEIGHT")
    last = json.loads(signrt("webcam", *options, f"{2 * width},0,{width},{height}").out.splitlines()[-1])
    settings = replace(MICT_RANET.live_settings, crop="none")
    assert last["text"] == recognizer.transcribe(clip[:12], settings).text
    assert last["text"] != recognizer.transcribe(wide, MICT_RANET.live_settings).text


@pytest.mark.slow
def test_a_recording_keeps_the_crop(bundle, clip, recordings):
    options = ["--no-browser", "--recordings", recordings, "--crop", "4,2,20,20"]
    with command("webcam", "-m", bundle, *options) as (_, url), Site(url).stream() as ask:
        ask(type="record", on=True)
        ask(frame_message(clip[0], 0))
        ask(type="record", on=False)
    (description,) = recordings.glob("*/recording.json")
    assert json.loads(description.read_text())["settings"]["crop"] == "4,2,20,20"


@pytest.mark.slow
def test_serve_says_how_to_make_the_link(bundle):
    with command("serve", "-m", bundle, "--token", TOKEN, "--crop", "4,2,20,20") as (process, url):
        with Site(url).stream(subprotocols=["signrt", f"token.{TOKEN}"]) as ask:
            assert ask.first["box"] == [4, 2, 20, 20]
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert f"{url}#token=TOKEN" in said
    assert TOKEN not in said
