"""The video that `--annotate` writes."""

import resource
import signal
import tracemalloc
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from signrt.runtime import Box, InputError, Letter, Segment, Settings, UnreadableSource
from signrt.runtime.apps.annotation import drawing
from signrt.runtime.apps.annotation.drawing import SQUARE_COLOUR, Canvas, Captions
from signrt.runtime.apps.annotation.video import Annotation, annotate
from signrt.runtime.apps.interpreter.recorder import Recorder
from signrt.runtime.media.video import read_video
from tests.helpers.support import read_frames, write_video

pytestmark = pytest.mark.usefixtures("no_gpu")
BOX = Box(130, 40, 160, 160)


def moving_patch(count=8):
    """A still grey picture, 321x241, in which only the top left of BOX moves."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 120, (10, 20), np.uint8), (200, 100))
    frames = np.full((count, 241, 321, 3), 60, np.uint8)
    for index, frame in enumerate(frames):
        frame[45:95, 135:185] = texture[:50, 5 * index : 5 * index + 50, None]
    return frames


def outline_of(picture):
    is_line = np.abs(picture.astype(int) - SQUARE_COLOUR).max(axis=2) < 70
    columns = np.flatnonzero(is_line.sum(axis=0) > 80)
    rows = np.flatnonzero(is_line.sum(axis=1) > 80)
    return Box(columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0])


def times_of(path):
    return [frame.time for frame in read_video(path)]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("form", ["plain", "mirrored", "turned", "stretched", "folder", "recording"])
def test_the_square_and_the_attention_lie_where_the_model_looked(form, recognizer, tmp_path):
    frames = moving_patch()
    settings = Settings(crop=BOX, mirror=form in ("mirrored", "recording"))
    source = tmp_path / "in.mov"
    if form == "turned":
        write_video(source, np.rot90(frames, -1, (1, 2)), "png", "rgb24", display=(90,))
    elif form == "stretched":
        write_video(source, frames[:, :, ::3], "png", "rgb24", aspect=Fraction(3))
    elif form == "folder":
        (source := tmp_path / "frames").mkdir()
        for index, frame in enumerate(frames):
            cv2.imwrite(str(source / f"{index}.png"), frame)
    elif form == "recording":
        with closing(Recorder(tmp_path, recognizer, settings)) as recorder:
            for index, frame in enumerate(frames):
                recorder.add_frame(frame, index / 30)
        source = recorder.folder
        settings = Settings()
    else:
        write_video(source, frames, "png", "rgb24")
    transcript = annotate(recognizer, source, tmp_path / "out.mp4", settings)
    assert transcript == recognizer.transcribe(source, settings)
    drawn = read_frames(tmp_path / "out.mp4")
    assert drawn.shape == (8, 242, 322, 3)
    assert np.abs(np.subtract(outline_of(drawn[4]), BOX)).max() <= 1
    glow = drawn[4, ..., 1].astype(int) - drawn[4, ..., 0]
    assert glow[50:90, 140:180].mean() > 100
    assert glow[50:90, 240:280].mean() < 60
    assert np.abs(drawn[4, 50:150, :100].astype(int) - 60).max() <= 4


def test_every_frame_keeps_its_time_in_a_form_that_players_open(recognizer, clip, tmp_path):
    times = [0, 0.01, 0.02, 0.03, 0.1, 0.1, 0.9, 1.0]
    source = write_video(tmp_path / "in.mkv", clip[:8], times=times)
    assert annotate(recognizer, source, tmp_path / "out.mp4").frames < 8
    assert times_of(tmp_path / "out.mp4") == pytest.approx(times, abs=1e-4)
    with av.open(str(tmp_path / "out.mp4")) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt, context.width) == ("h264", "yuv420p", 240)
        assert container.duration / av.time_base == pytest.approx(1.1, abs=0.002)


def test_only_the_part_that_was_read_is_drawn(recognizer, video, tmp_path):
    transcript = annotate(recognizer, video, tmp_path / "out.mp4", Settings(start=0.49, end=0.99))
    assert transcript.frames == len(times_of(tmp_path / "out.mp4")) == 15


def spelled(text, start):
    letters = tuple(Letter(char, start + n / 10, start + (n + 1) / 10, 1) for n, char in enumerate(text))
    return Segment(text, start, letters[-1].end, 1, letters)


def test_letters_appear_at_their_times():
    captions = Captions([spelled("hi", 1), spelled("ok", 5)], Canvas(320, 240))
    shown = [captions.text_at(time)[0] for time in (0.9, 1, 1.15, 2.1, 2.3, 5, 5.5, 9)]
    assert shown == ["", "h", "hi", "hi", "", "o", "ok", ""]


@pytest.mark.parametrize(("width", "height"), [(426, 240), (3840, 2160), (240, 426)])
@pytest.mark.parametrize("text", ["hello", "lm" * 100])
def test_text_is_large_and_inside_the_picture_and_clear_of_a_low_square(width, height, text):
    picture = np.full((height, width, 3), 100, np.uint8)
    low = Box(0, height * 2 // 3, height // 3, height // 3)
    Captions([spelled(text, 0)], Canvas(width, height)).draw(picture, low, len(text) / 10)
    rows, columns = np.nonzero(picture[..., 0] > 200)
    assert np.ptp(rows) >= min(width, height) / 18
    assert rows.max() < low.y
    assert 0 < columns.min() < columns.max() < width - 1


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((175, 143), (294, 240)),
        ((1921, 1081), (1922, 1082)),
        ((7680, 4320), (4096, 2304)),
        ((8000, 1), (4096, 2)),
    ],
)
def test_the_output_s_size(size, expected):
    canvas = Canvas(*size)
    assert (canvas.width, canvas.height) == expected
    assert canvas.fit(np.zeros((50, 90, 3), np.uint8), BOX)[0].shape == (*expected[::-1], 3)


def test_the_command_replaces_only_its_own_video(signrt, bundle, clip, tmp_path):
    source = write_video(tmp_path / "in.mp4", clip[:6], "libx264", "yuv420p")
    content = source.read_bytes()
    output = tmp_path / "out.mp4"

    def run(*arguments):
        return signrt("transcribe", "-m", bundle, *arguments)

    assert run(source, "--annotate", output).succeeded().out == run(source).out
    run(source, "--annotate", output).succeeded()
    (tmp_path / "link.mp4").symlink_to(source)
    run(source, "--annotate", tmp_path / "link.mp4").refused("is the input")
    run(output, "--annotate", output).refused("is the input")
    run(output, "--annotate", source).refused("not an earlier result")
    run(source, "--annotate", tmp_path / "out.gif").refused(".mp4")
    run(source, "--annotate", tmp_path / "no/out.mp4").refused("no folder")
    run(source, output, "--annotate", tmp_path / "new.mp4").refused("--annotate takes one input")
    run(source, "--annotate", output, "--ray", "local").refused("--annotate", "--ray")
    run(source, "--annotate", output, "-o", tmp_path / "all.jsonl").refused("--annotate", "results file")
    assert source.read_bytes() == content


def test_a_video_that_is_cut_short_is_drawn_as_far_as_it_goes(recognizer, video, tmp_path):
    (tmp_path / "cut.mkv").write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    with pytest.raises(UnreadableSource) as error:
        annotate(recognizer, tmp_path / "cut.mkv", tmp_path / "out.mp4")
    assert len(times_of(tmp_path / "out.mp4")) == error.value.partial.frames > 0
    with pytest.raises(InputError, match="does not exist"):
        annotate(recognizer, tmp_path / "gone.mkv", tmp_path / "none.mp4")
    assert not (tmp_path / "none.mp4").exists()


def test_an_interruption_leaves_the_earlier_video(recognizer, video, tmp_path, monkeypatch):
    annotate(recognizer, video, tmp_path / "out.mp4", Settings(end=0.2))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    seen = []

    def interrupt(*_):
        seen.append(names_in(tmp_path))  # This is what a killed process would leave.
        if len(seen) == 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(drawing, "draw_square", interrupt)
    with pytest.raises(KeyboardInterrupt):
        annotate(recognizer, video, tmp_path / "out.mp4")
    assert seen[-1] == sorted(before)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_full_disk_is_named_and_leaves_nothing(recognizer, video, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with closing(Annotation(recognizer, video, tmp_path / "out.mp4", Settings())) as annotation:
        transcript = recognizer.transcribe(annotation.source)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
        try:
            with pytest.raises(OSError, match=r"too large.*out\.mp4"):
                annotation.save(transcript)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names_in(tmp_path) == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_video(recognizer, clip, tmp_path):
    source = write_video(tmp_path / "in.mkv", np.concatenate([clip] * 8))
    with closing(Annotation(recognizer, source, tmp_path / "out.mp4", Settings())) as annotation:
        transcript = recognizer.transcribe(annotation.source)
        tracemalloc.start()
        try:
            annotation.save(transcript)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 360 * 240 * 240 * 3 / 8
