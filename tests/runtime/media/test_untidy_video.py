"""Damaged packets, untidy timestamps and unusual colours."""

import json
import os
import shutil
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest

from signrt.export import prepare
from signrt.runtime import Recognizer, Settings
from signrt.runtime.errors import InputError
from signrt.runtime.media.clock import Clock
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.video import read_container, read_video
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.settings import Box
from tests.helpers.support import read_frames, run_process, write_video

CODECS = {
    "h264.mp4": {"codec": "libx264", "pixel_format": "yuv420p", "g": "15"},
    "vp9.webm": {"codec": "libvpx-vp9", "pixel_format": "yuv420p", "g": "15"},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
}


@pytest.fixture(scope="module")
def ffprobe():
    """The times of the frames that FFmpeg's own program decodes. CI must have it."""
    if shutil.which("ffprobe") is None:
        assert not os.environ.get("CI"), "ffprobe is missing"
        pytest.skip("needs FFmpeg's ffprobe on PATH")

    def times(path):
        entries = ["-show_entries", "frame=pts_time", "-of", "json"]
        frames = json.loads(run_process("ffprobe", "-v", "quiet", *entries, path).succeeded().out)["frames"]
        return [float(frame["pts_time"]) for frame in frames]

    return times


def damage(path, index, random):
    """A copy of a video with one packet overwritten by noise."""
    content = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        packet = list(container.demux())[index]
        start = content.index(bytes(packet), packet.pos)
        content[start : start + packet.size] = random.bytes(packet.size)
    damaged = path.with_stem("damaged")
    damaged.write_bytes(content)
    return damaged


def times_of(path, **settings):
    return [frame.time for frame in open_source(path, Settings(**settings)).frames]


@pytest.mark.slow
@pytest.mark.parametrize("name", CODECS)
def test_one_damaged_packet_gives_the_frames_that_ffmpeg_gets(name, ffprobe, clip, tmp_path):
    path = write_video(tmp_path / name, clip, **CODECS[name])
    every_time = times_of(path)
    random = np.random.default_rng(0)
    # The last packets are still in the decoding threads when the file ends.
    for index in [*random.choice(range(1, 42), 7, replace=False), 42, 43, 44]:
        damaged = damage(path, index, random)
        lost = []
        times = [frame.time for frame in read_video(damaged, lost)]
        expected = ffprobe(damaged)
        # After a lost key frame, FFmpeg can give a frame out of order. Our times never go back.
        assert times == pytest.approx(np.maximum.accumulate(expected), abs=1e-3), index
        assert sorted(expected + lost) == pytest.approx(every_time, abs=1e-3), index


@pytest.mark.parametrize(
    ("name", "count", "last", "lost"),
    [
        ("repeated-timestamps.webm", 60, 1.933, 0),
        ("one-bad-frame.avi", 59, 1.967, 1),
        ("one-bad-packet.mp4", 59, 1.967, 1),
        ("long-edit-list.mp4", 75, 2.467, 0),
        ("bt2020-constant.mp4", 60, 1.967, 0),
    ],
)
def test_awkward_files(name, count, last, lost, shared):
    source = open_source(shared / "media" / name, Settings())
    frames = list(source.frames)
    assert len([frame.load() for frame in frames]) == count
    assert frames[-1].time == pytest.approx(last, abs=1e-3)
    assert len(source.lost) == lost


def test_lost_frames_are_reported_once(signrt, bundle, recognizer, clip, tmp_path):
    path = write_video(tmp_path / "a.avi", clip[:12], **CODECS["mjpeg.avi"])
    damaged = damage(path, 9, np.random.default_rng(0))
    outcome = signrt("transcribe", path, damaged, "-m", bundle, "--format", "json").succeeded()
    whole, torn = map(json.loads, outcome.out.splitlines())
    assert "lost_frames" not in whole
    assert torn["frames"] == 11
    assert torn["lost_frames"] == {"count": 1, "times": [0.3]}
    assert outcome.err.count("lost,") == 1
    assert f"{damaged} is damaged: 1 frame was lost, at 0.30 s." in outcome.err
    assert recognizer.transcribe(damaged).lost_frames == pytest.approx((0.3,))


