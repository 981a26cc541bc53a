"""Brings a bundle's folder up to date without ever leaving it wrong.

Files are named by their content and the manifest is replaced last, so an interrupted write leaves the
earlier bundle, or none.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from signrt.export.onnx import whole_clip
from signrt.export.onnx.metadata import described, has_other_classes, is_speller
from signrt.runtime.bundle.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.bundle.manifest import FORMAT, AnswersEntry, GraphEntry, Manifest
from signrt.runtime.errors import InputError
from signrt.runtime.files.schema import NewerFormatError
from signrt.runtime.files.storage import cache_folder, changes, locked, write_atomically
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature
from signrt.runtime.model.training import TrainingFacts

log = logging.getLogger(__name__)
CONTENT_FILE = re.compile(r"(backbone|step|whole-clip|answers)-(fp32|fp16|int8)-[0-9a-f]{12}\.(onnx|npz)")
EXPORTER = "signrt's exporter"
# A change in one of these gives other graphs, but for the same model.
TOOLS = (EXPORTER, "torch", "onnx", "onnxscript")


class GraphFile(NamedTuple):
    """An ONNX file's content, with what the manifest says of it, as in a `GraphEntry`."""

    role: str
    precision: str
    signature: Signature
    content: bytes


class AnswersFile(NamedTuple):
    """The content of a file of known answers, and the precision that they were computed in."""

    precision: str
    content: bytes


BundleFile = GraphFile | AnswersFile
Export = Callable[[str], tuple[ModelInfo, list[GraphFile]]]


class Assessment(NamedTuple):
    """What a folder holds, set against what it should hold.

    Attributes:
        kept: The part of its manifest that stays, if any does.
        reasons: Why each precision that has to be exported must be.
        has_answers: Whether the part that stays has whole FP32 known answers.
        loses_int8: Whether it has an INT8 calibration that cannot stay.
        checked: The bundle as it stands. It remembers which files are whole, which spares hashing them again.
    """

    kept: Manifest | None
    reasons: dict[str, str]
    has_answers: bool = False
    loses_int8: bool = False
    checked: Bundle | None = None


def update_bundle(
    folder: Path,
    dependencies: dict[str, str],
    precisions: Sequence[str],
    export: Export,
    make_answers: Callable[[], bytes] | None = None,
) -> Bundle:
    """Export what is missing or stale. What the user added, INT8 and `TrainingFacts`, stays while the model does.

    Args:
        folder: The bundle's folder, which need not exist.
        dependencies: All that the graphs are made from: the checkpoint, its options and the `TOOLS`.
        precisions: The precisions that the bundle must have.
        export: Gives the graphs of one precision.
        make_answers: Gives the known answers' file.
    """

    def lacks_answers(assessment: Assessment) -> bool:
        return make_answers is not None and not assessment.has_answers

    assessment = _assess(folder, dependencies, precisions)
    if assessment.checked and not assessment.reasons and not lacks_answers(assessment):
        return assessment.checked
    with locked(folder):
        assessment = _assess(folder, dependencies, precisions)  # Another process may have done the work.
        manifest = assessment.kept
        files: list[BundleFile] = []
        for precision, reason in assessment.reasons.items():
            log.info("Exporting %s graphs to %s: %s", precision, folder, reason)
            info, graphs = export(precision)
            manifest = manifest or Manifest(info, dependencies, ())
            files += graphs
        if make_answers is not None and lacks_answers(assessment):
            files.append(AnswersFile("fp32", make_answers()))
        if manifest is not None and files:
            write_files(folder, manifest, files)
            _mention_lost_int8(folder, assessment)
        return Bundle(folder)


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    """Give `folder` this bundle's graphs, known answers and labels."""
    source = bundle.manifest
    _assess(folder, source.exported_from, ())  # Someone else's folder is refused before it gets a lock file.
    files: list[BundleFile] = [_graph_file(bundle, entry) for entry in source.graphs]
    files += [
        AnswersFile(entry.precision, bundle.checked_path(entry).read_bytes()) for entry in source.answers
    ]
    with locked(folder):
        assessment = _assess(folder, source.exported_from, ())
        manifest = assessment.kept or Manifest(source.model, source.exported_from, ())
        write_files(folder, replace(manifest, model=source.model), files)
        _mention_lost_int8(folder, assessment)
        return Bundle(folder)


def store_facts(bundle: Bundle, facts: TrainingFacts) -> Bundle:
    """Keep a classifier's labels or order of keypoints in its manifest. That needs no new export."""
    with locked(bundle.folder):
        manifest = Bundle(bundle.folder).manifest
        write_files(bundle.folder, replace(manifest, model=facts.added_to(manifest.model)), [])
    return Bundle(bundle.folder)


def relabel_graphs(bundle: Bundle) -> Bundle:
    """Bring the classes in a classifier's ONNX metadata up to date with the labels in its manifest."""
    if is_speller(bundle.info):
        return bundle
    files = [
        file._replace(content=described(file.content, bundle.info))
        for file in (_graph_file(bundle, entry) for entry in bundle.manifest.graphs)
        if has_other_classes(file.content, bundle.info)
    ]
    return _add_derived(bundle, files)


def add_whole_clip(bundle: Bundle) -> Bundle:
    """Add a whole-clip backbone for each FP32 and FP16 backbone that lacks one. Later exports renew them."""
    backbones = [
        entry for precision in whole_clip.PRECISIONS if (entry := bundle.find("backbone", precision))
    ] or [bundle.graph("backbone", "fp32")]  # With neither, this raises the error that says how to add one.
    files = []
    for backbone in backbones:
        present = bundle.find(whole_clip.ROLE, backbone.precision)
        if present is None or not bundle.is_intact(present):
            files.append(_whole_clip_file(_graph_file(bundle, backbone), bundle.info))
    return _add_derived(bundle, files)


