"""What a loaded model does in a forked child, and how far its streams lag."""

import multiprocessing
import sys

import pytest

from signrt.runtime import Classifier, Recognizer, Settings, SignrtError

forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def assert_refused_in_a_child(model, *calls):
    def in_child():
        for call in calls:
            with pytest.raises(
                SignrtError, match=f"{type(model).__name__} was opened before the process forked"
            ):
                call()
        model.close()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@forks
def test_a_recognizer_says_that_it_cannot_run_after_fork(recognizer, clip):
    expected = recognizer.transcribe(clip)
    stream = recognizer.stream()
    stream.push(clip[:5])
    results = recognizer.transcribe_many([clip[:3], clip])
    next(results)
    assert_refused_in_a_child(
        recognizer,
        lambda: recognizer.transcribe(clip),
        recognizer.stream,
        lambda: stream.push(clip[5]),
        stream.finish,
        lambda: next(results),
    )
    stream.push(clip[5:])
    assert stream.finish().text == next(results).text == expected.text


@forks
def test_a_classifier_says_that_it_cannot_run_after_fork(small, pictures):
    with Classifier(small["alphabet"], device="cpu") as classifier:
        expected = classifier.classify(pictures[0])
        stream = classifier.stream()
        assert_refused_in_a_child(
            classifier,
            lambda: classifier.classify(pictures[0]),
            classifier.stream,
            lambda: stream.push(pictures[0]),
        )
        assert classifier.classify(pictures[0]) == expected


@pytest.mark.parametrize(("window", "lags"), [(None, (11, 15)), (1, (1, 15)), (5, (2, 15))])
def test_the_lag_is_what_a_stream_shows(window, lags, tiny, clip):
    with Recognizer(tiny, device="cpu", window=window) as recognizer:
        assert recognizer.lag == lags[0]
        for settings, lag in zip([Settings(), Settings(flow_span=31)], lags, strict=True):
            stream = recognizer.stream(settings)
            assert stream.lag == lag == 18 - stream.push(clip[:18]).frames
