import pytest

pytest.register_assert_rewrite("sweeps", "waiting")


@pytest.fixture(params=["disk", "cloud"])
def lake(request):
    """Each kind of lake in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def apply(lakesweep):
    """Applies the test's policy, checks the status of `db.t` and the exit code, and answers with the table's report."""

    def run(*flags, status="ok"):
        outcome = lakesweep("apply", "--yes", "--json", *flags)
        report = outcome.tables["db.t"]
        assert report["status"] == status, outcome.stdout
        troubled = any(table["status"] in ("refused", "failed") for table in outcome.tables.values())
        assert outcome.code == int(troubled), outcome
        return report

    return run
