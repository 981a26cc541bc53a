"""What a benchmark is asked to do."""

from dataclasses import dataclass

from signrt.bench.accuracy.datasets import Dataset


@dataclass(frozen=True)
class BenchOptions:
    """The choices that every suite follows.

    Attributes:
        backend: The one back end to time. "auto" times every one that runs on the device.
        device: "cpu", "cuda" or "cuda:N". "auto" prefers the first GPU.
        precision: The one precision to time. "auto" times each.
        full: Whether to run the whole protocol instead of a sample of it.
        dataset: Where the clips come from. None makes synthetic ones.
        threads: The most CPU threads for the baseline, each contender and each peer. None uses every core.
    """

    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    full: bool = False
    dataset: Dataset | None = None
    threads: int | None = None
