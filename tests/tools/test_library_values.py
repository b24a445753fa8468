"""Results that hold what NumPy, pandas, Polars, Django and sqlite3 give."""

import dataclasses
import datetime
import json
import sqlite3
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict, field_serializer, model_serializer
from support.stdio import StdioServer

from mcptoolforge import ToolResult

SALES = pd.DataFrame({"city": ["Oslo", "Oslo", "Rome"], "n": [1, 2, 4]})
GAPS = pd.DataFrame(
    {"day": pd.to_datetime(["2026-01-02", None]), "city": ["Oslo", None], "n": [1, None]}
)
GAPS_SENT = [
    {"day": "2026-01-02T00:00:00", "city": "Oslo", "n": 1},
    {"day": None, "city": None, "n": None},
]
VALUES = {
    "a sum": (SALES.n.sum(), 7),
    "a mean": (SALES.n.median(), 2.0),
    "a test": (SALES.n.gt(3).any(), True),
    "a small float": (np.float32(0.5), 0.5),
    "a long float": (np.longdouble(0.5), 0.5),
    "a matrix": (np.array([[1, np.nan]]), [[1, None]]),
    "a masked array": (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    "nanoseconds": (np.array(["2026-01-02", "NaT"], "M8[ns]"), ["2026-01-02T00:00:00", None]),
    "a day": (np.datetime64("2026-01-02"), "2026-01-02"),
    "a duration": (np.timedelta64(10**9, "ns"), "PT1S"),
    "a record array": (np.array([(1, 0.5)], "i4,f8"), [{"f0": 1, "f1": 0.5}]),
    "keys": ({np.int64(1): pd.NA}, {"1": None}),
    "records": (GAPS.to_dict("records"), GAPS_SENT),
    "a frame": (GAPS, GAPS_SENT),
    "a frame of nullable types": (GAPS.convert_dtypes(), GAPS_SENT),
    "a filtered frame": (SALES[SALES.n > 3], [{"city": "Rome", "n": 4}]),
    "groups": (SALES.groupby("city").sum(), [{"city": "Oslo", "n": 3}, {"city": "Rome", "n": 4}]),
    "a column": (SALES.n, [1, 2, 4]),
    "counts": (SALES.city.value_counts(), {"Oslo": 2, "Rome": 1}),
    "repeated labels": (SALES.set_index("city").n, SALES.to_dict("records")),
    "unique values": (SALES.city.unique(), ["Oslo", "Rome"]),
    "column names": (SALES.columns, ["city", "n"]),
    "a period": ([pd.Period("2026-01")], ["2026-01"]),
    "a Polars frame": (pl.DataFrame({"n": [1, None]}), [{"n": 1}, {"n": None}]),
    "a Polars series": (pl.Series([datetime.date(2026, 1, 2), None]), ["2026-01-02", None]),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_alone_and_inside_others(giving, name):
    @dataclasses.dataclass
    class Report:
        it: Any

    value, sent = VALUES[name]
    assert json.loads(giving(Any, value).text()) == sent
    for kind, whole in [
        (Any, {"it": value}),
        (dict, {"it": value}),
        (dict[str, Any], {"it": value}),
        (Report, Report(value)),
        (ToolResult, ToolResult(structured_content={"it": value})),
    ]:
        assert giving(kind, whole).call()["structuredContent"] == {"it": sent}


class Row(BaseModel):
    day: datetime.datetime | None
    city: str | None
    n: int | None


@pytest.mark.parametrize(
    ("kind", "value", "sent"),
    [
        (int, SALES.n.sum(), 7),
        (bool, np.True_, True),
        (dict[str, int], {"total": SALES.n.sum()}, {"total": 7}),
        (list[float], np.array([0.5]), [0.5]),
        (datetime.date | None, pd.NaT, None),
        (list[Row], GAPS, GAPS_SENT),
        (list[Row], GAPS.to_dict("records"), GAPS_SENT),
        (Row, Row(day=pd.NaT, city=None, n=None), GAPS_SENT[1]),
        (pd.DataFrame, GAPS, GAPS_SENT),
        (np.typing.NDArray[np.int64] | None, np.arange(2), [0, 1]),
    ],
)
def test_with_a_return_type(giving, kind, value, sent):
    assert json.loads(giving(kind, value).text()) == sent


def test_what_does_not_fit_is_refused(giving):
    assert "does not fit" in giving(list[str], SALES).error()
    assert "does not fit" in giving(dict[str, datetime.datetime], {"day": pd.NaT}).error()
    assert "cannot be sent" in giving(Any, SALES[["n", "n"]]).error()


def test_a_serializer_of_the_author_gets_the_array_itself(giving):
    class Base(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        points: np.ndarray

    class ByField(Base):
        @field_serializer("points")
        def shape(self, points):
            return points.shape

    class Whole(Base):
        @model_serializer
        def shape(self):
            return {"points": self.points.shape}

    for kind in (ByField, Whole):
        assert giving(Any, kind(points=np.zeros(3))).text() == '{"points":[3]}'


def test_rows_of_sqlite(giving):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = database.execute("select 1 as n").fetchall()
    database.close()
    assert giving(list[dict], rows).text() == '[{"n":1}]'


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_other_kinds_of_bytes(giving, taking, kind):
    for declared in (kind, bytes, Any):
        assert giving(declared, kind(b"\xfb\xff")).call()["structuredContent"] == {"value": "+/8="}
    served = taking(kind)
    served.call(x="é")
    assert [(type(x), bytes(x)) for x in served.received] == [(kind, "é".encode())]


def test_django(tmp_path):
    with StdioServer(Path(__file__).with_name("django_server.py"), tmp_path / "db") as server:
        titles = [{"title": "Emma"}]
        assert server.call("values")["structuredContent"] == {"books": titles, "label": "Books"}
        assert server.call("typed")["structuredContent"] == {"items": titles}
        refusal = server.call("instances")
        assert "declare a model with the fields to send" in refusal["content"][0]["text"]
        assert server.call("imported")["structuredContent"] == {"items": []}
