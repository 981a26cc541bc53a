"""One registration, and no other edit, adds a back end everywhere."""

import json
from types import SimpleNamespace

import pytest

from signrt.runtime import Recognizer
from signrt.runtime.backends import onnxruntime
from signrt.runtime.backends.registry import BACKENDS, BackendSpec, DeviceSupport, register_backend
from tests.helpers.support import KEEP, assert_close

pytestmark = pytest.mark.usefixtures("no_gpu")


class CountingBackend:
    """Leaves the arithmetic to ONNX Runtime, and notes how many frames each chunk brings."""

    def __init__(self, inner, chunk_sizes):
        self.info = inner.info
        self.layouts = inner.layouts
        self.device_name = "an abacus"
        self.environment = {"abacus": "1"}
        self.overlap = inner.overlap
        self.close = inner.close
        self._inner = inner
        self._chunk_sizes = chunk_sizes

    def new_stream_state(self):
        state = self._inner.new_stream_state()

        def submit(chunk):
            self._chunk_sizes.append(len(chunk.frames))
            return state.submit(chunk)

        return SimpleNamespace(submit=submit)


@pytest.fixture
def chunk_sizes():
    """Registers the back end "counting", last in the order of "auto", and gives what it has run."""
    sizes = []

    def open_backend(model, config):
        inner, source = onnxruntime.open_backend(model, config)
        return CountingBackend(inner, sizes), source

    register_backend(
        BackendSpec(
            name="counting",
            title="Counting",
            devices={"cpu": DeviceSupport(99, ("fp32",))},
            open=open_backend,
            probe=lambda gpu: "counted to ten",
        )
    )
    yield sizes
    del BACKENDS["counting"]


def test_a_recognizer_runs_it(chunk_sizes, tiny, oracle, clip):
    with Recognizer(tiny, backend="counting") as recognizer:
        assert recognizer.description == "counting on an abacus, fp32"
        chunk_sizes.clear()  # The known answers may have run.
        assert_close(recognizer.transcribe(clip, KEEP).probabilities, oracle.probabilities(clip), 1e-4)
    assert sum(chunk_sizes) == len(clip)


def test_the_command_runs_it(chunk_sizes, signrt, bundle, recognizer, video, clip):
    arguments = ["transcribe", video, "-m", bundle, "--backend", "counting"]
    signrt(*arguments).succeeded()  # The first start also runs the known answers.
    chunk_sizes.clear()
    outcome = signrt(*arguments).succeeded()
    assert outcome.err == "Using counting on an abacus, fp32\n"
    assert outcome.out == recognizer.transcribe(video).text + "\n"
    assert sum(chunk_sizes) == len(clip)


def test_auto_keeps_to_the_table_s_order(chunk_sizes, signrt, bundle, video):
    assert signrt("transcribe", video, "-m", bundle).succeeded().err == "Using onnxruntime on cpu, fp32\n"
    assert chunk_sizes == []


def test_a_device_that_it_lacks_is_refused(chunk_sizes, signrt, bundle, video):
    options = ["--backend", "counting", "--device", "cuda"]
    signrt("transcribe", video, "-m", bundle, *options).refused("Counting runs only on the CPU")


def test_doctor_probes_it(chunk_sizes, signrt):
    findings = map(json.loads, signrt("doctor", "--format", "json").succeeded().out.splitlines())
    (finding,) = (finding for finding in findings if "counted to ten" in finding["detail"])
    assert finding["status"] == "ok"
    assert "counting" in finding["subject"].lower()
