"""Takes what identifies a person or a machine out of a program's output."""

import getpass
import os
import re
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from signrt.runtime.files.storage import cache_folder

SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH", re.IGNORECASE)
SHORTEST_SECRET = 6  # A shorter value is a switch, such as 1 or false.


def private_words(clone):
    """Each private word of this machine, with the label that replaces it."""
    folders = {
        "<home>": os.path.expanduser("~"),  # noqa: PTH111 - Path.home() raises where there is no home.
        "<temp>": tempfile.gettempdir(),
        "<cache>": cache_folder(),
        "<shared>": os.environ.get("SIGNRT_SHARED"),
        "<python>": sys.base_prefix,
        "<environment>": sys.prefix,
        "<clone>": clone,
    }
    words = {}
    for label, folder in folders.items():
        if folder and Path(folder).name:  # The root folder identifies nobody.
            for path in (Path(folder).absolute(), Path(folder).resolve()):
                spellings = (str(path), path.as_posix(), str(path).replace("\\", "\\\\"))
                words |= dict.fromkeys(spellings, label)
    for addresses in psutil.net_if_addrs().values():
        words |= {entry.address: "<address>" for entry in addresses}
    host = socket.gethostname()
    words |= {host: "<host>", host.partition(".")[0]: "<host>"}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        words[getpass.getuser()] = "<user>"
    for name, value in os.environ.items():
        if SECRET_VARIABLE.search(name) and len(value) >= SHORTEST_SECRET:
            words[value] = "<secret>"
    return words


def redact(text, words):
    """The text without these words, wherever they stand whole, and without any login in a URL."""
    longest_first = sorted(filter(None, words), key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first))
    text = re.sub(r"(?<=://)[^/\s@]+@", "<login>@", text)
    return re.sub(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", lambda match: words[match[0]], text)
