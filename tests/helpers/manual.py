"""Finds the commands and Python examples in a manual's Markdown."""

import re

PYTHON_EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
INDENTED_LINE = re.compile(r"^    (\S.*)$", re.MULTILINE)
# In running text, a program with one word after it is only a command's name.
INLINE_COMMAND = re.compile(r"`((?:signrt|pip|pytest)\s+[^`\s]+\s[^`]+)`")


def read_pages(root):
    """The text of the README and of each page in docs/, by the file's name."""
    return {path.name: path.read_text("utf-8") for path in [root / "README.md", *root.glob("docs/*.md")]}


def python_examples(page):
    return PYTHON_EXAMPLE.findall(page)


def commands(page):
    """Each shell command, without its comment and with single spaces. `a && b` gives two."""
    prose = PYTHON_EXAMPLE.sub("", page)
    lines = INDENTED_LINE.findall(prose) + INLINE_COMMAND.findall(prose)
    return [" ".join(part.split()) for line in lines for part in line.split(" # ")[0].split("&&")]
