"""Reads the code blocks of the manual's pages."""

import re
import shlex
import textwrap
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        """The name in a first line such as `# train.py`, under which a reader saves the block."""
        found = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return found and found[1]

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks_of(page):
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```$", page.read_text("utf-8"), re.M | re.S)
    return [Block(language, textwrap.dedent(text)) for _, language, text in found]


def pages_with(*languages):
    """The pages that have such a block, by their paths in the repository."""
    found = (page for page in PAGES if any(b.language in languages for b in blocks_of(page)))
    return [str(page.relative_to(ROOT)) for page in found]
