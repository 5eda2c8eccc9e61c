"""The manual's examples in Python run, each page's in order."""

import pytest
from files import code_blocks


@pytest.mark.parametrize("page", ["python", "engine", "importing"])
def test_the_examples_of_a_page(page):
    blocks = code_blocks(f"docs/{page}.md", "python")
    assert any("assert " in code for code in blocks)
    scope = {}
    for number, code in enumerate(blocks, 1):
        exec(compile(code, f"block {number} of docs/{page}.md", "exec"), scope)
