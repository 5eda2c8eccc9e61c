"""The hour, the weekday and the seconds of a moment, however it is written."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from command import fail
from echo import echo, refuse, write_csv, write_echo
from files import write_arrays
from models import tensor
from pyarrow import parquet

SECONDS = [
    1_709_251_200,
    1_709_251_199,
    4_102_444_799,
    *np.random.default_rng(0).integers(10**8, 2 * 10**9, 40).tolist(),
]
MOMENTS = [datetime.fromtimestamp(seconds, UTC) for seconds in SECONDS]
EXPECTED = {
    "hour": [moment.hour for moment in MOMENTS],
    "weekday": [moment.weekday() for moment in MOMENTS],
    "seconds": SECONDS,
}
INDIA = timezone(timedelta(hours=5, minutes=30))
NEWFOUNDLAND = timezone(-timedelta(hours=3, minutes=30))


def write_model(*sizes, **keys):
    write_echo({part: tensor("int64", *sizes, source={"column": "at", "time": part, **keys}) for part in EXPECTED})


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (SECONDS, {}),
        ([seconds + 0.75 for seconds in SECONDS], {}),
        ([seconds * 1000 + 999 for seconds in SECONDS], {"time_unit": "ms"}),
        ([seconds * 10**9 + 10**9 - 1 for seconds in SECONDS], {"time_unit": "ns"}),
        ([f"{moment:%Y/%m/%d %H:%M:%S}.5" for moment in MOMENTS], {}),
        ([moment.astimezone(INDIA).isoformat() for moment in MOMENTS], {}),
    ],
)
def test_every_spelling_gives_the_same_from_text_and_from_parquet(values, keys):
    write_model(**keys)
    write_csv("data.csv", {"at": values})
    parquet.write_table(pa.table({"at": values}), "data.parquet")
    assert echo("data.csv")[0] == echo("data.parquet")[0] == EXPECTED


def test_other_spellings_that_leave_no_doubt():
    write_model()
    local = ["%b %d, %Y %I:%M:%S %p", "%A, %-d %B %Y at %-H:%M:%S", "%d-%b-%Y %H:%M:%S.%f", "%Y.%-m.%-d %-H:%M:%S"]
    local += ["%a, %d %b %Y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y", "%Y-%m-%d %-I:%M:%S%p", "%H:%M:%S %d-%b-%Y"]
    zoned = ["%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %Y %H:%M:%S GMT%z"]
    styles = [(form, UTC) for form in local] + [(form, zone) for form in zoned for zone in (INDIA, NEWFOUNDLAND)]
    texts = [moment.astimezone(zone).strftime(form) for form, zone in styles for moment in MOMENTS]
    write_csv("data.csv", {"at": [*texts, "Sept 3rd, 2024", "2024/9/3"]})
    assert echo("data.csv")[0]["seconds"] == SECONDS * len(styles) + [1_725_321_600] * 2


@pytest.mark.parametrize("kind", [pa.timestamp("ms"), pa.timestamp("ns", "Asia/Kolkata")])
def test_parquets_own_timestamps(kind):
    write_model()
    parquet.write_table(pa.table({"at": pa.array(MOMENTS, kind)}), "data.parquet")
    assert echo("data.parquet")[0] == EXPECTED


def test_a_short_sequence_is_padded():
    write_model(3, split="|")
    write_csv("data.csv", {"at": ["2024-03-01|2024-03-02 07:00", "2024-03-03 23:59"]})
    write_arrays("data.safetensors", {"at": np.array([[1709251200, 1709362800, -1], [1709510340, -1, -1]])})
    read = echo("data.csv")[0]
    assert (read["hour"], read["weekday"]) == ([[0, 7, -1], [23, -1, -1]], [[4, 5, -1], [6, -1, -1]])
    assert echo("data.safetensors")[0] == read


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        ("01/03/2024", "2024-03-01"),
        ("2024-02-30", "2024-03-01"),
        ("01-Mar-24", "2024-03-01"),
        ("Mar 1 2024 17:30 EST", "2024-03-01"),
        ("Mar 1 2024 17:30 PM", "2024-03-01"),
        ("20240301", "time_unit"),
        ("1709251200000", "time_unit"),
    ],
)
def test_what_would_take_a_guess_is_refused(text, way_out):
    write_model()
    write_csv("data.csv", {"at": ["2024-03-01", text]})
    refuse("data.csv", text, way_out, place='data.csv: line 3, column "at"')


@pytest.mark.parametrize(
    ("declared", "part"),
    [
        (tensor("int32", source={"time": "seconds"}), "int64"),
        (tensor("float32", source={"time": "hour"}), "int32"),
        (tensor("int32", source={"time": "day"}), "weekday"),
        (tensor("int32", source={"time_unit": "ms"}), '"time"'),
    ],
)
def test_a_source_that_cannot_work(declared, part):
    write_echo({"at": declared})
    fail("compile model.json", part, place='"at"')
