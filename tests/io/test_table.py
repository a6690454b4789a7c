import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepost.io import cells, table
from truepost.io.table import read_table

CLEAN = "year,flow rate,note\n1871,1120.5,a\n1872,,b\n1873,-0.25,c\n"
FLOW = [1120.5, np.nan, -0.25]


@pytest.fixture(params=["python", "arrow"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "ARROW_FROM", 0 if request.param == "arrow" else 2**30)

    def read(text, columns=("flow rate",), **options):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / "t.csv", columns, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": 'The "Nile"; flow rate, by year\n,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header case and spaces": CLEAN.replace("year,flow rate", " YEAR , Flow_Rate "),
    "NumPy's header": "# " + CLEAN,
    "NA": CLEAN.replace(",,", ",NA,"),
    "Excel's NA": CLEAN.replace(",,", ",#N/A,"),
    "thousands": CLEAN.replace("1120.5", '"1,120.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "trimmed row": CLEAN.replace(",,b", ""),
    "comment and source": CLEAN.replace("1872", "# gauge moved\n1872") + "Source: Cobb,,\n",
    "a category": "grade,year,flow rate\naverage,1871,1120.5\nlow,1872,\naverage,1873,-0.25",
    "line break in a cell": CLEAN.replace(",a", ',"dry,\nthen wet"'),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it(read, text):
    found = read(text, time="year")
    np.testing.assert_array_equal(found.numbers["flow rate"], FLOW)
    assert found.times == [1871, 1872, 1873]


REFUSED = {
    "row 2, column 'flow rate': 'about 5' is not a number": CLEAN.replace("1120.5", "about 5"),
    "row 2, column 'flow rate': the number is not finite": CLEAN.replace("1120.5", "1e999"),
    "row 2, column 'flow rate': '1,120' may hold a decimal mark": 'year,flow rate\n1,"1,120"\n2,963\n',
    "row 2, column 'flow rate': '1.120' may hold a decimal mark": "year;flow rate\n1;1.120\n2;963\n",
    "row 3, column 'flow rate': '2.5' is not a number where": "year;flow rate\n1;1,5\n2;2.5\n",
    "row 2: 4 cells under 3 headings": CLEAN.replace(".", ","),
    "row 2: a quote is left open": CLEAN.replace(",a", ',"a'),
    "row 5: 'Total' looks like a summary": CLEAN + "Total,1120.25,\n",
    "row 3: 'gauge moved' stands alone": CLEAN.replace("1872", "gauge moved\n1872"),
    "row 3, column 'flow rate': '#DIV/0!' is not a number": "flow rate,year\n1,1871\n#DIV/0!,\n",
    "row 5: the header is repeated": CLEAN + CLEAN,
    "row 3, column 'year': 1870 follows 1871": CLEAN.replace("1872", "1870"),
    "row 3, column 'year': '' is not a time": CLEAN.replace("1872", ""),
    "'30/01/2024' follows '31/01/2024'": "year,flow rate\n31/01/2024,1\n30/01/2024,2\n",
    "more than one column is headed 'flow rate'": CLEAN.replace("note", "flow rate"),
    "no column 'flow rate'; did you mean 'flow rates'": CLEAN.replace("rate", "rates"),
    "no rows below its header": "year,flow rate\n",
    "holds no table": "",
    "`encoding` key": CLEAN.replace("note", "Größe").encode("cp1252"),
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_doubt_names_the_place_and_the_cause(read, message, text):
    with pytest.raises(ValueError, match=r"t\.csv") as error:
        read(text, time="year")
    assert message in str(error.value)


def test_keys_settle_what_the_file_cannot(read):
    assert read('flow rate\n"1,120"\n', decimal=".").numbers["flow rate"] == [1120]
    assert read('flow rate\n"1,120"\n', decimal=",").numbers["flow rate"] == [1.12]
    assert read("größe\n2\n".encode("utf-16"), ["Größe"], encoding="utf-16").numbers["Größe"] == [2]


def test_one_column_with_decimal_commas(read):
    np.testing.assert_array_equal(read("flow rate\n1,5\n2\n-0,25\n").numbers["flow rate"], [1.5, 2, -0.25])


def test_an_empty_row_is_a_step_only_between_other_rows(read):
    found = read("flow rate\n\n1\n\n3\n\n\n", empty_rows_are_steps=True)
    np.testing.assert_array_equal(found.numbers["flow rate"], [1, np.nan, 3])
    with pytest.raises(ValueError, match="row 2: an empty first row"):
        read("flow rate,b\n,\n1,2\n", empty_rows_are_steps=True)


def test_a_late_fault_in_a_long_table_is_placed(read):
    with pytest.raises(ValueError, match="row 40002, column 'flow rate': 'x' is not a number"):
        read("a,flow rate\n" + "1,2.5\n" * 40_000 + "1,x\n")


def test_dates_stay_text(read):
    assert read("day,flow rate\n2024-01-31,1\n2024-02-01,2\n", time="day").times == [
        "2024-01-31",
        "2024-02-01",
    ]


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(ValueError, match="past the limit of 10"):
        read(CLEAN)


@given(
    st.lists(st.tuples(*[st.floats(allow_infinity=False)] * 2), min_size=1, max_size=8),
    st.sampled_from([",.", ";,", "\t."]),
    st.sampled_from([0, 2**30]),
)
def test_every_digit_survives(rows, dialect, arrow_from):
    delimiter, mark = dialect
    lines = [f"a{delimiter}b", *(delimiter.join(repr(v).replace(".", mark) for v in row) for row in rows)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "ARROW_FROM", arrow_from)
        (path := Path(folder, "t.csv")).write_text("\n".join(lines))
        np.testing.assert_array_equal(list(read_table(path, ["a", "b"]).numbers.values()), np.transpose(rows))
