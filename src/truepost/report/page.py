"""A page of text and figures: one Markdown document, and the self-contained HTML that it renders to."""

import base64
import html
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from truepost.markup import Element, Folded, Heading, escaped, printable, renderer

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
        return [*_images(self.elements)]

    def with_image_paths(self, is_taken: Callable[[str], bool] = lambda _: False) -> "Page":
        """Each image gets a path from its name, with a number where that path is taken."""
        used: set[str] = set()

        def placed(image: Image) -> Image:
            stem = re.sub(r"[^a-z0-9]+", "-", image.name.lower()).strip("-")[:70] or "figure"
            paths = (f"{FIGURE_FOLDER}/{stem}{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
            used.add(path := next(path for path in paths if path not in used and not is_taken(path)))
            return replace(image, path=path)

        def with_paths(element: Element) -> Element:
            if isinstance(element, Folded):
                return replace(element, elements=[*map(with_paths, element.elements)])
            if isinstance(element, Figure):
                return replace(element, images=[*map(placed, element.images)])
            return element

        return Page(self.title, [*map(with_paths, self.elements)])

    def markdown(self) -> str:
        parts = (element.markdown() for element in (Heading(self.title, 1), *self.elements))
        return "\n\n".join([MARK, *parts]) + "\n"

    def html(self) -> str:
        """One file that needs no other. Its links lead to the HTML form of other pages."""
        page, markdown_it = self.with_image_paths(), renderer()
        markdown_it.add_render_rule("image", _embedded_image)
        markdown_it.add_render_rule("link_open", _html_link)
        images = {image.path: image for image in page.images}

        def rendered(element: Element) -> str:
            if isinstance(element, Folded):
                return element.around("".join(map(rendered, element.elements))) + "\n"
            attributes = "".join(f' {key}="{html.escape(v)}"' for key, v in element.attributes.items())
            content = markdown_it.render(element.markdown(), {"images": images})
            return f"<div{attributes}>\n{content}</div>\n" if attributes else content

        body = "".join(map(rendered, (Heading(self.title, 1), *page.elements)))
        style = files("truepost.report").joinpath("page.css").read_text(encoding="utf-8")
        return (
            f'<!DOCTYPE html>\n{MARK}\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<link rel="icon" href="data:,">\n<title>{html.escape(printable(self.title))}</title>\n'
            f"<style>\n{style}</style>\n</head>\n<body>\n<main>\n{body}</main>\n</body>\n</html>\n"
        )


def _images(elements: Sequence[Element]) -> Iterator[Image]:
    for element in elements:
        if isinstance(element, Folded):
            yield from _images(element.elements)
        elif isinstance(element, Figure):
            yield from element.images


def _embedded_image(_renderer: Any, tokens: Sequence[Any], index: int, _options: Any, env: Any) -> str:
    image = env["images"][tokens[index].attrs["src"]]
    name, data = html.escape(printable(image.name)), base64.b64encode(image.png).decode()
    return f'<img width="{image.width}" alt="{name}" src="data:image/png;base64,{data}">'


def _html_link(_renderer: Any, tokens: Sequence[Any], index: int, *_: Any) -> str:
    target = tokens[index].attrs["href"].replace(f"/{MARKDOWN_FILE}", f"/{HTML_FILE}")
    return f'<a href="{html.escape(target)}">'
