"""The child process whose life the latency suite times. It prints its peak memory."""

import copy
import pickle
import sys

from signrt.bench.machine import peak_megabytes
from signrt.bench.report import BASELINE
from signrt.export import Checkpoint
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer


def start_request(checkpoint: Checkpoint, subject: str, device: str) -> bytes:
    unread = copy.copy(checkpoint)
    for loaded in ("model", "info"):
        vars(unread).pop(loaded, None)
    return pickle.dumps((unread, subject, device))


def main() -> None:
    checkpoint, subject, device = pickle.load(sys.stdin.buffer)
    clip = synthetic_clip(2, checkpoint.recipe.size)
    if subject == BASELINE:
        from signrt.export.reference import Reference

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
