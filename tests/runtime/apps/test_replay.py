"""A recording's replay gives the text that the live caption had."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signrt.export.synthetic import synthetic_frames
from signrt.runtime import Box, Recognizer, Settings, UnreadableSource
from signrt.runtime.apps.interpreter import readers
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.text.subtitles import to_srt
from tests.helpers.support import SIGNRT, run_process

LIVE = MICT_RANET.live_settings
KEYS = ["space", "enter", "backspace", "delete"]
PICTURES = np.stack(list(synthetic_frames(60, 56, 40)))

# The first release's interpreter follows a script like those of `record`, and prints its caption.
RECORD = """
import json, sys
from pathlib import Path
import numpy as np
from signrt.runtime import Recognizer, Settings
from signrt.runtime.live.interpreter import Interpreter

model, frames, parent = map(Path, sys.argv[1:])
with Recognizer(model, device="cpu") as recognizer:
    interpreter = Interpreter(recognizer, Settings(fps=15, decoder="greedy"))
    interpreter.start_recording(parent)
    for key in ["delete", "space", "backspace", "enter"]:
        for frame in np.load(frames):
            time = interpreter.frames / 15
            assert interpreter.admits(time)
            interpreter.push(frame, time)
        interpreter.press(key)
    interpreter.stop_recording()
