"""The way into the speed benchmarks. Importing it needs none of the `bench` extra's packages."""

from collections.abc import Sequence

from signrt.bench.options import BenchOptions
from signrt.bench.reporting.report import Report
from signrt.export.formats import Prepared
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import OptionError
from signrt.runtime.host import require_packages


def benchmark(model: Prepared, suites: Sequence[str], options: BenchOptions) -> Report:
    """Time a model beside its baseline.

    Args:
        model: A checkpoint from `signrt.export.prepare`, or one with seeded weights.
        suites: The names of the suites to run. If there are none, the model's default suites run.
        options: The device, the back ends and how thorough to be.

    Returns:
        Every figure, with the machine and the protocol that gave it.

    Raises:
        InputError: The model is a bundle, or a suite does not exist or cannot time this model.
    """
    if isinstance(model, Bundle):
        raise OptionError(
            "The baseline needs the checkpoint, not a bundle. Or leave out -m: weights do not affect speed."
        )
    require_packages("torch", "psutil", extra="bench")
    from signrt.bench.runner import run_suites

    return run_suites(model, suites, options)
