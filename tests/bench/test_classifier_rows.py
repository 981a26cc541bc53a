"""`signrt bench` on the classifiers."""

import json

import pytest

from signrt.bench import session
from signrt.bench.baselines import frameworks
from signrt.export.verification.seeded_classifiers import seeded_classifiers
from signrt.runtime import Classifier, SignrtError
from signrt.runtime.model import families
from tests.helpers.support import CLASSIFIERS


@pytest.mark.parametrize("family", ["keypoints", "gestures"])
def test_bench_sets_a_classifier_beside_its_framework(family, small, signrt, monkeypatch, no_gpu):
    monkeypatch.setattr(session, "MAX_ROUNDS", 1)
    model = [
        "-m",
        small[family].path,
        *(["--size", 32, "--pooling", "attention"] if family == "gestures" else []),
    ]
    rows = json.loads(signrt("bench", *model, "--format", "json").succeeded().out)["rows"]
    baseline, ours, *_ = (row for row in rows if row["case"] == f"{family}: {frameworks.LIVE}")
    assert baseline["note"].startswith("Keras" if family == "keypoints" else "eager PyTorch")
    assert ours["ratio"] == pytest.approx(baseline["value"] / ours["value"])
    signrt("bench", "windows", *model).refused("`models` suite")


@pytest.mark.slow
def test_bench_has_an_untrained_stand_in_for_each_family(tmp_path):
    checkpoints = list(seeded_classifiers(tmp_path))
    assert [checkpoint.family.name for checkpoint in checkpoints] == CLASSIFIERS
    assert list(families.FAMILIES) == ["mict-ranet", *CLASSIFIERS]
    with pytest.raises(SignrtError, match="untrained"):
        Classifier(checkpoints[0], backend="torch", device="cpu")
