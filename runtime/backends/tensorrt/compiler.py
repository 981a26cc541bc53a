"""Compiles one ONNX graph to a TensorRT engine."""

import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from signrt.runtime.backends.cuda.driver import Gpu
from signrt.runtime.backends.tensorrt.api import TensorRt
from signrt.runtime.errors import BackendError, OptionError

Shape = tuple[int, ...]
RECIPE = "1"  # Raise this when a change here makes existing engines wrong or slower.


@dataclass(frozen=True)
class Target:
    """What an engine is compiled for. `capability` names a member of TensorRT-RTX's ComputeCapability."""

    name: str
    capability: str | None = None


@dataclass(frozen=True)
class ShapeRange:
    """For a graph's only input. signrt's own engines have fixed shapes; the benchmarks' rival does not."""

    least: Shape
    usual: Shape
    most: Shape


AMPERE_OR_LATER = Target("sm80plus")  # TensorRT-RTX's default.


def rtx_targets(trt: TensorRt) -> list[str]:
    """The GPU generations that this TensorRT-RTX compiles for, such as "sm89", oldest first."""
    names = [name.lower() for name in dir(trt.api.ComputeCapability) if re.fullmatch(r"SM\d+", name)]
    return sorted(names, key=lambda name: int(name[2:]))


def named_target(trt: TensorRt, name: str) -> Target:
    """The target that a user named, or an InputError that lists those there are."""
    if name == AMPERE_OR_LATER.name:
        return AMPERE_OR_LATER
    if name not in rtx_targets(trt):
        raise OptionError(
            f"{trt.name} {trt.version} compiles for {', '.join(rtx_targets(trt))} and {AMPERE_OR_LATER.name}, "
            f"not {name!r}. For another GPU, install the `tensorrt` or `tensorrt-cu12` extra and build on it."
        )
    return Target(name, name.upper())


def targets_for_gpu(trt: TensorRt, gpu: Gpu) -> list[Target]:
    """The target to build for this GPU, then any others whose engines also run on it."""
    name = f"sm{gpu.capability}"
    if not trt.is_rtx:
        return [Target("-".join([name, *re.findall(r"[a-z0-9]+", gpu.name.lower())]))]
    if name not in rtx_targets(trt):
        return [Target(name, "CURRENT")]
    return [named_target(trt, name), *([AMPERE_OR_LATER] if gpu.capability >= 80 else [])]


def compile_engine(
    trt: TensorRt, graph: Path, shapes: Mapping[str, Shape | ShapeRange], target: Target
) -> Any:
    """The serialised engine, for inputs of these shapes. Precision is whatever the graph's types say."""
    try:
        return _build(trt, graph, shapes, target)
    except BaseException as error:
        # The builder holds CUDA resources, and the traceback would keep it alive after its context has gone.
        traceback.clear_frames(error.__traceback__)
        raise


def _build(trt: TensorRt, graph: Path, shapes: Mapping[str, Shape | ShapeRange], target: Target) -> Any:
    api = trt.api
    builder = trt.check(trt.construct("Builder"), "create a builder")
    flags = 1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = trt.check(builder.create_network(flags), "create a network")
    parser = api.OnnxParser(network, trt.logger)
    if not parser.parse_from_file(str(graph)):
        causes = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"{trt.name} could not parse {graph}: {causes}")
    config = trt.check(builder.create_builder_config(), "create a build configuration")
    for tensor in map(network.get_input, range(network.num_inputs)):
        shape = shapes[tensor.name]
        if isinstance(shape, ShapeRange):
            profile = builder.create_optimization_profile()
            profile.set_shape(tensor.name, shape.least, shape.usual, shape.most)
            trt.check(config.add_optimization_profile(profile) >= 0, f"accept the shapes of {tensor.name}")
        else:
            tensor.shape = shape
    config.clear_flag(api.BuilderFlag.TF32)
    config.max_aux_streams = 0  # The scheduler already overlaps work, and these would add waits.
    if trt.is_rtx:
        config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # It guarantees that capture works.
    if target.capability is not None:
        config.num_compute_capabilities = 1
        capability = getattr(api.ComputeCapability, target.capability)
        trt.check(config.set_compute_capability(capability, 0), f"target {target.name}")
    return trt.check(
        builder.build_serialized_network(network, config), f"build {graph.name} for {target.name}"
    )
