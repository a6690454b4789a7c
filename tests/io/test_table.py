import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepost.io import rows, table
from truepost.io.table import read_table

CLEAN = "year,flow rate,note\n1871,1120.5,a\n1872,,b\n1873,-0.25,c\n"
FLOW = [1120.5, np.nan, -0.25]


@pytest.fixture(params=["by column where it can", "by row"])
def read(request, tmp_path, monkeypatch):
    if request.param == "by row":
        monkeypatch.setattr(rows, "_plain_rows", lambda *_: None)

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
    "no end to the last line, and an empty last cell": CLEAN.replace(",c\n", ","),
    "a source below numbers": "flow rate,year\n1120.5,1871\n,1872\n-0.25,1873\nSource: Cobb\n",
    "R's row names": CLEAN.replace("1871", '"1",1871')
    .replace("1872", '"2",1872')
    .replace("1873", '"3",1873'),
    "a delimiter ends each row": "year,flow rate\n1871,1120.5,\n1872,,\n1873,-0.25,\n",
    "the same with an id": "id,year,flow rate\n1,1871,1120.5,\n2,1872,,\n3,1873,-0.25,\n",
    "a remark": CLEAN.replace(",a", ",maximum").replace(",c", ",average"),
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
    "under 3 headings; if the first are row names": "year,flow rate,note\n1,1871,5,\n2,1872,6,\n",
    "give them a heading": '"year","flow rate","note"\n"4",1871,5,\n"7",1872,6,\n',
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
    st.booleans(),
)
def test_every_digit_survives(values, dialect, by_row):
    delimiter, mark = dialect
    lines = [f"a{delimiter}b", *(delimiter.join(repr(v).replace(".", mark) for v in row) for row in values)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if by_row:
            patch.setattr(rows, "_plain_rows", lambda *_: None)
        (path := Path(folder, "t.csv")).write_text("\n".join(lines))
        np.testing.assert_array_equal(
            list(read_table(path, ["a", "b"]).numbers.values()), np.transpose(values)
        )


SITES = "site,id,flow rate\nNord,1,2.5\nOst,2,4\nWest,3,1.5\nSüd,4,8\n"
SITE_FLOWS = [2.5, 4, 1.5, 8]


def with_row(row, at, text=SITES):
    lines = text.splitlines()
    return "\n".join([*lines[: 1 + at], row, *lines[1 + at :]]) + "\n"


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    "row",
    ["# Alt,9,100", "  # Alt,9,100", "## Alt,9,100", "#,9,100", "#moved", "# a, b, c, d, e", "// moved"],
)
def test_a_comment_is_no_data_whichever_columns_are_used(read, row, at):
    for columns in (["flow rate"], ["id", "flow rate"]):
        assert read(with_row(row, at), columns).numbers["flow rate"].tolist() == SITE_FLOWS


def test_a_number_that_is_commented_out_is_no_data(read):
    for columns in (["flow rate"], ["id", "flow rate"]):
        assert read("id,flow rate\n1,5\n#2,6\n3,7\n", columns).numbers["flow rate"].tolist() == [5, 7]


@pytest.mark.parametrize(
    "labels", [("#1", "#2", "#3"), ("# 1", "# 2", "# 3"), ("#FF00AA", "#00ff00", "#ABC")]
)
def test_labels_that_all_start_with_a_hash_are_data(read, labels):
    text = "id,flow rate\n{},5\n{},\n# a comment\n{},7\n".format(*labels)
    np.testing.assert_array_equal(read(text).numbers["flow rate"], [5, np.nan, 7])


@pytest.mark.parametrize("row", ["#Alt,9,100", '"# 5",9,100', "// Alt,9,100", "% Alt,9,100"])
def test_a_row_that_may_be_a_comment_or_data_is_refused(read, row):
    with pytest.raises(ValueError, match=r"row 4: .* may start a comment or be a label"):
        read(with_row(row, 2))


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    "row",
    [
        *("Total,,16", "TOTAL:,,15", "Grand Total,,16", "Sub-total,,3", "All sites,,16", "Total (n = 4),,16"),
        *("Average,,4", "Mean flow,,4.0", "Avg.,,4", "Median,,3.25", "Summe,,16", ",Total,16", "x,mean,4"),
        *("St. dev,,2.86", "S.D.,,2.858", "std,,2.47", "Standard error,,1.43", "Max,,8", "min,,1.5", "N,,4"),
    ],
)
def test_a_summary_row_is_refused_wherever_it_stands(read, row, at):
    with pytest.raises(ValueError, match=f"row {at + 2}: .* looks like a summary"):
        read(with_row(row, at))


