"""How many threads ONNX Runtime gets, and how they wait."""

import os

import pytest

from signrt.runtime.backends import onnxruntime as backend
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.bundle.bundle import Bundle

SPINNING = "session.intra_op.allow_spinning"


@pytest.fixture
def options_for(bundle, monkeypatch):
    """The options of a real session, on a machine of four cores."""
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    graphs = Bundle(bundle)

    def open_step(usable_cores, threads=None):
        monkeypatch.setattr(backend, "usable_cores", lambda: usable_cores)
        config = BackendConfig(None, "fp32", threads=threads)
        path = graphs.checked_path(graphs.graph("step", "fp32"))
        return backend.open_session(backend.import_onnxruntime(config), path, config).get_session_options()

    return open_step


@pytest.mark.parametrize(("usable_cores", "threads", "expected"), [(4, None, 0), (3, None, 3), (4, 2, 2)])
def test_threads_are_pinned_only_on_a_whole_machine(
    usable_cores, threads, expected, options_for, monkeypatch
):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    options = options_for(usable_cores, threads)
    assert options.intra_op_num_threads == expected
    with pytest.raises(RuntimeError, match=SPINNING):  # ONNX Runtime's default stands.
        options.get_session_config_entry(SPINNING)


@pytest.mark.parametrize("policy", ["passive", "PASSIVE"])
def test_passive_threads_are_not_pinned_and_do_not_spin(policy, options_for, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    options = options_for(4)
    assert (options.intra_op_num_threads, options.get_session_config_entry(SPINNING)) == (4, "0")
