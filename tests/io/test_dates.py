import io

import numpy as np
import pytest

import phylojax as pj
from phylojax._data.dates import span


def read(text, *column):
    return pj.read_dates(io.StringIO(text), *column)


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("2012-03-01", 2012 + 60.5 / 366),
        ("2011/3/1 14:05", 2011 + 59.5 / 365),
        ("2011-03-01T14:05:00Z", 2011 + 59.5 / 365),
        ("1-Mar-2011", 2011 + 59.5 / 365),
        ("25.03.2011", 2011 + 83.5 / 365),
        ("03/25/2011", 2011 + 83.5 / 365),
        ("2011-12", (2011 + 334 / 365, 2012)),
        ("Dec 2011", (2011 + 334 / 365, 2012)),
        ("2011-xx-XX", (2011, 2012)),
        ("201X-XX-XX", (2010, 2020)),
        ("[2010.5:2011]", (2010.5, 2011)),
        ("[2010-01:2010-12]", (2010, 2011)),
        ("2011", 2011),
        ("-3e4", -30000),
        ("-12 000", -12000),
        ("-1,200,000", -1200000),
        ("20110301", 2011 + 59.5 / 365),
        ("March 1st, 2011", 2011 + 59.5 / 365),
        ("01Mar2011", 2011 + 59.5 / 365),
        ("12/2011", (2011 + 334 / 365, 2012)),
        # INSDC
        ("2011-03-01T14Z", 2011 + 59.5 / 365),
        ("2010/2011", (2010, 2012)),
        ("2010-12/2011-01", (2010 + 334 / 365, 2011 + 31 / 365)),
        ("Dec-2010/Jan-2011", (2010 + 334 / 365, 2011 + 31 / 365)),
        ("01-Jan-2010/01-Mar-2011", (2010 + 0.5 / 365, 2011 + 59.5 / 365)),
        ("2010-01-01T11:43Z/2011-03-01T17:43Z", (2010 + 0.5 / 365, 2011 + 59.5 / 365)),
        ("not collected", None),
        ("missing: control sample", None),
        ("Restricted access", None),
        # LSD2 and IQ-TREE
        ("b(2009,2012)", (2009, 2012)),
        ("l(2011-03-01)", (2011 + 59.5 / 365, np.inf)),
        ("u(2011.5)", (-np.inf, 2011.5)),
        ("2010-01:2010-12", (2010, 2011)),
        ("NA:2011.5", (-np.inf, 2011.5)),
        ("2009-2011", (2009, 2012)),
        ("?", None),
        ("", None),
    ],
)
def test_the_forms_of_a_date(text, date):
    assert read(f"name\tdate\na\t{text}\n")["a"] == pytest.approx(date, abs=1e-9)


def test_a_bare_year_is_a_span_beside_calendar_dates():
    assert read("a,2011\nb,2012-01-01\n")["a"] == (2011, 2012)


def test_columns_are_found_by_their_headings():
    text = "accession,date_submitted,Strain,date\nX1,2020,a,2001.5\n"
    assert read(text) == {"a": 2001.5}
    assert read("strain,year,date_submitted\na,2001,2020\n") == {"a": 2001}
    assert read(text, "date submitted") == {"a": 2020}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,date\na,2010\nb,2011-XX-03\n", "Line 3.*'b'.*2011-XX-03"),
        ("name,date\na,25-Mar-11\n", "25-Mar-11"),
        ("name,date\na,2011-25-03\n", "2011-25-03"),
        ("name,date\na,2011-13\n", "2011-13"),
        ("name,date\na,0012-13\n", "0012-13"),
        ("name,date\na,1e999\n", "'a'.*1e999"),
        ("name,date\na,[2012:2011]\n", "'a'"),
        ("a,soon\nb,2011\n", "'a'.*soon"),
        ("a,25/03/2011\nb,03/25/2011\n", "25/03/2011.*03/25/2011"),
        ("a,03/04/2011\n", "03/04/2011"),
        ("a,2010\nb,2011\na,2012\n", "'a' has two dates"),
        ("name\tdate\na\t-12,000\nb\t-3,500\nc\t0", "Line 2.*'-12,000'.*ambiguous"),
        ("name;age\na;12.000\nb;800", "'12.000'.*ambiguous"),
        ("name,date,age\na,2021-03-04,12000", "Several columns.*'date', 'age'"),
        ("name,days\na,30", "No column is headed 'date'"),
        ("a,2011.03.25\nb,2011.11\n", "'2011.11'.*ambiguous"),
        ("a,25.03.2011\nb,11.2011\n", "'11.2011'.*ambiguous"),
        ("name,age\na,2011-03-25\n", "no age"),
        ("name,age\na,-12000\nb,0\n", "negative"),
        ("3\na 2011\nb 2012\n", "promises 3 dates, but 2"),
        ("name,date\n", "no dates"),
        ("name,date\na,2010\n,2011\n", "Line 3 has no name"),
        ("a\nb\n", "column of dates"),
        ("name,start date,end date\na,1,2\n", "Several columns"),
    ],
)
def test_faults_are_named(text, words):
    with pytest.raises(pj.InputError, match=words):
        read(text)


