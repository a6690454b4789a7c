import re
import symtable
from pathlib import Path

import nbformat
import pytest

from truepost.lessons import LESSONS, render_lessons
from truepost.lessons.notebook import write_notebook
from truepost.lessons.page import run_lesson
from truepost.lessons.sources import cells, source_of, title_of
from truepost.markup import Code, Folded, Markdown, Paragraph, TextTable
from truepost.report.page import Figure

COMMITTED = Path(__file__).resolve().parents[2] / "reports" / "lessons"
SMALL_LESSON = """# %% [markdown]
# # Title
#
# Words

# %%
import pandas as pd, matplotlib.pyplot as plt
plt.subplots(num='Axes')
print('<one>')

# %% [markdown] tags=["solution"]
# Because

# %% tags=["solution"]
pd.DataFrame({'a': [2]}, index=['b'])
"""


@pytest.fixture
def small_lesson(tmp_path):
    (source := tmp_path / "lesson.py").write_text(SMALL_LESSON)
    return source


@pytest.mark.parametrize("name", LESSONS)
def test_prose_states_no_measured_number(name):
    prose = " ".join(cell.text for cell in cells(source_of(name)) if cell.is_prose)
    without_code = re.sub(r"`.*?`", "", prose)
    assert set(re.findall(r"\d+\.\d+|\d+%", without_code)) <= {"1.01"}  # the usual limit for R-hat


@pytest.mark.parametrize("name", LESSONS)
def test_each_exercise_has_a_solution_in_prose_and_code(name):
    def kind(cell):
        if cell.is_solution:
            return "p" if cell.is_prose else "c"
        return "E" if "### Exercise " in cell.text else "-"

    assert re.fullmatch(r"-+(E-?pc){2,}", "".join(map(kind, cells(source_of(name)))))


@pytest.mark.parametrize("name", LESSONS)
def test_no_solution_needs_another(name):
    changed = set()
    for cell in cells(source_of(name)):
        if cell.is_solution and not cell.is_prose:
            scope = symtable.symtable(cell.text, name, "exec")
            own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_assigned()}
            inner = (symbol for child in scope.get_children() for symbol in child.get_symbols())
            used = {symbol.get_name() for symbol in (*scope.get_symbols(), *inner) if symbol.is_global()}
            assert not (used - own) & changed
            changed |= own


@pytest.mark.skipif(not COMMITTED.is_dir(), reason="an sdist holds no reports")
@pytest.mark.parametrize("name", LESSONS)
def test_the_committed_page_is_of_todays_source_and_links_only_to_its_figures(name):
    page, source = (COMMITTED / name / "report.md").read_text(encoding="utf-8"), source_of(name)
    for cell in cells(source):
        assert cell.text.removeprefix(f"# {title_of(source)}").strip() in page
    figures = {f"figures/{path.name}" for path in (COMMITTED / name / "figures").iterdir()}
    assert set(re.findall(r"\]\((.*?)\)", re.sub(r"(?s)```.*?```", "", page))) == figures


def test_a_cell_shows_its_prints_its_figures_and_its_last_table_and_a_solution_is_folded(small_lesson):
    page = run_lesson(small_lesson, {})
    solution = page.elements[-1].elements
    assert [type(element) for element in page.elements] == [Markdown, Code, Paragraph, Figure, Folded]
    assert [type(element) for element in solution] == [Markdown, Code, TextTable]
    assert (page.title, page.images[0].name, solution[-1].rows) == ("Title", "Axes", [("b", 2)])
    assert "<p>&lt;one&gt;</p>" in page.html()


@pytest.mark.filterwarnings("error")  # nbformat mends some faults, with a warning
@pytest.mark.parametrize("name", LESSONS)
def test_the_notebook_is_valid_and_holds_the_lesson_with_its_solutions_folded(name, tmp_path):
    notebook = nbformat.read(write_notebook(source_of(name), tmp_path), as_version=nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    written = [entry for entry in notebook.cells if entry.source != "# Your answer"]
    for cell, entry in zip(cells(source_of(name)), written, strict=True):
        assert cell.text in entry.source
        assert entry.cell_type == ("markdown" if cell.is_prose else "code")
        is_hidden = entry.metadata.get("jupyter") == {"source_hidden": True}
        assert (entry.source.startswith("<details>") if cell.is_prose else is_hidden) == cell.is_solution


def test_a_students_work_is_never_overwritten(small_lesson, tmp_path):
    folder = tmp_path / "line"
    first = write_notebook(small_lesson, folder)
    nbformat.write(notebook := nbformat.read(first, 4), first)  # as Jupyter saves it, unchanged
    small_lesson.write_text(SMALL_LESSON.replace("Words", "Newer words"))
    assert write_notebook(small_lesson, folder) == first == folder / "line.ipynb"
    assert "Newer words" in first.read_text(encoding="utf-8")

    notebook.cells[2].source = "my_answer = 42"
    nbformat.write(notebook, first)
    (folder / "line-2.ipynb").write_bytes(b"\xff no notebook")
    (folder / "line-3.ipynb").mkdir()
    kept = first.read_bytes()
    assert write_notebook(small_lesson, folder) == folder / "line-4.ipynb"
    assert (first.read_bytes(), (folder / "line-2.ipynb").read_bytes()) == (kept, b"\xff no notebook")


def test_rendering_writes_linked_pages_and_notebooks(tmp_path):
    def links(page):
        return re.findall(r'<a href="(.*?)"', page.read_text(encoding="utf-8"))

    assert links(render_lessons(tmp_path, ["1"])) == ["line/index.html"]
    page = tmp_path / "line" / "index.html"
    assert links(page) == ["../index.html", "line.ipynb"]
    assert all((page.parent / link).is_file() for link in links(page))
    html = page.read_text(encoding="utf-8")
    assert (html.count("<img"), html.count("<details>"), "<math" in html, "$" in html) == (5, 2, True, False)


def test_bad_requests_are_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="no lesson 'six'"):
        render_lessons(tmp_path, ["line", "six"])
    (tmp_path / "cost").mkdir()
    (tmp_path / "cost" / "report.md").write_text("my own notes")
    with pytest.raises(ValueError, match="would be lost"):
        render_lessons(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["cost", "report.md"]
