from pathlib import Path

import pytest

from truepost.report.folder import write_page
from truepost.report.page import Figure, Image, Page


def write(folder, words):
    return write_page(
        Page(words, [Figure([Image("../plot", words.encode(), 100)])]), folder, {"words": words}
    )


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    write(tmp_path / "a", "old")
    own = {Path("notes.txt"): b"mine", Path("figures/plot-0123456789.png"): b"mine too"}
    for path, content in own.items():
        (tmp_path / "a" / path).write_bytes(content)
    write(tmp_path / "a", "new")
    write(tmp_path / "b", "new")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") | own


def test_a_figure_that_the_user_changed_is_kept(tmp_path):
    write(tmp_path, "old")
    (figure,) = (tmp_path / "figures").iterdir()
    figure.write_bytes(b"annotated")
    write(tmp_path, "new")
    assert figure.read_bytes() == b"annotated"


@pytest.mark.parametrize("name", ["index.html", "report.md", "results.json"])
def test_the_users_own_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match="not written by truepost"):
        write(tmp_path, "new")
    with pytest.raises(ValueError, match="not a writable folder"):
        write(tmp_path / name / "below", "new")
    assert contents(tmp_path) == {Path(name): b"mine"}


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
@pytest.mark.parametrize("done", range(4))
def test_an_interruption_leaves_the_earlier_report_whole(tmp_path, monkeypatch, step, done):
    write(tmp_path, "old")
    before, original, calls = contents(tmp_path), getattr(Path, step), []

    def interrupted(path, argument):
        calls.append(path)
        if len(calls) == done + 1:
            raise KeyboardInterrupt
        return original(path, argument)

    monkeypatch.setattr(Path, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "new")
    assert contents(tmp_path) == before
