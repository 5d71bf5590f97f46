"""Every spelling of a date becomes the same moment."""

from datetime import UTC, datetime, timedelta

import pytest

from streamer.errors import InputError

MOMENTS = [datetime(2027, 1, 12, 0, 5) + timedelta(hours=12 * step) for step in range(4)]


def table(texts):
    return "time;n\n" + "".join(f"{text};1\n" for text in texts)


def moments(records):
    parsed = [datetime.fromisoformat(record["time"]) for record in records]
    return [it.astimezone(UTC).replace(tzinfo=None) if it.tzinfo else it for it in parsed]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d-%b-%y %H:%M",
        "%B %d, %Y, %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0000",
    ],
)
def test_spellings(read, spelling):
    assert moments(read(table(each.strftime(spelling) for each in MOMENTS))) == MOMENTS


def test_json_files_too(read):
    assert read('{"time": "31/01/2027"}\n') == [{"time": "2027-01-31"}]


def test_days_that_follow_each_other_show_the_order(read, small_blocks):
    records = read(table(["01/02/2027 23:59"] * 80 + ["02/02/2027 00:00"]))
    assert moments(records)[0] == datetime(2027, 2, 1, 23, 59)


def test_one_ambiguous_day_needs_a_word_from_the_user(read):
    content = table(["01/02/2027 10:00", "01/02/2027 10:01"])
    with pytest.raises(InputError, match=r"'01/02/2027 10:00' in column 'time'.*--date-order"):
        read(content)
    assert moments(read(content, date_order="month-first"))[0] == datetime(2027, 1, 2, 10)
    assert moments(read(table(["01/01/2027 10:00"]))) == [datetime(2027, 1, 1, 10)]


def test_versions_are_not_dates(read):
    assert read(table(["1.2.10", "10.11.12"]))[1]["time"] == "10.11.12"
