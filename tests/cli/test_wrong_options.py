"""A wrong option exits with 2, before the model is exported."""

import pytest

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.mark.parametrize(
    "command",
    [
        "transcribe VIDEO --beam-size 0",
        "transcribe VIDEO --flow-span 4",
        "transcribe VIDEO --fps nan",
        "transcribe VIDEO --crop 1,2,3",
        "transcribe VIDEO --crop 0,0,0,5",
        "transcribe VIDEO --window 4",
        "transcribe VIDEO --window 4 --ray local",
        "transcribe VIDEO --backend torch --ray local",
        "transcribe VIDEO --backend tensorrt --device cpu",
        "transcribe VIDEO --calibrate VIDEO",
        "transcribe VIDEO --precision int8 --calibrate VIDEO --device gpu",
        "transcribe VIDEO VIDEO -o out.srt",
        "transcribe VIDEO -o out.srt --format json",
        "transcribe VIDEO -o out.jsonl --format vtt",
        "transcribe VIDEO -o absent/out.jsonl",
        "transcribe VIDEO -o .",
        "transcribe VIDEO --probs absent/p.npy",
        "classify VIDEO --hue 180",
        "export --window 2",
        "build --window 43",
        "verify --flow-span 2",
        "export --size 33",
        "export --pooling last",
        "export --labels VIDEO",
        "export --keypoints left",
        "build --device cpu",
        "serve --max-upload-mb inf",
        "webcam 1 --headless",
        "evaluate",
        "evaluate data.csv --author-clock --ray local",
        "bench -o report.doc",
        "webcam --headless --source VIDEO --fps 0",
        "webcam --headless --source VIDEO --window 2",
        "serve --port 0 --token short",
    ],
)
def test_a_wrong_option(command, signrt, tiny_checkpoint, video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "cache"))
    words = [video if word == "VIDEO" else word for word in command.split()]
    assert signrt(*words, "-m", tiny_checkpoint()).refused().status == 2
    assert list(tmp_path.iterdir()) == []


def test_a_missing_input_is_no_wrong_option(signrt, tiny_checkpoint, tmp_path):
    assert signrt("transcribe", tmp_path / "absent.mp4", "-m", tiny_checkpoint()).refused().status == 1
