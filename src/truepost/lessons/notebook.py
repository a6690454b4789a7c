"""Writes a lesson as a Jupyter notebook, with its solutions folded, and never over a student's work."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from truepost.lessons.sources import Cell, cells
from truepost.markup import Folded, Markdown

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def write_notebook(source: Path, folder: Path) -> Path:
    """The notebook takes the folder's name, with a number where that file has been edited or run."""
    entries = [
        {"id": f"cell-{number}", **entry}
        for number, entry in enumerate(entry for cell in cells(source) for entry in _entries(cell))
    ]
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}, "truepost": _digest(entries)}
    notebook = {"cells": entries, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    paths = (folder / f"{folder.name}{f'-{n}' if n > 1 else ''}.ipynb" for n in itertools.count(1))
    path = next(path for path in paths if _is_replaceable(path))
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return path


def _entries(cell: Cell) -> Iterator[dict[str, Any]]:
    """A solution is prose and then code. An empty cell for the student's own answer comes before it."""
    if not cell.is_solution:
        yield _prose(cell.text) if cell.is_prose else _code(cell.text)
    elif cell.is_prose:
        yield _code("# Your answer")
        yield _prose(Folded("Solution", [Markdown(cell.text)]).markdown())
    else:
        # Jupyter shows the first line of a folded cell.
        text = f"# The solution's code\n{cell.text}"
        yield _code(text, tags=["solution"], jupyter={"source_hidden": True})


def _prose(text: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "metadata": {}, "source": text.splitlines(keepends=True)}


def _code(text: str, **metadata: Any) -> dict[str, Any]:
    return _prose(text) | {"cell_type": "code", "metadata": metadata, "execution_count": None, "outputs": []}


def _digest(entries: object) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()


def _is_replaceable(path: Path) -> bool:
    """Whether the name is free, or holds a notebook whose cells are as truepost wrote them."""
    if path.is_symlink():
        return False
    try:
        notebook = json.loads(path.read_bytes())
        return bool(notebook["metadata"]["truepost"] == _digest(notebook["cells"]))
    except (OSError, ValueError, LookupError, TypeError):
        return not path.exists()
