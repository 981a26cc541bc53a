"""Brings a bundle's folder up to date without ever leaving it wrong.

Graph files are named by their content and the manifest is replaced last, so an interrupted write leaves the
earlier bundle, or none.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from signrt.runtime.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.classify.prediction import with_labels
from signrt.runtime.errors import InputError
from signrt.runtime.manifest import FORMAT, GraphEntry, Manifest, NewerFormatError
from signrt.runtime.signature import ModelInfo, Signature
from signrt.runtime.storage import cache_folder, changes, locked, write_atomically

log = logging.getLogger(__name__)
GRAPH_FILE = re.compile(r"(backbone|step)-(fp32|fp16|int8)-[0-9a-f]{12}\.onnx")


class GraphFile(NamedTuple):
    role: str
    precision: str
    signature: Signature
    content: bytes


Export = Callable[[str], tuple[ModelInfo, list[GraphFile]]]


def update_bundle(
    folder: Path, dependencies: dict[str, str], precisions: Sequence[str], export: Export
) -> Bundle:
    bundle, reasons = _assess(folder, dependencies, precisions)
    if bundle is not None and not reasons:
        return bundle
    with locked(folder):
        bundle, reasons = _assess(folder, dependencies, precisions)  # Another process may have done the work.
        files = []
        for precision, reason in reasons.items():
            log.info("Exporting %s graphs to %s: %s", precision, folder, reason)
            info, exported = export(precision)
            files += exported
        if files:
            write_graphs(folder, bundle.manifest if bundle else Manifest(info, dependencies, ()), files)
        return Bundle(folder)


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    def read(precision: str) -> tuple[ModelInfo, list[GraphFile]]:
        entries = (entry for entry in bundle.manifest.graphs if entry.precision == precision)
        return bundle.info, [
            GraphFile(entry.role, precision, entry.signature, bundle.checked_path(entry).read_bytes())
            for entry in entries
        ]

    precisions = [entry.precision for entry in bundle.manifest.graphs]
    copy = update_bundle(folder, bundle.manifest.exported_from, precisions, read)
    return copy if copy.info == bundle.info else store_labels(copy, bundle.info.classes)


def store_labels(bundle: Bundle, labels: Sequence[str]) -> Bundle:
    """Name a classifier's classes in its manifest. Its graphs do not depend on them."""
    with locked(bundle.folder):
        manifest = Bundle(bundle.folder).manifest
        write_graphs(bundle.folder, replace(manifest, model=with_labels(manifest.model, labels)), [])
    return Bundle(bundle.folder)


def write_graphs(folder: Path, manifest: Manifest, files: Sequence[GraphFile]) -> None:
    """Add these graphs to the manifest's, or replace their like. The caller holds the folder's lock."""
    entries = {(entry.role, entry.precision): entry for entry in manifest.graphs}
    for role, precision, signature, content in files:
        sha256 = hashlib.sha256(content).hexdigest()
        name = f"{role}-{precision}-{sha256[:12]}.onnx"
        write_atomically(folder / name, content)
        entries[role, precision] = GraphEntry(role, precision, name, sha256, signature)
    updated = Manifest(manifest.model, manifest.exported_from, tuple(entries.values()))
    write_atomically(folder / MANIFEST_NAME, updated.to_json().encode())
    listed = {entry.file for entry in updated.graphs}
    for path in folder.iterdir():
        if GRAPH_FILE.fullmatch(path.name) and path.name not in listed:
            path.unlink()


def _assess(
    folder: Path, dependencies: dict[str, str], precisions: Sequence[str]
) -> tuple[Bundle | None, dict[str, str]]:
    """The bundle, if any of it can be kept, and the reason to export each precision that needs it."""
    manifest = folder / MANIFEST_NAME
    if folder.is_file():
        raise InputError(f"{folder} is a file; a bundle needs a folder.")
    if not manifest.exists():
        return None, dict.fromkeys(precisions, "there are none yet")
    try:
        bundle = Bundle(folder)
    except InputError as error:
        is_ours = FORMAT.encode() in manifest.read_bytes() and not isinstance(error, NewerFormatError)
        if not is_ours and not folder.is_relative_to(cache_folder()):
            raise InputError(f"{error} It was left as it is; choose another folder.") from error
        return None, dict.fromkeys(precisions, "the manifest is damaged")
    if changed := changes(bundle.manifest.exported_from, dependencies):
        return None, dict.fromkeys(precisions, changed)
    reasons = {}
    for precision in precisions:
        entries = [entry for entry in bundle.manifest.graphs if entry.precision == precision]
        if not entries:
            reasons[precision] = "there are none yet"
        for entry in entries:
            if not bundle.is_intact(entry):
                reasons[precision] = f"{entry.file} is missing or damaged"
    return bundle, reasons
