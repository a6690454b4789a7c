"""Runs a notebook in the percent format, and makes a page of its cells and of what they show.

A cell shows what it would in Jupyter: what it prints, a DataFrame on its last line, and its figures.
"""

import ast
import io
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import pyplot

from truepost.lessons.sources import title_of
from truepost.markup import Code, Element, Markdown, Paragraph, TextTable
from truepost.report.canvas import PANEL, image, style
from truepost.report.folder import write_page
from truepost.report.page import Figure, Page


def cells(source: Path) -> Iterator[tuple[bool, str, int]]:
    """Whether each cell is prose, its text, and the number of lines above it."""
    text = source.read_text(encoding="utf-8")
    for cell in re.finditer(r"^# %%( \[markdown\])?\n(.*?)(?=^# %%|\Z)", text, re.MULTILINE | re.DOTALL):
        body = re.sub(r"(?m)^# ?", "", cell[2]) if cell[1] else cell[2]
        yield bool(cell[1]), body.rstrip(), text.count("\n", 0, cell.start(2))


def run_notebook(source: Path) -> Page:
    title, namespace = title_of(source), {"__name__": "__main__"}
    elements: list[Element] = []
    with style():
        pyplot.switch_backend("agg")
        pyplot.rcParams["figure.figsize"] = PANEL
        for is_prose, text, lines_above in cells(source):
            if is_prose:
                elements.append(Markdown(text.removeprefix(f"# {title}")))
            else:
                tree = ast.increment_lineno(ast.parse(text), lines_above)
                elements += [Code(text, "python"), *_outputs(tree, str(source), namespace)]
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


if __name__ == "__main__":
    write_page(run_notebook(Path(sys.argv[1])), sys.argv[2])
