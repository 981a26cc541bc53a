"""Network cameras on this machine's loopback address: a scripted HTTP one, and a real RTSP server."""

import http.server
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import cycle

import av
import cv2

LOGIN = "user:secret"
MJPEG = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
NO_LENGTH = b"HTTP/1.0 200 OK\r\n\r\n"
UNAVAILABLE = b"HTTP/1.0 503 Service Unavailable\r\n\r\n"
STALL = object()


def jpeg(picture):
    return cv2.imencode(".jpg", picture[..., ::-1].copy())[1].tobytes()


def mjpeg(jpegs):
    """A whole response that holds these pictures."""
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    return MJPEG + b"".join(head % len(data) + data + b"\r\n" for data in jpegs)


def with_length(body):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body


@contextmanager
def http_camera(*responses):
    """Yield a URL and the times of its requests. Each gets the next response, and after those an error.

    A response is its bytes, or (bytes, STALL) for one that then stays open and silent.
    """
    requests = []
    over = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            response = responses[len(requests)] if len(requests) < len(responses) else UNAVAILABLE
            requests.append(time.monotonic())
            stalls = isinstance(response, tuple)
            with suppress(OSError):
                self.wfile.write(response[0] if stalls else response)
            if stalls:
                over.wait()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://{LOGIN}@127.0.0.1:{server.server_port}/video?password=secret", requests
        finally:
            over.set()
            server.shutdown()


class RtspCamera:
    """MediaMTX with nothing but RTSP over TCP turned on. It keeps one port, however often it is started."""

    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        user, password = LOGIN.split(":")
        permissions = [{"action": "publish"}, {"action": "read"}]
        config = {
            **dict.fromkeys(["api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"], False),
            "rtspAddress": address,
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": user, "pass": password, "permissions": permissions}],
            "paths": {"camera": {}},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(config))
        self.url = f"rtsp://{LOGIN}@{address}/camera"
        self._command = [program, folder / "mediamtx.yml"]

    @contextmanager
    def running(self, frames):
        """Show `frames` over and over. At the end of the block the server is killed, as by a power cut."""
        over = threading.Event()
        publisher = threading.Thread(target=self._publish, args=[frames, over], daemon=True)
        with subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("listener opened" in line for line in server.stdout)
                publisher.start()
                assert any("is publishing" in line for line in server.stdout)
                yield
            finally:
                server.kill()
                over.set()
        publisher.join()

    def _publish(self, frames, over):
        options = {"rtsp_transport": "tcp"}
        with suppress(av.FFmpegError), av.open(self.url, "w", "rtsp", options=options) as container:
            stream = container.add_stream("libx264", 30, {"tune": "zerolatency", "g": "5"})
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
            for index, pixels in enumerate(cycle(frames)):
                if over.wait(1 / 30):
                    break
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts = index
                container.mux(stream.encode(frame))