def test_a_torn_jpeg_does_not_end_a_live_stream(clip, tmp_path, caplog):
    path = write_video(tmp_path / "a.avi", clip[:12], **CODECS["mjpeg.avi"])
    with av.open(str(damage(path, 4, np.random.default_rng(0)))) as container:
        assert len(list(read_container(container, "The stream", low_delay=True))) == 11
    assert caplog.text.count("The stream lost a frame at 0.13 s") == 1


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([5, 5, 5.2, 5.2, 5.4], [0, 0, 0.2, 0.2, 0.4]),
        ([5, 5.2, 5.1, 5.3], [0, 0.2, 0.2, 0.3]),
        ([5, 5.1, 5, 5.1], [0, 0.1, 0.2, 0.3]),
        ([5, 9, 6, 6.1], [0, 4, 4.1, 4.2]),
        ([5, 9, 6, 9.2], [0, 4, 4.1, 4.2]),
        ([5, None, 5.3], [0, 0.1, 0.3]),
        ([5] * 6, [0, 0, 0, 0, 0.4, 0.5]),
    ],
    ids=["repeated", "misplaced", "joined", "restarted", "stray", "missing", "stuck"],
)
def test_untidy_timestamps(stamps, times):
    assert list(map(Clock(0.1).advance, stamps)) == pytest.approx(times)


def test_reordered_frames_in_avi_keep_their_times(clip, tmp_path):
    path = write_video(tmp_path / "a.avi", clip, "libx264", "yuv420p", **{"x264-params": "b-adapt=0"})
    assert times_of(path) == pytest.approx(np.arange(45) / 30)


@pytest.mark.parametrize("repeats", [2, 3, 4, 8])
def test_repeating_each_frame_gives_the_original_frames(repeats, clip, tmp_path):
    path = write_video(tmp_path / "a.mkv", clip[:12].repeat(repeats, 0), rate=30 * repeats)
    frames = list(open_source(path, Settings()).frames)
    assert np.array_equal([frame.load() for frame in frames], clip[:12])
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 30, abs=1e-3)


def test_cover_art_is_not_a_video(shared):
    with pytest.raises(InputError, match="m4a has no video track"):
        times_of(shared / "media" / "sound-with-cover.m4a")


@pytest.mark.parametrize("matrix", [8, 10, 11, 12, 13, 14])
def test_rare_colour_matrices_are_read(matrix, tmp_path):
    grey = np.full((32, 32, 3), 120, np.uint8)
    path = write_video(tmp_path / "a.mp4", [grey], "libx264", "yuv420p", colorspace=("ITU709", matrix))
    assert np.abs(read_frames(path).astype(int) - 120).max() <= 3


@pytest.mark.slow
def test_hdr10_gives_the_original_colours(shared, reference):
    original = read_frames(reference / "hello.mp4").astype(np.int16)
    assert np.abs(read_frames(shared / "media" / "hello-pq.mp4") - original).mean() < 3


@pytest.mark.parametrize(("transfer", "readable"), [("smpte2084", 8), ("bt709", 10)])
def test_hdr_whose_size_keeps_changing_is_refused(transfer, readable, tmp_path):
    options = {"x264-params": f"transfer={transfer}"}
    parts = [
        write_video(
            tmp_path / f"{side}.h264", [np.zeros((side, side, 3), np.uint8)], "libx264", "yuv420p", **options
        )
        for side in range(32, 192, 16)
    ]
    joined = tmp_path / "joined.h264"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_video(joined)
    assert len(list(islice(frames, readable))) == readable
    if readable < len(parts):
        with pytest.raises(InputError, match="HDR video with over 8 picture sizes"):
            next(frames)


def test_hello_in_hdr10(published, shared):
    with Recognizer(prepare(published("reader"))) as recognizer:
        assert recognizer.transcribe(shared / "media" / "hello-pq.mp4").text == "hello"


def test_a_crop_of_the_models_size_lets_the_picture_go():
    picture = np.zeros((216, 384, 3), np.uint8)
    assert not np.shares_memory(to_model_square(picture, Box(8, 8, 32, 32), 32), picture)


def test_errors_about_a_crop_or_a_frame_name_the_file(recognizer, video, clip, tmp_path):
    with pytest.raises(InputError, match=f"lies outside .*{video.name}"):
        recognizer.transcribe(video, Settings(crop=Box(500, 500, 32, 32)))
    path = write_video(tmp_path / "a.mp4", clip[:1], "libx264", "yuv420p", aspect=Fraction(8))
    with av.open(str(path)) as container, pytest.raises(InputError, match="frame of wide is 256x32"):
        next(read_container(container, "wide", limit=4096)).load()
