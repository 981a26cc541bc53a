"""The table of back ends. Choosing, `doctor`, `bench` and the command line all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from signrt.runtime.backends import onnxruntime, pytorch
from signrt.runtime.backends.contract import AnswerSource, Backend, BackendConfig, Model
from signrt.runtime.backends.openvino import backend as openvino
from signrt.runtime.backends.tensorrt import backend as tensorrt

DeviceKind = Literal["gpu", "cpu"]


@dataclass(frozen=True)
class DeviceSupport:
    """What a back end offers on one kind of device.

    Attributes:
        rank: Its place in the order that "auto" tries, lowest first.
        precisions: The precisions that it runs there.
        refusals: For a precision that it might be expected to run, why it does not.
    """

    rank: int
    precisions: tuple[str, ...]
    refusals: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BackendSpec:
    """One row of the table.

    Attributes:
        name: What users pass as `--backend`.
        title: What messages call it.
        devices: What it offers on each kind of device that it runs on.
        open: Loads a model, and also returns what it was loaded from. It raises BackendError if it cannot.
            It imports its library first, so that a missing one costs no export.
        probe: Runs one tiny inference on that GPU, or on the CPU for None, and says what ran.
        runs_bundles: False if it needs the checkpoint itself.
    """

    name: str
    title: str
    devices: Mapping[DeviceKind, DeviceSupport]
    open: Callable[[Model, BackendConfig], tuple[Backend, AnswerSource]]
    probe: Callable[[int | None], str]
    runs_bundles: bool = True

    def runs(self, kind: DeviceKind, precision: str) -> bool:
        """Whether it offers that precision on that kind of device."""
        return kind in self.devices and precision in self.devices[kind].precisions


BACKENDS: dict[str, BackendSpec] = {}


def register_backend(spec: BackendSpec) -> None:
    """Add a row to the table."""
    BACKENDS[spec.name] = spec


def backends_for(kind: DeviceKind) -> list[BackendSpec]:
    """The back ends that run on this kind of device, in the order that "auto" tries them."""
    specs = (spec for spec in BACKENDS.values() if kind in spec.devices)
    return sorted(specs, key=lambda spec: spec.devices[kind].rank)


def all_precisions() -> list[str]:
    """Every precision that some back end runs."""
    supports = (support for spec in BACKENDS.values() for support in spec.devices.values())
    return list(dict.fromkeys(precision for support in supports for precision in support.precisions))


register_backend(
    BackendSpec(
        name="tensorrt",
        title="TensorRT",
        devices={"gpu": DeviceSupport(10, ("fp32", "fp16"))},
        open=tensorrt.open_backend,
        probe=tensorrt.probe,
    )
)
register_backend(
    BackendSpec(
        name="torch",
        title="PyTorch",
        devices={"gpu": DeviceSupport(20, ("fp32", "fp16")), "cpu": DeviceSupport(20, ("fp32", "fp16"))},
        open=pytorch.open_backend,
        probe=pytorch.probe,
        runs_bundles=False,
    )
)
register_backend(
    BackendSpec(
        name="onnxruntime",
        title="ONNX Runtime",
        devices={
            "gpu": DeviceSupport(30, ("fp32", "fp16")),
            "cpu": DeviceSupport(10, ("fp32", "int8"), {"fp16": onnxruntime.NO_FP16_ON_THE_CPU}),
        },
        open=onnxruntime.open_backend,
        probe=onnxruntime.probe,
    )
)
register_backend(
    BackendSpec(
        name="openvino",
        title="OpenVINO",
        devices={"cpu": DeviceSupport(15, ("fp32", "bf16", "int8"))},
        open=openvino.open_backend,
        probe=openvino.probe,
    )
)
