"""Writes a page into a folder, so that its files never disagree and no file of the user's is lost."""

import hashlib
import json
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from truepost.report.page import FIGURE_FOLDER, HTML_FILE, MARK, MARKDOWN_FILE, Page

JSON_FILE = "results.json"
_MARKS = {JSON_FILE: '"generator": "truepost"', MARKDOWN_FILE: MARK, HTML_FILE: MARK}
_STAGING_FOLDER = ".truepost-staging"
_FIGURE_LINK = re.compile(rf"\]\(({FIGURE_FOLDER}/[a-z0-9-]+\.png)\)")
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def require_replaceable(out_dir: str | os.PathLike[str]) -> Path:
    """Raises if a report there would overwrite what truepost did not write. Call it before long work."""
    folder = Path(out_dir).expanduser()
    for needed in (folder, folder / FIGURE_FOLDER):
        nearest = next(path for path in (needed, *needed.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(f"cannot write a report into {folder}: {nearest} is not a writable folder")
    for name, mark in _MARKS.items():
        if os.path.lexists(path := folder / name) and mark.encode() not in _beginning(path):
            raise ValueError(f"{path} was not written by truepost, and would be lost; choose another folder")
    return folder


def write_page(page: Page, out_dir: str | os.PathLike[str], data: Mapping[str, Any] | None = None) -> Path:
    """Writes index.html, report.md with its figures, and `data` as results.json. Returns the first's path."""
    from filelock import FileLock

    folder = require_replaceable(out_dir)
    page = page.with_image_paths(lambda path: os.path.lexists(folder / path) and not _is_ours(folder, path))
    contents = {}
    if data is not None:
        contents[JSON_FILE] = json.dumps({"generator": "truepost", **data}, allow_nan=False).encode()
    contents |= {image.path: _signed(image.png, image.path) for image in page.images}
    contents |= {MARKDOWN_FILE: page.markdown().encode(), HTML_FILE: page.html().encode()}
    # The lock lies elsewhere, so that the folder holds the report alone.
    key = _digest(os.fsencode(Path.home()) + os.fsencode(folder.resolve()))
    with FileLock(Path(tempfile.gettempdir(), f"truepost-{key[:16]}.lock")):
        _replace_report(folder, contents)
    return folder / HTML_FILE


def _replace_report(folder: Path, contents: dict[str, bytes]) -> None:
    """Both reports are on the disk before the folder changes, and after an error the old one goes back."""
    staging, earlier = folder / _STAGING_FOLDER, _files_of_report(folder)
    try:
        _stage(staging / "new", contents)
        _stage(staging / "old", {name: (folder / name).read_bytes() for name in earlier})
        try:
            _swap(folder, earlier, staging / "new", [*contents])
        except BaseException:
            _swap(folder, [*contents], staging / "old", earlier)
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap(folder: Path, outgoing: list[str], source: Path, incoming: list[str]) -> None:
    """Both lists run from results.json through the figures to the pages.

    Several files cannot be renamed at once. So the old pages go first, one rename replaces results.json,
    and the new pages come last: wherever a kill falls, all the files that are there are of one report.
    """
    for name in reversed(outgoing):
        if name != JSON_FILE or JSON_FILE not in incoming:
            (folder / name).unlink(missing_ok=True)
    for name in incoming:
        (folder / name).parent.mkdir(exist_ok=True)
        (source / name).replace(folder / name)


def _stage(folder: Path, contents: Mapping[str, bytes]) -> None:
    (folder / FIGURE_FOLDER).mkdir(parents=True, exist_ok=True)  # A killed writer leaves it behind.
    for name, content in contents.items():
        (folder / name).write_bytes(content)


def _files_of_report(folder: Path) -> list[str]:
    """Those of the report that is there, without any figure that the user has changed."""
    links: Iterable[str] = ()
    if (markdown := folder / MARKDOWN_FILE).exists():
        links = dict.fromkeys(_FIGURE_LINK.findall(markdown.read_text(encoding="utf-8", errors="replace")))
    elif (folder / _STAGING_FOLDER).exists():  # A writer was killed, and left figures with no page.
        links = [f"{FIGURE_FOLDER}/{path.name}" for path in (folder / FIGURE_FOLDER).glob("*.png")]
    names = [JSON_FILE, *(link for link in links if _is_ours(folder, link)), MARKDOWN_FILE, HTML_FILE]
    return [name for name in names if (folder / name).exists()]


def _signed(png: bytes, path: str) -> bytes:
    """With a text chunk that holds a digest of the image and its path, which an edit or a copy spoils."""
    chunk = b"tEXttruepost\0" + _digest(path.encode() + png).encode()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER_BYTES] + framed + png[_PNG_HEADER_BYTES:]


def _is_ours(folder: Path, path: str) -> bool:
    if (folder / path).is_symlink() or not (folder / path).is_file():
        return False
    content, chunk_bytes = (folder / path).read_bytes(), len(_signed(b"", path))
    return content == _signed(content[:_PNG_HEADER_BYTES] + content[_PNG_HEADER_BYTES + chunk_bytes :], path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _beginning(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(100)
