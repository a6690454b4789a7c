"""The text elements of a document. Each is written once, as Markdown, and markdown-it makes the HTML.

An element shows its text as it stands, whatever characters it holds. Only `Markdown` is parsed.
"""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# What a git host would read as emphasis, a link, a formula, a mention or a table's edge; then as a list.
_MARKUP = re.compile(r"[\\`*\[\]~$|#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+](?![\d.]))")


def printable(text: object) -> str:
    """One line, with control characters spelled out."""
    return "".join(c if c.isprintable() or c in "\xa0\u202f\u3000" else ascii(c)[1:-1] for c in str(text))


def escaped(text: object) -> str:
    """Markdown that renders as `text` itself."""
    inert = _LIST_MARKER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))
    return html.escape(inert, quote=False)


def renderer() -> "MarkdownIt":
    """CommonMark with tables, formulas between dollars and highlighted code. It lets no raw HTML through."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin

    markdown_it = MarkdownIt("js-default", {"highlight": _highlighted})
    # As on git hosts, "$5 and $6" is no formula.
    return markdown_it.use(
        dollarmath_plugin, allow_labels=False, allow_space=False, allow_digits=False, renderer=_mathml
    )


def _mathml(latex: str, options: dict[str, Any]) -> str:
    from xml.etree.ElementTree import tostring

    from latex2mathml.converter import convert_to_element

    # The converter knows aligned rows by another name, and would set \sim as a letter, with no space.
    latex = re.sub(r"\\sim(?![a-z])", r"\\thicksim", latex.replace("{aligned}", "{align*}"))
    # Nor does it leave a space between a function's name and a bare argument.
    latex = re.sub(r"\\(log|exp|sin|cos|tanh?) +(?![(\[_^]|\\left)", r"\\\1\\,", latex)
    math = convert_to_element(latex, display="block" if options["display_mode"] else "inline")
    # A stored result may hold any formula, and the converter's own text would let its tags and links through.
    for node in math.iter():
        node.text = node.text and html.unescape(node.text)
        node.attrib = {key: value for key, value in node.items() if key not in ("href", "style", "class")}
    for power in math.iter("msup"):
        if power[-1].text == "′":  # The glyph is raised already.
            power.tag = "mrow"
    return tostring(math, "unicode", short_empty_elements=False)


def _highlighted(code: str, language: str, _attributes: str) -> str:
    """Spans with Pygments' classes, which the page's style sheet colours. Empty for plain text."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    except ClassNotFound:
        return ""


class Element(ABC):
    @abstractmethod
    def markdown(self) -> str: ...

    @property
    def attributes(self) -> dict[str, str]:
        """Of the HTML element that holds this one, for the style sheet and for links."""
        return {}


@dataclass(frozen=True)
class Heading(Element):
    text: str
    level: int = 2

    def markdown(self) -> str:
        return f"{'#' * self.level} {escaped(self.text)}"

    @property
    def anchor(self) -> str:
        """The one that git hosts give it, so that a link works in both forms of a page."""
        return re.sub(r"[^\w -]", "", printable(self.text).strip().lower()).replace(" ", "-")

    @property
    def attributes(self) -> dict[str, str]:
        return {"id": self.anchor} if self.level == 2 else {}


@dataclass(frozen=True)
class Paragraph(Element):
    text: str

    def markdown(self) -> str:
        return escaped(self.text)


@dataclass(frozen=True)
class Markdown(Element):
    """The project's own prose, with emphasis, lists, links and LaTeX between dollars. Never users' text."""

    source: str

    def markdown(self) -> str:
        return self.source.strip()


@dataclass(frozen=True)
class Formula(Element):
    """LaTeX, on lines of its own or `inline`, as in a table's cell. Never users' text."""

    latex: str
    inline: bool = False

    def markdown(self) -> str:
        latex = printable(self.latex).replace("$", "").replace("<", r"\lt ").strip()
        return f"${latex}$" if self.inline else f"$$\n{latex}\n$$"

    @property
    def attributes(self) -> dict[str, str]:
        return {"class": "formula"}


@dataclass(frozen=True)
class Link(Element):
    text: str
    target: Heading

    def markdown(self) -> str:
        return f"[{escaped(self.text)}](#{self.target.anchor})"


@dataclass(frozen=True)
class Code(Element):
    text: str
    language: str = "text"

    def markdown(self) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.text))])
        return "\n".join([fence + self.language, *map(printable, self.text.strip("\n").split("\n")), fence])


@dataclass(frozen=True)
class Folded(Element):
    """Elements that the reader sees after a click on `summary`."""

    summary: str
    elements: Sequence[Element]

    def markdown(self) -> str:
        return self.around("\n\n".join(element.markdown() for element in self.elements))

    def around(self, content: str) -> str:
        """Markdown has no such element, so both forms of a page use HTML's."""
        summary = html.escape(printable(self.summary))
        return f"<details>\n<summary>{summary}</summary>\n\n{content}\n\n</details>"


@dataclass(frozen=True)
class TextTable(Element):
    """The first `text_columns` columns are set to the left, and the rest to the right, as numbers.

    A cell is text, a `Link` or an inline `Formula`.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1

    @classmethod
    def of_records(
        cls, records: Sequence[Mapping[str, object]], text_columns: Collection[str]
    ) -> "TextTable":
        """Without the columns that are empty throughout."""
        header = [name for name in records[0] if any(record[name] for record in records)]
        rows = [[record[name] for name in header] for record in records]
        return cls(header, rows, sum(name in text_columns for name in header))

    def markdown(self) -> str:
        head, *body = (
            [cell.markdown() if isinstance(cell, Element) else escaped(cell) for cell in cells]
            for cells in (self.header, *self.rows)
        )
        rule = ["---" if column < self.text_columns else "---:" for column in range(len(head))]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))

    def text(self) -> str:
        """In aligned columns, for a terminal."""
        cells = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        formats = [f"{'<' if i < self.text_columns else '>'}{width}" for i, width in enumerate(widths)]
        return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)

    @property
    def attributes(self) -> dict[str, str]:
        return {"class": "table"}


@dataclass(frozen=True)
class VerdictBox(Element):
    """A headline and its grounds, the findings as a list, and what the verdict covers."""

    verdict: str
    headline: str
    grounds: str
    findings: Sequence[tuple[str, str | None]] = ()  # each with any call that reproduces it
    coverage: Sequence[str] = ()
    details: Heading | None = None  # where the headline leads

    def markdown(self) -> str:
        text = f"{self.headline}."
        headline = escaped(text) if self.details is None else Link(text, self.details).markdown()
        items = (
            f"- {escaped(finding)}" + (f"\n{indent(Code(call).markdown(), '  ')}" if call else "")
            for finding, call in self.findings
        )
        parts = (
            f"**{headline}** {escaped(self.grounds)}",
            "\n".join(items),
            escaped(" ".join(self.coverage)),
        )
        return "\n".join(f"> {line}".rstrip() for line in "\n\n".join(filter(None, parts)).split("\n"))

    def text(self, head: str | None = None) -> str:
        """For a terminal. `head` takes the place of the headline and its grounds."""
        lines = [head or f"{self.headline}. {self.grounds}"]
        for finding, call in self.findings:
            lines += [f"  - {finding}", *([f"    {call}"] if call else [])]
        return "\n".join(map(printable, [*lines, *(f"  {sentence}" for sentence in self.coverage)]))

    @property
    def attributes(self) -> dict[str, str]:
        return {"class": self.verdict}
