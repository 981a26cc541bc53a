"""The manual's links resolve, and its tables and examples are what the code gives."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import signrt.runtime
from signrt.bench.accuracy.lists import read_chicago_list, read_fsboard_list
from signrt.bench.accuracy.own_clips import read_own_list
from signrt.bench.accuracy.scoring import Scoreboard
from signrt.bench.reporting.report import Report
from signrt.export.models.mict_ranet.conf import read_conf
from signrt.export.models.mict_ranet.recipe import ALPHABET
from signrt.runtime import Letter, Transcript
from signrt.runtime.apps.server.protocol import decode_command
from signrt.runtime.bundle.manifest import Manifest
from signrt.runtime.media.recording import read_recording
from signrt.runtime.results import Alternative
from signrt.runtime.temporal.tables import StreamPlanner
from signrt.runtime.temporal.window import WindowPlanner
from signrt.runtime.text.segments import Passage
from signrt.runtime.text.subtitles import to_srt, to_vtt

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "engines/README.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def examples(page, language):
    return [text for named, text in CODE_BLOCK.findall(read(page)) if named == language]


def relative_links(page):
    return [target for target in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_resolves(page):
    links = relative_links(page)
    assert links
    for link in links:
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= set(relative_links("README.md"))


def test_the_architecture_page_names_real_paths():
    paths = re.findall(r"`((?:runtime|export|bench|cli|tests)/[\w./]*)`", prose("docs/architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def table_rows(heading):
    """The rows, without the header, of the tables under one heading of the architecture page."""
    section = prose("docs/architecture.md").split(f"# {heading}\n")[1].split("\n#")[0]
    return [line for line in section.splitlines() if re.match(r"\| [\d`]", line)]


def test_the_layers_are_those_that_import_linter_holds():
    contracts = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    packages, runtime = (contract["layers"] for contract in contracts if contract["type"] == "layers")
    expected = [[f"{package.removeprefix('signrt.')}/"] for package in packages]
    expected += [layer.split(" | ") for layer in runtime]
    first_cells = [row.split("|")[1] for row in table_rows("Folders and layers")]
    assert [re.findall(r"`(.+?)`", cell) for cell in first_cells] == expected


def worked_rows(planner, chunks):
    """Follows the planner's tables with the frames' names in place of pixels, and writes the page's rows."""
    kept = {}
    for number, frames in enumerate(chunks, 1):
        plan = planner.advance(len(frames))
        new = list(frames)
        for level, (taps, keep) in enumerate(zip(plan.taps, plan.keep, strict=True)):
            line_up = ["0", *kept.get(level, ["-"] * len(keep)), *new]
            centres = [line_up[row[len(row) // 2]] for row in taps]
            new = [f"{centre[0]}{level + 1}" for centre in centres]
            kept[level] = [line_up[position] if position else "-" for position in keep]
            outputs = f"`{' '.join(new)}`" if new else "none"
            yield f"| {number} | {level} | `{' '.join(line_up)}` | `{taps.tolist()}` | {outputs} | `{keep.tolist()}` |"


def test_the_stream_s_index_tables_are_the_planner_s():
    planner = StreamPlanner((3, 3), capacity=8)
    planner.end_clip(5)
    assert table_rows("A stream") == list(worked_rows(planner, ["ab", "cd", "e"]))


def test_the_window_s_index_tables_are_the_planner_s():
    rows = list(worked_rows(WindowPlanner((3, 3, 3), window=5), "abcde"))
    assert table_rows("A window") == rows[-3:]


def test_the_python_page_has_every_exported_name():
    page = prose("docs/python.md")
    assert [name for name in signrt.runtime.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_every_json_example_parses():
    documents = [text for page in PAGES for text in examples(page, "json")]
    lines = [line for page in PAGES for text in examples(page, "jsonl") for line in text.splitlines()]
    assert documents
    assert lines
    for text in documents + lines:
        assert isinstance(json.loads(text), dict)


def test_the_output_formats_show_one_transcript():
    (line,) = examples("docs/usage.md", "json")
    fields = json.loads(line)
    letters = tuple(Letter(**letter) for letter in fields["letters"])
    others = tuple(Alternative(**other) for other in fields["segments"][0]["alternatives"])
    segments = fields["segments"] = (Passage(letters, others).segment(),)
    assert json.dumps(Transcript(**fields | {"letters": letters}).to_dict()) == line.strip()
    assert examples("docs/usage.md", "srt") == [to_srt(segments).removesuffix("\n")]
    assert examples("docs/usage.md", "vtt") == [to_vtt(segments).removesuffix("\n")]


def test_the_manifest_is_one_that_signrt_would_write():
    (text,) = examples("docs/bundles.md", "json")
    assert json.loads(Manifest.from_json(text.encode(), "the example").to_json()) == json.loads(text)


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_the_benchmark_file_is_one_that_signrt_would_write(tmp_path):
    (text,) = examples("docs/benchmarks.md", "json")
    assert json.loads(Report.read(saved(tmp_path / "result.json", text)).to_json()) == json.loads(text)


def test_the_recording_s_description_opens(tmp_path):
    (text,) = examples("docs/webcam.md", "json")
    saved(tmp_path / "recording.json", text)
    assert read_recording(tmp_path).settings.to_dict() == json.loads(text)["settings"]


def test_the_configuration_opens(tmp_path):
    (text,) = examples("docs/usage.md", "ini")
    conf = read_conf(saved(tmp_path / "conf.ini", text))
    assert conf.alphabet == ALPHABET
    assert None not in vars(conf).values()


def test_the_data_set_lists_open_and_give_the_report(tmp_path, video):
    report, _, fsboard = examples("docs/accuracy.md", "json")
    plain, headed, authors, publishers = examples("docs/accuracy.md", "csv")
    (tmp_path / "monday/frames-of-clip8").mkdir(parents=True)
    (tmp_path / "monday/frames-of-clip8/1.png").touch()
    (tmp_path / "monday/clip7.mp4").write_bytes(video.read_bytes())
    for text in (plain, headed):
        clips = read_own_list(saved(tmp_path / "mine.csv", text), tmp_path)
        assert [(clip.source.name, clip.label) for clip in clips] == [
            ("clip7.mp4", "New York"),
            ("frames-of-clip8", "ASL"),
        ]
    for text in (authors, publishers):
        entries, _ = read_chicago_list(saved(tmp_path / "test.csv", text), "test")
        assert entries[0] == ("signer1/clip7", "new york", 64)
    assert read_fsboard_list(saved(tmp_path / "test.json", fsboard)) == [("clip7", "new york", 64)]
    board = Scoreboard()
    board.add("new york", "mewyork", 64)
    assert board.to_dict().items() <= json.loads(report).items()


def test_the_server_takes_every_command_shown():
    commands = re.findall(r'^\| `(\{"type".*?\})`', prose("docs/server.md"), re.MULTILINE)
    decoded = {type(decode_command(command)).__name__ for command in commands}
    assert decoded == {"Finish", "PressKey", "ChangeSettings", "Restore", "Ping"}
