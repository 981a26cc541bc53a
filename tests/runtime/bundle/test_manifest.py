"""A manifest reads back as it was written, and a damaged one is refused by file and field."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signrt.runtime import SignrtError
from signrt.runtime.bundle.manifest import GraphEntry, Manifest
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature, TensorSpec

specs = st.lists(
    st.builds(TensorSpec, st.text(), st.text(), st.tuples(st.text(), st.integers(1))), max_size=2
).map(tuple)
entries = st.builds(
    GraphEntry, st.text(), st.text(), st.just("a.onnx"), st.text(), st.builds(Signature, specs, specs)
)
infos = st.builds(
    ModelInfo,
    st.text(),
    st.tuples(st.just(""), st.text()),
    st.just((224, 224, 3)),
    st.just((5, 3)),
    st.text(),
    st.booleans(),
)
manifests = st.builds(
    Manifest, infos, st.dictionaries(st.text(), st.text()), st.lists(entries, max_size=2).map(tuple)
)


@given(manifests)
def test_a_manifest_survives_json(manifest):
    assert Manifest.from_json(manifest.to_json().encode(), "m") == manifest


@given(manifests, st.data())
def test_a_damaged_manifest_is_refused_or_unchanged_in_kind(manifest, data):
    content = manifest.to_json().encode()
    with pytest.raises(SignrtError, match="damaged"):
        Manifest.from_json(content[: data.draw(st.integers(0, len(content) - 2))], "m")
    document = json.loads(content)
    field = data.draw(st.sampled_from(sorted(document["model"].keys() - {"input_size", "look_ahead"})))
    document["model"][field] = data.draw(st.sampled_from([None, 1.5, {}, [None]]))
    with pytest.raises(SignrtError, match="damaged"):
        Manifest.from_json(json.dumps(document).encode(), "m")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"frame_shape": []}, "frame_shape"),
        ({"frame_shape": [0, 0, 3]}, "frame_shape"),
        ({"frame_shape": [32]}, "frame_shape"),
        ({"frame_shape": [32, 48, 3]}, "frame_shape"),
        ({"frame_shape": [33, 33, 3]}, "frame_shape"),
        ({"frame_shape": [32, 32, 3, 1]}, "frame_shape"),
        ({"frame_shape": "32"}, "frame_shape"),
        ({"temporal_depths": []}, "temporal_depths"),
        ({"temporal_depths": [4]}, "temporal_depths"),
        ({"temporal_depths": [-3]}, "temporal_depths"),
        ({"classes": []}, "classes"),
        ({"classes": ["", 1]}, "classes"),
        ({"untrained": "no"}, "untrained"),
        ({"family": "gloves", "span": 0}, "span"),
        ({"family": "gloves", "span": -1}, "span"),
        ({"family": "keypoints", "span": 4}, "frame_shape"),
    ],
    ids=str,
)
def test_an_impossible_model_is_refused_by_file_and_field(changes, field, signrt, bundle, video):
    path = bundle / "manifest.json"
    document = json.loads(path.read_text())
    document["model"] |= changes
    path.unlink()  # It is a hard link to the manifest that every test shares.
    path.write_text(json.dumps(document))
    signrt("transcribe", video, "-m", bundle).refused(path, field)


@pytest.mark.parametrize("field", ["format", "version", "model", "graphs", "exported_from"])
def test_a_missing_field_is_named(field, signrt, bundle, video):
    path = bundle / "manifest.json"
    document = json.loads(path.read_text())
    del document[field]
    path.unlink()
    path.write_text(json.dumps(document))
    signrt("transcribe", video, "-m", bundle).refused(path, f"`{field}`")