@pytest.mark.parametrize("day", [40627, 40627.25, 201103, 25032011])
def test_a_day_that_became_a_number_is_refused(day):
    with pytest.raises(pj.InputError, match=f"'a' is {day}, which is no year"):
        read(f"a,{day}\nb,2011-03-26\n")
    assert read(f"name,time\na,{day}\n") == {"a": day}
    assert read(f"a,{day}\nb,0\n") == {"a": day, "b": 0}


def test_a_name_may_repeat_with_the_same_date():
    assert read("a,2010.5\na,2010.50\n") == {"a": 2010.5}


def test_dates_come_from_names():
    days = [
        "hCoV-19/A/1/2020|2020-01-25|EPI_ISL_402124",
        "x_2020_01_25",
        "x|25-01-2020",
        "x|25-Jan-2020",
    ]
    assert set(pj.dates_from_names(days).values()) == {2020 + 24.5 / 366}
    found = pj.dates_from_names(["A/Oita/3/1983", "x_12_2001.5", "y|?"])
    assert list(found.values()) == [1983, 2001.5, None]
    assert pj.dates_from_names(["EM096|SLE|2014-01-01"]) == {
        "EM096|SLE|2014-01-01": 2014 + 0.5 / 365
    }
    assert pj.dates_from_names(["H6_2004_Peru"], r"_(\d{4})_") == {"H6_2004_Peru": 2004}
    with pytest.raises(pj.InputError, match="No date was found in 'H6_2004_Peru'"):
        pj.dates_from_names(["H6_2004_Peru"])
    with pytest.raises(pj.InputError, match="one group"):
        pj.dates_from_names(["a_2004"], r"\d+")


@pytest.mark.parametrize(
    "text",
    [
        "a;2011,5\nb;2012,5",
        "name date\na 2011,5\nb 2012,5",
        "Sampling dates, updated 2020\nname,date\na,2011.5\nb,2012.5",
        "Table S1\tSamples\nname\thost\tdate\na\tx\t2011.5\nb\ty\t2012.5",
        "Sample dates, for the flu run\nname date\na 2011-07-02 10:00\nb 2012.5",
        "name,year,month,day\na,2011,7,2\nb,2012.5,,",
    ],
)
def test_separators_titles_and_spellings_change_nothing(text):
    assert read(text) == {"a": 2011.5, "b": 2012.5}


def test_a_first_name_without_a_date_is_no_title():
    assert read("a\t\nb\t2012") == {"a": None, "b": 2012}


@pytest.mark.parametrize(
    "text", ["isolate 1 2011.2\nsample 2 2012.1", "a 2011 3 25", "a 25 Mar 2011", "a,-12,000"]
)
def test_a_name_or_date_that_its_separator_may_have_split_is_refused(text):
    with pytest.raises(pj.InputError, match="only a part of its name or date"):
        read(text)


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_numpys_dates_are_calendar_days(unit):
    assert span(np.datetime64("2011-03-25", unit)) == (2011 + 83.5 / 365,) * 2
    assert span(np.datetime64("NaT", unit)) == (-np.inf, np.inf)


@pytest.mark.parametrize(("other", "date"), [("-0,5", -12), ("-3,500.5", -12000), ("-0.5", -12000)])
def test_other_numbers_show_what_a_comma_means(other, date):
    assert read(f"name\tdate\na\t-12,000\nb\t{other}")["a"] == date


@pytest.mark.parametrize(
    "heading",
    ["age", "BP", "years before present", "Age (ka)", "height", "Ma", "date_calBP", "yearsAgo"],
)
@pytest.mark.parametrize("separator", ["\t", "  "])
def test_ages_run_backwards(heading, separator):
    rows = "a 0\nb 34000\nc 1500-2600\nd [9:8]\ne ?".replace(" ", separator)
    expected = {"a": 0, "b": -34000, "c": (-2600, -1500), "d": (-9, -8), "e": None}
    assert read(f"taxon\t{heading}\n{rows}") == expected


def test_the_caller_can_say_whether_numbers_are_ages():
    assert pj.read_dates(io.StringIO("a,40627\nb,1500"), ages=True) == {"a": -40627, "b": -1500}
    assert pj.read_dates(io.StringIO("name,age\na,5"), ages=False) == {"a": 5}
    found = pj.dates_from_names(["bison_12000", "x|500BP", "y_0"], ages=True)
    assert list(found.values()) == [-12000, -500, 0]


@pytest.mark.parametrize("dated", ["date", "year"])
def test_the_age_of_a_patient_is_no_date(dated):
    assert read(f"name,age,length (bp),{dated}\na,35,900,2011") == {"a": 2011}


def test_the_column_that_has_the_tips_gives_the_names():
    text = "accession,strain,date\na,X/1,2011\nb b,X/2,2012"
    assert pj.read_dates(io.StringIO(text), taxa=["a", "b_b"]) == {"a": 2011, "b b": 2012}
    assert list(pj.read_dates(io.StringIO(text), taxa=["X/2"])) == ["X/1", "X/2"]


