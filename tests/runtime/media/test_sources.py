"""Videos and frame folders as people have them."""

import json
import struct
import sys
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from signrt.export import prepare
from signrt.runtime import Recognizer, Settings
from signrt.runtime.media.frames import RateLimit
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.video import read_video
from tests.helpers.support import SIGNRT, read_frames, run_process, write_video

MEDIA = {
    "dolbyVision-hdr.MOV": (4, 720, 1280),
    "sample_rotate_and_reflect.mp4": (30, 720, 1080),
    "sample_av1_mono.mp4": (30, 1080, 720),
    "bear-vp9-odd-dimensions.webm": (30, 161, 121),
    "sar_2x1.mp4": (150, 1280, 360),
    "no_duration.webm": (74, 1280, 720),
}
BT709 = ("ITU709", 1)
COLOUR_FORMS = {
    "10-bit.mp4": {"codec": "libx264", "pixel_format": "yuv420p10le", "crf": "10"},
    "full-range.mp4": {"codec": "libx264", "pixel_format": "yuv420p", "full_range": True, "crf": "10"},
    "full-range-10-bit.mkv": {"pixel_format": "yuv420p10le", "full_range": True},
    "limited-709.mp4": {
        "codec": "libx264",
        "pixel_format": "yuv420p",
        "full_range": False,
        "colorspace": BT709,
        "crf": "10",
    },
    "motion-jpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p", "full_range": True, "qmax": "2"},
    "grey.mkv": {"pixel_format": "gray", "full_range": True},
}


def loaded(path, **settings):
    return [frame.load() for frame in open_source(path, Settings(**settings)).frames]


@pytest.fixture(scope="module")
def patches():
    """Flat colours, which survive chroma subsampling."""
    colours = np.array([[[220, 30, 30], [30, 200, 40]], [[20, 20, 20], [235, 235, 235]]], np.uint8)
    return colours.repeat(32, 0).repeat(48, 1)


@pytest.mark.parametrize("name", MEDIA)
def test_real_files(name, shared):
    count, width, height = MEDIA[name]
    assert [frame.shape for frame in loaded(shared / "media" / name)] == [(height, width, 3)] * count


@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_colour_forms(name, patches, tmp_path):
    expected = cv2.cvtColor(patches, cv2.COLOR_RGB2GRAY)[..., None] if "grey" in name else patches
    found = read_frames(write_video(tmp_path / name, [patches] * 2, **COLOUR_FORMS[name]))[0]
    assert np.abs(found.astype(int) - expected)[16::32, 24::48].max() <= 4


def test_hello_in_every_colour_form(published, reference, tmp_path):
    frames = read_frames(reference / "hello.mp4")
    paths = [write_video(tmp_path / name, frames, rate=15, **form) for name, form in COLOUR_FORMS.items()]
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "hello.gif", save_all=True, append_images=others, duration=70)
    with Recognizer(prepare(published("reader"))) as recognizer:
        texts = {
            result.source: result.text
            for result in recognizer.transcribe_many([*paths, tmp_path / "hello.gif"])
        }
        # `reader` learned from colour photographs, and misreads a letter of these frames however they turn grey.
        grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2) for frame in frames]
        assert texts.pop(str(tmp_path / "grey.mkv")) == recognizer.transcribe(grey).text
    assert list(texts.values()) == ["hello"] * len(COLOUR_FORMS)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_the_display_matrix(degrees, mirrored, patches, tmp_path):
    """The matrix turns the picture anticlockwise, then mirrors it."""
    path = write_video(tmp_path / "a.mov", [patches], "png", "rgb24", display=(degrees, mirrored))
    shown = np.rot90(patches, degrees // 90)
    assert np.array_equal(read_frames(path)[0], shown[:, ::-1] if mirrored else shown)


def test_wide_pixels_on_a_turned_picture(patches, tmp_path):
    path = write_video(tmp_path / "a.mp4", [patches], "libx264", "yuv420p", aspect=Fraction(2), display=(90,))
    assert read_frames(path).shape == (1, 192, 64, 3)


def test_odd_sizes_and_gif(patches, tmp_path):
    odd = patches[:61, :91]
    assert read_frames(write_video(tmp_path / "a.webm", [odd] * 3, "libvpx-vp9", "yuv420p")).shape == (
        3,
        61,
        91,
        3,
    )
    Image.fromarray(odd).save(
        tmp_path / "a.gif", save_all=True, append_images=[Image.fromarray(255 - odd)], duration=500
    )
    assert np.array_equal(read_frames(tmp_path / "a.gif"), [odd, 255 - odd])
    assert [frame.time for frame in read_video(tmp_path / "a.gif")] == [0, 0.5]


def test_variable_frame_rate_is_timed_from_the_first_frame(clip, tmp_path):
    path = write_video(tmp_path / "a.mkv", clip[:6], times=[5, 5.01, 5.04, 5.2, 5.21, 6])
    assert [frame.time for frame in open_source(path, Settings()).frames] == pytest.approx([0, 0.04, 0.2, 1])
    assert len(loaded(path, fps=0)) == 6


def test_an_edit_list_hides_its_frames(clip, tmp_path):
    times = [(index - 10) / 25 for index in range(30)]
    assert len(loaded(write_video(tmp_path / "a.mp4", clip[:30], "libx264", "yuv420p", 25, times))) == 20


def test_webm_with_no_duration(clip, tmp_path):
    assert (
        len(loaded(write_video(tmp_path / "a.webm", clip, "libvpx", "yuv420p", container={"live": "1"})))
        == 45
    )


def test_recordings_joined_end_to_end_lose_no_frames(clip, tmp_path):
    part = write_video(tmp_path / "part.ts", clip[:20], "libx264", "yuv420p").read_bytes()
    (tmp_path / "joined.ts").write_bytes(part * 2)
    assert len(loaded(tmp_path / "joined.ts")) == 40


def add_silence(container):
    audio = container.add_stream("aac", 8000, layout="mono")

    def finish():
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        frame.pts = 0
        container.mux([*audio.encode(frame), *audio.encode()])

    return finish


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_longer_audio_track_that_comes_first(suffix, clip, tmp_path):
    assert (
        len(loaded(write_video(tmp_path / f"a.{suffix}", clip, "libx264", "yuv420p", prepare=add_silence)))
        == 45
    )


@pytest.mark.parametrize(
    ("rate", "kept"),
    [(15, 300), (24, 300), (29.97, 300), (30, 300), (50, 180), (59.94, 150), (60, 150), (240, 38)],
)
def test_at_most_thirty_frames_a_second(rate, kept):
    limit = RateLimit(30)
    chosen = [index for index in range(300) if limit.admits(round(index / rate, 3))]
    assert abs(len(chosen) - kept) <= (kept != 300)
    assert np.ptp(np.diff(chosen[1:])) <= (rate == 50 or rate == 240)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.mkv", {}),
        (
            "a.mp4",
            {
                "codec": "libx264",
                "pixel_format": "yuv420p",
                "qp": "0",
                "container": {"movflags": "faststart"},
            },
        ),
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ],
)
def test_a_file_cut_short_gives_what_can_be_read(name, form, signrt, bundle, clip, tmp_path):
    path = write_video(tmp_path / name, clip, **form)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = json.loads(
        signrt("transcribe", path, "-m", bundle, "--format", "json").refused(path, "cut short").out
    )
    assert 10 < result["frames"] < 40
    assert result["text"]


