"""`POST /transcribe`: its parameters, formats and forms, with every answer checked against the OpenAPI document."""

import json
import re
import shutil
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace

import jsonschema
import openapi_spec_validator
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount, Route

from signrt.bench.serving import serving
from signrt.cli.live import LiveOptions
from signrt.runtime import Classifier, Settings
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server import routes
from signrt.runtime.apps.server.config import Limits, ServerConfig
from signrt.runtime.apps.server.form import uploaded_file
from signrt.runtime.apps.server.openapi import describe_api
from signrt.runtime.apps.server.parameters import parameter_names, parse_query
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.model.families import ALPHABET, GLOVES, MICT_RANET
from signrt.runtime.settings import DEFAULTS, Box
from signrt.runtime.text.formats import FORMATS
from tests.helpers.live_server import TOKEN, Site, command
from tests.helpers.support import run_process, write_video

DOCUMENT = describe_api()
FORM = "multipart/form-data; boundary=cut-here"


def closed(schema):
    """The schema with no room for other fields, so that a field that the document lacks fails a test."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


class DescribedSite(Site):
    """Fails unless the document lists each answer's status and media type, and its JSON fits the schema."""

    def request(self, method, path, body=None, **headers):
        status, text, received = super().request(method, path, body, **headers)
        route = DOCUMENT["paths"].get(path.partition("?")[0], DOCUMENT["paths"]["/{file}"])
        content = route[method.lower()]["responses"][str(status)]["content"]
        media_type = received.get_content_type()
        assert media_type in content or "*/*" in content
        if media_type == "application/json":
            schema = content[media_type]["schema"] | {"components": DOCUMENT["components"]}
            jsonschema.Draft202012Validator(closed(schema)).validate(
                json.loads(text, parse_constant=pytest.fail)
            )
        return status, text, received

    def upload(self, query, body, **headers):
        status, text, _ = self.request("POST", f"/transcribe?{query}", body, **headers)
        return status, json.loads(text)


@pytest.fixture
def serve(recognizer):
    with ExitStack() as stack:

        def start(model=recognizer, **config):
            live = LiveModel(lambda *_: model, None)
            return DescribedSite(stack.enter_context(serving(live, ServerConfig(**config))))

        yield start


@pytest.fixture(scope="module")
def short(scratch, pictures):
    return write_video(scratch / "upload-api.mkv", pictures[:12])


def as_upload(result, *count):
    return 200, replace(result, source="upload").to_dict(*count)


def form(*fields):
    head = b'--cut-here\r\nContent-Disposition: form-data; name="%s"; filename="a.mkv"\r\n\r\n'
    return b"".join(head % name + content + b"\r\n" for name, content in fields) + b"--cut-here--\r\n"


def test_each_setting_reads_an_upload_as_it_reads_a_file(serve, recognizer, short):
    site = serve()
    cases = {
        "client=me": {},
        "crop=4,2,40,40&mirror=true": {"crop": Box(4, 2, 40, 40), "mirror": True},
        "crop=none&decoder=greedy&fps=10": {"crop": "none", "decoder": "greedy", "fps": 10},
        "crop=center&start=0:00.1&end=0.3": {"crop": "centre", "start": 0.1, "end": 0.3},
        "flow_span=7&denoise=1&beam_size=2": {"flow_span": 7, "denoise": True, "beam_size": 2},
        "min_confidence=1&vocabulary=ada,new%20york": {
            "min_confidence": 1,
            "vocabulary": ["ada", "new york"],
        },
    }
    answers = [site.upload(query, short.read_bytes()) for query in cases]
    assert answers == [as_upload(recognizer.transcribe(short, Settings(**each))) for each in cases.values()]
    assert len(set(map(str, answers))) == len(cases)
    assert set(re.findall(r"(\w+)=", "&".join(cases))) == set(parameter_names(MICT_RANET)) - {"format"}


