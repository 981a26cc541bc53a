"""Has the Keras of the Python that runs this save seeded models, with its own probabilities for seeded inputs.

Usage: keras_files.py FOLDER NAME...
"""

import runpy
import sys
from pathlib import Path

import keras
import numpy as np

SEEDED = runpy.run_path(str(Path(__file__).parents[2] / "export/verification/seeded_keras.py"))


def small_inception(keras):
    """A frozen base inside another model, as transfer learning leaves it."""
    layers = keras.layers
    picture = keras.Input((20, 20, 3))
    stem = layers.BatchNormalization(scale=False)(layers.Conv2D(8, 3, strides=2, use_bias=False)(picture))
    stem = layers.Activation("relu")(stem)
    pooled = layers.AveragePooling2D(3, 1, "same")(stem)
    joined = layers.Concatenate()([layers.Conv2D(8, (1, 7), padding="same")(stem), pooled])
    base = keras.Model(picture, layers.BatchNormalization()(joined))
    base.layers[1].trainable = False
    head = [
        layers.GlobalAveragePooling2D(),
        layers.Dense(16),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
    ]
    return keras.Sequential(
        [keras.Input((20, 20, 3)), base, *head, layers.Dense(5), layers.Activation("softmax")]
    )


BUILDERS = {
    "keypoints": SEEDED["keypoint_lstm"],
    "alphabet": SEEDED["inception_alphabet"],
    "gloves": SEEDED["glove_lstm"],
    "small-keypoints": lambda keras: SEEDED["keypoint_lstm"](keras, width=258, classes=3, span=4),
    "small-alphabet": small_inception,
    "small-gloves": lambda keras: SEEDED["glove_lstm"](keras, 8, 4, (20, 36), gates="hard_sigmoid"),
}


def main(folder, *names):
    for name in names:
        model = SEEDED["seeded"](BUILDERS[name](keras))
        random = np.random.default_rng(1)
        shape = (2, *model.input_shape[1:])
        inputs = random.random(shape, np.float32)
        if "gloves" in name:  # Patches of unscaled brightness.
            inputs *= 255 * (random.random(shape) < 0.02) / (20 if "small" in name else 1)
        inputs[1] *= 10 if name == "small-alphabet" else 2
        model.compile("adam", "categorical_crossentropy")
        for suffix in ("h5", "keras"):
            model.save(f"{folder}/{name}.{suffix}")
        results = {"probabilities": model.predict_on_batch(inputs), "parameters": model.count_params()}
        np.savez(f"{folder}/{name}.npz", inputs=inputs, version=keras.__version__, **results)


main(*sys.argv[1:])
