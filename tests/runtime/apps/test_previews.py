"""Previews in the live caption: what is shown, and when one is made. No test here depends on real time."""

import json
import math
from concurrent.futures import Future
from itertools import pairwise
from statistics import fmean
from types import SimpleNamespace

import pytest

from signrt.bench.null_backend import null_recognizer
from signrt.bench.serving import frame_message, serving
from signrt.export import prepare
from signrt.runtime import Letter, Recognizer, SignrtError, Transcript
from signrt.runtime.apps.interpreter import interpreter as interpreter_module
from signrt.runtime.apps.interpreter import live_model
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.previews import Previewer
from signrt.runtime.apps.interpreter.readers import LetterReader
from signrt.runtime.apps.interpreter.spare_time import SpareTime, expected_wait, spare_time_of
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.stream import Stream
from tests.helpers.live_server import Site
from tests.helpers.support import write_video

SETTINGS = MICT_RANET.live_settings
LAG = 11
PREVIEW_FRAMES = 8.4
TICK = 0.002


class Machine(SpareTime):
    """A simulated processor, on which a frame and a preview that run together each go at half speed."""

    def __init__(self, can_wait):
        super().__init__()
        self.can_wait = can_wait
        self.time = 0.0
        self.work_left = 0.0
        self.queue = []
        self.running = None
        self.previews = 0
        self.busy_until = -math.inf

    def now(self):
        return self.time

    def was_busy_since(self, time):
        return self.busy_until > time

    def submit(self, work):
        self.queue.append((Future(), work))
        return self.queue[-1][0]

    def wait(self, job, deadline):
        while self.can_wait and not job.done() and self.time < deadline:
            self.tick()

    def tick(self, share=1.0):
        if self.queue and not self.running:
            job, work = self.queue.pop(0)
            job.set_running_or_notify_cancel()
            self.running = (job, work)
            self.began = self.time
            work.__self__._job_began = self.time
            self.work_left = work.__self__._request.branch.seconds
            self.previews += 1
        self.time += TICK
        if self.running:
            self.busy_until = self.time
            self.work_left -= share * TICK
            if self.work_left <= 0:
                job, work = self.running
                self.running = None
                self.ended = self.time
                self.time = self.began  # The work is called only now, and its `finish` puts the clock back.
                job.set_result(work())

    def compute(self, seconds):
        while seconds > 1e-9:
            share = 0.5 if self.running or self.queue else 1.0
            seconds -= share * TICK
            self.tick(share)


class Camera:
    """A scripted reader on a Machine. Its frames get dearer while the look-ahead fills, as a model's do."""

    def __init__(self, machine, cost):
        self.machine = machine
        self.cost = cost
        self.previewer = Previewer(machine)
        self.pushed = 0
        self.shown = 0
        self.behind = []
        self.reply_delays = []

    has_result = property(lambda self: self.pushed > LAG)
    pending = property(lambda self: min(self.pushed, LAG))

    def branch(self):
        frames = self.pushed
        seconds = self.cost * PREVIEW_FRAMES * self.pending / LAG

        def finish():
            self.machine.time = self.machine.ended
            return frames

        return SimpleNamespace(finish=finish, seconds=seconds)

    def show(self, frames):
        self.shown = frames

    def push(self, due, frame_time):
        machine = self.machine
        while machine.time < due:
            machine.tick()
        arrived = machine.time
        self.pushed += 1
        machine.compute(self.cost * self.pending / LAG)
        self.previewer.follow(self, frame_time, arrived)
        self.behind.append(min(self.pushed - self.shown, self.pending))
        self.reply_delays.append(machine.time - due)


def play(loads, period=1.0, frame_period=1.0, frames=60):
    machine = Machine(can_wait=len(loads) == 1)  # These streams have no threads, so a wait would stop all.
    cameras = [Camera(machine, load) for load in loads]
    for index in range(frames):
        for place, camera in enumerate(cameras):
            camera.push((index + place / len(cameras)) * period, index * frame_period)
    return machine, cameras


def test_a_fast_machine_previews_every_frame_in_its_own_reply():
    _, (camera,) = play([0.02])
    assert camera.behind[1:] == [0] * 59
    assert max(camera.reply_delays) < 0.25


def test_a_quarter_load_gains_six_frames():
    machine, (camera,) = play([0.25])
    assert 10 < machine.previews < 30
    assert LAG - fmean(camera.behind[LAG:]) >= 6


@pytest.mark.parametrize("load", [0.05, 0.1, 0.2, 0.3, 0.39, 0.45, 0.6, 0.8, 0.95])
def test_no_frame_is_dropped_for_a_preview(load):
    """A page skips a frame when two are unanswered, which takes a reply that is two periods late."""
    _, (camera,) = play([load])
    assert max(camera.reply_delays) < 1.5


