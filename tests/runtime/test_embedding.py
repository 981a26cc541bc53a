"""What Python video code holds gives the same result as an RGB array or a path."""

import io
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from signrt.export import prepare
from signrt.runtime import Box, Classifier, InputError, Settings, UnreadableSource
from signrt.runtime.media.held_frames import held_frame
from signrt.runtime.media.opening import load_squares, open_source
from tests.helpers.layouts import drawn_signer, paste, write_layout
from tests.helpers.manual import python_examples
from tests.helpers.plain_gestures import seeded_gesture_net
from tests.helpers.support import KEEP, SIZE, assert_close, run_process, write_video

BGR = replace(KEEP, colour_order="bgr")
EXIF_ORIENTATION = 274


class Pipe(io.RawIOBase):
    """It cannot seek, and gives less than it is asked for."""

    def __init__(self, content):
        self._content = io.BytesIO(content)

    def readinto(self, buffer):
        return self._content.readinto(memoryview(buffer)[:1000])


def swapped(frames):
    return frames[..., ::-1].copy()


def channels_first(frames):
    return torch.from_numpy(frames).permute(0, 3, 1, 2)


# The last two state their own colours, so the setting must leave them alone.
FORMS = {
    "tensor": (torch.from_numpy, KEEP),
    "permuted tensor": (channels_first, KEEP),
    "planar BGR tensor": (lambda frames: channels_first(swapped(frames)).contiguous(), BGR),
    "BGR array": (swapped, BGR),
    "PIL": (lambda frames: [Image.fromarray(frame) for frame in frames], BGR),
    "PyAV": (lambda frames: [av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames], BGR),
}


def assert_same(found, expected):
    assert_close(found.probabilities, expected.probabilities, 1e-5)
    assert [letter.start for letter in found.letters] == pytest.approx(
        [each.start for each in expected.letters]
    )


def pushed(recognizer, pushes, settings):
    stream = recognizer.stream(settings)
    for frames in pushes:
        stream.push(frames)
    return stream.finish()


@pytest.fixture(scope="module")
def few(pictures):
    return pictures[:6]


@pytest.fixture(scope="module")
def classifier(scratch):
    torch.save(seeded_gesture_net(hidden=16, classes=6).state_dict(), scratch / "held-gestures.pth")
    with Classifier(
        prepare(scratch / "held-gestures.pth", size=SIZE, pooling="attention"), backend="torch", device="cpu"
    ) as opened:
        yield opened


@pytest.mark.parametrize("form", FORMS)
def test_each_kind_of_frame_reads_as_the_rgb_array(recognizer, few, form):
    convert, settings = FORMS[form]
    frames = convert(few)
    expected = recognizer.transcribe(few, KEEP)
    assert_same(recognizer.transcribe(frames, settings), expected)
    assert_same(pushed(recognizer, [frames[0], frames[1:]], settings), expected)


def test_the_colour_order_matters_and_is_never_stored(recognizer, few):
    wrong = recognizer.transcribe(few, BGR).probabilities
    assert np.abs(wrong - recognizer.transcribe(few, KEEP).probabilities).max() > 1e-4
    assert BGR.to_dict() == Settings().to_dict()
    with pytest.raises(InputError, match="no setting 'colour_order'"):
        Settings.from_dict({"colour_order": "bgr"})
    with pytest.raises(InputError, match="rgb or bgr"):
        Settings(colour_order="yuv")


@pytest.mark.slow
def test_a_classifier_takes_each_form(classifier, pictures, tmp_path):
    expected = classifier.sample(pictures).frames
    content = write_video(tmp_path / "clip.mkv", pictures).read_bytes()
    sources = [(convert(pictures), settings) for convert, settings in FORMS.values()]
    for source, settings in [*sources, (content, BGR), (Pipe(content), BGR)]:
        assert np.array_equal(classifier.sample(source, settings).frames, expected)

    def live(frames, settings):
        stream = classifier.stream(settings)
        return [stream.push(frame) for frame in frames[: classifier.info.span]][-1].probabilities

    plain = live(pictures, KEEP)
    for source, settings in sources:
        assert np.array_equal(live(source, settings), plain)


def test_decoded_frames_keep_their_times_and_rotation(recognizer, few, tmp_path):
    times = [0, 0.1, 0.3, 0.305, 0.6, 1.0]
    path = write_video(tmp_path / "turned.mp4", few, "libx264", "yuv420p", times=times, display=(90,))
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    centre = replace(KEEP, crop="center")
    part = replace(centre, start=0.1, end=0.9)
    expected = recognizer.transcribe(path, part)
    assert expected.frames == 3
    assert_same(recognizer.transcribe(iter(frames), part), expected)
    every = replace(centre, fps=0)
    assert_same(pushed(recognizer, frames, every), recognizer.transcribe(path, every))
    for frame in frames:
        frame.pts += round(60 / frame.time_base)
    assert recognizer.transcribe(frames).letters[0].start >= 60
    assert pushed(recognizer, frames, KEEP).letters[0].start >= 60


@pytest.mark.parametrize("mode", Image.MODES)
def test_an_image_of_any_mode_keeps_its_brightness(mode):
    grey = np.array([[0, 255], [255, 0]] if mode == "1" else [[0, 102], [204, 255]], np.uint8)
    if mode.startswith("I;16"):
        image = Image.frombytes(mode, (2, 2), np.repeat(grey, 2).tobytes())
    else:
        image = (
            Image.fromarray(grey)
            .convert({"La": "LA", "RGBa": "RGBA", "PA": "P"}.get(mode, "RGB"))
            .convert(mode)
        )
    assert_close(held_frame(image, 0, KEEP).load().astype(int), np.dstack([grey] * 3), 2)


