"""Rows whose columns repeat in every way that decides how their pages are written."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa

SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("token", pa.string()),
        ("rare", pa.string()),
        ("kind", pa.string()),
        ("shifting", pa.int32()),
        ("late", pa.string()),
        ("never", pa.int64()),
        ("at", pa.timestamp("us", "UTC")),
        ("ratio", pa.float64()),
        ("flag", pa.bool_()),
        ("tags", pa.list_(pa.int32())),
    ]
)
FILTERS = [
    "id = 20001",
    "kind = 'buy' AND id < 900",
    "shifting = 31000",
    "shifting = 2 AND id > 19000",
    "late = 'late-1' AND id < 22000",
    "late IS NULL AND id > 20500",
    "rare IS NULL AND id < 500",
    "token > 'ff'",
]
_START = datetime(2024, 1, 1, tzinfo=UTC)


def rows(first: int, count: int) -> pa.Table:
    """`token` never repeats, and `rare` does not but has nulls. `shifting` repeats at first, and `late` starts null."""
    dice, ids = random.Random(first), range(first, first + count)
    columns = [
        ids,
        [dice.randbytes(10).hex() for _ in ids],
        [f"{'é' * 70}{id}" if id % 7 else None for id in ids],
        dice.choices(["view", "click", "buy", ""], k=count),
        [id % 5 if id < 21_000 else id for id in ids],
        [None if id < 21_000 else f"late-{id % 3}" for id in ids],
        [None] * count,
        [_START + timedelta(seconds=id) for id in ids],
        [dice.random() - 0.5 if id % 11 else None for id in ids],
        [id % 2 == 0 for id in ids],
        [[id % 3] * (id % 3) for id in ids],
    ]
    return pa.table(dict(zip(SCHEMA.names, columns, strict=True)), SCHEMA)
