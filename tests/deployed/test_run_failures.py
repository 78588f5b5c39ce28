"""Trouble with one table, one query or one invocation never stops the rest, and never passes for success."""

import pytest

from sample_lake import ENGINES, outlast_every_poll, sample, samples
from testbed.athena_engine import QueryFailure, commit_error, more_runs_needed


def vacuums(aws):
    return [query for query in aws.athena.queries if query.statement.verb == "VACUUM"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_function_that_dies_on_one_table_does_not_stop_the_rest(stack, aws, engine):
    lake = samples(aws, f"{engine}.a", f"{engine}.b", f"{engine}.c")
    fatal = lake.pop(f"{engine}.b")
    manifests = f"{fatal.table.location()}/metadata/snap-"
    aws.faults.before("s3:GetObject", aws.lambdas.crash, match=manifests, times=None)

    execution = stack.run()

    assert execution.status == "FAILED"
    assert stack.statuses(execution) == dict.fromkeys(lake, "ok") | {f"{engine}.b": "failed"}
    assert "Runtime.ExitError" in str(stack.tables(execution)[f"{engine}.b"])
    assert f"{engine}.b could not be read" in str(stack.report(execution)["warnings"])
    for table in lake.values():
        table.assert_swept()


def test_a_function_killed_after_its_commit_finishes_on_the_retry(stack, aws):
    table = sample(aws, "native.a")
    crash = aws.faults.after("glue:UpdateTable", aws.lambdas.crash)
    assert stack.statuses(stack.run()) == {"native.a": "ok"}
    assert crash.hits == 1
    table.assert_swept()


def test_tables_whose_results_cannot_be_recorded_count_as_failed(stack, aws):
    table = sample(aws, "native.a")
    aws.faults.deny("s3:PutObject", match=lambda request: "expire-snapshots" in request.caller)
    execution = stack.run()
    assert (execution.status, stack.statuses(execution)) == ("FAILED", {"native.a": "failed"})
    table.assert_untouched()


def test_a_catalog_that_cannot_be_read_in_full_stops_every_deletion(stack, aws, catalog):
    table = sample(aws, "native.a")
    catalog.create_namespace("secret")
    aws.faults.deny("glue:GetTables", match="secret")
    execution = stack.run()
    assert execution.status == "FAILED"
    assert "secret" in str(stack.report(execution))
    table.assert_untouched()


@pytest.mark.parametrize("verb", ["ALTER", "VACUUM"])
def test_a_retried_start_never_runs_a_statement_twice(stack, aws, verb):
    table = sample(aws, "athena.a")
    crash = aws.faults.after("athena:StartQueryExecution", aws.lambdas.crash, match=verb)
    assert stack.statuses(stack.run()) == {"athena.a": "ok"}
    assert crash.hits == 1
    assert [query.statement.verb for query in aws.athena.queries] == ["ALTER", "VACUUM"]
    table.assert_swept()


def test_a_long_query_is_polled_and_not_started_again(stack, aws):
    table = sample(aws, "athena.a")

    def outlast_three_time_outs(query):
        for _ in range(3 if query.statement.verb == "VACUUM" else 0):
            aws.lambdas.await_return(query.request.caller)
            aws.states.time_out_waiting_tasks()

    aws.athena.on_run = outlast_three_time_outs
    execution = stack.run()

    assert execution.status == "SUCCEEDED", execution.cause
    assert execution.states.count("Poll query") == 3
    assert len(vacuums(aws)) == 1
    table.assert_swept()


def test_a_full_quota_is_waited_out(stack, aws):
    table = sample(aws, "athena.a")
    throttle = aws.faults.throttle("athena:StartQueryExecution", times=12)
    assert stack.statuses(stack.run()) == {"athena.a": "ok"}
    assert throttle.hits == 12
    table.assert_swept()


def test_a_commit_conflict_is_tried_again(stack, aws):
    table = sample(aws, "athena.a")
    outlast_every_poll(aws)
    aws.athena.fail_vacuum("athena.a", commit_error(), times=2)
    assert stack.statuses(stack.run()) == {"athena.a": "ok"}
    assert len(vacuums(aws)) == 3
    table.assert_swept()


@pytest.mark.parametrize("mode", ["sequential"])
@pytest.mark.parametrize("failure", [commit_error, more_runs_needed])
def test_a_vacuum_that_never_finishes_fails_its_table_in_the_end(stack, aws, failure):
    samples(aws, "athena.a", "athena.b")
    cue = aws.athena.fail_vacuum("athena.a", failure(), times=None)
    assert stack.statuses(stack.run()) == {"athena.a": "failed", "athena.b": "ok"}
    assert cue.hits > 1


def test_a_permanent_error_fails_the_table_at_once_with_athenas_message(stack, aws):
    samples(aws, "athena.a", "athena.b")
    cue = aws.athena.fail_vacuum("athena.a", QueryFailure("ICEBERG_BAD_DATA: not a Parquet file"), times=None)
    execution = stack.run()
    assert (execution.status, cue.hits) == ("FAILED", 1)
    assert stack.statuses(execution) == {"athena.a": "failed", "athena.b": "ok"}
    assert "not a Parquet file" in str(stack.tables(execution)["athena.a"])


def test_a_vacuum_that_succeeds_but_deletes_nothing_is_a_failure(stack, aws):
    sample(aws, "athena.a")
    aws.athena.deletes_nothing = True
    execution = stack.run()
    assert [query.state for query in vacuums(aws)] == ["SUCCEEDED"]
    assert (execution.status, stack.statuses(execution)) == ("FAILED", {"athena.a": "failed"})


@pytest.mark.parametrize("engine", ENGINES)
def test_work_that_outlasts_an_invocation_goes_on_in_the_next(stack, aws, engine):
    lake = samples(aws, f"{engine}.a", f"{engine}.b")
    aws.lambdas.out_of_time = {"expire-snapshots", "start-vacuum"}
    aws.s3.page_size = 4

    execution = stack.run()

    assert stack.statuses(execution) == dict.fromkeys(lake, "ok")
    calls = execution.states.count("Expire snapshots") + execution.states.count("Vacuum")
    assert calls > len(aws.athena.queries) + len(lake)
    for table in lake.values():
        table.assert_swept()