print(json.dumps(interpreter.text))
"""


def record(recognizer, parent, script, options=LIVE, seed=0):
    """Follow a script of keys, "finish" and numbers of frames. Returns the folder and the caption."""
    random = np.random.default_rng(seed)
    interpreter = Interpreter(recognizer, options)
    interpreter.start_recording(parent)
    folder = interpreter.recorder.folder
    time = 100.0
    for step in script:
        if step == "finish":
            interpreter.flush()
        elif step in KEYS:
            interpreter.press(step)
        else:
            for picture in PICTURES[random.integers(30) :][:step]:
                time += random.choice([0, 0.0004, 0.05, 0.07, 1.3])
                noise = random.integers(0, 30, picture.shape, np.uint8)
                interpreter.push(picture // 2 + noise, time)
    interpreter.stop_recording()
    return folder, interpreter.text


@pytest.mark.parametrize("window", [None, pytest.param(5, marks=pytest.mark.slow)])
def test_any_session_replays_to_its_caption(window, tiny, tmp_path):
    with Recognizer(tiny, device="cpu", window=window) as recognizer:

        @settings(max_examples=8)
        @given(
            st.lists(st.integers(1, 20) | st.sampled_from([*KEYS, "finish"]), min_size=3, max_size=7),
            st.sampled_from([LIVE, replace(LIVE, mirror=True, crop=Box(-3, 5, 41, 30), flow_span=9)]),
            st.integers(0, 999),
        )
        def check(script, options, seed):
            script.insert(seed % len(script), 12)
            folder, text = record(recognizer, tmp_path, script, options, seed)
            replay = recognizer.transcribe(folder, Settings(keep_probabilities=True))
            assert replay.text == text == "".join(letter.char for letter in replay.letters)
            frames = sum(step for step in script if isinstance(step, int))
            assert replay.frames == len(replay.probabilities) == frames
            starts = [letter.start for letter in replay.letters]
            assert starts == sorted(starts)
            assert all(0 <= letter.start <= letter.end for letter in replay.letters)

        check()


def test_the_search_restarts_where_it_did_live(recognizer, tmp_path, monkeypatch):
    # The seeded model never pauses, so here every frame counts as one, even in the middle of a letter.
    class AnyClass:
        def __ne__(self, other):
            return False

        __array_ufunc__ = None

    monkeypatch.setattr(readers, "BLANK", AnyClass())
    folder, text = record(recognizer, tmp_path, [25, "space", 20])
    assert recognizer.transcribe(folder).text == text
    edits = (folder / "edits.jsonl").read_text().splitlines(keepends=True)
    (folder / "edits.jsonl").write_text("".join(line for line in edits if "pause" not in line))
    assert recognizer.transcribe(folder).text != text


def test_a_replay_sees_the_very_pixels_unless_the_crop_is_changed(recognizer, tmp_path):
    interpreter = Interpreter(recognizer, LIVE)
    interpreter.start_recording(tmp_path)
    folder = interpreter.recorder.folder
    for index, picture in enumerate(PICTURES[:15]):
        interpreter.push(picture, index / 15)
    interpreter.stop_recording()

    def error(**changes):
        found = recognizer.transcribe(folder, Settings(keep_probabilities=True, **changes))
        expected = recognizer.transcribe(PICTURES[:15], replace(LIVE, keep_probabilities=True, **changes))
        return np.abs(found.probabilities - expected.probabilities).max()

    assert error() == error(mirror=True) == 0
    other = Settings(crop="none", keep_probabilities=True)
    from_video = recognizer.transcribe(folder / "video.mkv", other.over(replace(LIVE, fps=0)))
    assert np.array_equal(recognizer.transcribe(folder, other).probabilities, from_video.probabilities)


def test_a_left_handed_corner_replays_as_it_was_read(recognizer, tmp_path):
    options = replace(LIVE, crop="corner", mirror=True)
    folder, caption = record(recognizer, tmp_path, [20, "space", 20], options)
    assert caption.strip()
    assert recognizer.transcribe(folder).text == caption


def test_the_command_line(signrt, bundle, recognizer, video, tmp_path):
    folder, text = record(recognizer, tmp_path, [15, "enter", 15, "backspace"])
    command = ["-m", bundle, "--device", "cpu"]
    assert signrt("transcribe", folder, *command).succeeded().out == f"{text}\n"
    assert len(signrt("transcribe", folder, video, *command).succeeded().out.splitlines()) == 2
    subtitles = signrt("transcribe", folder, *command, "--format", "srt").succeeded().out
    assert subtitles == to_srt(recognizer.transcribe(folder).segments) != ""


@pytest.mark.slow
def test_under_ray(bundle, recognizer, tmp_path):
    folder, text = record(recognizer, tmp_path, [15, "space", 15, "backspace"])
    options = ["--device", "cpu", "--ray", "local", "--threads", len(os.sched_getaffinity(0))]
    assert run_process(*SIGNRT, "transcribe", folder, "-m", bundle, *options).succeeded().out == f"{text}\n"


def test_another_precision_is_pointed_out(recognizer, tmp_path, caplog):
    folder, _ = record(recognizer, tmp_path, [3])
    recognizer.transcribe(folder)
    assert "--precision" not in caplog.text
    description = folder / "recording.json"
    description.write_text(description.read_text().replace("fp32", "int8"))
    recognizer.transcribe(folder)
    assert "recorded with --precision int8, and is being read with fp32" in caplog.text


def test_a_last_line_may_be_cut_short_but_no_other(recognizer, tmp_path):
    folder, text = record(recognizer, tmp_path, [8, "space"])
    edits = folder / "edits.jsonl"
    whole = edits.read_text()
    edits.write_text(whole + '{"action": "del')
    assert recognizer.transcribe(folder).text == text
    for line in ['{"action": "del', '{"action": "undo", "after": 1}']:
        edits.write_text(f"{line}\n{whole}")
        with pytest.raises(UnreadableSource, match=r"edits\.jsonl, line 1"):
            recognizer.transcribe(folder)


@pytest.mark.slow
def test_the_first_release_s_keys_apply(released, recognizer, tiny, tmp_path):
    # Flat greys pass through that release's lossy video nearly unchanged.
    greys = np.uint8([0, 0, 255, 255] * 6)[:, None, None, None]
    np.save(tmp_path / "frames.npy", np.broadcast_to(greys, (24, 32, 32, 3)))
    arguments = [tmp_path / "bundle", tmp_path / "frames.npy", tmp_path / "recordings"]
    released.signrt("export", "-m", tiny.path, "-o", arguments[0], cache=tmp_path / "cache").succeeded()
    text = json.loads(released.python(RECORD, *arguments, cache=tmp_path / "cache").succeeded().out)
    (folder,) = (tmp_path / "recordings").iterdir()
    replay = recognizer.transcribe(folder)
    assert (replay.text, replay.frames) == (text, 96)
    assert len(text.split()) == 2

    # With `--source`, that release wrote no time for a key.
    transcript = folder / "transcript.jsonl"
    lines = [json.loads(line) for line in transcript.read_text().splitlines()]
    untimed = [line | {"time": -np.inf} if "key" in line else line for line in lines]
    transcript.write_text("".join(json.dumps(line) + "\n" for line in untimed))
    replayed = recognizer.transcribe(folder).text
    assert (replayed.count(" "), replayed.count("\n")) == (text.count(" "), 1)
