import os
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from coevo_jax.errors import CallError, ChildError, InputError
from coevo_jax.processes.parent import Child

PUPPET = "tests.services:Puppet"


@pytest.fixture
def child():
    with Child(PUPPET, {}, title="the puppet") as child:
        yield child


def test_values_travel_unchanged(child):
    value = {"text": "é\n猫\u2028" * 50_000, "numbers": [1, 0.1, None]}
    assert child.call("echo", {"value": value}) == value


def test_noise_on_standard_output_and_a_prompt_leave_the_protocol_alone(child):
    events = []
    assert child.call("noisy", on_event=events.append) == ""
    assert events == [{"step": 1}]
    assert child.call("echo", {"value": 2}) == 2


@pytest.mark.parametrize(("kind", "error"), [("input", InputError), ("os", OSError), ("other", CallError)])
def test_an_error_keeps_its_kind_and_the_child_lives_on(child, kind, error):
    with pytest.raises(error, match="the cause"):
        child.call("fail", {"kind": kind})
    assert child.call("echo", {"value": 2}) == 2


def test_a_refusal_at_the_start():
    with pytest.raises(InputError, match="not like this"):
        Child(PUPPET, {"refuse": True}, title="the puppet")


@pytest.mark.parametrize(("killed", "cause"), [(False, "ended with status 7"), (True, "lack of memory")])
def test_a_crash_is_reported_with_the_last_lines(child, killed, cause):
    with pytest.raises(ChildError, match=f"(?s)the puppet.*{cause}.*last words"):
        child.call("crash", {"killed": killed})


def test_a_hung_child_is_ended(child):
    events = []

    def lose_patience(event):
        events.append(event)
        child._timeout = 0.1  # Only now, so that a slow start is not taken for the hang.

    with pytest.raises(ChildError, match=r"no answer for 0\.1 s"):
        child.call("hang", on_event=lose_patience)
    with pytest.raises(ProcessLookupError):
        os.kill(events[0]["pid"], 0)


def test_a_busy_child_ends_when_its_parent_is_killed(tmp_path):
    code = (
        "import sys; from coevo_jax.processes.parent import Child\n"
        f"Child({PUPPET!r}, {{}}, title='').call('hold', {{'path': sys.argv[1]}}, lambda _: print('busy', flush=True))"
    )
    held = filelock.FileLock(tmp_path / "held")
    command = [sys.executable, "-c", code, held.lock_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as parent:
        assert parent.stdout.readline() == b"busy\n"
        with pytest.raises(filelock.Timeout):
            held.acquire(blocking=False)
        parent.kill()
    with held.acquire(timeout=20):  # The child would hold it for 60 s.
        assert held.is_locked
