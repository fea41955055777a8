import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_fame
from docs import write_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "export/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
DOCTESTS = {
    path: value for path, value in write_api.public_objects() if ">>>" in (value.__doc__ or "")
}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_the_code_on_a_page_runs(page):
    exec(compile(code_of(page), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("name", ["fit", "search", "serving", "tflite"])
def test_an_example_runs_and_reports(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [f"{name}.py"])
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("path", DOCTESTS)
def test_a_docstring_example_gives_what_it_shows(path):
    value = DOCTESTS[path]
    names = {"keras": keras, "keras_fame": keras_fame, "np": np}
    names |= vars(sys.modules[value.__module__])
    test = doctest.DocTestParser().get_doctest(value.__doc__, names, path, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_api_reference_matches_the_docstrings():
    assert write_api.PAGE.read_text() == write_api.page(), "Run `make docs`."


def test_importing_the_package_loads_no_optional_part():
    code = "import sys, keras_fame; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    optional = {"keras_tuner", "tensorflow_datasets", "keras_fame.tabular", "keras_fame.export"}
    assert not optional & set(run.stdout.split())
