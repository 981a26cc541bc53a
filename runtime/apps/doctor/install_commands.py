"""Commands that add extras to signrt, from wherever this copy came.

signrt is not on PyPI, so no command may name it without a location: pip would look that name up there.
"""

import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname


def install_advice(extra: str) -> str:
    """The command that installs `extra`, which may be several extras with commas between them."""
    place, requirement = _source(extra)
    return f'{place}pip install "{requirement}"'


def reinstall_advice(packages: Iterable[str], extra: str) -> str:
    """The command that removes `packages` and installs `extra`. pip would otherwise take them to be whole."""
    place, requirement = _source(extra)
    return f'{place}pip uninstall -y {" ".join(packages)} && pip install "{requirement}"'


def _source(extra: str) -> tuple[str, str]:
    """Words that say where to run pip, if that matters, and the requirement to give it."""
    origin = _recorded_origin()
    url = origin.get("url", "")
    subfolder = origin.get("subdirectory", "")
    fragment = f"#subdirectory={subfolder}" if subfolder else ""
    if vcs := origin.get("vcs_info"):  # The commit is named, so that adding an extra is not also an upgrade.
        return "", f"signrt[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}{fragment}"
    path = Path(url2pathname(urlsplit(url).path))
    if "dir_info" in origin:
        folder = path / subfolder
        return f"In {folder if folder.is_dir() else 'a clone of signrt'}: ", f".[{extra}]"
    if url and (not url.startswith("file:") or path.is_file()):
        return "", f"signrt[{extra}] @ {url}{fragment}"
    name = path.name or f"signrt-{metadata.version('signrt')}-py3-none-any.whl"
    return f"In a folder with a copy of {name}: ", f"./{name}[{extra}]"


def _recorded_origin() -> dict[str, Any]:
    """What the installer wrote in direct_url.json (PEP 610). It writes none for a package from an index."""
    # A checkout's own egg-info, which has no such file, can come before the install's record.
    records = (found.read_text("direct_url.json") for found in metadata.Distribution.discover(name="signrt"))
    return dict(json.loads(next(filter(None, records), "{}")))
