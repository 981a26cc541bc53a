"""The Keras families at their published sizes, with seeded weights. This runs under Keras 2 as well as 3."""

from typing import Any

import numpy as np


def keypoint_lstm(keras: Any, width: int = 1662, classes: int = 10, span: int = 30) -> Any:
    """Three ReLU LSTMs over `span` frames of `width` keypoint values. `keras` is the module to build with."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((span, width)),
            *(layers.LSTM(units, activation="relu", return_sequences=True) for units in (64, 128)),
            layers.LSTM(64, activation="relu"),
            *(layers.Dense(units, activation="relu") for units in (64, 32)),
            layers.Dense(classes, activation="softmax"),
        ]
    )


def inception_alphabet(keras: Any) -> Any:
    """Inception v3 for one picture, [200, 200, 3], with 29 classes."""
    base = keras.applications.InceptionV3(include_top=False, weights=None, input_shape=(200, 200, 3))
    hidden = keras.layers.Dense(1024, activation="relu")(keras.layers.GlobalAveragePooling2D()(base.output))
    return keras.Model(base.input, keras.layers.Dense(29, activation="softmax")(hidden))


def glove_lstm(
    keras: Any, units: int = 64, classes: int = 10, size: tuple[int, int] = (212, 380), gates: str = "sigmoid"
) -> Any:
    """A small CNN and an LSTM over ten frames, each [*size, 1]. `gates` is the LSTM's recurrent activation."""
    layers = keras.layers
    per_frame = [
        layer
        for kernel in (5, 3)
        for layer in (layers.Conv2D(32, kernel, activation="relu"), layers.MaxPooling2D())
    ]
    return keras.Sequential(
        [
            keras.Input((10, *size, 1)),
            *map(layers.TimeDistributed, [*per_frame, layers.Flatten()]),
            layers.LSTM(units, recurrent_activation=gates),
            layers.Dense(4 * units, activation="relu"),
            layers.Dense(classes, activation="softmax"),
        ]
    )


def seeded(model: Any) -> Any:
    """Give the model seeded weights, and return it.

    Keras's own initial weights would fade to a uniform output, which any implementation would match.
    """
    random = np.random.default_rng(0)
    values = []
    for weight in model.weights:
        shape = tuple(weight.shape)
        if len(shape) > 1:
            gain = 1 if "lstm" in getattr(weight, "path", weight.name) else 2
            values.append(random.standard_normal(shape, np.float32) * (gain / np.prod(shape[:-1])) ** 0.5)
        elif "variance" in weight.name:
            values.append(random.uniform(0.8, 1.3, shape))
        else:
            values.append(random.normal(0, 0.1, shape))
    model.set_weights(values)
    return model
