"""The child process whose life the latency suite times. It prints its peak memory."""

import pickle
import sys

from signrt.bench.reporting.machine import peak_megabytes
from signrt.bench.reporting.report import BASELINE
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer


def main() -> None:
    """Read a pickled checkpoint, subject and device from standard input, and run a two-frame clip."""
    checkpoint, subject, device = pickle.load(sys.stdin.buffer)
    clip = synthetic_clip(2, checkpoint.recipe.size)
    if subject == BASELINE:
        from signrt.export.models.mict_ranet.reference import Reference

        Reference(checkpoint, device).probabilities(clip)
    else:
        backend, precision = subject.split()
        with Recognizer(
            checkpoint, backend=backend, device=device, precision=precision, allow_untrained=True
        ) as opened:
            opened.transcribe(clip)
    print(peak_megabytes())


if __name__ == "__main__":
    main()