def test_an_image_is_turned_and_a_cut_one_is_named(few):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    file = io.BytesIO()
    Image.fromarray(np.rot90(few[0])).save(file, "PNG", exif=exif)
    assert np.array_equal(held_frame(Image.open(file), 0, KEEP).load(), few[0])
    with pytest.raises(InputError, match="cut short"):
        held_frame(Image.open(io.BytesIO(file.getvalue()[:300])), 0, KEEP)


@pytest.mark.parametrize(
    ("tensor", "advice"),
    [
        (torch.zeros(3, 8, 8), r"\(tensor \* 255\)"),
        (torch.zeros(3, 8, 8, dtype=torch.uint8, device="meta"), r"tensor\.cpu\(\)"),
        (torch.zeros(3, 8, 3, dtype=torch.uint8), "first or last"),
        (torch.zeros(4, 8, 8, dtype=torch.uint8), r"\(3, height, width\)"),
    ],
)
def test_a_wrong_tensor_says_what_to_do(recognizer, tensor, advice):
    for call in (recognizer.stream().push, recognizer.transcribe):
        with pytest.raises(InputError, match=advice):
            call(tensor[None])


def test_bytes_and_file_objects_read_as_the_path(recognizer, few, tmp_path):
    path = write_video(tmp_path / "clip.mp4", few, "libx264", "yuv420p", rate=2)
    settings = replace(BGR, start=1.2)
    expected = recognizer.transcribe(path, replace(KEEP, start=1.2))
    content = path.read_bytes()
    with path.open("rb") as file:
        file.read()
        pipe = Pipe(content)
        for source in (content, memoryview(content), pipe, file):
            found = recognizer.transcribe(source, settings)
            assert_same(found, expected)
            assert found.crop == expected.crop == Box(16, 0, 64, 64)
        assert found.source == str(path)
        assert not file.closed
        assert not pipe.closed


def test_the_signer_is_searched_for_in_a_held_video(tmp_path):
    frames = [np.full((80, 192, 3), 200, np.uint8) for _ in range(20)]
    for picture, signer in zip(frames, drawn_signer(np.random.default_rng(0))[0], strict=True):
        paste(picture, signer, Box(128, 8, 64, 64))
    path = write_layout(tmp_path / "right.mp4", frames)
    assert open_source(path, KEEP).find_framing().is_moved
    expected = load_squares(path, KEEP, SIZE, 5)[1]
    for source in (path.read_bytes(), Pipe(path.read_bytes())):
        assert np.array_equal(load_squares(source, KEEP, SIZE, 5)[1], expected)


def test_wrong_content_is_named_and_a_playlist_is_not_followed(recognizer, few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "clip.mkv", few)
    playlist = tmp_path / "list.ffconcat"
    playlist.write_text("ffconcat version 1.0\nfile clip.mkv\n")
    assert recognizer.transcribe(playlist).frames == len(few)
    with playlist.open("rb") as file:
        for source in (file, playlist.read_bytes(), b""):
            with pytest.raises(UnreadableSource, match="not a video"):
                recognizer.transcribe(source)
    for source, cause in ((file, "closed"), (io.StringIO("text"), '"rb"')):
        with pytest.raises(UnreadableSource, match=cause):
            recognizer.transcribe(source)
    with pytest.raises(InputError, match="for one, call transcribe"):
        next(recognizer.transcribe_many(b"content"))


def test_a_crop_may_be_any_four_whole_numbers():
    numbers = np.array([1, 2, 30, 40])
    for crop in ((1, 2, 30, 40), [1, 2, 30, 40], numbers, tuple(numbers), Box(*numbers)):
        assert Settings(crop=crop).to_dict()["crop"] == "1,2,30,40"
        assert isinstance(Settings(crop=crop).crop, Box)
    assert Settings(crop="center") == Settings(crop="centre")
    for crop in ((1, 2, 3), (1, 2, 3, 4, 5), (0.5, 0, 3, 4), (0, 0, 0, 4), "middle"):
        with pytest.raises(InputError, match="The crop"):
            Settings(crop=crop)


@pytest.mark.slow
def test_arrays_need_no_torch_pyav_or_pillow(tiny):
    program = """
import sys
sys.modules.update(torch=None, av=None, PIL=None)
import numpy as np
from signrt.runtime import Recognizer, Settings
frames = np.zeros((2, 40, 40, 3), np.uint8)
with Recognizer(sys.argv[1], backend="onnxruntime", device="cpu") as recognizer:
    recognizer.stream().push(frames)
    print(recognizer.transcribe(frames, Settings(colour_order="bgr")).frames)
"""
    assert run_process(sys.executable, "-c", program, tiny.bundle().folder).succeeded().out == "2\n"


def run_opencv_example(checkpoint, video, folder, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    example = next(text for text in python_examples(page) if ".stream(" in text)
    assert "cv2.VideoCapture" in example
    shutil.copy(video, folder / "clip.mp4")
    monkeypatch.chdir(folder)
    exec(example.replace('"MiCT-RANet34.pth"', repr(str(checkpoint))), {})
    return capsys.readouterr().out.splitlines()


def test_the_opencv_example_reads_as_transcribe(
    recognizer, tiny_checkpoint, clip, tmp_path, monkeypatch, capsys
):
    video = write_video(tmp_path / "lossless.mkv", clip[:16])
    lines = run_opencv_example(tiny_checkpoint(), video, tmp_path, monkeypatch, capsys)
    assert len(lines) == 17
    assert lines[-1] == recognizer.transcribe(video).text != ""


def test_the_opencv_example_prints_hello(published, reference, tmp_path, monkeypatch, capsys):
    lines = run_opencv_example(published("reader"), reference / "hello.mp4", tmp_path, monkeypatch, capsys)
    assert lines[-1] == "hello"
