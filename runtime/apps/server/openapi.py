"""The OpenAPI description of the HTTP routes. It is the same for every model, so it tells nothing about one."""

from importlib.metadata import version
from typing import Any, get_args, get_type_hints

import msgspec

from signrt.runtime.apps.server.form import FILE_FIELD, FORM_TYPE
from signrt.runtime.apps.server.parameters import (
    CLASSIFIER_FORMATS,
    DEFAULT_FORMAT,
    DEFAULT_TOP,
    MAX_PARAMETER_LENGTH,
    parameter_names,
)
from signrt.runtime.model.families import FAMILIES
from signrt.runtime.results import Verdict
from signrt.runtime.settings import NAMED_CROPS, Settings
from signrt.runtime.text.formats import FORMATS

Schema = dict[str, Any]

STRING: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
SECONDS: Schema = {"type": "number", "description": "Seconds from the clip's first frame."}
SHARE: Schema = {"type": "number", "description": "From 0 to 1."}
BOX: Schema = {
    "type": "array",
    "items": INTEGER,
    "minItems": 4,
    "maxItems": 4,
    "description": "x, y, width and height, in the picture's pixels.",
}
NEEDS_TOKEN: list[Schema] = [{"token": []}, {}]  # A server that has no token asks for none.

# The parameters whose schema is not that of a field of `Settings`.
TIME = "in seconds or H:MM:SS, such as 90.5 or 1:30.5"
OWN_SCHEMAS: dict[str, Schema] = {
    "crop": STRING | {"description": f"One of {', '.join(map(str, NAMED_CROPS))}, or X,Y,WIDTH,HEIGHT"},
    "start": STRING | {"description": f"Where to begin, {TIME}"},
    "end": STRING | {"description": f"Where to stop, {TIME}"},
    "vocabulary": {
        "type": "array",
        "items": STRING,
        "description": f"Names and terms that are likely to be spelled, in {MAX_PARAMETER_LENGTH:,} characters",
    },
    "top": INTEGER | {"minimum": 1, "default": DEFAULT_TOP, "description": "How many classes to list"},
    "format": {
        "type": "string",
        "enum": list(FORMATS),
        "default": DEFAULT_FORMAT,
        "description": f"The answer's format. A classifier has only {' and '.join(CLASSIFIER_FORMATS)}",
    },
    "client": STRING
    | {"description": "The client's own name. A later request with this name replaces this one"},
}


def describe_api() -> Schema:
    """The OpenAPI 3.1 document, as JSON holds it."""
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "signrt",
            "version": version("signrt"),
            "description": "Reads fingerspelling, or names a sign, in a video. "
            "OpenAPI cannot describe the WebSocket at /stream; docs/server.md does.",
        },
        "paths": _paths(),
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _paths() -> Schema:
    page = {"200": {"description": "The page.", "content": {"text/html": {"schema": STRING}}}}
    files = {
        "200": {"description": "The file.", "content": {"*/*": {}}},
        "404": {"description": "There is no such file.", "content": {"text/plain": {"schema": STRING}}},
    }
    file_name = {"name": "file", "in": "path", "required": True, "schema": STRING}
    health = {"200": _json("It is running.", _status("ok"))}
    ready = {
        "200": _json("It takes new work.", _status("ready")),
        "503": _json("It is finishing its work before it stops.", _status("draining")),
    }
    model = {"200": _json("The model and the limits.", _named("Model"))}
    metrics = {
        "200": {"description": "Prometheus's text format.", "content": {"text/plain": {"schema": STRING}}}
    }
    document = {"200": _json("An OpenAPI document.", {"type": "object"})}
    return {
        "/transcribe": {"post": _transcribe()},
        "/health": {"get": _operation("health", "Whether the server is running", health)},
        "/ready": {"get": _operation("ready", "Whether the server takes new work", ready)},
        "/model": {"get": _operation("model", "What is being served", model, needs_token=True)},
        "/metrics": {"get": _operation("metrics", "The server's metrics", metrics, needs_token=True)},
        "/openapi.json": {"get": _operation("openapi", "This description", document)},
        "/": {"get": _operation("page", "The interpreter's page", page)},
        "/{file}": {"get": _operation("pageFile", "A file of the page", files) | {"parameters": [file_name]}},
    }


