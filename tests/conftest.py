"""Fixtures for every end-to-end test."""

import os

import pytest

from testbed.catalogs import PostgresLake, RestLake, S3TablesLake
from testbed.command import Lakesweep
from testbed.emulator import Emulator
from testbed.lakes import GlueLake, LocalLake
from testbed.postgres import Postgres
from testbed.rest import Gateway, Handlers
from testbed.spark import spark
from testbed.wire import FIXTURE_KEY

__all__ = ["spark"]

TIER_TWO = ("terraform", "trino", "spark", "minio", "rest", "postgres")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that need Terraform or a server")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        return
    for item in items:
        if tools := [tool for tool in TIER_TWO if item.get_closest_marker(tool)]:
            item.add_marker(pytest.mark.skip(reason=f"needs {' and '.join(tools)}: use `tests/run --full`"))


@pytest.fixture(scope="session", autouse=True)
def emulator(tmp_path_factory):
    """The running emulator. This process and its children lose the developer's own AWS settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        running = Emulator(tmp_path_factory.mktemp("emulator"))
        for name, value in running.environment(FIXTURE_KEY).items():
            patch.setenv(name, value)
        yield running
        running.stop()


@pytest.fixture
def aws(emulator):
    """The emulator with no data, faults or logged requests, and two empty buckets: `lake` and `ops`."""
    emulator.reset()
    emulator.s3.create_bucket("lake")
    emulator.s3.create_bucket("ops")
    yield emulator
    emulator.faults.clear()
    print(emulator.lambdas.output())
    assert not emulator.crashes, "\n".join(emulator.crashes)


@pytest.fixture
def s3(aws):
    return aws.client("s3")


@pytest.fixture
def glue(aws):
    return aws.client("glue")


@pytest.fixture
def catalog(aws):
    """PyIceberg's Glue catalog. Table `db.t` lies at s3://lake/db.db/t unless it is given a location."""
    return aws.catalog


@pytest.fixture
def lakesweep(emulator, tmp_path):
    """Runs the binary in the test's own folder: `lakesweep("plan", "-p", policy, "--json").tables`."""
    command = Lakesweep(emulator.environment(), tmp_path)
    yield command
    command.stop()


@pytest.fixture
def cloud(aws, tmp_path):
    """Glue and S3."""
    return GlueLake(aws, tmp_path)


@pytest.fixture
def disk(tmp_path):
    """The SQLite catalog and local disk."""
    return LocalLake(tmp_path)


@pytest.fixture(scope="session")
def rest_handlers(emulator, tmp_path_factory):
    handlers = Handlers(emulator.endpoint, tmp_path_factory.mktemp("rest"))
    yield handlers
    handlers.stop()


@pytest.fixture
def rest(rest_handlers, aws, tmp_path):
    """A REST catalog and S3."""
    rest_handlers.reset()
    gateway = Gateway(rest_handlers, aws)
    yield RestLake(aws, tmp_path, gateway)
    gateway.server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    server = Postgres()
    yield server
    server.stop()


@pytest.fixture
def postgres(postgres_server, aws, tmp_path):
    """The JDBC catalog on PostgreSQL, and S3."""
    lake = PostgresLake(aws, tmp_path, postgres_server)
    yield lake
    lake.sql.close()


@pytest.fixture
def s3_tables(aws, tmp_path):
    return S3TablesLake(aws, tmp_path)
