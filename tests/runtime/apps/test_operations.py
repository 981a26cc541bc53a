"""Operating `signrt serve`: draining, probes, the log, abandoned uploads and silent connections."""

import json
import logging
import os
import re
import signal
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed

from signrt.bench.serving import frame_message, serving
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server import listener
from signrt.runtime.apps.server.config import Limits, ServerConfig
from signrt.runtime.backends.onnxruntime import OnnxRuntimeState
from signrt.runtime.model.families import MICT_RANET
from tests.helpers.live_server import TOKEN, Site, command
from tests.helpers.support import run_process, write_video


@pytest.fixture
def serve(recognizer):
    with ExitStack() as stack:

        def start(**config):
            model = LiveModel(lambda *_: recognizer, None)
            return Site(stack.enter_context(serving(model, ServerConfig(**config))))

        yield start


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def metric(site, name, **headers):
    found = re.search(rf"^{re.escape(name)} (\S+)$", site.request("GET", "/metrics", **headers)[1], re.M)
    return float(found[1]) if found else 0


def open_socket(site):
    host, port = site.address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def begin_upload(site, content, sent):
    """A connection that has sent the first `sent` bytes of an upload."""
    connection = open_socket(site)
    head = f"POST /transcribe HTTP/1.1\r\nHost: {site.address}\r\nContent-Length: {len(content)}\r\n"
    connection.sendall(f"{head}Connection: close\r\n\r\n".encode() + content[:sent])
    return connection


def reply_to(connection):
    with connection, connection.makefile("rb") as reader:
        head, body = reader.read().split(b"\r\n\r\n", 1)
    return int(head.split()[1]), json.loads(body)


def last_words(ask):
    """The rest of a stream's messages, and the code that it is closed with."""
    replies = []
    try:
        while True:
            replies.append(ask())
    except ConnectionClosed as closed:
        return replies, closed.rcvd.code


@pytest.mark.slow
def test_sigterm_under_load_loses_no_request_and_no_letter(bundle, recognizer, clip, video):
    clips = [clip[start : start + 24] for start in range(0, 16, 2)]
    expected = [recognizer.transcribe(frames, MICT_RANET.live_settings).text for frames in clips]
    content = video.read_bytes()
    with command("serve", "-m", bundle, "--log-format", "json") as (process, url), ExitStack() as stack:
        site = Site(url)
        log = stack.enter_context(ThreadPoolExecutor(1)).submit(process.stderr.read)
        stack.callback(process.kill)
        undisturbed = json.loads(site.request("POST", "/transcribe", content)[1])
        streams = [stack.enter_context(site.stream()) for _ in clips]
        uploads = [begin_upload(site, content, len(content) - 1) for _ in range(4)]
        wait_until(lambda: metric(site, "signrt_streams") == 12)
        for ask, frames in zip(streams, clips, strict=True):
            for index, frame in enumerate(frames):
                ask.websocket.send(frame_message(frame, index / 15, ".png"))
        for upload in uploads[:3]:
            upload.sendall(content[-1:])
        process.terminate()

        wait_until(lambda: site.request("GET", "/ready")[:2] == (503, '{"status":"draining"}'))
        assert site.request("GET", "/health")[0] == 200
        status, body, _ = site.request("POST", "/transcribe", content)
        assert (status, json.loads(body)["reason"]) == (503, "draining")
        with site.stream() as late:
            assert (late.first["reason"], last_words(late)) == ("draining", ([], 1012))
        uploads[3].sendall(content[-1:])

        for ask, text in zip(streams, expected, strict=True):
            replies, code = last_words(ask)
            assert [reply["type"] for reply in replies] == ["reading"] * 24 + ["state"]
            assert (replies[-2]["text"], replies[-1]["text"], code) == (text, text, 1012)
        for status, result in map(reply_to, uploads):
            assert (status, result["text"]) == (200, undisturbed["text"])
        assert process.wait(30) == 0
        lines = [json.loads(line) for line in log.result().splitlines()]
    assert undisturbed["text"]
    assert len(set(expected)) > 1
    assert sum(line.get("frames") == 24 and line["close_code"] == 1012 for line in lines) == 8
    assert sum(line.get("path") == "/transcribe" and line["status"] == 200 for line in lines) == 5


@pytest.mark.slow
def test_the_documented_client_learns_its_text_and_the_limit_gives_an_error(bundle, clip, video, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/server.md").read_text()
    example = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0]
    # The last of these frames comes too soon, so a `skipped` would be the last reply that the client reads.
    frames = [frame_message(frame, index / 15, ".png") for index, frame in enumerate(clip[:20])]
    frames.append(frame_message(clip[20], 19.1 / 15, ".png"))
    long_video = write_video(tmp_path / "long.mkv", list(clip) * 20)
    with command("serve", "-m", bundle, "--drain-seconds", 4) as (process, url), ThreadPoolExecutor() as pool:
        site = Site(url)
        script = example.replace("127.0.0.1:8470", site.address).replace("clip.mp4", long_video.as_posix())
        with site.stream() as undisturbed, site.stream() as ask:
            for frame in frames[:-1]:
                undisturbed(frame)
                unfinished = ask(frame)["text"]
            assert undisturbed(frames[-1])["type"] == "skipped"
            final = undisturbed(type="finish")["text"]
            stalled = begin_upload(site, video.read_bytes(), 10)
            client = pool.submit(run_process, sys.executable, "-c", script)
            wait_until(lambda: metric(site, "signrt_frames_total") > 60)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: site.request("GET", "/ready")[0] == 503)
            assert ask(frames[-1])["text"] == final != unfinished
            assert last_words(undisturbed)[0][0]["text"] == final
        status, body = reply_to(stalled)
        assert (status, body["reason"]) == (503, "draining")
        assert client.result().out.splitlines()[-1]
        assert "1012" in client.result().err
        assert "Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode == 0


