"""Segments, and the start and end times, as files, streams and the command line give them."""

import json

import av
import numpy as np
import pytest

from signrt.bench.null_backend import null_recognizer
from signrt.export import prepare
from signrt.runtime import InputError, Letter, Recognizer, Settings, UnreadableSource
from signrt.runtime.media.decoding import Decoder
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.recording import Edit
from signrt.runtime.pipeline.replay import ReplayedCaption
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.preprocess.motion import flow_input, measure_changes
from signrt.runtime.settings import parse_time
from signrt.runtime.text.segments import Passage
from signrt.runtime.text.subtitles import to_srt


@pytest.fixture
def speller(recognizer):
    """Spells a word in every 126 frames, whatever they show."""
    with null_recognizer(recognizer.info, 1) as opened:
        yield opened


def test_segments_come_while_the_file_is_read_and_before_their_result(speller, clip):
    taken = []
    events = []

    def frames():
        for index in range(630):
            taken.append(index)
            yield clip[index % len(clip)]

    results = speller.transcribe_many(
        [frames(), frames()], on_segment=lambda x: events.append((x, len(taken)))
    )
    first = next(results)
    assert [segment for segment, _ in events] == list(first.segments)
    assert len(first.segments) == 5
    # A word and its pause last 126 frames. Five chunks of 48 and four batches of 32 may have been read beyond them.
    assert events[0][1] <= 126 + 5 * 48 + 4 * 32
    assert first.text == " ".join(segment.text for segment in first.segments)
    assert first.text.replace(" ", "") == first.spelling.replace(" ", "")
    assert [segment for segment, _ in events[5:]] == []
    assert list(next(results).segments) == [segment for segment, _ in events[5:]]


def test_a_stream_s_text_is_a_file_s(recognizer, clip):
    held = np.concatenate([clip[:12], *[clip[11:12]] * 20, clip[20:32]])
    settings = Settings(fps=5)
    whole = recognizer.transcribe(held, settings)
    stream = recognizer.stream(settings)
    for frame in held:
        reading = stream.push(frame)
        assert whole.text.startswith(reading.text[: reading.settled])
        assert whole.spelling.startswith(reading.spelling[: reading.settled_letters])
    assert len(whole.segments) > 1
    assert stream.preview().text == stream.finish().text == whole.text


def test_a_camera_s_noise_is_not_movement_but_a_real_hand_is(hand):
    random = np.random.default_rng(0)

    def noisy(frame):
        square = to_model_square(frame, "centre", 224, False)
        return flow_input(np.clip(square + random.normal(0, 10, (224, 224, 1)), 0, 255).astype(np.uint8))

    assert not any(measure_changes([noisy(frame), noisy(frame)])[0].moved for frame in hand)
    assert [change.moved for change in measure_changes([noisy(frame) for frame in hand[:9]])] == [True] * 8


@pytest.mark.slow
def test_a_word_that_is_signed_three_times(published, shared):
    with Recognizer(prepare(published("reader")), device="cpu") as recognizer:
        transcript = recognizer.transcribe(shared / "scenes" / "three-times.mp4")
    assert (transcript.text, transcript.spelling) == ("hello hello hello", "hello" * 3)
    assert to_srt(transcript.segments).splitlines()[2::4] == ["hello"] * 3


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("hi", 0), ("yo", 5)], "hi|yo"),
        ([("hi", 0), "space", ("yo", 5)], "hi yo"),
        ([("hi", 0), "enter", ("yo", 5), "space"], "hi\nyo "),
        ([("hel", 0), "finish", ("lo", 0.5)], "hello"),
        ([("hex", 0), "backspace", ("llo", 5)], "hello"),
        ([("hi", 0), ("x", 3), "backspace", ("yo", 5)], "hi|yo"),
        ([("hi", 0), "delete", ("yo", 5)], "yo"),
    ],
)
def test_a_recording_s_keys_and_pauses(steps, expected):
    caption = ReplayedCaption()
    for step in steps:
        if isinstance(step, str):
            caption.apply(Edit(step, 0.4))
        else:
            caption.add([Passage(tuple(Letter(char, step[1], step[1] + 0.1, 0.9) for char in step[0]))])
    text, segments = caption.reading(0)
    assert text == expected.replace("|", "")  # A bar marks a pause at which nothing was typed.
    assert [segment.text for segment in segments] == expected.replace("|", " ").split()


def write_long_video(path):
    """Twenty seconds with reordered frames, whose timestamps do not begin at zero."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "20", "bf": "2"}, width=32, height=32)
        for index in range(200):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), index, np.uint8), "rgb24")
            frame.pts = 30 + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("suffix", "seeks"), [("mp4", True), ("mkv", True), ("ts", False)])
def test_a_start_and_an_end_give_the_same_frames_at_the_same_times(suffix, seeks, tmp_path, monkeypatch):
    path = write_long_video(tmp_path / f"long.{suffix}")

    def read(**times):
        source = open_source(path, Settings(**times))
        frames = [(frame.time, frame.load().tobytes()) for frame in source.frames]
        assert source.lost == []
        return frames

    whole = read()
    for start in (0.5, 1.1, 2, 3, 9.9, 19.9, 25):
        assert read(start=start) == whole[round(start * 10) :]
    decoded = []
    decode = Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda own, packet: decoded.append(1) or decode(own, packet))
    assert read(start=15, end=16) == whole[150:160]
    assert len(decoded) < (100 if seeks else 200)


def test_a_start_and_an_end_in_an_array(recognizer, clip):
    part = recognizer.transcribe(clip, Settings(start=0.5, end=1))
    alone = recognizer.transcribe(clip[15:30])
    assert (part.frames, part.text) == (15, alone.text)
    assert [x.start for x in part.letters] == pytest.approx([x.start + 0.5 for x in alone.letters])
    with pytest.raises(UnreadableSource, match="no frames from 9 s"):
        recognizer.transcribe(clip, Settings(start=9))


def test_times():
    assert list(map(parse_time, ["90", ".5", "1:30.5", "01:02:03,250"])) == [90, 0.5, 90.5, 3723.25]
    for wrong in ("", "-1", "nan", "1:60", "1:2:3:4", "1,500", "5s"):
        with pytest.raises(InputError, match="H:MM:SS"):
            parse_time(wrong)
    with pytest.raises(InputError, match="must come after"):
        Settings(start=2, end=2)


@pytest.mark.usefixtures("no_gpu")
def test_the_options_reach_the_runtime_and_the_results_file(signrt, bundle, recognizer, video, tmp_path):
    command = ["transcribe", video, "-m", bundle]
    expected = recognizer.transcribe(video, Settings(start=0.5, end=1))
    assert (
        signrt(*command, "--start", "0:00:00.5", "--end", 1).succeeded().out == expected.text + "\n" != "\n"
    )
    assert signrt(*command, "--min-confidence", 1, "--format", "vtt").succeeded().out == "WEBVTT\n\n"

    results = tmp_path / "results.jsonl"
    signrt(*command, "-o", results).succeeded()
    record = json.loads(results.read_text())
    for name in ("start", "end", "min_confidence"):  # The first release had none of them.
        del record["run"][name]
    results.write_text(json.dumps(record) + "\n")
    assert "0 of 1 inputs" in signrt(*command, "-o", results).succeeded().err
    signrt(*command, "-o", results, "--start", 1).refused("start changed")
