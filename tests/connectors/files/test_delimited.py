"""Tables as they are saved give the clean table's records, or a message that names the cause."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.errors import ConfigError, InputError

CLEAN = "site,load,temp °C,fan\nKöln,25.5,-4.125,1850\nOslo,80,,12000\nKöln,1234.5,0.5,900\n"
RECORDS = [
    {"site": "Köln", "load": 25.5, "temp °C": -4.125, "fan": 1850},
    {"site": "Oslo", "load": 80, "fan": 12000},
    {"site": "Köln", "load": 1234.5, "temp °C": 0.5, "fan": 900},
]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands points": GERMAN.replace("1850", "1.850").replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("12000", "12\N{NO-BREAK SPACE}000"),
    "thousands commas": CLEAN.replace("12000", '"12,000"'),
    "accountant's minus": CLEAN.replace("-4.125", "(4.125)"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "currency": CLEAN.replace("25.5", "$25.50"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": f"Pump report\n\n{CLEAN}",
    "padded title": f"Pump report,,,\n,,,\n{CLEAN}",
    "title with commas": f"Pumps, 2027\r\n\r\n{GERMAN}",
    "export details": f"# by: me\nRows,3\nsep=,\n{CLEAN}",
    "groups above": f"Where,Readings,,\n{CLEAN}",
    "units below": f"{HEADER}\n,%,°C,rpm\n{BODY}",
    "commented header": f"# {CLEAN}",
    "header again": CLEAN.replace("Oslo", f"{HEADER}\nOslo"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_gives_the_clean_result(read, content):
    records = read(content)
    assert (records, records.rejected) == (RECORDS, [])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,2\n3,4\n", [{"x0": 1.5, "x1": 2}, {"x0": 3, "x1": 4}]),
        ("0,1\n3,4\n", [{"0": 3, "1": 4}]),
        ("nm,100,200\n1,3,4\n", [{"nm": 1, "100": 3, "200": 4}]),
        (",a\n0,5\n1,6\n", [{"x0": 0, "a": 5}, {"x0": 1, "a": 6}]),
        ("a,a\n1,2\n", [{"a": 1, "a'": 2}]),
        (
            "a,b,c\n1,2\n3,4\n5,6,7\n",
            [{"a": 1, "b": 2}, {"a": 3, "b": 4}, {"a": 5, "b": 6, "c": 7}],
        ),
        ("a,b\nx,y\nz,\n", [{"a": "x", "b": "y"}, {"a": "z"}]),
        ("a\n1.5\n2\n", [{"a": 1.5}, {"a": 2}]),
        ("a\n1,5\n2,5\n", [{"a": 1.5}, {"a": 2.5}]),
        ("a   b\n 1  2 \n", [{"a": 1, "b": 2}]),
        ("Pumps, 2027\na,b\n1,2\n3,4\n", [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        ("a,b\n1,2\n,x\n3,4\n", [{"a": 1, "b": 2}, {"b": "x"}, {"a": 3, "b": 4}]),
        ("By,me\n\na,b\n1,2\n", [{"a": 1, "b": 2}]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", [{"a": 1.5, "b": 2.5}, {"a": 3.5, "b": 4.5}]),
        ("a,b\n007,9007199254740993\n", [{"a": "007", "b": "9007199254740993"}]),
        ("a,b\n10.100.101.102,1.5\n", [{"a": "10.100.101.102", "b": 1.5}]),
        ('a,b\n5" pipe,1\nx,2\n', [{"a": '5" pipe', "b": 1}, {"a": "x", "b": 2}]),
        ("a,b\n1,2\n#DIV/0!,3\n", [{"a": 1, "b": 2}, {"a": "#DIV/0!", "b": 3}]),
        ("a,b\ntotal,1\nx,2\n", [{"a": "total", "b": 1}, {"a": "x", "b": 2}]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_other_layouts(read, content, expected):
    assert read(content) == expected


def test_rows_that_are_no_records_are_named_by_line(read):
    records = read(f"Title\n{CLEAN}Oslo,1,2,3,4\nChecked by me\nTotal,1340,,\n")
    assert records == RECORDS
    assert records.rejected == [
        "line 6: the table has 4 columns, and this row has 5",
        "line 7: the table has 4 columns, and this row has 1",
        "line 8: a row of totals is not a record",
    ]


def test_an_ambiguous_comma_needs_a_word_from_the_user(read):
    table = "a\tb\n1,234\t5\n"
    with pytest.raises(InputError, match=r"'1,234' in column 'a'.*--decimal"):
        read(table)
    assert read(table, decimal="comma")[0]["a"] == 1.234
    assert read(table, decimal="point")[0]["a"] == 1234


def test_a_late_value_settles_the_decimal_mark(read, small_blocks):
    assert read("a\tb\n" + "1,234\t5\n" * 80 + "0,5\t5\n")[0]["a"] == 1.234


def test_another_encoding_must_be_named(read):
    with pytest.raises(InputError, match=r"line 1 is not UTF-8.*--encoding"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("cp1252"), encoding="windows-1252") == RECORDS
    with pytest.raises(ConfigError, match="encoding"):
        read(CLEAN, encoding="klingon")


def test_a_quote_that_is_never_closed_swallows_nothing_in_silence(read):
    with pytest.raises(InputError, match="line 5: a quote is never closed"):
        read(f'{CLEAN}"Oslo,1,2,3\n{BODY}')


def test_cells_with_line_breaks_survive_any_cut(read, small_blocks):
    rows = [{"n": index, "note": f'a "b",\nc{"é" * index}'} for index in range(60)]
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(row.values() for row in rows)])
    assert read(text.getvalue()) == rows


@given(st.text('ab1.,;"\t \n\r-#{[\0', max_size=40) | st.binary(max_size=20))
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
def test_any_content_is_read_or_refused_in_one_line(read, content):
    try:
        assert all(isinstance(name, str) for record in read(content) for name in record)
    except InputError as error:
        assert "\n" not in str(error)
