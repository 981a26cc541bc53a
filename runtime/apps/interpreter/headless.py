"""The interpreter without a page."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.media.capture import Capture, Interruption


def readings(interpreter: Interpreter, capture: Capture) -> Iterator[dict[str, Any]]:
    """Read a source until it ends, fails or is closed by another thread.

    Args:
        interpreter: It is given each frame.
        capture: The source, which is closed afterwards.

    Yields:
        Each frame's reading, without its arrays, and then one marked `final`. If the source fails, its error
        is raised after that one.
    """
    fault = None
    with closing(capture):
        while True:
            try:
                item = next(capture)
            except StopIteration:
                break
            except Exception as error:
                fault = error
                break
            if isinstance(item, Interruption):
                interpreter.flush()  # The frames after a break do not continue those before it.
                continue
            reading = interpreter.push(*item)
            brief = {
                name: value for name, value in reading.items() if name not in ("probabilities", "attention")
            }
            yield brief | {"dropped": capture.dropped}
    if interpreter.frames or not fault:
        interpreter.flush()
        yield {
            "text": interpreter.text,
            "frames": interpreter.frames,
            "dropped": capture.dropped,
            "final": True,
        }
    if fault:
        raise fault
