import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import truepost
from truepost.report import read_results, write_report
from truepost.report.verdicts import drawn, report_page
from truepost.results import Coverage, Result

STORED = Path(__file__).with_name("stored") / "run-1.json"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_it_opens_with_the_verdicts_and_ends_with_the_way_to_reproduce_them(report, results):
    text = (report / "report.md").read_text(encoding="utf-8")
    opening, *_, closing = text.split("\n## ")
    assert "draws (4 chains of 250) from nutpie contradict the exact posterior" in opening
    assert f"- {results[0].findings[0]}" in opening
    assert "**[slip: fail.](#2-slip-fail)** The fault is in the model" in opening
    assert "draws: inconclusive." in opening
    assert all(
        part in closing for part in ("truepost run ```", "| nutpie | centred | 1234 |", np.__version__)
    )
    assert set(re.findall(r"\]\((figures/.+)\)", text)) == {
        f"figures/{p.name}" for p in report.glob("figures/*")
    }


def test_the_json_draws_the_same_report_again(report, tmp_path):
    assert strict_json(report / "results.json")["format_version"] == 4
    write_report(read_results(report), tmp_path)
    for name in ("index.html", "report.md", "results.json"):
        assert (tmp_path / name).read_bytes() == (report / name).read_bytes()


def test_results_drawn_elsewhere_make_the_same_report(report, results, tmp_path):
    sent = pickle.loads(pickle.dumps([*map(drawn, results)]))
    write_report(sent, tmp_path, command="truepost run ```")
    for name in ("index.html", "results.json"):
        assert (tmp_path / name).read_bytes() == (report / name).read_bytes()


def test_several_passes_open_with_one_table_and_say_what_they_cover():
    plain, partial = Coverage(("x",), tested=("means",)), Coverage(("x",), ("sd",), ("means",), ("tails",))
    results = [
        Result("pass", (), 0.1, name=name, coverage=coverage)
        for name, coverage in (("a", plain), ("b", partial), ("c", plain))
    ]
    opening = report_page(results, None).markdown().split("\n## ")[0]
    assert "| [b](#2-b-pass-for-x-only) | pass, for x only | 0.1 | x |" in opening
    assert "Tested in a, c: means.\n" in opening
    assert "Tested in b: means. Not tested: sd, which the draws lack; tails." in opening
    assert "agree with" not in opening
    namesakes = [replace(result, name="a") for result in results]
    assert "Tested in a (1), a (3): means." in report_page(namesakes, None).markdown()


def test_only_results_are_reported(tmp_path):
    with pytest.raises(ValueError, match="takes a result"):
        write_report([], tmp_path)


def test_large_models_make_a_small_report(check_of, tmp_path):
    rng = np.random.default_rng(0)
    varying = 0.2 * rng.standard_normal((5000, 4, 4))
    long = truepost.Trajectory(rng.standard_normal((5000, 4)), varying[1:], 1, varying, 1, 0, 1)
    tall = truepost.Regression(rng.standard_normal((100_000, 3)), rng.standard_normal(100_000), 1.0)
    write_report(
        [replace(check_of(model, draws=(2, 100)), diagnose=None) for model in (long, tall)], tmp_path
    )
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 5e6
    assert "600 of 5,000 steps" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_to_dict_loads_no_matplotlib():
    code = f"""
import sys, truepost
truepost.read_results({str(STORED)!r})[0].to_dict()
sys.exit("matplotlib" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_browser_shows_it_offline_at_any_width(report):
    chromium = shutil.which("chromium")
    if chromium is None and os.environ.get("CI") != "true":
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    address, trouble = (report / "index.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(offline=True)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == address or trouble.append(request.url))
        page.goto(address)
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert "<script>alert(1)</script>" in page.inner_text("h2")
    assert not trouble
    assert len(widths) == len(list(report.glob("figures/*")))
    assert all(widths)