def _add_derived(bundle: Bundle, files: Sequence[GraphFile]) -> Bundle:
    """Write files that were made from this bundle's graphs, unless those have been replaced since."""
    if not files:
        return bundle
    with locked(bundle.folder):
        current = Bundle(bundle.folder).manifest
        if current.exported_from != bundle.manifest.exported_from:
            raise InputError(f"{bundle.folder} was exported again meanwhile. Run the command again.")
        write_files(bundle.folder, current, files)
        return Bundle(bundle.folder)


def _graph_file(bundle: Bundle, entry: GraphEntry) -> GraphFile:
    return GraphFile(entry.role, entry.precision, entry.signature, bundle.checked_path(entry).read_bytes())


def _whole_clip_file(backbone: GraphFile, info: ModelInfo) -> GraphFile:
    signature, content = whole_clip.whole_clip_backbone(backbone.content, backbone.signature, info)
    return GraphFile(whole_clip.ROLE, backbone.precision, signature, content)


def _renewed_whole_clips(folder: Path, manifest: Manifest, files: Sequence[BundleFile]) -> list[GraphFile]:
    """In a folder that has had whole-clip backbones, one for each new backbone that comes without its own."""
    is_listed = any(entry.role == whole_clip.ROLE for entry in manifest.graphs)
    if not (is_listed or any(folder.glob(f"{whole_clip.ROLE}-*.onnx"))) or not is_speller(manifest.model):
        return []
    graphs = {(file.role, file.precision): file for file in files if isinstance(file, GraphFile)}
    return [
        _whole_clip_file(graphs["backbone", precision], manifest.model)
        for precision in whole_clip.PRECISIONS
        if ("backbone", precision) in graphs and (whole_clip.ROLE, precision) not in graphs
    ]


def write_files(folder: Path, manifest: Manifest, files: Sequence[BundleFile]) -> None:
    """Add these files to the manifest's, or replace their like. The caller holds the folder's lock."""
    files = [*files, *_renewed_whole_clips(folder, manifest, files)]
    graphs = {(entry.role, entry.precision): entry for entry in manifest.graphs}
    answers = {entry.precision: entry for entry in manifest.answers}
    if any(file.precision == "int8" for file in files):
        answers.pop("int8", None)  # They belong to the calibration that is being replaced.
    for file in files:
        sha256 = hashlib.sha256(file.content).hexdigest()
        if isinstance(file, GraphFile):
            name = f"{file.role}-{file.precision}-{sha256[:12]}.onnx"
            graphs[file.role, file.precision] = GraphEntry(
                file.role, file.precision, name, sha256, file.signature
            )
        else:
            name = f"answers-{file.precision}-{sha256[:12]}.npz"
            answers[file.precision] = AnswersEntry(file.precision, name, sha256)
        write_atomically(folder / name, file.content)
    updated = replace(manifest, graphs=tuple(graphs.values()), answers=tuple(answers.values()))
    write_atomically(folder / MANIFEST_NAME, updated.to_json().encode())
    listed = {entry.file for entry in updated.files}
    for path in folder.iterdir():
        if CONTENT_FILE.fullmatch(path.name) and path.name not in listed:
            path.unlink()


def model_changes(stored: dict[str, str], wanted: dict[str, str]) -> str:
    """Why these are exports of two different models; empty if only the tools differ."""
    return changes(stored, {name: value for name, value in wanted.items() if name not in TOOLS})


def _mention_lost_int8(folder: Path, assessment: Assessment) -> None:
    if assessment.loses_int8:
        log.warning("The INT8 calibration that %s held does not fit the new export, and is gone.", folder)


def _assess(folder: Path, dependencies: dict[str, str], precisions: Sequence[str]) -> Assessment:
    manifest_path = folder / MANIFEST_NAME
    if folder.is_file():
        raise InputError(f"{folder} is a file; a bundle needs a folder.")
    if not manifest_path.exists():
        return Assessment(None, dict.fromkeys(precisions, "there are none yet"))
    has_int8 = any(folder.glob("backbone-int8-*.onnx"))
    try:
        bundle = Bundle(folder)
    except InputError as error:
        is_ours = FORMAT.name.encode() in manifest_path.read_bytes() or folder.is_relative_to(cache_folder())
        if not is_ours or isinstance(error, NewerFormatError):
            raise InputError(f"{error} It was left as it is; choose another folder.") from error
        return Assessment(None, dict.fromkeys(precisions, "the manifest is damaged"), loses_int8=has_int8)
    manifest = bundle.manifest
    if changed := model_changes(manifest.exported_from, dependencies):
        return Assessment(None, dict.fromkeys(precisions, changed), loses_int8=has_int8)
    if changed := changes(manifest.exported_from, dependencies):
        # INT8 cannot be made again without the user's clips, and it runs without the graphs that it came from.
        kept = Manifest(
            manifest.model,
            dependencies,
            tuple(entry for entry in manifest.graphs if entry.precision == "int8"),
            tuple(entry for entry in manifest.answers if entry.precision == "int8"),
        )
        earlier = [entry.precision for entry in manifest.graphs if entry.precision != "int8"]
        return Assessment(kept, dict.fromkeys([*precisions, *earlier], changed))
    reasons = {}
    for precision in precisions:
        entries = [entry for entry in manifest.graphs if entry.precision == precision]
        if not entries:
            reasons[precision] = "there are none yet"
        for entry in entries:
            if not bundle.is_intact(entry):
                reasons[precision] = f"{entry.file} is missing or damaged"
    answers = bundle.find_answers("fp32")
    return Assessment(
        manifest, reasons, has_answers=answers is not None and bundle.is_intact(answers), checked=bundle
    )
