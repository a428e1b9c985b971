import re

import pytest

import runner
from tests.helpers import SMALL, resume, timeless, train


def test_it_writes_a_trace_says_where_the_time_goes_and_changes_nothing(small):
    run = resume(train(SMALL, "hooks.profile.steps=[4, 13]", pause_at_step=2))
    assert (run.stats["weights_sha256"], timeless(run.history)) == (
        small.stats["weights_sha256"],
        timeless(small.history),
    )
    (event,) = run.stats["events"]
    assert re.match(r"profiled steps 4 to 13: [\d.]+ ms a step \(.*steps \d+%.*\); operations: \w+ \d+%", event["text"])
    (trace,) = run.path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()


def test_a_pause_inside_its_steps_closes_the_trace_and_the_resume_takes_the_rest():
    run = resume(train(SMALL, "hooks.profile.steps=[1, 8]", pause_at_step=5))
    assert [event["text"].partition(":")[0] for event in run.stats["events"]] == ["profiled steps 6 to 8"]


def test_steps_that_are_reversed_or_never_reached_are_reported():
    with pytest.raises(runner.ConfigError, match=r"write \[3, 9\]"):
        train(SMALL, "hooks.profile.steps=[9, 3]")
    events = train(SMALL, "hooks.profile.steps=[50, 60]").stats["events"]
    assert [event["text"] for event in events] == ["nothing was profiled: the run ended before step 50"]