@pytest.mark.parametrize(("load", "period", "frame_period"), [(0.1, 0, 1), (0.02, 0.3, 1), (1.5, 1, 1)])
def test_frames_that_come_as_fast_as_they_are_read_get_none(load, period, frame_period):
    machine, _ = play([load], period, frame_period)
    # A machine that is too slow learns so only from its first preview, while frames are still cheap.
    assert machine.previews <= (1 if load > 1 else 0)


def test_streams_share_the_spare_time():
    _, cameras = play([0.07] * 3)
    assert all(fmean(camera.behind[LAG:]) < 4 for camera in cameras)
    assert max(max(camera.reply_delays) for camera in cameras) < 2


def test_a_full_server_makes_none_until_streams_leave():
    _, cameras = play([0.2] * 4)
    assert all(camera.behind[30:] == [LAG] * 30 for camera in cameras)
    for index in range(60, 80):
        cameras[0].push(index, index)
    assert cameras[0].behind[-1] < 6


class Scripted(SpareTime):
    """Has room for a preview of every frame, and makes each one `delay` frames later."""

    def __init__(self, delay):
        super().__init__()
        self.delay = delay
        self.job = None

    def add_frame(self, *arguments):
        if self.job:
            self.frames_left -= 1
            self.deliver()
        return True

    def submit(self, work):
        self.job = Future()
        self.job.set_running_or_notify_cancel()
        job = self.job
        self.work = work
        self.frames_left = self.delay
        self.deliver()
        return job

    def deliver(self):
        if not self.frames_left:
            job = self.job
            self.job = None
            try:
                job.set_result(self.work())
            except SignrtError as error:
                job.set_exception(error)


@pytest.fixture
def previewing(monkeypatch):
    def make(recognizer, delay=0):
        monkeypatch.setattr(interpreter_module, "spare_time_of", lambda model: Scripted(delay))
        return Interpreter(recognizer, SETTINGS)

    return make


def sign(interpreter, frames):
    return [interpreter.push(frame, index / 15) for index, frame in enumerate(frames, interpreter.frames)]


def test_the_text_is_that_of_the_frames_so_far(previewing, recognizer, clip):
    interpreter = previewing(recognizer)
    readings = sign(interpreter, clip[:20])
    for count in (5, 13, 20):
        assert readings[count - 1]["text"] == recognizer.transcribe(clip[:count], SETTINGS).text != ""
    assert {reading["text_lag_ms"] for reading in readings} == {0}
    assert interpreter.provisional == readings[-1]["provisional"] != ""


@pytest.mark.parametrize("delay", [0, 3, 15])
def test_settled_text_stays_and_the_final_text_is_the_same(delay, previewing, recognizer, clip):
    plain = Interpreter(recognizer, SETTINGS, previews=False)
    interpreter = previewing(recognizer, delay)
    assert sign(plain, clip)[-1]["text_lag_ms"] == round(1000 * recognizer.info.look_ahead / 15)
    readings = sign(interpreter, clip)
    plain.flush()
    interpreter.flush()
    assert (interpreter.text, interpreter.provisional) == (plain.text, "")
    texts = [reading["text"] for reading in readings] + [plain.text]
    for index, reading in enumerate(readings):
        assert reading["text"].endswith(reading["provisional"])
        settled = reading["text"].removesuffix(reading["provisional"])
        assert all(text.startswith(settled) for text in texts[index:])


@pytest.mark.parametrize("delay", [0, 4])
def test_the_text_neither_flickers_nor_repeats_at_a_pause(delay, previewing, recognizer, clip):
    with null_recognizer(recognizer.info) as speller:  # Eight letters, then a long pause, over and over.
        plain = [
            line["text"] for line in sign(Interpreter(speller, SETTINGS, previews=False), [clip[0]] * 200)
        ]
    with null_recognizer(recognizer.info) as speller:
        texts = [line["text"] for line in sign(previewing(speller, delay), [clip[0]] * 200)]
    assert all(later.startswith(earlier) for earlier, later in pairwise(texts))
    assert all(plain[index + LAG].startswith(text) for index, text in enumerate(texts[:-LAG]))
    assert texts.index(plain[125]) <= plain.index(plain[125]) - (LAG - 2 * delay)


def test_an_old_preview_gives_way_to_settled_letters(recognizer):
    def transcript(text, frames, unsettled=0):
        letters = tuple(Letter(char, index, index + 1, 1.0) for index, char in enumerate(text))
        return Transcript("", text, frames, letters, unsettled=unsettled)

    reader = LetterReader(recognizer, SETTINGS)
    reader._reading = transcript("hel", 0, unsettled=1)
    reader.show(transcript("hallo", 5))
    assert ("".join(letter.char for letter in reader.provisional), reader.unsettled) == ("hello", 3)


