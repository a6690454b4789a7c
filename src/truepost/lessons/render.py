"""Renders lessons into a folder: a page and a notebook for each, and a table of contents."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from truepost.lessons.notebook import write_notebook
from truepost.lessons.sources import LESSONS, lesson_named, source_of, title_of
from truepost.markup import Markdown
from truepost.report.folder import require_replaceable, write_page
from truepost.report.page import HTML_FILE, MARKDOWN_FILE, Page

_INTRODUCTION = """Where a posterior has a closed form, it can be set beside what a sampler makes of it.
Every result on these pages was computed by the code above it. Each lesson ends with exercises, whose
solutions are folded away."""
_NOTEBOOKS = """`truepost lessons` writes each lesson as a Jupyter notebook too, beside its page. Run it in an
environment that has truepost, and change its `seed` to see which results are luck."""


def render_lessons(out_dir: str | os.PathLike[str], names: Iterable[str] | None = None) -> Path:
    """Runs lessons, and writes each as HTML, Markdown and a notebook into its own folder below `out_dir`.

    `names` holds their names or numbers; by default all are run. A notebook that has been edited or run is
    kept, and the new one gets a number.
    Returns the path of the table of contents, which lists every lesson that the folder now holds.
    """
    chosen = dict.fromkeys(map(lesson_named, [names] if isinstance(names, str) else names or LESSONS))
    folder = require_replaceable(out_dir)
    for name in chosen:
        require_replaceable(folder / name)
    notebooks = {name: write_notebook(source_of(name), folder / name) for name in chosen}
    for name, notebook in notebooks.items():
        # In a process of its own, a lesson leaves the caller's figures and Matplotlib backend alone.
        command = [sys.executable, "-P", "-m", "truepost.lessons.page", str(source_of(name)), str(notebook)]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise RuntimeError(f"the lesson {name!r} failed:\n{run.stderr[-4000:]}")
    present = [name for name in LESSONS if (folder / name / HTML_FILE).exists()]
    contents = "\n".join(f"- [{title_of(source_of(name))}]({name}/{MARKDOWN_FILE})" for name in present)
    elements = [Markdown(_INTRODUCTION), Markdown(contents), Markdown(_NOTEBOOKS)]
    return write_page(Page("Lessons on conjugacy against sampling", elements), folder)
