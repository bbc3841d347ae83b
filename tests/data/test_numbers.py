"""Tables of measurements as people save them, and the steps that their dates stand for."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from corpora import write
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait.data.measurements.numbers import Reading, read_measurements
from plait.data.measurements.tables import read_table
from plait.errors import InputError

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None, series=None, **settings):
        path = write(tmp_path / "t.csv", text.replace(" / ", "\n") + "\n")
        return read_measurements(path, columns, series, None, Reading().updated(settings))

    return read


def dated(times):
    return " / ".join(["date;x", *(f"{time};{row % 2}" for row, time in enumerate(times.split("|")))])


@pytest.mark.parametrize(
    "above",
    ["River flow", "River flow, daily", "River flow,", "# Exported 2024-01-05, by Ann", "sep=,", "Report / ", "a,b,c"],
)
def test_what_stands_above_the_header_is_no_part_of_the_table(read, above):
    table = read(f"{above} / a,b / 1.5,2 / 3,4")
    assert (table.names, table.values.tolist()) == (["a", "b"], [[1.5, 2], [3, 4]])


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("flow / 1,5 / 2,25", ["flow"], [[1.5], [2.25]]),
        ("River flow / flow / 1,5 /  / 2", ["flow"], [[1.5], [NAN], [2]]),
        ('temp,"flow; m3/s" / 1,2', ["temp", "flow; m3/s"], [[1, 2]]),
        ("Flow, daily / a;b / 1,5;2 / 3,5;4", ["a", "b"], [[1.5, 2], [3.5, 4]]),
        ("a;b / 1.248,5;2 / 1.987;5", ["a", "b"], [[1248.5, 2], [1987, 5]]),
        ("a;b / 1.248;2.5", ["a", "b"], [[1.248, 2.5]]),
        ("a\tb / 1,5\t1\u00a0248", ["a", "b"], [[1.5, 1248]]),
        ('a,b / "1,248",2.5', ["a", "b"], [[1248, 2.5]]),
        ("# a,b / 1,2", ["a", "b"], [[1, 2]]),
        ("# Exported / 1.5,2", None, [[1.5, 2]]),
        ("River flow, / 1.5,2", None, [[1.5, 2]]),
        ("2024-01-05 / a,b / 1,2", ["a", "b"], [[1, 2]]),
        ("NA, / 1.5,2", None, [[NAN, NAN], [1.5, 2]]),
        ("time,a / 1502,1 / 1500,2 / 1501,3", ["time", "a"], [[1502, 1], [1500, 2], [1501, 3]]),
        ("1,2,3 / 4,5,6", None, [[1, 2, 3], [4, 5, 6]]),
        ("2024-01-02,1.5 / 2024-01-01,2.5", None, [[2.5], [1.5]]),
        (",a / 2024-01-02,1.5 / 2024-01-01,2.5", ["a"], [[2.5], [1.5]]),
    ],
)
def test_a_table_that_can_be_read_in_one_way(read, text, names, values):
    table = read(text)
    assert table.names == names
    assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("text", "flag", "settings", "values"),
    [
        ("a;b / 1.248;2 / 987;5", "--decimal", {"decimal": ","}, [[1248, 2], [987, 5]]),
        ("a;b / 1.248;2 / 987;5", "--decimal", {"decimal": "."}, [[1.248, 2], [987, 5]]),
        ("a / 1,248 / 987", "--decimal", {"decimal": "."}, [[1248], [987]]),
        ("1,5 / 2,25", "--decimal", {"decimal": ","}, [[1.5], [2.25]]),
        ("1,5 / 2,25", "--delimiter", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ("2022,2023 / 1.5,2", "--header", {"header": True}, [[1.5, 2]]),
        ("2022,2023 / 1.5,2", "--no-header", {"header": False}, [[2022, 2023], [1.5, 2]]),
        ("0,1,2 / 1.5,2,7", "--header", {"header": True}, [[1.5, 2, 7]]),
        (dated("01/02/2024|02/01/2024"), "--date-order", {"date_order": "mdy"}, [[0], [1]]),
        (dated("01/02/2024|02/01/2024"), "--date-order", {"date_order": "dmy"}, [[1], [0]]),
        (dated("2024-01-01|2024-01-03|2024-01-06"), "--step", {"step": "day"}, [[0], [NAN], [1], [NAN], [NAN], [0]]),
        (dated("2024-01-03|2024-01-01|2024-01-06"), "--step row", {"step": "row"}, [[1], [0], [0]]),
        ("a,b,x / 2024-01-02,2024-03-01,1 / 2024-01-01,2024-03-02,2", "--time", {"time": "a"}, [[2], [1]]),
    ],
)
def test_an_ambiguous_table_names_the_flag_that_settles_it(read, text, flag, settings, values):
    with pytest.raises(InputError, match=flag):
        read(text)
    assert_array_equal(read(text, **settings).values, values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date,site,x / 2024-01-01,a,1 / Total,,29.2", "line 3: the row 'Total'"),
        ("site,x / a,1 / a,2 / a,3 / a,4 / Yhteensä,10", "line 6: this row is the total"),
        (dated("2024-01-01|2024-01-02|2024-13-01"), "line 4: '2024-13-01' is no date"),
        (dated("2024-01-01||2024-01-03"), "line 3: '' is no date"),
        (dated("2024-01-01|2024-01-02|2024-01-02"), "line 4: .* --series"),
        (dated("2024-01-01|2024-01-02|2204-01-03"), "line 4: .* may be absent"),
        ("x,y / 1,2,3 / 4,5,6", "line 2: 3 cells, but line 1 has 2"),
        ("x / oops / 1", "line 2: 'oops'"),
    ],
)
def test_a_row_that_does_not_belong_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, ["x"])


@pytest.mark.parametrize(
    ("times", "steps", "following"),
    [
        ("2024-02-29|2024-02-27|2024-02-26", [3, 1, 0], "2024-03-01"),
        ("20250103|20250104|20250106", [0, 1, 3], "20250107"),
        ("2025-01-02|2025-01-03|2025-01-06|2025-01-10", [0, 1, 2, 6], "2025-01-13"),
        ("13/01/2025|20/01/2025|03/02/2025", [0, 1, 3], "10/02/2025"),
        ("12/30/24|12/31/24", [0, 1], "01/01/25"),
        ("01.02.2024|01.03.2024|01.05.2024", [0, 1, 3], "01.06.2024"),
        ("2024-01-31|2024-02-29|2024-04-30", [0, 1, 3], "2024-05-31"),
        ("2024-02-29|2024-03-29|2024-05-31", [0, 1, 3], "2024-06-28"),
        ("Oct 2024|Nov 2024|Jan 2025", [0, 1, 3], "Feb 2025"),
        ("2024Q1|2024Q2|2024Q4", [0, 1, 3], "2025Q1"),
        ("2020-W52|2020-W53|2021-W02", [0, 1, 3], "2021-W03"),
        ("1871|1872|1874", [0, 1, 3], "1875"),
        ("23:00|23:30|00:30", [0, 1, 3], "01:00"),
        ("1/31/2024 11:00 AM|1/31/2024 12:00 PM|1/31/2024 2:00 PM", [0, 1, 3], "01/31/2024 03:00 PM"),
        ("2024-03-31T01:00:00+01:00|2024-03-31T03:00:00+02:00", [0, 1], "2024-03-31T04:00:00+02:00"),
        ("2024-03-31T00:00+01:00|2024-04-01T00:00+02:00", [0, 1], "2024-04-02T00:00+02:00"),
    ],
)
def test_dates_give_the_steps_and_the_next_date(read, times, steps, following):
    table = read(dated(times))
    assert table.timeline.rows.tolist() == steps
    assert np.flatnonzero(~np.isnan(table.values)).tolist() == sorted(steps)
    assert table.rows_ahead(0, 1, True) == [[following, ""]]
    assert read(dated(times), step=str(table.timeline.step)).timeline.rows.tolist() == steps


@pytest.mark.parametrize(
    ("text", "settings", "following"),
    [
        ("year,month,x / 2023,11,1 / 2023,12,2 / 2024,2,3", {}, ["2024", "03", ""]),
        ("date,time,x / 2024-01-01,22:00,1 / 2024-01-01,23:00,2 / 2024-01-02,01:00,3", {}, ["2024-01-02", "02:00", ""]),
        ("t,x / 0.1,1 / 0.2,2 / 0.4,3", {"time": "t"}, ["0.5", ""]),
    ],
)
def test_a_time_in_several_columns_or_in_plain_numbers(read, text, settings, following):
    assert_array_equal((table := read(text, **settings)).values.ravel(), [1, 2, NAN, 3])
    assert table.rows_ahead(0, 1, True) == [following]


@pytest.fixture
def sites(rng):
    days = pd.date_range("2024-01-01", periods=30)
    levels = {"a": 300 + rng.normal(size=30).cumsum(), "b": 100 + rng.normal(size=30).cumsum()}
    return pd.concat(pd.DataFrame({"date": days, "site": site, "x": x}) for site, x in levels.items()).reset_index(
        drop=True
    )


@pytest.mark.parametrize("task", ["LinearSystem", "GaussianHMM"])
def test_shuffled_rows_with_absent_days_are_answered_as_the_tidy_table_is(sites, task):
    sites.loc[10:15, "x"] = NAN
    messy, build = sites.dropna().sample(frac=1, random_state=0), getattr(plait.tasks, task)
    model = build(2, max_iter=5, tol=0, series="site").fit(sites)
    method = model.predict if task == "LinearSystem" else model.predict_proba
    tidy = method(sites[["x"]].to_numpy(), [30, 30])
    for given in (messy, messy.set_index("date")):
        assert_allclose(method(given), tidy[messy.index], atol=1e-8)
    assert model.evaluate(messy)["rows"] == 54


def test_the_commands_keep_the_rows_in_their_order_and_forecast_each_series(command, sites):
    sites.loc[10, "x"] = NAN
    (given := sites.sort_values("date", ascending=False)).to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    command("train", "linear-system", "t.csv", "--series", "site", "--local-level", "-o", "model")
    command("predict", "model", "t.csv", "--forecast", 1, "-o", "out.tsv")
    found = pd.read_csv("out.tsv", sep="\t")
    assert_allclose(found.x_mean[:60], given.x.fillna(sites.x[9]), atol=3)
    ahead = found[60:].set_index("site")
    assert ahead.date.tolist() == ["31/01/2024"] * 2
    assert_allclose(ahead.x_mean[["a", "b"]], sites.x[[29, 59]], atol=3)
    write("two.csv", "date,site,x\n01/02/2024,a,300\n08/02/2024,a,301\n")
    assert "--date-order" in command("evaluate", "model", "two.csv", fails=True)
    assert "\n09/02/2024,a," in command("predict", "model", "two.csv", "--date-order", "dmy", "--forecast", 1)


def test_a_model_keeps_its_flags_and_a_formula_stays_text(command):
    write("t.csv", "Title\nday;=1+1\n20250101;1.248\n20250101;987\n20250307;1.100\n")
    command("train", "mixture", "t.csv", "--components", 1, "--decimal", ",", "-o", "model")
    assert_allclose(plait.load("model").means_, [[3335 / 3]])
    assert "would replace" in command("predict", "model", "t.csv", "-o", "t.csv", fails=True)
    command("train", "linear-system", write("f.csv", "=1+1\n1\n2\n4\n"), "--local-level", "-o", "model")
    command("predict", "model", "f.csv", "-o", "f.csv")
    assert Path("f.csv").read_text().startswith("=1+1,'=1+1_mean,'=1+1_sd\n")


def test_a_table_of_texts(tmp_path):
    path = write(tmp_path / "t.csv", 'Addresses,\n\nid,address\n1,"5 Elm St; rear,\nTroy"\n2,9 Oak Rd; top\n')
    delimiter, rows = read_table(path)
    assert delimiter == ","
    assert list(rows) == [(3, ["id", "address"]), (4, ["1", "5 Elm St; rear,\nTroy"]), (6, ["2", "9 Oak Rd; top"])]
