"""What the functions print reaches the module's alarms and dashboard, and each run's summary its topic."""

import json
from datetime import date

import pytest

from sample_lake import sample
from testbed import cloudwatch
from testbed.events import take_notifications
from testbed.hive import HiveTable

pytestmark = pytest.mark.terraform


def test_a_run_ends_the_alarm_on_silence_and_a_failed_table_raises_its_own(deployed, aws):
    stack = deployed["concurrent"]
    sample(aws, "native.a")
    assert cloudwatch.raised(aws, "concurrent") == {"run-missed"}

    stack.run()
    assert cloudwatch.raised(aws, "concurrent") == set()

    aws.s3.delete(sample(aws, "native.b").table.current_snapshot().manifest_list)
    stack.run()
    assert cloudwatch.raised(aws, "concurrent") == {"tables-failed"}
    assert cloudwatch.raised(aws, "sequential") == {"run-missed"}


def test_a_stop_switch_that_is_left_on_raises_an_alarm(deployed, aws, lakesweep):
    stack = deployed["concurrent"]
    sample(aws, "native.a")
    lakesweep("stop", "--state", stack.state_uri)

    stack.run()

    assert cloudwatch.raised(aws, "concurrent") == {"stop-switch-on"}


def test_the_scheduled_audit_raises_an_alarm_until_a_run_has_removed_the_overdue_data(deployed, aws, cloud):
    stack, table = deployed["retention"], HiveTable(aws, {"day": "date"}, "native.hive")
    for day in (date(2020, 1, 1), date.today(), date(2999, 1, 1)):
        table.add(day)
    files = cloud.files()

    assert stack.fire_audit().status == "SUCCEEDED"
    assert (cloudwatch.raised(aws, "retention"), cloud.files()) == ({"run-missed", "data-overdue"}, files)

    aws.lambdas.reset()
    assert stack.run().status == "SUCCEEDED"
    assert stack.fire_audit().status == "SUCCEEDED"
    assert cloudwatch.raised(aws, "retention") == set()


def test_an_audit_goes_on_when_its_time_runs_out_and_counts_each_table_once(deployed, aws):
    for number in range(18):
        HiveTable(aws, {"day": "date"}, f"native.hive{number:02}").add(date(2020 if number % 8 == 1 else 2999, 1, 1))
    whole = deployed["retention"].fire_audit()
    aws.lambdas.reset()
    aws.lambdas.out_of_time = {"audit-lake"}

    paused = deployed["retention"].fire_audit()

    assert [own.states.count("Audit") for own in (whole, paused)] == [1, 3]
    assert paused.output == whole.output
    assert (paused.output["overdue"], paused.output["unaudited"]) == (3, 0)
    assert cloudwatch.raised(aws, "retention") == {"run-missed", "data-overdue"}


def test_a_table_that_the_audit_cannot_read_raises_an_alarm(deployed, aws):
    aws.s3.delete(sample(aws, "native.a").table.metadata_location)

    deployed["retention"].fire_audit()

    assert cloudwatch.raised(aws, "retention") == {"run-missed", "tables-unaudited"}


def test_the_dashboard_shows_the_metrics_that_are_printed_and_every_alarm(deployed, applied, aws):
    sample(aws, "native.a")
    deployed["concurrent"].run()
    deployed["concurrent"].fire_audit()

    client = aws.client("cloudwatch")
    body = client.get_dashboard(DashboardName=applied["concurrent"]["dashboard_name"])["DashboardBody"]
    widgets = [widget["properties"] for widget in json.loads(body)["widgets"]]
    assert {tuple(metric) for widget in widgets for metric in widget.get("metrics", ())} == set(cloudwatch.metrics(aws))
    alarms = client.describe_alarms(AlarmNamePrefix="concurrent-")["MetricAlarms"]
    assert {arn for widget in widgets for arn in widget.get("alarms", ())} == {alarm["AlarmArn"] for alarm in alarms}


def test_each_run_sends_one_summary_to_its_own_topic(deployed, applied, aws, mode):
    topics = {name: output["summary_topic_arn"] for name, output in applied.items()}
    for topic in topics.values():
        take_notifications(topic)
    sample(aws, "native.a")

    good, bad = deployed[mode].run(), deployed[mode].run({"databases": ["absent"]})

    messages = {name: take_notifications(topic) for name, topic in topics.items()}
    summaries = [json.loads(json.loads(message)) for message in messages.pop(mode)]
    assert summaries == [deployed[mode].outcome(good), deployed[mode].outcome(bad)]
    assert [(summary["ok"], bool(summary["summary"])) for summary in summaries] == [(True, True), (False, True)]
    assert not any(messages.values())
