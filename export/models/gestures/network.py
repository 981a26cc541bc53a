"""The ResNet-18 attention BiLSTM for Jester: plain, with its author's tensor names, and cut for deployment."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.network import Architecture, ResidualBlock
from signrt.export.models.mict_ranet.streaming import fold_batch_norms
from signrt.export.models.mict_ranet.weights import fill, find_tensor, read_tensors
from signrt.export.models.sliding import Recurrence

SPAN = 30
STAGES = ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))  # inputs, outputs, stride


class GestureNet(nn.Module):
    """The plain model.

    Args:
        hidden: The LSTM's units in each direction.
        classes: How many gestures it names.
        code: How many values the encoder gives for a frame.
        attends: Whether it weighs every time step, or takes the last one.
    """

    def __init__(self, hidden: int = 512, classes: int = 27, code: int = 128, attends: bool = True) -> None:
        super().__init__()
        stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        stages = [
            nn.Sequential(
                ResidualBlock(Architecture(), inputs, outputs, stride),
                ResidualBlock(Architecture(), outputs, outputs, 1),
            )
            for inputs, outputs, stride in STAGES
        ]
        self.encoder = nn.Sequential()
        self.encoder.feature_extractor = nn.Sequential(*stem, *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.encoder.final = nn.Sequential(
            nn.Linear(512, 256), nn.BatchNorm1d(256), nn.Linear(256, code), nn.BatchNorm1d(code)
        )
        self.lstm = nn.ModuleDict({"lstm": nn.LSTM(code, hidden, bidirectional=True)})
        self.attention_layer = nn.Linear(2 * hidden, 1)
        self.output_layers = nn.Sequential(
            nn.Linear(2 * hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, classes)
        )
        self.classes = classes
        self.attends = attends
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> Tensor:
        """Normalised frames [span, 3, size, size] to probabilities [1, classes]."""
        outputs, _ = self.lstm["lstm"](self.encoder(frames))
        pooled = self.attention_layer(outputs).T.softmax(-1) @ outputs if self.attends else outputs[-1:]
        return torch.softmax(self.output_layers(pooled), -1)


class GestureHead(nn.Module):
    """The part of `model` that follows its LSTM's input projections, with the LSTM unrolled."""

    def __init__(self, model: GestureNet) -> None:
        super().__init__()
        lstm = model.lstm["lstm"]
        self.onward = Recurrence(lstm.get_parameter("weight_hh_l0").T)
        self.backward = Recurrence(lstm.get_parameter("weight_hh_l0_reverse").T)
        self.attention = model.attention_layer if model.attends else None
        self.output_layers = model.output_layers

    def forward(self, window: Tensor) -> Tensor:
        """Both directions' projected inputs, [span, 8 * hidden], to logits, [1, classes]."""
        onward, backward = (half.split(1) for half in window.chunk(2, 1))  # type: ignore[no-untyped-call]
        if self.attention is None:  # At the last time step, the backward pass has seen one frame.
            pooled = torch.cat([self.onward(onward)[-1], self.backward(backward[-1:])[0]], 1)
        else:
            outputs = torch.cat(
                [torch.cat(self.onward(onward)), torch.cat(self.backward(backward[::-1])[::-1])], 1
            )
            pooled = self.attention(outputs).T.float().softmax(-1).to(outputs.dtype) @ outputs
        logits: Tensor = self.output_layers(pooled)
        return logits


def load_gestures(path: Path, attends: bool) -> GestureNet:
    """The model in this file, whose tensors give its sizes. `attends` is as for `GestureNet`."""
    tensors = read_tensors(path)
    code = find_tensor(tensors, "lstm.lstm.weight_ih_l0", path, 2).shape[1]
    classes, hidden = find_tensor(tensors, "output_layers.3.weight", path, 2).shape
    with torch.device("meta"):
        model = GestureNet(hidden, classes, code, attends)
    fill(model, tensors, path, "the attention BiLSTM")
    return model


def split_gestures(plain: GestureNet) -> tuple[nn.Module, nn.Module]:
    """A copy of the model as an encoder and a head. The encoder ends with both directions' input projections."""
    model = copy.deepcopy(plain)
    fold_batch_norms(model)

    def both(name: str) -> Tensor:
        return torch.cat([model.get_parameter(f"lstm.lstm.{name}_l0{suffix}") for suffix in ("", "_reverse")])

    projection = nn.Linear(1, 1, device="meta")
    projection.weight = nn.Parameter(both("weight_ih"))
    projection.bias = nn.Parameter(both("bias_ih") + both("bias_hh"))
    return nn.Sequential(model.encoder, projection), GestureHead(model)