def test_readiness_and_the_model(serve, recognizer):
    site = serve(token=TOKEN)
    assert site.request("GET", "/ready")[:2] == (200, '{"status":"ready"}')
    assert site.request("GET", "/model")[0] == 401
    model = json.loads(site.request("GET", "/model", Authorization=f"Bearer {TOKEN}")[1])
    assert model["sha256"] == recognizer.info.source_sha256
    assert (model["family"], model["precision"], model["input_size"]) == ("mict-ranet", "fp32", 32)
    assert (model["limits"]["streams"], model["limits"]["drain_seconds"]) == (16, 30)


def test_the_log_holds_nothing_that_a_client_chose(serve, video, clip, monkeypatch):
    lines = []
    monkeypatch.setattr(
        logging.getLogger("signrt.runtime.apps.server.request_log"),
        "info",
        lambda _, line, extra: lines.append(line),
    )
    site = serve(token=TOKEN, logs_requests=True)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    site.request("GET", f"/{TOKEN}%0A%1B[2J")
    site.request(TOKEN, f"/health?token={TOKEN}")
    site.request("POST", "/transcribe", b"secret")
    site.request("POST", "/transcribe", video.read_bytes(), **bearer)
    wait_until(lambda: len(lines) == 4)
    with site.stream("?client=secret", additional_headers=bearer) as ask:
        ask(type="restore", text="secret")
        ask(frame_message(clip[0], 0))
    wait_until(lambda: len(lines) == 5)
    assert [re.sub(r" client=127.0.0.1| bytes_received=\d+ seconds=[\d.]+$", "", line) for line in lines] == [
        "event=request method=GET path=other status=404",
        "event=request method=other path=/health status=405",
        "event=request method=POST path=/transcribe status=401 reason=token",
        "event=request method=POST path=/transcribe status=200",
        "event=stream method=GET path=/stream status=101 close_code=1000 frames=1",
    ]
    for name, value in {
        'signrt_uploads_total{outcome="ok"}': 1,
        'signrt_uploads_total{outcome="token"}': 1,
        "signrt_upload_seconds_count": 1,
        "signrt_upload_bytes_total": video.stat().st_size,
    }.items():
        assert metric(site, name, **bearer) == value


def test_an_abandoned_upload_is_stopped_inside_the_model(serve, video, monkeypatch):
    site = serve(limits=Limits(streams=1))
    running = threading.Event()
    failures = []
    encode = OnnxRuntimeState._encode

    def slow_encode(state, chunk, options):
        running.set()
        wait_until(lambda: options.terminate)
        try:
            return encode(state, chunk, options)
        except Exception as error:
            failures.append(str(error))
            raise

    content = video.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(OnnxRuntimeState, "_encode", slow_encode)
        with begin_upload(site, content, len(content)):
            assert running.wait(30)
        site.wait_until_free()
    assert ["terminate flag" in failure for failure in failures] == [True]
    begin_upload(site, content, 10).close()
    wait_until(lambda: metric(site, 'signrt_uploads_total{outcome="abandoned"}') == 2)
    assert site.request("POST", "/transcribe", content)[0] == 200


def test_silent_connections_close_at_the_idle_limit(serve):
    site = serve(limits=Limits(idle_seconds=0.5))
    request = f"GET /health HTTP/1.1\r\nHost: {site.address}\r\n\r\n".encode()
    began = time.monotonic()
    with open_socket(site) as silent, open_socket(site) as half, open_socket(site) as second:
        half.sendall(request[:20])
        second.sendall(request + request[:20])
        assert (silent.recv(1), half.recv(1)) == (b"", b"")
        assert time.monotonic() - began >= 0.5
        assert second.makefile("rb").read().endswith(b'{"status":"ok"}')


@pytest.mark.slow
def test_a_silent_tls_handshake_closes_too(serve, tmp_path):
    files = {"certificate": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    run_process(*request.split(), "-out", files["certificate"], "-keyout", files["key"]).succeeded()
    site = serve(limits=Limits(idle_seconds=1), **files)
    context = ssl.create_default_context(cafile=files["certificate"])
    context.check_hostname = False
    with context.wrap_socket(open_socket(site)) as greeted, open_socket(site) as silent:
        assert (silent.recv(1), greeted.recv(1)) == (b"", b"")


def test_the_oldest_silent_connections_make_way_at_the_open_file_limit(serve, monkeypatch):
    sysconf = os.sysconf
    monkeypatch.setattr(listener.os, "sysconf", lambda name: 40 if name == "SC_OPEN_MAX" else sysconf(name))
    site = serve()
    with site.stream() as ask, ExitStack() as stack:
        silent = [stack.enter_context(open_socket(site)) for _ in range(100)]
        assert site.request("GET", "/health")[0] == 200
        assert [connection.recv(1) for connection in silent[:80]] == [b""] * 80
        assert ask(type="ping")["type"] == "state"
