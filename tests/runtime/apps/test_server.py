"""`signrt serve`: the protocol, isolation between clients, and each limit and guard."""

import json
import re
import shutil
import signal
import socket
import ssl
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from signrt.bench.serving import frame_message, serving
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import Limits, LocalMode, ServerConfig
from signrt.runtime.apps.server.protocol import decode_command
from signrt.runtime.model.families import MICT_RANET
from tests.helpers.layouts import layout, write_layout
from tests.helpers.live_server import TOKEN, Site, command
from tests.helpers.support import run_process, write_video


@pytest.fixture
def serve(recognizer):
    with ExitStack() as stack:

        def start(token=None, local_mode=None, model=None, **limits):
            config = ServerConfig(token=token, local_mode=local_mode, limits=Limits(**limits))
            return Site(stack.enter_context(serving(model or LiveModel(lambda *_: recognizer, None), config)))

        yield start


def spell(ask, frames):
    for index, frame in enumerate(frames):
        assert ask(frame_message(frame, index / 15, ".png"))["type"] == "reading"
    return ask(type="finish")["text"]


def test_concurrent_streams_give_what_they_give_alone(serve, recognizer, clip):
    site = serve()
    clips = [clip[start : start + 25] for start in (0, 7, 14, 20)]

    def client(frames):
        with site.stream() as ask:
            return spell(ask, frames)

    expected = [recognizer.transcribe(frames, MICT_RANET.live_settings).text for frames in clips]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(client, clips)) == expected
    assert len(set(expected)) > 1
    assert "signrt_frames_total 100.0" in site.request("GET", "/metrics")[1]
    assert site.request("GET", "/health")[:2] == (200, '{"status":"ok"}')


def test_readings_settings_and_restored_text(serve, recognizer, clip):
    with serve().stream() as ask:
        assert (ask.first["protocol"], ask.first["settings"]["fps"]) == (1, 15)
        replies = [ask(frame_message(frame, index / 30)) for index, frame in enumerate(clip[:25])]
        assert [reply["type"] for reply in replies[:4]] == ["reading", "skipped"] * 2
        assert (len(replies[-1]["probabilities"]), len(replies[-1]["attention"])) == (32, 4)
        assert (replies[-1]["look_ahead_ms"], replies[-1]["fps"]) == (733, 15)
        assert ask(type="restore", text="<b>kept</b>")["text"] == "<b>kept</b>"
        assert ask(type="settings", mirror=True, flow_span=3)["settings"]["mirror"]
        changed = replace(MICT_RANET.live_settings, mirror=True, flow_span=3)
        assert spell(ask, clip[:20]) == "<b>kept</b>" + recognizer.transcribe(clip[:20], changed).text


def test_bad_messages_leave_the_stream_as_it_was(serve, recognizer, clip):
    good = frame_message(clip[0], 9.0)
    bad = {
        b"": "A frame is its time",
        good[:8] + b"junk": "not a JPEG or PNG",
        good[:-200]: "cut short",
        frame_message(clip[0], float("nan")): "finite",
        frame_message(clip[0], -1): "never go back",
        frame_message(np.zeros((101, 100, 3), np.uint8), 9.0): "limit is 10,000 pixels",
        "[" * 100_000: "JSON object",
        "[1]": "JSON object",
        '{"type": ["a"]}': "type must be",
        '{"type": "key", "key": "x"}': "key must be",
        '{"type": "settings", "flow_span": 4}': "odd",
        '{"type": "settings", "fps": 1e9}': "1 to 120",
        '{"type": "settings", "fps": "15"}': "The settings are",
        '{"type": "settings", "source": "/etc/passwd"}': "The settings are",
        '{"type": "restore", "text": "123456"}': "at most 5",
    }
    with serve(picture_pixels=10_000, text_characters=5).stream() as ask:
        for index, (message, cause) in enumerate(bad.items()):
            assert ask(frame_message(clip[index], index / 15, ".png"))["type"] == "reading"
            reply = ask(message)
            assert (cause in reply["message"], reply["fatal"]) == (True, False), reply
        assert (
            ask(type="finish")["text"]
            == recognizer.transcribe(clip[: len(bad)], MICT_RANET.live_settings).text
        )


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"type": "key"}, "`key`"),
        ({"type": "key", "key": 1}, "`$.key`"),
        ({"type": "restore", "text": None}, "`$.text`"),
        ({"type": "settings", "fps": "15"}, "`$.fps`"),
        ({"type": "settings", "flow_span": True}, "`$.flow_span`"),
        ({"type": "settings", "hues": [60, "red"]}, "`$.hues[1]`"),
        ({"type": "settings", "crop": "none"}, "`crop`"),
        ({"type": "settings", "\ud83d": 1}, "The settings are"),
    ],
)
def test_a_malformed_command_s_error_names_the_field(message, field):
    with pytest.raises(SignrtError, match=re.escape(field)):
        decode_command(json.dumps(message))


