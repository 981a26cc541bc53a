"""The systemd unit's command, behind a real nginx with the configuration in deploy/."""

import configparser
import http.client
import json
import os
import shlex
import shutil
import socket
import ssl
import struct
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.helpers.deployment import free_port, running, wait_until
from tests.helpers.live_server import TOKEN
from tests.helpers.support import SIGNRT, run_process, write_video

DEPLOY = Path(__file__).parents[2] / "deploy"
NAME = "signrt.example.com"  # It is only ever a header: every connection is to 127.0.0.1.
BEARER = {"Authorization": f"Bearer {TOKEN}"}
# What a distribution's nginx.conf provides, with every file in the test's folder.
MAIN_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include site.conf;
}
"""


def substituted(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Proxy:
    """A client of nginx that checks its certificate, and names it as a browser would."""

    def __init__(self, port, certificate):
        self.port = port
        self.origin = f"https://{NAME}:{port}"
        self._tls = ssl.create_default_context(cafile=certificate)

    def _socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(NAME, self.port)) as connection:
            connection.sock = self._tls.wrap_socket(self._socket(), server_hostname=NAME)
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def stream(self, token, origin):
        return connect(
            f"wss://{NAME}:{self.port}/stream",
            sock=self._socket(),
            ssl=self._tls,
            origin=origin,
            subprotocols=["signrt", f"token.{token}"],
        )


@pytest.fixture(scope="module")
def nginx():
    """CI must have it."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if program is None:
        assert not os.environ.get("CI"), "nginx is missing"
        pytest.skip("needs nginx")
    return program


@pytest.fixture(scope="module")
def proxy(nginx, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    certificate = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}"
    run_process(
        "openssl", *certificate.split(), "-keyout", "key.pem", "-out", "cert.pem", cwd=folder
    ).succeeded()
    inner_port = free_port()
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "signrt.service")
    local = {"8470": inner_port, "/srv/signrt/model": shlex.quote(str(tiny.bundle().folder))}
    _, *arguments = shlex.split(substituted(unit["Service"]["ExecStart"], local))
    with running([*SIGNRT, *arguments], os.environ | {"SIGNRT_TOKEN": TOKEN}, folder) as server:
        wait_until(lambda: is_listening(inner_port), server)
        port = free_port()
        local = {
            "listen 443": f"listen 127.0.0.1:{port}",
            ":8470": f":{inner_port}",
            "/etc/ssl/signrt": folder,
        }
        (folder / "site.conf").write_text(substituted((DEPLOY / "nginx.conf").read_text(), local))
        (folder / "nginx.conf").write_text(MAIN_CONFIGURATION)
        with running([nginx, "-p", folder, "-c", folder / "nginx.conf"], os.environ, folder) as front:
            wait_until(lambda: is_listening(port), front)
            client = Proxy(port, folder / "cert.pem")
            wait_until(lambda: client.request("GET", "/health")[0] == 200, server)
            yield client


@pytest.mark.slow
def test_the_page_and_the_probes_need_no_token(proxy):
    status, page = proxy.request("GET", "/")
    assert status == 200
    assert "<script" in page
    assert proxy.request("GET", "/ready")[0] == 200


@pytest.mark.slow
def test_an_upload_larger_than_nginx_s_default_is_read(proxy, recognizer, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (12, 256, 256, 3), np.uint8)
    video = write_video(tmp_path / "noise.mkv", noise)
    assert video.stat().st_size > 2**21
    status, body = proxy.request("POST", "/transcribe", video.read_bytes(), Origin=proxy.origin, **BEARER)
    assert status == 200, body
    transcript = recognizer.transcribe(video)
    assert (json.loads(body)["text"], json.loads(body)["frames"]) == (transcript.text, 12)


@pytest.mark.slow
def test_a_stream_works_as_the_page_opens_it(proxy, clip):
    with proxy.stream(TOKEN, proxy.origin) as stream:
        assert json.loads(stream.recv(60))["type"] == "state"
        for number, frame in enumerate(clip[:20], 1):
            stream.send(struct.pack("<d", number / 10) + cv2.imencode(".png", frame)[1].tobytes())
            assert json.loads(stream.recv(60))["frames"] == number
        stream.send(json.dumps({"type": "finish"}))
        assert json.loads(stream.recv(60))["text"]


@pytest.mark.slow
def test_the_token_is_still_needed(proxy):
    assert proxy.request("GET", "/metrics", **BEARER)[0] == 200
    assert proxy.request("GET", "/metrics")[0] == 401
    assert proxy.request("POST", "/transcribe")[0] == 401
    with proxy.stream("another-token", proxy.origin) as stream:
        assert json.loads(stream.recv(60))["reason"] == "token"


@pytest.mark.slow
def test_another_site_is_still_refused(proxy):
    assert proxy.request("POST", "/transcribe", Origin="https://example.org", **BEARER)[0] == 403
    with pytest.raises(InvalidStatus, match="403"), proxy.stream(TOKEN, "https://example.org"):
        pass


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "signrt.service"
    unit.write_text(substituted((DEPLOY / unit.name).read_text(), {"/opt/signrt/bin/signrt": SIGNRT[0]}))
    # A setting that systemd does not know is only a warning, which names the file.
    assert unit.name not in run_process("systemd-analyze", "verify", unit).succeeded().err
