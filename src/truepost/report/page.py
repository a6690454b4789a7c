"""A page of text and figures: one Markdown document, and the self-contained HTML that it renders to."""

import base64
import html
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from truepost.markup import Element, Heading, escaped, printable, renderer

HTML_FILE, MARKDOWN_FILE, FIGURE_FOLDER = "index.html", "report.md", "figures"
# Tells a file of ours, which a new report may replace, from the user's own.
MARK = "<!-- Written by truepost -->"


@dataclass(frozen=True)
class Image:
    """A PNG, and the width in CSS pixels at which its text has the page's size."""

    name: str
    png: bytes
    width: int
    path: str = ""  # given by the page


@dataclass(frozen=True)
class Figure(Element):
    """Images that stand side by side on a wide screen, and one below another on a phone."""

    images: Sequence[Image]
    caption: str = ""

    def markdown(self) -> str:
        images = "\n".join(f"![{escaped(image.name)}]({image.path})" for image in self.images)
        return images + (self.caption and f"\n\n*{escaped(self.caption)}*")

    @property
    def attributes(self) -> dict[str, str]:
        return {"class": "figure", "style": f"--width: {sum(image.width for image in self.images)}px"}


@dataclass(frozen=True)
class Page:
    title: str
    elements: Sequence[Element]

    @property
    def images(self) -> list[Image]:
        return [image for figure in self.elements if isinstance(figure, Figure) for image in figure.images]

    def with_image_paths(self, is_taken: Callable[[str], bool] = lambda _: False) -> "Page":
        """Each image gets a path from its name, with a number where that path is taken."""
        used: set[str] = set()

        def placed(image: Image) -> Image:
            stem = re.sub(r"[^a-z0-9]+", "-", image.name.lower()).strip("-")[:70] or "figure"
            paths = (f"{FIGURE_FOLDER}/{stem}{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
            used.add(path := next(path for path in paths if path not in used and not is_taken(path)))
            return replace(image, path=path)

        elements = [
            replace(element, images=[*map(placed, element.images)])
            if isinstance(element, Figure)
            else element
            for element in self.elements
        ]
        return Page(self.title, elements)

    def markdown(self) -> str:
        parts = (element.markdown() for element in (Heading(self.title, 1), *self.elements))
        return "\n\n".join([MARK, *parts]) + "\n"

    def html(self) -> str:
        """One file that needs no other. Its links lead to the HTML form of other pages."""
        page, markdown_it = self.with_image_paths(), renderer()
        markdown_it.add_render_rule("image", _embedded_image)
        markdown_it.add_render_rule("link_open", _html_link)
        images = {image.path: image for image in page.images}
        body = ""
        for element in (Heading(self.title, 1), *page.elements):
            attributes = "".join(f' {key}="{html.escape(v)}"' for key, v in element.attributes.items())
            rendered = markdown_it.render(element.markdown(), {"images": images})
            body += f"<div{attributes}>\n{rendered}</div>\n" if attributes else rendered
        style = files("truepost.report").joinpath("page.css").read_text(encoding="utf-8")
        return (
            f'<!DOCTYPE html>\n{MARK}\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<link rel="icon" href="data:,">\n<title>{html.escape(printable(self.title))}</title>\n'
            f"<style>\n{style}</style>\n</head>\n<body>\n<main>\n{body}</main>\n</body>\n</html>\n"
        )


def _embedded_image(_renderer: Any, tokens: Sequence[Any], index: int, _options: Any, env: Any) -> str:
    image = env["images"][tokens[index].attrs["src"]]
    name, data = html.escape(printable(image.name)), base64.b64encode(image.png).decode()
    return f'<img width="{image.width}" alt="{name}" src="data:image/png;base64,{data}">'


def _html_link(_renderer: Any, tokens: Sequence[Any], index: int, *_: Any) -> str:
    target = tokens[index].attrs["href"].replace(f"/{MARKDOWN_FILE}", f"/{HTML_FILE}")
    return f'<a href="{html.escape(target)}">'
