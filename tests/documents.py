"""The examples in the manual and in config/."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples():
    """Each YAML document that has a kind, and the name of its file."""
    texts = [(page.name, text) for page in PAGES for text in blocks(page, "yaml")]
    texts += [(file.name, file.read_text()) for file in sorted((ROOT / "config").rglob("*.yaml"))]
    return [
        (name, document)
        for name, text in texts
        for document in yaml.safe_load_all(text)
        if "kind" in document
    ]
