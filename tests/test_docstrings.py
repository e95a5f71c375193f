import doctest
from importlib import import_module
from pathlib import Path

import pytest

import rulesight

SOURCE = Path(rulesight.__file__).parents[1]
WITH_EXAMPLES = [path for path in sorted(SOURCE.rglob("rulesight/**/*.py")) if ">>> " in path.read_text("utf-8")]


@pytest.mark.parametrize("module", [".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in WITH_EXAMPLES])
def test_the_examples_in_docstrings_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert attempted > 0 == failed
