"""The colours that every chart uses. The precisions' stay distinct to colour-blind readers (Okabe and Ito's set)."""

PRECISION_COLOURS = {"fp32": "#0072b2", "fp16": "#009e73", "bf16": "#e69f00", "int8": "#cc79a7"}
BASELINE_COLOUR = "#8a8f98"


def precision_of(subject: str) -> str | None:
    """The precision that a row's subject names, such as "int8" for "onnxruntime int8", or None."""
    return next((word for word in reversed(subject.split()) if word in PRECISION_COLOURS), None)


def colour_of(subject: str) -> str:
    """The colour of a row's subject: its precision's, or grey for the baseline and whatever else has none."""
    return PRECISION_COLOURS.get(precision_of(subject) or "", BASELINE_COLOUR)
