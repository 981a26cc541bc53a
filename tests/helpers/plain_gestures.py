"""The gesture BiLSTM written from its table of tensor names, sharing no code with signrt's."""

import torch
from torch import nn


class Basic(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = 1 + (inputs != outputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride - 1)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class PlainGestures(nn.Module):
    def __init__(self, hidden, classes):
        super().__init__()
        widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
        resnet = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        resnet += [nn.Sequential(Basic(a, b), Basic(b, b)) for a, b in widths]
        final = [nn.Linear(512, 256), nn.BatchNorm1d(256), nn.Linear(256, 128), nn.BatchNorm1d(128)]
        self.encoder = nn.ModuleDict(
            {"feature_extractor": nn.Sequential(*resnet), "final": nn.Sequential(*final)}
        )
        self.lstm = nn.ModuleDict({"lstm": nn.LSTM(128, hidden, batch_first=True, bidirectional=True)})
        self.attention_layer = nn.Linear(2 * hidden, 1)
        output = [
            nn.Linear(2 * hidden, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Linear(hidden, classes),
        ]
        self.output_layers = nn.Sequential(*output, nn.Softmax(-1))

    def forward(self, frames, pooling):
        codes = self.encoder["final"](self.encoder["feature_extractor"](frames).mean((2, 3)))
        steps = self.lstm["lstm"](codes[None])[0]
        pooled = (
            steps[:, -1] if pooling == "last" else (self.attention_layer(steps).softmax(1) * steps).sum(1)
        )
        return self.output_layers(pooled)[0]


def seeded_gesture_net(hidden, classes):
    torch.manual_seed(0)
    model = PlainGestures(hidden, classes).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:  # Large enough for the output to follow the picture.
            tensor *= 30 if "attention" in name else 3 if "output" in name else 2
        elif name.endswith(("running_var", "weight")):
            tensor.uniform_(0.8, 1.2)
        elif name.endswith("running_mean"):
            tensor.normal_(0, 0.1)
    return model
