"""Drives the GPU scheduler a chunk at a time, without the pipeline."""

import numpy as np

from signrt.runtime.backends.contract import BackendConfig, Chunk
from signrt.runtime.backends.tensorrt.backend import open_backend
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.temporal.tables import StreamPlanner

PATIENCE_SECONDS = 30  # Only a test that is failing waits this long.


def open_scheduler(bundle):
    scheduler, _ = open_backend(Bundle(bundle), BackendConfig(0, "fp16"))
    return scheduler


def whole_clip_chunk(info, frames):
    planner = StreamPlanner(info.temporal_depths, len(frames))
    planner.end_clip(len(frames))
    starts = [index == 0 for index in range(len(frames))]
    priors = np.full((len(frames), info.map_size**2), 128, np.uint8)
    return Chunk(list(frames), planner.advance(len(frames)), starts, lambda: priors)


def read(scheduler, chunk):
    return scheduler.new_stream_state().submit(chunk)().probabilities