def test_each_format_has_its_text_and_media_type(serve, recognizer, short, tmp_path, monkeypatch):
    site = serve()
    expected = replace(recognizer.transcribe(short), source="upload")
    assert expected.segments
    monkeypatch.chdir(tmp_path)
    (tmp_path / "upload").touch()
    for name, output in FORMATS.items():
        status, text, headers = site.request("POST", f"/transcribe?format={name}", short.read_bytes())
        assert (status, headers.get_content_type()) == (200, output.media_type)
        if name == "eaf":  # It holds the time at which it was written.
            assert text.count("<ALIGNABLE_ANNOTATION") > len(expected.segments)
            assert "MEDIA_DESCRIPTOR" not in text
        else:
            assert text == output.write(expected, None)


def test_a_bad_parameter_is_named_before_the_body_is_read(serve):
    site = serve()
    for query in [
        "mirorr=true",
        "mirror=true&mirror=true",
        "client=a&client=b",
        "mirror",
        "mirror=maybe",
        "hues=60",
        "top=3",
        "keep_probabilities=true",
        "format=pdf",
        "beam_size=101",
        "flow_span=4",
        "fps=nan",
        "crop=1,2",
        "crop=0,0,8000,8000",
        "start=soon",
        "start=" + "9" * 300,
        "fps=1e-320",
        "end=1&start=2",
        "vocabulary=ada&decoder=greedy",
        "vocabulary=ada,r2d2",
        "vocabulary=" + "ada," * 2501,
    ]:
        status, answer = site.upload(query, b"", Content_Length="9")  # This body never comes.
        assert (status, answer["reason"]) == (400, "parameter"), query
        assert query.partition("=")[0] in answer["error"]


def test_extreme_values_give_a_valid_answer(serve, short):
    site = serve()
    for query in ["fps=0.001", "fps=1e308", "crop=0,0,1,1", "end=" + "9" * 300]:
        assert site.upload(query, short.read_bytes())[0] == 200, query
    assert site.upload(f"crop={10**30},0,9,9", short.read_bytes())[0] == 422
    assert site.upload("start=1000000", short.read_bytes())[0] in (200, 422)


def test_a_start_does_not_get_round_the_limit_on_frames(serve, short):
    status, answer = serve(limits=Limits(upload_frames=10)).upload("start=0.3", short.read_bytes())
    assert (status, answer["reason"]) == (413, "upload_frames")


def test_a_request_s_settings_go_over_the_server_s():
    server = Settings(mirror=True, fps=10, vocabulary=["ada"])

    def read(family=MICT_RANET, **query):
        return parse_query(list(query.items()), family, server, Limits()).settings

    assert read() == server
    assert read(mirror="false", fps="30") == Settings(vocabulary=["ada"])
    assert read(vocabulary="").vocabulary == read(decoder="greedy").vocabulary == ()
    assert read(vocabulary="/etc/hosts").vocabulary == ("/etc/hosts",)
    assert read(GLOVES, hues="10,20").hues == (10, 20)
    for name, value in {"hues": "10", "decoder": "beam", "format": "srt", "top": "0"}.items():
        with pytest.raises(Refusal, match=name):
            read(ALPHABET, **{name: value})


def test_only_the_options_that_were_given_apply_to_uploads(tiny):
    def for_uploads(**options):
        live = LiveOptions(**options)
        return live.upload_settings(live.settings(tiny))

    assert for_uploads() == DEFAULTS
    given = {"fps": 15, "flow_span": 5, "mirror": True, "denoise": True, "decoder": "greedy", "crop": "none"}
    assert for_uploads(**given, hue=[10]) == Settings(**given, hues=(10,))
    assert LiveOptions().upload_settings(ALPHABET.live_settings).crop == "auto"


@pytest.mark.slow
def test_serve_s_options_and_curl_s_two_ways_to_upload(bundle, recognizer, short):
    with command("serve", "-m", bundle, "--mirror", "--crop", "4,2,40,40") as (_, url):
        curl = [shutil.which("curl"), "-sS", "--noproxy", "*", f"{url}transcribe?decoder=greedy"]
        raw = json.loads(run_process(*curl, "--data-binary", f"@{short}").out)
        assert json.loads(run_process(*curl, "-F", f"file=@{short}").out) == raw
    expected = recognizer.transcribe(short, Settings(mirror=True, crop=Box(4, 2, 40, 40), decoder="greedy"))
    assert (raw["text"], raw["crop"], raw["frames"]) == (expected.text, [4, 2, 40, 40], 12)


