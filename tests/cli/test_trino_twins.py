"""After our drop, a table that Trino wrote has the rows that Trino's own DELETE leaves in its twin."""

import pytest

from testbed import repetition
from testbed.aging import CUTOFF, day, retain
from testbed.tables import Iceberg
from testbed.trino import Trino

pytestmark = pytest.mark.trino


@pytest.fixture(scope="module")
def trino(emulator, tmp_path_factory):
    server = Trino(emulator.endpoint, tmp_path_factory.mktemp("trino"))
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize("version", [1, 2])
def test_a_drop_leaves_the_rows_that_trinos_delete_leaves(trino, cloud, apply, version):
    cloud.catalog.create_namespace("db")
    dates = [f"DATE '{day(offset)}'" for offset in (-2, -1, -1, 0, 0, 1)]
    values = ", ".join(f"({id}, {date})" for id, date in enumerate(dates))
    for name in ("t", "twin"):
        options = f"format_version = {version}, partitioning = ARRAY['day'], location = 's3://lake/{name}'"
        trino.sql(f"CREATE TABLE db.{name} WITH ({options}) AS SELECT * FROM (VALUES {values}) AS v (id, day)")
        if version > 1:
            trino.sql(f"DELETE FROM db.{name} WHERE id IN (1, 3)")
    trino.sql(f"DELETE FROM db.twin WHERE day < DATE '{CUTOFF}'")
    # Trino's DELETE would take the null partition too, against SQL's rules, so the twin gets that row only now.
    for name in ("t", "twin"):
        trino.sql(f"INSERT INTO db.{name} VALUES (6, NULL)")
    retain(cloud, {"tables": ["db.t"]}, column="day")

    assert apply()["dropped_files"] == 2

    expected = trino.sql("SELECT * FROM db.twin ORDER BY id")
    assert trino.sql("SELECT * FROM db.t ORDER BY id") == expected
    assert [id for id, _ in expected] == [3, 4, 5, 6][version - 1 :]
    trino.sql(f"INSERT INTO db.t VALUES (7, DATE '{day(2)}')")
    assert trino.sql("SELECT * FROM db.t ORDER BY id") == [*expected, [7, str(day(2))]]


def test_trino_reads_the_pages_that_a_compaction_has_kept_or_encoded(trino, cloud, apply):
    table = Iceberg(cloud, repetition.SCHEMA)
    for first in range(0, 44_000, 11_000):
        table.write(repetition.rows(first, 11_000))
    sums = ", ".join(f'checksum("{name}")' for name in repetition.SCHEMA.names)
    queries = [f"SELECT count(*), {sums} FROM db.t WHERE {text}" for text in ("true", *repetition.FILTERS)]
    before = [trino.sql(query) for query in queries]
    table.policy(compact={})

    assert apply()["rewrite"]["written_files"] == 1

    assert [trino.sql(query) for query in queries] == before
