"""Renders lessons into a folder: a page for each, and a table of contents."""

import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from truepost.report.folder import require_replaceable, write_page
from truepost.report.page import Block, Code, Markdown, Page

LESSONS = ("line", "trajectory", "cost", "wrong", "nonlinear")

_INTRODUCTION = """Where a posterior has a closed form, it can be set beside what a sampler makes of it.
Every result on these pages was computed by the code above it."""
_SOURCES = """Each lesson is a Python file that Jupyter (with Jupytext) and VS Code open as a notebook.
To try the exercises, copy it from the folder that this prints:"""


def render_lessons(out_dir: str | os.PathLike[str], names: Iterable[str] | None = None) -> Path:
    """Runs the lessons, by name or number and by default all, and writes each as HTML and as Markdown.

    Returns the path of the table of contents, which lists every lesson that the folder now holds.
    """
    chosen = dict.fromkeys(map(_lesson, [names] if isinstance(names, str) else names or LESSONS))
    folder = require_replaceable(out_dir)
    for name in chosen:
        require_replaceable(folder / name)
    for name in chosen:
        # In a process of its own, a lesson leaves the caller's figures and Matplotlib backend alone.
        command = [sys.executable, "-P", "-m", "truepost.lessons.notebook", source_of(name), folder / name]
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise RuntimeError(f"the lesson {name!r} failed:\n{run.stderr[-4000:]}")
    present = tuple(name for name in LESSONS if (folder / name / "index.html").exists())
    where = Code('python -c "import truepost.lessons.course as c; print(*c.__path__)"', "sh")
    blocks: list[Block] = [Markdown(_INTRODUCTION), _Contents(present), Markdown(_SOURCES), where]
    return write_page(Page("Lessons on conjugacy against sampling", blocks), folder)


def source_of(name: str) -> Path:
    return Path(__file__).parent / "course" / f"lesson_{LESSONS.index(name) + 1}_{name}.py"


def title_of(source: Path) -> str:
    """The heading that opens the first cell."""
    return source.read_text(encoding="utf-8").splitlines()[1].removeprefix("# # ")


def _lesson(name: object) -> str:
    for number, lesson in enumerate(LESSONS, 1):
        if str(name) in (lesson, str(number)):
            return lesson
    raise ValueError(f"there is no lesson {name!r}; choose from {', '.join(LESSONS)}, or 1 to {len(LESSONS)}")


@dataclass(frozen=True)
class _Contents:
    names: tuple[str, ...]

    def html(self) -> str:
        return self._links("index.html").html()

    def markdown(self) -> str:
        return self._links("report.md").markdown()

    def _links(self, file: str) -> Markdown:
        return Markdown("\n".join(f"- [{title_of(source_of(name))}]({name}/{file})" for name in self.names))
