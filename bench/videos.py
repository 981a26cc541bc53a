"""Synthetic video files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from signrt.export.synthetic import synthetic_frames


@contextmanager
def synthetic_video(count: int, width: int, height: int) -> Iterator[Path]:
    """Yield the path of a temporary H.264 video at 30 FPS, with `count` frames of this size in pixels."""
    with TemporaryDirectory(prefix="signrt-") as folder:
        path = Path(folder) / "synthetic.mp4"
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.width = width
            stream.codec_context.height = height
            for frame in synthetic_frames(count, width, height):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
        yield path
