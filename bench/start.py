"""The child process whose life the latency suite times. It prints its peak memory."""

import pickle
import sys

from signrt.bench.reporting.machine import peak_megabytes
from signrt.bench.reporting.report import BASELINE
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer


def main() -> None:
    """Read a pickled request from standard input, and run a two-frame clip."""
    model, size, subject, device, threads = pickle.load(sys.stdin.buffer)
    clip = synthetic_clip(2, size)
    if subject == BASELINE:
        from signrt.bench.baselines.original import torch_threads
        from signrt.export.models.mict_ranet.reference import Reference

        with torch_threads(threads):
            Reference(model, device).probabilities(clip)
    else:
        backend, precision = subject.split()
        with Recognizer(
            model, backend=backend, device=device, precision=precision, threads=threads, allow_untrained=True
        ) as opened:
            opened.transcribe(clip)
    print(peak_megabytes())


if __name__ == "__main__":
    main()