def test_forms(serve, recognizer, short):
    site = serve()
    content = short.read_bytes()
    whole = form((b"file", content))
    expected = as_upload(recognizer.transcribe(short))
    assert site.upload("", whole, Content_Type=FORM) == expected
    assert site.upload("", content, Content_Type="application/x-www-form-urlencoded") == expected
    for body, message in [
        (form((b"video", content)), "'video'"),
        (form((b"file", content), (b"format", b"srt")), "'format'"),
        (form((b"file", content), (b"file", content)), "twice"),
        (whole[:-100], "cut short"),
        (content, "empty"),
        (b"--cut-here\r\nnot a header\r\n\r\n", "damaged"),
    ]:
        status, answer = site.upload("", body, Content_Type=FORM)
        assert status == 422
        assert message in answer["error"]
    limited = serve(limits=Limits(upload_bytes=100))
    assert limited.upload("", form((b"file", bytes(101))), Content_Type=FORM)[0] == 413


def test_a_large_form_stays_in_memory(monkeypatch):
    monkeypatch.setattr(tempfile, "NamedTemporaryFile", lambda *_, **__: pytest.fail("It went to the disk."))
    content = b"\r\n--cut-her" + bytes(range(256)) * 20_000
    assert uploaded_file(form((b"file", content)), FORM) == content


def test_a_classifier_s_parameters(serve, small, pictures, tmp_path):
    path = write_video(tmp_path / "clip.mkv", pictures)
    with Classifier(small["gloves"]) as classifier:
        expected = classifier.classify(path, Settings(hues=(10, 100), mirror=True))
        assert expected.to_dict(2) != classifier.classify(path).to_dict(2)
        site = serve(classifier, upload_settings=Settings(hues=(10, 100)))
        assert site.upload("mirror=true&top=2", path.read_bytes()) == as_upload(expected, 2)
        text = site.request("POST", "/transcribe?mirror=true&format=text", path.read_bytes())[1]
        assert text == expected.text + "\n"
        assert site.request("GET", "/model")[0] == 200


def test_the_document_is_valid_and_lists_every_route(serve, recognizer, monkeypatch):
    published = json.loads(serve().request("GET", "/openapi.json")[1])
    assert published == DOCUMENT
    openapi_spec_validator.OpenAPIV31SpecValidator(published).validate()
    listed = {each["name"] for each in published["paths"]["/transcribe"]["post"]["parameters"]}
    assert listed == {*parameter_names(MICT_RANET), *parameter_names(GLOVES)}

    made = []
    monkeypatch.setattr(
        routes, "Starlette", lambda **named: made.extend(named["routes"]) or Starlette(**named)
    )
    with closing(Service(LiveModel(lambda *_: recognizer, None), ServerConfig())) as service:
        routes.make_app(service)
    real = {each.path: each.methods - {"HEAD"} for each in made if isinstance(each, Route)}
    for mount in (each.path for each in made if isinstance(each, Mount)):
        real |= {f"{mount}/": {"GET"}, f"{mount}/{{file}}": {"GET"}}
    assert real == {path: set(map(str.upper, methods)) for path, methods in published["paths"].items()}


def test_each_route_answers_as_the_document_says(serve, short):
    site = serve(token=TOKEN)
    bearer = f"Bearer {TOKEN}"
    for template, methods in DOCUMENT["paths"].items():
        ((method, operation),) = methods.items()
        request = (
            method.upper(),
            template.format(file="app.js"),
            short.read_bytes() if method == "post" else None,
        )
        assert site.request(*request, Authorization=bearer)[0] == 200
        request = request[:2]
        assert site.request(*request)[0] == (401 if "security" in operation else 200)
        assert site.request(*request, Origin="http://example.invalid")[0] == 403
    assert site.request("GET", "/missing.js")[0] == 404
    assert site.upload("unknown=1", b"")[0] == 401
    limited = serve(limits=Limits(streams=1))
    with limited.stream():
        assert limited.upload("", b"")[0] == 503
    assert serve(limits=Limits(idle_seconds=0.2)).upload("", b"", Content_Length="9")[0] == 408
