"""The model's facts inside each ONNX file, for programs that have the file without its manifest."""

import json
from typing import TYPE_CHECKING

from signrt.runtime.host import require_packages
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import SpellerFamily
from signrt.runtime.model.info import ModelInfo

if TYPE_CHECKING:
    from onnx import ModelProto

BY_THE_GRAPH = (
    "The backbone normalises by itself, as (pixel / 255 - mean) / std. Give it RGB pixels from 0 to 255."
)
BY_THE_CALLER = "The caller prepares each frame, in the way that the model's family needs."


def is_speller(info: ModelInfo) -> bool:
    """Whether the model scores every frame of a clip, as MiCT-RANet does, or is a classifier."""
    return isinstance(find_family(info.family), SpellerFamily)


def describe(model: "ModelProto", info: ModelInfo) -> None:
    """Replace the model's metadata with these facts. Lists are written as JSON."""
    from onnx.helper import set_model_props

    facts = {
        "family": info.family,
        "classes": json.dumps(info.classes),
        "input_size": str(info.input_size),
        "frame_shape": json.dumps(info.frame_shape),
    }
    if is_speller(info):
        facts |= {
            "alphabet": "".join(info.classes),
            "normalisation": BY_THE_GRAPH,
            "mean": json.dumps(info.mean),
            "std": json.dumps(info.std),
            "look_ahead": str(info.look_ahead),
        }
    else:
        facts |= {"normalisation": BY_THE_CALLER, "span": str(info.span)}
    set_model_props(model, facts)


def described(content: bytes, info: ModelInfo) -> bytes:
    """An ONNX file's content, with these facts as its metadata."""
    require_packages("onnx")
    import onnx

    model = onnx.load_model_from_string(content)
    describe(model, info)
    serialized: bytes = model.SerializeToString()
    return serialized


def has_other_classes(content: bytes, info: ModelInfo) -> bool:
    """Whether this is a classifier's ONNX file with metadata that names other classes. It parses nothing."""
    return BY_THE_CALLER.encode() in content and json.dumps(info.classes).encode() not in content
