import io
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import PIL.Image
import pytest

from truepost.report.folder import write_page
from truepost.report.page import Figure, Image, Page


def write(folder, words):
    """One figure has the same name in every report, and one has a name of its own."""
    png = io.BytesIO()
    PIL.Image.frombytes("L", (len(words), 1), words.encode()).save(png, "png")
    figure = Figure([Image(name, png.getvalue(), 100) for name in ("../plot", words)])
    return write_page(Page(words, [figure]), folder, {"words": words})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    write(tmp_path / "a", "old")
    own = {Path("notes.txt"): b"mine", Path("figures/mine.png"): b"mine too"}
    for path, content in own.items():
        (tmp_path / "a" / path).write_bytes(content)
    write(tmp_path / "a", "new")
    write(tmp_path / "b", "new")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") | own


def test_figures_have_stable_names_and_are_sound_images(tmp_path):
    write(tmp_path, "Plot")
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == ["plot-2.png", "plot.png"]
    with PIL.Image.open(tmp_path / "figures/plot.png") as image:
        assert image.tobytes() == b"Plot"


def test_figures_that_the_user_changed_or_copied_are_kept(tmp_path):
    write(tmp_path, "old")
    shutil.copy(tmp_path / "figures/old.png", tmp_path / "figures/new.png")
    for name in ("plot", "old"):
        with (tmp_path / f"figures/{name}.png").open("ab") as file:
            file.write(b"annotated")
    own = contents(tmp_path / "figures")
    write(tmp_path, "new")
    assert own.items() <= contents(tmp_path / "figures").items()
    assert "(figures/plot-2.png)\n![new](figures/new-2.png)" in (tmp_path / "report.md").read_text()


def test_a_page_with_no_data_leaves_no_earlier_data_beside_it(tmp_path):
    write(tmp_path, "old")
    write_page(Page("new", []), tmp_path)
    assert set(contents(tmp_path)) == {Path("index.html"), Path("report.md")}


def test_a_kill_at_any_moment_leaves_the_files_of_one_report(tmp_path, monkeypatch):
    for words in ("old", "new"):
        write(tmp_path / words, words)
    write(tmp_path / "live", "old")
    whole, numbers = [contents(tmp_path / words) for words in ("old", "new")], itertools.count()

    def copying_first(change):
        """A kill leaves the folder as it stands before some change."""

        def changed(*arguments, **options):
            shutil.copytree(tmp_path / "live", tmp_path / f"killed-{next(numbers)}")
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        write(tmp_path / "live", "new")
    assert next(numbers) >= 9
    for killed in tmp_path.glob("killed-*"):
        left = {path: content for path, content in contents(killed).items() if str(path)[0] != "."}
        (report,) = [report for report in whole if left.items() <= report.items()]
        assert Path("results.json") in left
        assert Path("report.md") not in left or set(report) - set(left) <= {Path("index.html")}
        write(killed, "new")
        assert contents(killed) == whole[1]


def test_writers_at_once_leave_one_whole_report(tmp_path):
    names = [f"writer {number}" for number in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(write, [tmp_path / "shared"] * len(names), names))
        list(pool.map(write, [tmp_path / name for name in names], names))
    assert contents(tmp_path / "shared") in [contents(tmp_path / name) for name in names]


@pytest.mark.parametrize("name", ["index.html", "report.md", "results.json"])
def test_the_users_own_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match="not written by truepost"):
        write(tmp_path, "new")
    with pytest.raises(ValueError, match="not a writable folder"):
        write(tmp_path / name / "below", "new")
    assert contents(tmp_path) == {Path(name): b"mine"}


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
@pytest.mark.parametrize("done", range(5))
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
