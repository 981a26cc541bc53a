"""Writes an upload's result in the format that its client asked for."""

from dataclasses import replace

from starlette.responses import JSONResponse, Response

from signrt.runtime import Prediction, Transcript
from signrt.runtime.apps.server.parameters import Query
from signrt.runtime.text.formats import FORMATS


def write_answer(result: Transcript | Prediction, query: Query) -> Response:
    """The HTTP response that holds `result`, with the media type of the query's format."""
    output = FORMATS[query.format]
    if isinstance(result, Prediction):
        if query.format == "json":
            return JSONResponse(result.to_dict(query.top))
        return Response(result.text + "\n", media_type=output.media_type)
    if query.format == "eaf":  # It would link any file on the server that had the source's name.
        result = replace(result, source="")
    return Response(output.write(result, None), media_type=output.media_type)