def test_the_messages_of_protocol_1(serve, clip):
    with serve().stream() as ask:
        assert ask.first.keys() == {
            *(
                "type",
                "protocol",
                "text",
                "notice",
                "backend",
                "family",
                "crop",
                "classes",
                "input_size",
                "settings",
            ),
            *("owner", "offers_int8", "calibrating", "recording", "server_source", "keep_every", "words"),
            *("provisional", "server_id", "defaults", "box", "idle_seconds"),
        }
        settings = {
            "fps": 15,
            "flow_span": 5,
            "denoise": False,
            "mirror": False,
            "hues": [60, 160],
            "window": None,
        }
        assert ask.first["settings"] == settings
        assert ask(type="settings", **settings) == ask.first
        assert ask(type="ping", unknown=1) == ask.first
        assert ask(frame_message(clip[0], 0)).keys() == {
            "type",
            "text",
            "time",
            "frames",
            "runtime_ms",
            "fps",
            "provisional",
            "text_lag_ms",
        }
        assert ask(frame_message(clip[0], 0.001)) == {"type": "skipped", "time": 0.001}
        assert ask(type="other").keys() == {"type", "reason", "message", "fatal"}
        assert ask(type="restore", text="half \ud83d")["text"] == "half \ud83d"


@pytest.mark.slow
def test_stalled_and_vanished_clients_affect_no_other(serve, recognizer, clip):
    site = serve(streams=4, idle_seconds=3)
    frame = frame_message(clip[0], 0)
    half_a_frame = b"\x82\xfe" + struct.pack(">H", len(frame)) + bytes(4) + frame[:100]
    with site.stream() as stalled, site.stream() as vanishing, site.stream(max_queue=1) as deaf:
        stalled.websocket.socket.sendall(half_a_frame)
        vanishing.websocket.socket.sendall(half_a_frame)
        vanishing.websocket.socket.shutdown(socket.SHUT_RDWR)
        deaf(type="restore", text="x" * 100_000)
        for _ in range(500):  # 50 MB of replies that are never read.
            deaf.websocket.send('{"type": "ping"}')
        with site.stream() as ask:
            assert spell(ask, clip[:20]) == recognizer.transcribe(clip[:20], MICT_RANET.live_settings).text
        site.wait_until_free()
        assert stalled()["reason"] == "idle"


def test_the_limits_on_streams_and_messages(serve, video):
    site = serve(streams=1, message_bytes=1000)
    with site.stream() as ask:
        with site.stream() as refused:
            assert (refused.first["reason"], refused.first["fatal"]) == ("streams", True)
        assert site.request("POST", "/transcribe", b"x")[0] == 503
        with pytest.raises(ConnectionClosed, match="1009"):
            ask(bytes(1001))
    site.wait_until_free()
    assert 'signrt_refusals_total{reason="streams"} 2.0' in site.request("GET", "/metrics")[1]


def test_uploads(serve, recognizer, video, clip, tmp_path):
    status, body, _ = serve().request("POST", "/transcribe", video.read_bytes())
    assert (status, json.loads(body)) == (200, recognizer.transcribe(video).to_dict() | {"source": "upload"})
    counted = write_video(tmp_path / "a.mp4", clip, "libx264", "yuv420p").read_bytes()
    refusals = [
        ({"upload_bytes": 100}, bytes(101), 413, "100 bytes"),
        ({"upload_bytes": 100}, iter([bytes(60)] * 2), 413, "100 bytes"),
        ({"upload_frames": 10}, video.read_bytes(), 413, "10 frames"),
        ({"upload_frames": 10}, counted, 413, "10 frames"),
        ({"picture_pixels": 500}, video.read_bytes(), 422, "500 pixels"),
        ({}, b"junk", 422, "must be an MP4"),
        ({}, b"", 422, "must be an MP4"),
        ({}, video.read_bytes()[:50_000], 422, "cut short"),
    ]
    for limits, content, expected, cause in refusals:
        status, body, _ = serve(**limits).request("POST", "/transcribe", content)
        assert (status, cause in body) == (expected, True), body
    assert serve(idle_seconds=0.2).request("POST", "/transcribe", b"ab", Content_Length="9")[0] == 408


def test_an_upload_gets_the_square_that_its_file_gets(serve, recognizer, tmp_path):
    path = write_layout(tmp_path / "a.mp4", layout(4).frames * 4)
    expected = recognizer.transcribe(path)
    assert expected.crop_moved
    _, body, _ = serve().request("POST", "/transcribe", path.read_bytes())
    assert json.loads(body) == expected.to_dict() | {"source": "upload"}