def test_frame_folders(tmp_path):
    folder = tmp_path / "vidéo one"
    folder.mkdir()
    for shade, name in enumerate(["frame1.PNG", "Frame2.JPG", "frame10.jpeg", "FRAME11.png", "frame100.png"]):
        picture = Image.new("RGB", (8, 8), (40 * shade,) * 3)
        picture.convert(["RGB", "L", "CMYK", "RGBA", "L"][shade]).save(folder / name)
    cv2.imencode(".png", np.full((8, 8), 200 * 257, np.uint16))[1].tofile(folder / "frame101.png")
    for stray in (".DS_Store", "._frame1.PNG", "Thumbs.db", "notes.txt"):
        (folder / stray).write_bytes(b"junk")
    assert [round(frame.mean() / 40) for frame in loaded(folder)] == [0, 1, 2, 3, 4, 5]


def test_exif_orientation(patches, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(patches)).save(tmp_path / "1.jpg", exif=exif, quality=100, subsampling=0)
    assert np.abs(loaded(tmp_path)[0].astype(int) - patches).max() <= 3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_damaged_frame_is_named(suffix, signrt, bundle, clip, tmp_path):
    for number, frame in enumerate(clip[:4]):
        content = cv2.imencode(suffix, frame)[1].tobytes()
        (tmp_path / f"{number}{suffix}").write_bytes(content[: -200 if number == 2 else None])
    signrt("transcribe", tmp_path, "-m", bundle).refused(f"2{suffix} is damaged", "first 2 frames")


def test_inputs_that_are_not_video(signrt, bundle, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.nfo").write_text("Some words.\n" * 500)
    with av.open(str(tmp_path / "sound.m4a"), "w") as container:
        add_silence(container)()
    causes = {
        "absent.mp4": "does not exist",
        "empty": "no JPEG or PNG",
        "empty.mp4": "not a video",
        "notes.nfo": "no video track",
        "sound.m4a": "no video track",
    }
    for name, cause in causes.items():
        assert signrt("transcribe", tmp_path / name, "-m", bundle).refused(name, cause).out == ""


def test_a_file_name_is_never_a_protocol(clip, tmp_path, monkeypatch):
    write_video(tmp_path / "take:1 100%.mkv", clip[:3])
    monkeypatch.chdir(tmp_path)
    assert len(loaded("take:1 100%.mkv")) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize("kind", ["folder", "video"])
def test_a_huge_picture_is_refused_under_a_memory_cap(kind, bundle, tmp_path):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    side = 15_000
    folder = tmp_path / "frames"
    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((side // 8 + 1) * side)))
    folder.mkdir()
    (folder / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    given = folder if kind == "folder" else folder / "1.png"
    command = [*SIGNRT, "transcribe", given, "-m", bundle, "--device", "cpu", "--threads", "1"]
    run_process("sh", "-c", 'ulimit -d 900000; exec "$@"', "sh", *command).refused("67,108,864 pixels")


def test_tags_that_are_not_utf8_do_no_harm(tmp_path, clip):
    path = write_video(tmp_path / "a.avi", clip[:3], prepare=lambda file: file.metadata.update(title="cafX"))
    assert b"cafX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    assert np.array_equal(read_frames(path), clip[:3])


@pytest.mark.parametrize("rate", [10, 15, 16, 20, 24, 25, 29.97, 30, 50, 120])
def test_the_rate_limit_reaches_its_target_from_any_rate(rate):
    limit = RateLimit(15)
    admitted = sum(limit.admits(100 + index / rate) for index in range(round(20 * rate)))
    assert admitted == pytest.approx(20 * min(rate, 15), abs=1)
