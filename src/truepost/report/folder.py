"""Writes a page into a folder, so that earlier results stay whole and no file of the user's is lost."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truepost.report.page import FIGURE_FOLDER, MARK, Page, digest

_HTML, _MARKDOWN, _JSON = "index.html", "report.md", "results.json"
_JSON_MARK = '"generator": "truepost"'
_FIGURE_LINK = re.compile(rf"\]\(({FIGURE_FOLDER}/[a-z0-9-]+-([0-9a-f]{{10}})\.png)\)")


def require_replaceable(out_dir: str | os.PathLike[str]) -> Path:
    """Raises if a report there would overwrite what truepost did not write. Call it before long work."""
    folder = Path(out_dir).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"cannot write a report into {folder}: {nearest} is not a writable folder")
    for name, mark in ((_HTML, MARK), (_MARKDOWN, MARK), (_JSON, _JSON_MARK)):
        if (path := folder / name).exists() and mark.encode() not in _beginning(path):
            raise ValueError(f"{path} was not written by truepost, and would be lost; choose another folder")
    return folder


def write_page(page: Page, out_dir: str | os.PathLike[str], data: Mapping[str, Any] | None = None) -> Path:
    """Writes index.html, report.md with its figures, and `data` as results.json. Returns the first's path."""
    folder = require_replaceable(out_dir)
    texts = {_HTML: page.html(), _MARKDOWN: page.markdown()}
    if data is not None:
        texts[_JSON] = _dumps({"generator": "truepost", **data}) + "\n"
    contents = {image.path: image.png for image in page.images} | {n: t.encode() for n, t in texts.items()}
    earlier_figures = _figures_of(folder)

    _replace_all({folder / name: content for name, content in contents.items()})
    for figure in earlier_figures.difference(folder / name for name in contents):
        figure.unlink(missing_ok=True)
    return folder / _HTML


def _replace_all(contents: dict[Path, bytes]) -> None:
    """All or none: every file is on the disk before any moves in, and a failure puts the old ones back."""
    token = secrets.token_hex(4)
    new, old = (
        {path: path.with_name(f".{path.name}.{token}.{end}") for path in contents} for end in ("new", "old")
    )
    moved = []
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            new[path].write_bytes(content)
            if path.exists():
                shutil.copy2(path, old[path])
        for path in contents:
            moved.append(path)
            new[path].replace(path)
    except BaseException:
        for path in moved:
            if old[path].exists():
                old[path].replace(path)
            else:
                path.unlink(missing_ok=True)
        raise
    finally:
        for spare in (*new.values(), *old.values()):
            spare.unlink(missing_ok=True)


def _beginning(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(100)


def _figures_of(folder: Path) -> set[Path]:
    """The figures that the folder's report links to, if they are still as they were written."""
    if not (folder / _MARKDOWN).exists():
        return set()
    links = _FIGURE_LINK.findall((folder / _MARKDOWN).read_text(encoding="utf-8", errors="replace"))
    named = {folder / link: content_digest for link, content_digest in links}
    return {path for path in named if path.is_file() and digest(path.read_bytes()) == named[path]}


def _dumps(value: Any, indent: str = "") -> str:
    """Strict JSON, with a line for each key and each array of numbers."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        lines = (f"{inner}{json.dumps(str(key))}: {_dumps(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _dumps(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False, separators=(",", ":"))
