"""A copy of a video that shows what the model saw: the square, its attention and the letters."""

from signrt.runtime.apps.annotation.video import annotate

__all__ = ["annotate"]