@pytest.mark.parametrize(
    "text",
    [
        SITES + "Average,,99\nSt. dev,,99\n",
        SITES + ",,16\n",
        "id,flow rate\n1,2.5\n2,4\n3,1.5\n4,8\nYhteensä,16\n",
        "id,flow rate\n1,2.5\n2,4\nSD,77\n3,1.5\n",
        "id,flow rate\na,1\nb,2\nMean,1.5\nc,5\nd,9\nMean,7\n",
        "id,flow rate\na,1\nb,2\nNorth total,3\nc,5\nd,9\nSouth total,14\n",
        with_row("OECD average,,3.6", 2),
        "country,flow rate\nWorld,81234\nA,40100\nB,30034\nC,11100\n",
        "flow rate\n112.05\n116.01\n96.3\n121.04\n445.4\n",
    ],
)
def test_stale_unlabelled_and_partial_summaries_are_refused(read, text):
    with pytest.raises(ValueError, match="looks like a summary"):
        read(text)


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    "label", ["SD", "Max", "N", "Total Energies", "mean sea level", "All Saints", "#N/A"]
)
def test_data_under_a_summarys_name_are_kept(read, label, at):
    assert read(with_row(f"{label},9,5.5", at)).numbers["flow rate"][at] == 5.5


def test_totals_in_a_long_table_are_told_from_a_category(read):
    text = "year,kind,flow rate\n2020,a,3\n2020,b,4\n2020,total,{}\n2021,a,5\n2021,b,1\n2021,total,{}\n"
    with pytest.raises(ValueError, match=r"row 4: .* looks like a summary"):
        read(text.format(7, 6), ["year", "flow rate"])
    assert len(read(text.format(2, 9), ["year", "flow rate"]).rows) == 6


def test_a_short_row_with_a_label_is_a_gap_where_it_adds_no_step(read):
    text = "site,flow rate\nNord,1\nOst\nSite: West,\nSüd,3\n"
    np.testing.assert_array_equal(read(text).numbers["flow rate"], [1, np.nan, np.nan, 3])
    with pytest.raises(ValueError, match="row 3: 'Ost' may be a note or a gap"):
        read(text, empty_rows_are_steps=True)


@pytest.mark.parametrize("flows", ["100 100 100 300", "1 2 1 4", "9.81 9.8 9.82 9.81", "1 2 4 8 15"])
def test_an_agreement_that_chance_explains_is_no_summary(read, flows):
    assert len(read("flow rate\n" + flows.replace(" ", "\n")).rows) == len(flows.split())


def test_a_zero_proves_no_summary(read):
    found = read("state,flow rate\nRI,0\nSC,0\nSD,0\nTN,1\nTX,0\nUT,0\n")
    assert len(found.rows) == 6


def test_a_label_that_every_row_has_is_no_summary(read):
    assert read("sex,flow rate\nTotal,1\nTotal,2\nTotal,3\n").numbers["flow rate"].tolist() == [1, 2, 3]


def timed(labels):
    return "when,flow rate\n" + "".join(f'"{label}",1\n' for label in labels)


