"""Runs a lesson, and makes a page of its cells and of what they show, with the solutions folded away.

A cell shows what it would in Jupyter: what it prints, a DataFrame on its last line, and its figures.
"""

import ast
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import pyplot

from truepost.lessons.sources import Cell, cells, title_of
from truepost.markup import Code, Element, Folded, Markdown, Paragraph, TextTable
from truepost.report.canvas import PANEL, image, style
from truepost.report.folder import write_page
from truepost.report.page import MARKDOWN_FILE, Figure, Page


def run_lesson(source: Path, namespace: dict[str, Any]) -> Page:
    """Runs the cells in `namespace`, which is left with their variables."""
    title = title_of(source)
    namespace["__name__"] = "__main__"

    def shown(cell: Cell) -> list[Element]:
        if cell.is_prose:
            return [Markdown(cell.text.removeprefix(f"# {title}"))]
        tree = ast.increment_lineno(ast.parse(cell.text), cell.lines_above)
        return [Code(cell.text, "python"), *_outputs(tree, str(source), namespace)]

    elements: list[Element] = []
    with style():
        pyplot.switch_backend("agg")
        pyplot.rcParams["figure.figsize"] = PANEL
        for is_solution, group in groupby(cells(source), lambda cell: cell.is_solution):
            part = [element for cell in group for element in shown(cell)]
            elements += [Folded("Solution", part)] if is_solution else part
    return Page(title, elements)


def _outputs(cell: ast.Module, file: str, namespace: dict[str, Any]) -> Iterator[Element]:
    *body, last = cell.body
    value = None
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(body, []), file, "exec"), namespace)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), file, "eval"), namespace)
        else:
            exec(compile(ast.Module([last], []), file, "exec"), namespace)
    yield from map(Paragraph, printed.getvalue().splitlines())
    if isinstance(value, pd.DataFrame):
        yield TextTable(["", *value.columns], list(value.itertuples()))
    if figures := [pyplot.figure(number) for number in pyplot.get_fignums()]:
        yield Figure([image(str(figure.get_label()), figure) for figure in figures])
        pyplot.close("all")


@dataclass(frozen=True)
class _PageWithNotebook(Page):
    """Only the HTML links to the notebook, since the Markdown is often published without it."""

    notebook: str

    def with_image_paths(self, is_taken: Callable[[str], bool] = lambda _: False) -> Page:
        return replace(self, elements=super().with_image_paths(is_taken).elements)

    def html(self) -> str:
        links = Markdown(f"[All lessons](../{MARKDOWN_FILE}) · [This lesson as a notebook]({self.notebook})")
        return Page(self.title, [links, *self.elements]).html()


if __name__ == "__main__":
    page, notebook = run_lesson(Path(sys.argv[1]), {}), Path(sys.argv[2])
    write_page(_PageWithNotebook(page.title, page.elements, notebook.name), notebook.parent)