@pytest.mark.parametrize("delay", [0, 3])
def test_keys_act_on_what_is_shown(delay, previewing, recognizer, clip):
    interpreter = previewing(recognizer, delay)
    shown = sign(interpreter, clip[:10])[-1]["text"]
    assert shown  # Nothing has come through the look-ahead yet.
    interpreter.press("backspace")
    # The frames after an older preview may revise its letters, but they add none for Backspace to hit.
    final = recognizer.transcribe(clip[:10], SETTINGS).text
    assert (final == shown) == (delay == 0)
    assert (interpreter.text, interpreter.provisional) == (final[: len(shown) - 1], "")
    sign(interpreter, clip[:10])
    interpreter.press("delete")
    fresh = {recognizer.transcribe(clip[20 : 20 + count], SETTINGS).text for count in (1, 2, 3)}
    assert sign(interpreter, clip[20:23])[-1]["text"] in {"", *fresh}  # Not a preview from before the key.


def test_a_preview_that_fails_leaves_the_caption(previewing, recognizer, clip, monkeypatch, caplog):
    def fail():
        raise SignrtError("Out of memory.")

    monkeypatch.setattr(Stream, "branch", lambda self: SimpleNamespace(finish=fail))
    interpreter = previewing(recognizer)
    sign(interpreter, clip[:15])
    interpreter.flush()
    assert interpreter.text == recognizer.transcribe(clip[:15], SETTINGS).text
    assert caplog.text.count("without previews") == 1


def test_the_real_thread_is_shared_and_can_be_drained(recognizer):
    spare_time = spare_time_of(recognizer)
    assert spare_time is spare_time_of(recognizer)
    began = spare_time.now()
    job = spare_time.submit(lambda: spare_time.was_busy_since(began + 1e9))
    spare_time.drain()
    assert job.result(0)
    assert not spare_time.was_busy_since(spare_time.now())


@pytest.mark.parametrize(("frame_seconds", "window"), [(0.002, None), (0.01, None), (0.05, 17)])
def test_v2_streams_wherever_previews_wait_less(frame_seconds, window, tiny_checkpoint, monkeypatch):
    checkpoint = prepare(tiny_checkpoint(2))
    live = live_model.LiveModel(lambda size, int8: Recognizer(checkpoint, device="cpu", window=size), None)
    assert live.recognizer.info.look_ahead / 10 > live_model.MAX_LOOK_AHEAD_SECONDS
    assert live_model.preview_wait(live.recognizer, 1e6) == math.inf
    monkeypatch.setattr(live_model, "keeps_up", lambda recognizer, fps: True)
    wait = expected_wait(frame_seconds, 15 * frame_seconds, 1 / 10)
    monkeypatch.setattr(live_model, "preview_wait", lambda recognizer, fps: wait)
    live.shorten_lag(10)
    assert live.recognizer.window == window
    live.close()


@pytest.mark.parametrize(("options", "previews"), [((), True), (("--no-preview",), False)])
def test_headless_previews_by_default(
    options, previews, signrt, bundle, clip, tmp_path, monkeypatch, no_dropped_frames
):
    monkeypatch.setattr(interpreter_module, "spare_time_of", lambda model: Scripted(0))
    path = write_video(tmp_path / "a.mkv", clip[:4], rate=10)
    out = (
        signrt("webcam", "--source", path, "--headless", "-m", bundle, "--window", "0", *options)
        .succeeded()
        .out
    )
    *_, last, final = map(json.loads, out.splitlines())
    assert final["text"]
    assert last["text"] == last["provisional"] == (final["text"] if previews else "")


@pytest.mark.parametrize("previews", [True, False])
def test_each_frame_s_one_reply_carries_the_preview(previews, recognizer, clip, monkeypatch):
    monkeypatch.setattr(interpreter_module, "spare_time_of", lambda model: Scripted(0))
    model = live_model.LiveModel(lambda *_: recognizer, None, previews=previews)
    with serving(model, ServerConfig()) as url, Site(url).stream() as ask:
        replies = [ask(frame_message(frame, index / 15, ".png")) for index, frame in enumerate(clip[:5])]
        final = ask(type="finish")
    assert [reply["frames"] for reply in replies] == [1, 2, 3, 4, 5]
    assert (final["text"] != "", final["provisional"]) == (True, "")
    assert replies[-1]["text"] == replies[-1]["provisional"] == (final["text"] if previews else "")
