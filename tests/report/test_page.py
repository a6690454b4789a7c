from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from truepost.report.page import Code, Heading, Outcome, Paragraph, Table, printable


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


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(MARKUP) | st.characters(), min_size=1, max_size=6).map("".join).filter(str.strip)
)
def test_users_text_stays_text_in_html_and_in_markdown(text):
    renderer = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for make in (Heading, Paragraph, lambda t: Table(["a"], [[t]]), lambda t: Outcome(t, "pass", t, [t])):
        for render in (lambda block: block.html(), lambda block: renderer.render(block.markdown())):
            parsed = Parsed(render(make(text)))
            assert parsed.tags == Parsed(render(make("plain"))).tags
            assert printable(text).strip() in parsed.text
    assert Parsed(renderer.render(Code(text).markdown())).tags == ["pre", "code"]


def test_plain_words_and_numbers_stay_readable_in_markdown():
    assert Paragraph("-0.5 of noise_sd, at 10%.").markdown() == "-0.5 of noise_sd, at 10%."
