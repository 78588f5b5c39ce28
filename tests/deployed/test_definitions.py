"""Rules that the state machine definitions must keep."""

import json
import runpy

import pytest

from testbed.paths import REPOSITORY


def states(mode):
    return json.loads((REPOSITORY / f"statemachines/{mode}.asl.json").read_text())["States"]


@pytest.mark.parametrize("mode", ["sequential", "concurrent", "audit"])
def test_a_definition_is_what_its_source_generates(mode):
    assert states(mode) == runpy.run_path(REPOSITORY / "statemachines/generate")["DEFINITIONS"][mode]["States"]


def test_a_full_quota_is_retried_with_jitter_for_well_over_an_hour():
    retriers = states("sequential")["Vacuum"]["Retry"]
    retrier = next(retrier for retrier in retriers if "TooManyRequestsException" in retrier["ErrorEquals"])
    longest_waits = (
        min(retrier["IntervalSeconds"] * retrier.get("BackoffRate", 2) ** attempt, retrier["MaxDelaySeconds"])
        for attempt in range(retrier["MaxAttempts"])
    )
    assert retrier["JitterStrategy"] == "FULL"
    # Full jitter halves a wait on average.
    assert sum(longest_waits) / 2 > 2 * 3600


def test_from_every_choice_each_later_stage_is_one_step_away():
    """So no stage can be passed over, and one that a batch lacks costs it no transition."""
    stages = ["Expire snapshots", "Vacuum", "Delete aged data", "Rewrite files", "Archive files"]
    machine = states("sequential")
    routes = {
        name: [choice["Next"] for choice in state["Choices"]]
        for name, state in machine.items()
        if state.get("Default") == "Report"
    }
    assert routes["Which engine"] == stages
    for name, route in routes.items():
        assert route == stages[-len(route) :], name