def test_an_upload_cannot_name_a_file_or_a_url(serve, video, monkeypatch):
    monkeypatch.chdir(video.parent)
    site = serve()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        for script in (f"ffconcat version 1.0\nfile {video.name}\n", playlist):
            assert site.request("POST", "/transcribe", script)[0] == 422
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_other_web_sites_are_kept_out(serve):
    site = serve()
    assert (
        "default-src 'self'" in site.request("GET", "/", Origin=site.url[:-1])[2]["content-security-policy"]
    )
    for headers in [
        {"Host": "rebound.example"},
        {"Host": "[bad"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
    ]:
        assert site.request("POST", "/transcribe", b"x", **headers)[0] == 403
    for origin in ("http://other.example", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"), site.stream(origin=origin):
            pass
    assert site.request("GET", "/../server.py")[0] == 404


def test_the_token(serve):
    site = serve(TOKEN)
    for authorization in ("", "Bearer wrong", "Bearer é"):
        assert site.request("GET", "/metrics", Authorization=authorization)[0] == 401
        assert site.request("POST", "/transcribe", b"x", Authorization=authorization)[0] == 401
    assert site.request("GET", "/metrics", Authorization=f"Bearer {TOKEN}", Host="gpu.example")[0] == 200
    attempts = [
        ({}, "error"),
        ({"subprotocols": ["signrt", f"token.{TOKEN}"]}, "state"),
        ({"additional_headers": {"Authorization": f"Bearer {TOKEN}"}}, "state"),
    ]
    for options, kind in attempts:
        with site.stream(**options) as ask:
            assert ask.first["type"] == kind


def test_set_ups_that_are_refused(signrt, bundle, video):
    signrt("serve", "-m", bundle, "--host", "0.0.0.0").refused("needs a token")
    signrt("serve", "-m", bundle, "--token", "short").refused("16 to 256")
    signrt("serve", "-m", bundle, "--cert", video).refused("both --cert and --key")
    signrt("serve", "-m", bundle, "--cert", video, "--key", video).refused("not a PEM certificate")
    signrt("webcam", "-m", bundle, "--source", "absent.mp4").refused("absent.mp4")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        signrt("serve", "-m", bundle, "--port", busy.getsockname()[1]).refused("Cannot listen")


def test_only_the_person_at_the_machine_can_write_stop_or_change_the_model(serve, tmp_path):
    remote = {"additional_headers": {"X-Forwarded-For": "192.0.2.1"}}
    for site, options in [(serve(), {}), (serve(local_mode=LocalMode(tmp_path / "recordings")), remote)]:
        with site.stream(**options) as ask:
            commands = [{"type": "record", "on": True}, {"type": "quit"}, {"type": "speed_up"}]
            for message in [*commands, {"type": "settings", "window": 9}]:
                assert ask(**message)["reason"] == "forbidden"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_owner_changes_the_window_and_calibrates_int8(serve, bundle, clip, tmp_path):
    from signrt.export.onnx.int8 import calibrate
    from signrt.runtime.bundle.bundle import Bundle

    margins = [-1, 100]
    shares = []

    def opener(window, int8):
        return Recognizer(bundle, device="cpu", window=window, precision="int8" if int8 else "fp32")

    def calibration(frames, progress):
        shares.clear()
        calibrate(Bundle(bundle), [frames], MICT_RANET.live_settings, margins.pop(0), shares.append)

    (tmp_path / "file").touch()
    with serve(
        local_mode=LocalMode(tmp_path / "file"), model=LiveModel(opener, None, calibration)
    ).stream() as ask:
        assert "Recording failed" in ask(type="record", on=True)["notice"]
        assert "odd number" in ask(type="settings", window=4)["message"]
        assert ask(type="settings", window=3)["settings"]["window"] == 3
        outcomes = [(0, "INT8 was refused, because it changed", "fp32"), (20, "Now using INT8.", "int8")]
        for start, notice, backend in outcomes:
            assert ask(type="speed_up")["calibrating"]
            readings = [ask(frame_message(frame, start + at / 2)) for at, frame in enumerate(clip[:25])]
            while (state := ask(type="ping"))["calibrating"]:
                time.sleep(0.05)
            assert state["notice"].startswith(notice)
            assert state["backend"].endswith(backend)
            assert state["text"].startswith(readings[-1]["text"][:2])
        assert (len(shares) > 3, shares) == (True, sorted(shares))
        assert (state["offers_int8"], state["settings"]["window"]) == (False, 3)
        assert ask(frame_message(clip[0], 0))["type"] == "reading"


@pytest.mark.slow
def test_the_documented_client_and_ctrl_c(bundle, video, tmp_path):
    example, *_ = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/server.md").read_text(), re.DOTALL
    )
    with command("serve", "-m", bundle) as (process, url):
        script = example.replace("127.0.0.1:8470", urlsplit(url).netloc).replace("clip.mp4", video.as_posix())
        assert run_process(sys.executable, "-c", script).succeeded().out.strip()
        with Site(url).stream():
            process.send_signal(signal.SIGINT)
            # Waiting for the open stream, as SIGTERM does, would take longer than this.
            assert "Traceback" not in process.communicate(timeout=Limits().drain_seconds / 2)[1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.slow
def test_https(bundle, tmp_path):
    certificate = tmp_path / "cert.pem"
    key = tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run_process(*request.split(), "-out", certificate, "-keyout", key).succeeded()
    with command("serve", "-m", bundle, "--cert", certificate, "--key", key) as (_, url):
        context = ssl.create_default_context(cafile=certificate)
        with connect(f"ws{url[4:]}stream", ssl=context, proxy=None) as websocket:
            assert json.loads(websocket.recv(30))["type"] == "state"