def _transcribe() -> Schema:
    content: Schema = {output.media_type: {"schema": STRING} for output in FORMATS.values()}
    content[FORMATS["json"].media_type] = {"schema": {"oneOf": [_named("Transcript"), _named("Prediction")]}}
    responses = {
        "200": {"description": "What was read, in the chosen format.", "content": content},
        "400": _refusal("A query parameter is unknown, repeated or wrong.", "parameter"),
        "408": _refusal("The upload took too long to arrive.", "idle"),
        "409": _refusal("A later request had the same client name.", "replaced"),
        "413": _refusal("The upload has too many bytes or frames.", "upload_size", "upload_frames"),
        "422": _refusal("The body cannot be read.", "input"),
        "500": _refusal("The model failed.", "server"),
        "503": _refusal("The server is full, or is stopping.", "streams", "draining"),
        "default": _json("Any other refusal.", _named("Refusal")),
    }
    file = {"type": "string", "format": "binary"}  # Generators of clients go by this format.
    body = {
        "required": True,
        "description": "An MP4, MOV, WebM, MKV, AVI, GIF or MPEG-TS video; a JPEG or PNG for the alphabet model.",
        "content": {
            "application/octet-stream": {"schema": file},
            FORM_TYPE: {"schema": _record({FILE_FIELD: file}) | {"additionalProperties": False}},
        },
    }
    operation = _operation("transcribe", "Read one clip", responses, needs_token=True)
    return operation | {"parameters": _parameters(), "requestBody": body}


def _parameters() -> list[Schema]:
    families: dict[str, list[str]] = {}
    for family in FAMILIES.values():
        for name in parameter_names(family):
            families.setdefault(name, []).append(family.name)
    fields = get_type_hints(Settings, include_extras=True)
    parameters = []
    for name, users in families.items():
        schema = dict(OWN_SCHEMAS.get(name) or msgspec.json.schema(fields[name]))
        only = (
            "" if len(users) == len(FAMILIES) else f" Only for these families of model: {', '.join(users)}."
        )
        description = f"{schema.pop('description')}.{only}"
        parameters.append(
            {"name": name, "in": "query", "description": description, "schema": schema, "explode": False}
        )
    return parameters


def _schemas() -> Schema:
    timed = {"start": SECONDS, "end": SECONDS, "confidence": SHARE}
    plain = {"plain": STRING | {"description": "What was read here without the vocabulary, if that differs."}}
    alternatives = _list(_record({"text": STRING, "probability": SHARE}))
    result = {"source": STRING, "text": STRING, "frames": INTEGER}
    return {
        "Letter": _record({"char": STRING, **timed}, plain),
        "Segment": _record({"text": STRING, **timed, "alternatives": alternatives}, plain),
        "Transcript": _record(
            {**result, "letters": _list(_named("Letter")), "segments": _list(_named("Segment"))},
            {
                "crop": BOX,
                "other_signers": _list(BOX),
                "lost_frames": _record({"count": INTEGER, "times": _list(SECONDS)}),
            },
        ),
        "Prediction": _record(
            {
                **result,
                "verdict": STRING | {"enum": list(get_args(Verdict))},
                "top": _list(_record({"label": STRING, "probability": SHARE})),
            },
            {"reason": STRING},
        ),
        "Model": _record(
            {
                "sha256": STRING,
                **dict.fromkeys(("family", "architecture", "backend", "device", "precision"), STRING),
                "input_size": {"type": ["integer", "null"]},
                "classes": _list(STRING),
                "limits": {"type": "object", "additionalProperties": {"type": "number"}},
            }
        ),
        "Refusal": _record({"error": STRING, "reason": STRING}),
    }


def _operation(name: str, summary: str, responses: Schema, needs_token: bool = False) -> Schema:
    foreign = _json("The Host or the Origin is not this server's.", _record({"error": STRING}))
    operation: Schema = {"operationId": name, "summary": summary, "responses": responses | {"403": foreign}}
    if needs_token:
        operation["security"] = NEEDS_TOKEN
        operation["responses"]["401"] = _refusal("The token is missing or wrong.", "token")
    return operation


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _refusal(description: str, *reasons: str) -> Schema:
    return _json(description, _record({"error": STRING, "reason": STRING | {"enum": list(reasons)}}))


def _status(word: str) -> Schema:
    return _record({"status": STRING | {"const": word}})


def _record(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
