from functools import cache
from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from truepost.markup import (
    Code,
    Folded,
    Formula,
    Heading,
    Link,
    Markdown,
    Paragraph,
    TextTable,
    VerdictBox,
    printable,
)
from truepost.report.page import Figure, Image, Page


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


MARKUP = [*"\\`*_[]()<>&|~$#!-+=:@ \n\t.1a", "<b>", "&amp;", "```", "---", "1. ", "[a](b)", "http://a.b"]
MARKUP += ["$a$", "$$", "\\$"]


GIT_HOST = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(dollarmath_plugin)


@cache
def both_forms(text):
    elements = [
        Heading(text),
        Paragraph(text),
        TextTable(["a", "b"], [[text, Link(text, Heading(f"1. {text}"))]]),
        VerdictBox("pass", text, text, [(text, printable(text)), (text, None)], [text]),
        VerdictBox("pass", text, "", details=Heading(f"1. {text}")),
        Figure([Image(text, b"", 1)], text),
        Folded(text, [Paragraph(text)]),
    ]
    page = Page(text, elements).with_image_paths()
    return Parsed(page.html()), Parsed(GIT_HOST.render(page.markdown()))


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(MARKUP) | st.characters(), min_size=1, max_size=6).map("".join).filter(str.strip)
)
def test_users_text_stays_text_in_html_and_in_markdown(text):
    for parsed, plain in zip(both_forms(text), both_forms("plain"), strict=True):
        assert parsed.tags == plain.tags
        assert parsed.text.count(printable(text).strip()) >= plain.text.count("plain")
    assert Parsed(GIT_HOST.render(Code(text).markdown())).tags == ["pre", "code"]


def test_plain_words_and_numbers_stay_readable_in_markdown():
    assert Paragraph("-0.5 of noise_sd, at 10%.").markdown() == "-0.5 of noise_sd, at 10%."


def test_formulas_become_mathml_in_the_page_and_stay_latex_in_markdown():
    source = "If $a < b$, for $5 or $6:\n\n$$\n\\begin{aligned} x &= \\frac{a}{b} \\end{aligned}\n$$"
    page = Page("t", [Markdown(source)])
    parsed = Parsed(page.html())
    assert parsed.tags.count("math") == 2
    assert {"mfrac", "mtable"} <= set(parsed.tags)
    assert "a<b, for $5 or $6:" in parsed.text
    assert source in page.markdown()


def test_functions_and_primes_are_set_as_latex_sets_them():
    tags = Parsed(Page("t", [Markdown(r"$\log p(x') + \exp (x^2)$")]).html()).tags
    assert (tags.count("mspace"), tags.count("msup")) == (1, 1)


def test_code_is_highlighted_and_keeps_its_text():
    code = 'if a < b:\n    print("</pre>$x$")'
    html = Page("t", [Code(code, "python"), Code(code, "no-such-language")]).html()
    assert html.count('<span class="k">if</span>') == 1
    assert Parsed(html).text.count(code) == 2


def test_a_folded_element_holds_tables_and_figures_in_both_forms():
    inner = [TextTable(["a"], [[1]]), Figure([Image("plot", b"png", 1)])]
    page = Page("t", [Folded("Solution", inner)]).with_image_paths()
    assert [image.path for image in page.images] == ["figures/plot.png"]
    for html in (page.html(), MarkdownIt("commonmark").enable("table").render(page.markdown())):
        inside = Parsed(html[html.index("<details>") : html.index("</details>")])
        assert {"summary", "table", "img"} <= set(inside.tags)


def test_a_formula_from_a_file_brings_no_tag_or_link_into_the_page():
    latex = r"\text{&#60;script&#62;<b>} \href{https://a.b}{x} $$ ![a](b)"
    for page in (Page("t", [Formula(latex)]), Page("t", [TextTable(["a"], [[Formula(latex, inline=True)]])])):
        assert not {"script", "b", "img", "a"} & set(Parsed(page.html()).tags)
        assert "a.b" not in page.html()