@pytest.mark.parametrize("count", ["4\t\n", "4  # of dates\n"])
def test_a_file_of_lsd2(count):
    rows = "a\t2011\nb b(2009, 2012)\t# a range\nc l(2010)\nmrca(a,b,c) u(1980)\n"
    bounds = {"b": (2009, 2012), "c": (2010, np.inf), "mrca(a,b,c)": (-np.inf, 1980)}
    assert read(count + rows) == {"a": 2011} | bounds


@pytest.mark.parametrize(
    ("name", "date"),
    [
        *[(x, (2011 + 59 / 365, 2011 + 90 / 365)) for x in ["x|Mar-2011", "x_March_2011"]],
        *[(x, (2011 + 59 / 365, 2011 + 90 / 365)) for x in ["x/Mar2011", "x_2011_mar|y"]],
        *[(x, 2011 + 83.5 / 365) for x in ["x_25_Mar_2011", "x|25Mar2011", "x_2011-Mar-25"]],
        *[(x, 2011 + 83.5 / 365) for x in ["x_Mar_25_2011", "x_2011.03.25", "x_20110325"]],
        *[(x, 2011 + 83.5 / 365) for x in ["x|2011/03/25", "x_25_03_2011"]],
        *[(x, 2011 + 83.5 / 365) for x in ["x_25_3_2011", "x-25-03-2011", "x/25/03/2011"]],
        ("x_03-2011", (2011 + 59 / 365, 2011 + 90 / 365)),
        ("x|2010-12/2011-01", (2010 + 334 / 365, 2011 + 31 / 365)),
        ("Weimar_2011", 2011),
    ],
)
def test_the_forms_of_a_date_in_a_name(name, date):
    assert pj.dates_from_names([name])[name] == pytest.approx(date, abs=1e-9)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["Cape_May_2011", "Boston_2012"], "ambiguous whether 'May_2011'"),
        (["x|2020-01-25|2020-03-01"], "several dates"),
        (["a_2011", "sample_12"], "'sample_12' ends in 12"),
        (["bison_12000"], "ages=True"),
        (["A/Iowa/15/3/1999", "A/Texas/1/1977"], "number of an isolate"),
        (["KX1_2011_1650"], "ambiguous which number"),
    ],
)
def test_doubtful_names_are_refused(names, words):
    with pytest.raises(pj.InputError, match=words):
        pj.dates_from_names(names)


def test_the_numbers_of_an_isolate_are_no_day_and_month():
    names = ["A/Oita/3/1983", "A/Iowa/15/3/1999", "A/Hong_Kong_1/1998", "A/Perth/2009-10/2012"]
    assert list(pj.dates_from_names(names).values()) == [1983, 1999, 1998, 2012]


@pytest.mark.parametrize("name", ["b_11500-12500", "b_50-150", "b_12_000"])
def test_an_age_in_two_pieces_is_refused(name):
    with pytest.raises(pj.InputError, match="ambiguous which number"):
        pj.dates_from_names([name], ages=True)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("age", "35"), ("birth_date", "1970-01-02"), ("validated", "2020-01-02")],
)
def test_a_column_of_calendar_dates_needs_no_telling_heading(heading, cell):
    dates = read(f"name,{heading},collected\na,{cell},2011-03-25")
    assert dates == pytest.approx({"a": 2011 + 83.5 / 365})


def test_an_unknown_month_leaves_the_year():
    assert read("name,year,month,day\na,2015,NA,NA\nb,2011,3,25")["a"] == (2015, 2016)


def test_a_zero_among_calendar_dates_is_refused():
    with pytest.raises(pj.InputError, match=r"Line 3.*no year"):
        read("name,date\na,2011-03-25\nb,0")


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        *[(f"{x},age", "2011,41") for x in ("isolation_year", "Year of isolation", "sampled")],
        *[(f"year,{x}", "2011,2020-01-02") for x in ("sequencing_date", "date_received")],
        ("collection_year,onset_date", "2011,2010-12-30"),
    ],
)
def test_the_year_of_sampling_comes_before_ages_and_other_dates(headings, cells):
    assert read(f"name,{headings}\na,{cells}") == {"a": 2011}


@pytest.mark.parametrize(
    "text",
    [
        "name,year,month,day,submission_date\na,2011,3,25,2020-01-02",
        "name,collection_year,collection_month,collection_day\na,2011,3,25",
        "name,year,onset_date\na,2011,2011-03-25",
        "name,newborn_sample_date,age\na,2011-03-25,41",
    ],
)
def test_the_day_of_sampling_is_found_among_other_columns(text):
    assert read(text) == pytest.approx({"a": 2011 + 83.5 / 365}, abs=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "name,Geburtsdatum,Jahr\na,25.01.1970,2011",
        "name,age_ka,excavation_date\na,12.5,1990-03-04",
        "name,year,candidate\na,2011,7",
        "name,isolated,bp\na,2011,1700",
        "a,41.5,2011-03-04",
    ],
)
def test_a_choice_of_columns_is_left_to_the_user(text):
    with pytest.raises(pj.InputError, match=r"Several columns|Give the table a header"):
        read(text)
