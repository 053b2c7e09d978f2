"""The recipes of docs/clients.md, so that the tests run what users are told to."""

import re

from .node import ROOT


def recipes(heading, language, node):
    """The section's code blocks of that language, pointed at the node."""
    page = (ROOT / "docs/clients.md").read_text()
    section = re.split(r"\n##+ ", page.split(f"# {heading}\n")[1])[0]
    blocks = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return [block.replace("127.0.0.1:8470", f"127.0.0.1:{node.port}") for block in blocks]
