"""A page as a list of blocks, each of which renders as HTML and as Markdown.

Text in a block is shown as it stands, whatever characters it holds. Only `Markdown` is parsed.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Protocol

# Tells a file of ours, which a new report may replace, from the user's own.
MARK = "<!-- Written by truepost -->"
FIGURE_FOLDER = "figures"

# What a git host would read as emphasis, a link, a formula, a mention or a table's edge; then as a list.
_MARKUP = re.compile(r"[\\`*\[\]~$|#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+](?![\d.]))")


def printable(text: object) -> str:
    """One line, with control characters spelled out."""
    return "".join(c if c.isprintable() or c in "\xa0\u202f\u3000" else ascii(c)[1:-1] for c in str(text))


def html_text(text: object) -> str:
    return escape(printable(text))


def markdown_text(text: object) -> str:
    escaped = _LIST_MARKER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))
    return escape(escaped, quote=False)


class Block(Protocol):
    def html(self) -> str: ...
    def markdown(self) -> str: ...


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2
    anchor: str = ""

    def html(self) -> str:
        anchor = f' id="{escape(self.anchor)}"' if self.anchor else ""
        return f"<h{self.level}{anchor}>{html_text(self.text)}</h{self.level}>"

    def markdown(self) -> str:
        return f"{'#' * self.level} {markdown_text(self.text)}"


@dataclass(frozen=True)
class Paragraph:
    text: str

    def html(self) -> str:
        return f"<p>{html_text(self.text)}</p>"

    def markdown(self) -> str:
        return markdown_text(self.text)


@dataclass(frozen=True)
class Markdown:
    """The project's own prose, with emphasis, lists and links. Never users' text."""

    source: str

    def html(self) -> str:
        from markdown_it import MarkdownIt

        return str(MarkdownIt("js-default").render(self.source))

    def markdown(self) -> str:
        return self.source.strip()


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"

    def html(self) -> str:
        return f"<pre><code>{escape(self._shown)}</code></pre>"

    def markdown(self) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.text))])
        return f"{fence}{self.language}\n{self._shown}\n{fence}"

    @property
    def _shown(self) -> str:
        return "\n".join(map(printable, self.text.strip("\n").split("\n")))


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are set to the left, and the rest to the right, as numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1

    def html(self) -> str:
        def row(tag: str, cells: Sequence[object]) -> str:
            starts = [tag] * self.text_columns + [f'{tag} class="number"'] * len(cells)
            return "".join(f"<{s}>{html_text(c)}</{tag}>" for s, c in zip(starts, cells, strict=False))

        body = "".join(f"<tr>{row('td', cells)}</tr>\n" for cells in self.rows)
        head = f"<thead><tr>{row('th', self.header)}</tr></thead>"
        return f'<div class="table"><table>{head}\n<tbody>{body}</tbody></table></div>'

    def markdown(self) -> str:
        head, *body = ([markdown_text(cell) for cell in cells] for cells in (self.header, *self.rows))
        rule = ["---" if column < self.text_columns else "---:" for column in range(len(head))]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))


@dataclass(frozen=True)
class Outcome:
    """A verdict on something named, a sentence about it, and points below. `anchor` links to a heading."""

    name: str
    verdict: str
    sentence: str
    points: Sequence[str] = ()
    anchor: str = ""

    def html(self) -> str:
        name = (
            f'<a href="#{escape(self.anchor)}">{html_text(self.name)}</a>'
            if self.anchor
            else html_text(self.name)
        )
        lead = f"<strong>{name}: {html_text(self.verdict)}.</strong> {html_text(self.sentence)}"
        points = "".join(f"<li>{html_text(point)}</li>" for point in self.points)
        listed = points and f"<ul>{points}</ul>"
        return f'<div class="outcome {escape(self.verdict)}"><p>{lead}</p>{listed}</div>'

    def markdown(self) -> str:
        lead = (
            f"**{markdown_text(self.name)}: {markdown_text(self.verdict)}.** {markdown_text(self.sentence)}"
        )
        return (
            lead + "\n" * bool(self.points) + "".join(f"\n- {markdown_text(point)}" for point in self.points)
        )


@dataclass(frozen=True)
class Image:
    """A PNG, and the width in CSS pixels at which its text has the page's size."""

    name: str
    png: bytes
    width: int

    @property
    def path(self) -> str:
        """Named by its content, so that writing it changes no earlier report."""
        words = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")[:60] or "figure"
        return f"{FIGURE_FOLDER}/{words}-{digest(self.png)}.png"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


@dataclass(frozen=True)
class Figure:
    """Images that stand side by side on a wide screen, and one below another on a phone."""

    images: Sequence[Image]
    caption: str = ""

    def html(self) -> str:
        images = "".join(
            f'<img width="{image.width}" alt="{html_text(image.name)}" '
            f'src="data:image/png;base64,{base64.b64encode(image.png).decode()}">'
            for image in self.images
        )
        caption = self.caption and f"<figcaption>{html_text(self.caption)}</figcaption>"
        width = sum(image.width for image in self.images)
        return f'<figure style="--width: {width}px"><div>{images}</div>{caption}</figure>'

    def markdown(self) -> str:
        images = "\n".join(f"![{markdown_text(image.name)}]({image.path})" for image in self.images)
        return images + (self.caption and f"\n\n*{markdown_text(self.caption)}*")


@dataclass(frozen=True)
class Page:
    title: str
    blocks: Sequence[Block]

    @property
    def images(self) -> list[Image]:
        return [image for block in self.blocks if isinstance(block, Figure) for image in block.images]

    def html(self) -> str:
        """One file that needs no other."""
        style = files("truepost.report").joinpath("page.css").read_text(encoding="utf-8")
        body = "\n".join(block.html() for block in (Heading(self.title, 1), *self.blocks))
        return (
            f'<!DOCTYPE html>\n{MARK}\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<link rel="icon" href="data:,">\n<title>{html_text(self.title)}</title>\n'
            f"<style>\n{style}</style>\n</head>\n<body>\n<main>\n{body}\n</main>\n</body>\n</html>\n"
        )

    def markdown(self) -> str:
        return (
            "\n\n".join([MARK, *(block.markdown() for block in (Heading(self.title, 1), *self.blocks))])
            + "\n"
        )
