"""The way into the speed benchmarks. Importing it needs none of the `bench` extra's packages."""

from collections.abc import Sequence

from signrt.bench.options import BenchOptions
from signrt.bench.reporting.report import Report
from signrt.export.formats import Prepared
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.host import require_packages


def benchmark(model: Prepared, suites: Sequence[str], options: BenchOptions) -> Report:
    """Time a model beside its baseline and its peers. A bundle has neither, and so needs no PyTorch.

    Args:
        model: A checkpoint or a bundle from `signrt.export.prepare`, or a checkpoint with seeded weights.
        suites: The names of the suites to run. If there are none, the model's default suites run.
        options: The device, the back ends and how thorough to be.

    Returns:
        Every figure, with the machine and the protocol that gave it.

    Raises:
        InputError: A suite does not exist or cannot time this model.
        BackendError: A package that is needed is missing, or no back end starts.
    """
    if not isinstance(model, Bundle):
        require_packages("torch", extra="bench")
    from signrt.bench.runner import run_suites

    return run_suites(model, suites, options)
