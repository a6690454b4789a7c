import re
from pathlib import Path

import pytest

from truepost.lessons import LESSONS, render_lessons
from truepost.lessons.notebook import cells, run_notebook
from truepost.lessons.sources import source_of, title_of
from truepost.markup import Code, Markdown, Paragraph, TextTable
from truepost.report.page import Figure

COMMITTED = Path(__file__).resolve().parents[2] / "reports" / "lessons"


def run(name):
    """What the lesson prints, and its tables by row and column."""
    page = run_notebook(source_of(name))
    assert len(page.images) >= 2
    tables = [
        {row[0]: dict(zip(element.header[1:], row[1:], strict=True)) for row in element.rows}
        for element in page.elements
        if isinstance(element, TextTable)
    ]
    return " ".join(element.text for element in page.elements if isinstance(element, Paragraph)), tables


@pytest.mark.parametrize("name", LESSONS)
def test_prose_states_no_result_and_ends_with_two_exercises(name):
    prose = [text for is_prose, text, _ in cells(source_of(name)) if is_prose]
    assert not re.search(r"\d\.\d|\d%", " ".join(prose))
    assert re.findall(r"(?m)^\d\. ", prose[-1].split("## Exercises")[1]) == ["1. ", "2. "]


@pytest.mark.skipif(not COMMITTED.is_dir(), reason="an sdist holds no reports")
@pytest.mark.parametrize("name", LESSONS)
def test_the_committed_page_is_of_todays_source(name):
    page, source = (COMMITTED / name / "report.md").read_text(encoding="utf-8"), source_of(name)
    for _, text, _ in cells(source):
        assert text.removeprefix(f"# {title_of(source)}").strip() in page
    assert all((COMMITTED / name / link).is_file() for link in re.findall(r"\]\((figures/.*?)\)", page))


def test_a_cell_shows_its_prints_its_last_table_and_its_figures(tmp_path):
    source = tmp_path / "notebook.py"
    source.write_text(
        "# %% [markdown]\n# # Title\n#\n# Words\n\n"
        "# %%\nimport pandas as pd, matplotlib.pyplot as plt\nplt.subplots(num='Axes')\nprint('<one>')\n\n"
        "# %%\npd.DataFrame({'a': [2]}, index=['b'])\n"
    )
    page = run_notebook(source)
    assert [type(element) for element in page.elements] == [
        Markdown,
        Code,
        Paragraph,
        Figure,
        Code,
        TextTable,
    ]
    assert (page.title, page.images[0].name, page.elements[-1].rows) == ("Title", "Axes", [("b", 2)])
    assert "<p>&lt;one&gt;</p>" in page.html()


def test_rendering_writes_linked_pages(tmp_path):
    index = render_lessons(tmp_path, ["1"])
    assert re.findall(r'<a href="(.*?)"', index.read_text(encoding="utf-8")) == ["line/index.html"]
    assert (tmp_path / "line" / "index.html").read_text(encoding="utf-8").count("<img") == 5
    page = (tmp_path / "line" / "report.md").read_text(encoding="utf-8")
    assert float(re.search(r"The means differ by (\de\S+)", page)[1]) < 1e-12


def test_bad_requests_are_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="no lesson 'six'"):
        render_lessons(tmp_path, ["line", "six"])
    (tmp_path / "cost").mkdir()
    (tmp_path / "cost" / "report.md").write_text("my own notes")
    with pytest.raises(ValueError, match="would be lost"):
        render_lessons(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["cost", "report.md"]


def test_the_five_methods_print_one_answer():
    text, (answers,) = run("trajectory")
    assert len(answers) == 5
    assert all(row == answers["kalman"] for row in answers.values())
    assert f"900 are non-zero in the covariance and {3 * 30 - 2} in the precision" in text


def test_the_parameterisations_cost_what_the_prose_says():
    _, (_, costs) = run("cost")
    assert min(costs, key=lambda form: costs[form]["gradients for each ESS"]) == "auto"


def test_the_wrong_answers_are_caught_and_look_fine_to_r_hat():
    _, (funnel, summary) = run("wrong")
    for name in ("ADVI", "Langevin"):
        assert summary[name]["verdict"] == "fail"
        assert float(summary[name]["R-hat"]) < 1.01
    assert "pass" not in [row["verdict"] for row in funnel.values()]


def test_nuts_agrees_with_the_grid_where_the_gaussian_filters_do_not():
    text, (answers,) = run("nonlinear")
    miss, mcse = map(float, re.search(r"NUTS is (\S+) from .* error of (\d\.\d+)", text).groups())
    assert miss < 4.5 * mcse  # A false alarm once in 150,000 runs.
    evidence = {name: float(row["log evidence"]) for name, row in answers.items() if name != "NUTS"}
    assert max(evidence, key=evidence.get) == "grid"
