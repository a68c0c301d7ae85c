"""Each tutorial runs from top to bottom, as a reader would type it."""

import re
from pathlib import Path

import pytest

import wellposed as wp

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(DOCS.glob("tutorials/*.md")), ids=lambda path: path.stem)
def test_tutorial(page, run):
    names, blocks = {}, re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in code.splitlines() * (language == "sh"):
            run(line.removeprefix("wellposed "))


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    assert set(wp.__all__) <= set(listed)