@pytest.mark.parametrize(
    "times",
    [
        "30-Dec-19|03-Jan-20|04-Jan-20",
        "30-Dec-99|03-Jan-00|04-Feb-00",
        "30-Dec-68|03-Jan-69|04-Feb-69",
        "11:59:50|12:03:40|13:04:30",
        "11:30 AM|12:30 PM|1:30 PM",
        "2020Q3|2020Q4|2021Q1",
        "Q3 2020|Q4 2020|Q1 2021",
        "Q3-19|Q4-19|Q1-20",
        "2020-W52|2020-W53|2021-W01",
        "1990M11|1990M12|1991M01",
        "2019H2|2020H1|2020H2",
        "2018/19|2019/20|2020/21",
        "Nov-20|Dec-20|Jan-21",
        "November 2020|December 2020|January 2021",
        "November 19|December 19|January 20",
        "11/19|12/19|01/20",
        "Jan|Feb|Mar",
        "Nov|Dec|Jan|Feb",
        "30 Dec|31 Dec|1 Jan",
        "23:00|00:00|01:00",
        "06:00|20:00|21:00",
        "12 am|1 am|2 am",
        "Jun-20|Dec-20|Jun-21",
        "FY98|FY99|FY00",
        "Q3 99|Q4 99|Q1 00",
        "31/01/2024|01/02/2024",
        "12/31/2023 23:00|1/1/2024 0:00|1/1/2024 1:00",
        "30.12.23|31.12.23|01.01.24",
        "Fri, 03 Jan 2020 10:00:00 GMT|Mon, 06 Jan 2020 09:00:00 GMT",
        "2024-10-27T02:30+02:00|2024-10-27T02:15+01:00",
        "t9|t10|t50|t99",
        "day -2|day -1|day 0",
        "0.5 s|1.25 s|1.5 s",
        "23:00:00|24:30:00|100:00:00",
    ],
)
def test_times_are_taken_oldest_first_and_refused_newest_first(read, times):
    labels = times.split("|")
    with warnings.catch_warnings(action="error"):
        assert read(timed(labels), time="when").times == labels
    with pytest.raises(ValueError, match=r"row \d, column 'when'.*must be in order of time"):
        read(timed(labels[::-1]), time="when")
    assert read(timed(labels[::-1]), time="when", ordered=True).times == labels[::-1]


def test_times_whose_order_is_unknown_are_not_taken_in_silence(read):
    with pytest.raises(ValueError, match="may be before or after"):
        read(timed(["01/02/2024", "02/01/2024"]), time="when")
    with pytest.raises(ValueError, match="'Herbst 2020' follows 'Frühling 2021'"):
        read(timed(["Frühling 2021", "Herbst 2020"]), time="when")
    for labels in (["before", "during", "after"], ["a", "b", "c"], ["Wed", "Tue", "Mon"]):
        with pytest.warns(UserWarning, match="cannot be checked"):
            read(timed(labels), time="when")


SEASONS = {
    "years and fractions": (4, [1960 + k / 4 for k in range(13)]),
    "quarters": (4, [f"{1960 + k // 4}Q{k % 4 + 1}" for k in range(13)]),
    "halves": (2, [f"{1960 + k // 2}{k % 2 + 1}" for k in range(12)]),
    "months as numbers": (12, [f"{2020 + k // 12}{k % 12 + 1:02}" for k in range(30)]),
    "months, day first": (12, [f"01/{k % 12 + 1:02}/{2020 + k // 12}" for k in range(30)]),
    "working days": (5, [f"2024-01-{day:02}" for day in range(1, 27) if day % 7 not in (6, 0)]),
    "numbered": (7, [f"day {k}" for k in range(20)]),
}


@pytest.mark.parametrize(("period", "times"), SEASONS.values(), ids=SEASONS)
def test_a_row_that_is_left_out_never_shifts_the_seasons(read, period, times):
    def rows(times, **options):
        text = "t,y\n" + "".join(f"{time},1\n" for time in times)
        return len(read(text, ["y"], time="t", period=period, **options).rows)

    assert rows(times) == len(times)
    for gone in range(1, len(times) - 1):
        with pytest.raises(ValueError, match="would shift the seasons"):
            rows(times[:gone] + times[gone + 1 :])
    assert rows(times[:2] + times[3:], ordered=True) == len(times) - 1


def test_a_spreadsheets_error_is_no_level(read):
    with pytest.raises(ValueError, match="row 3, column 'note': '#REF!' is a spreadsheet's error"):
        read(CLEAN.replace(",b", ",#REF!"), factors=["note"])
