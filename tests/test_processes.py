import os
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from coevo_jax.errors import CallError, ChildError, InputError, Terminated
from coevo_jax.support import logs
from coevo_jax.support.launching import HeadStart
from coevo_jax.support.parent import Child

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
        "import sys; from coevo_jax.support.parent import Child\n"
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


def test_what_a_child_started_ends_with_it(child, tmp_path):
    held = filelock.FileLock(tmp_path / "held")
    child.call("spawn", {"path": held.lock_file})
    with pytest.raises(filelock.Timeout):
        held.acquire(blocking=False)
    with pytest.raises(ChildError, match="status 7"):
        child.call("crash", {"killed": False})
    with held.acquire(timeout=20):
        assert held.is_locked


def test_a_child_that_does_not_even_read_counts_as_hung(child):
    os.kill(child._process.pid, signal.SIGSTOP)
    child._timeout = 0.1
    with pytest.raises(ChildError, match="no answer"):
        child.call("echo", {"value": "x" * 2_000_000})


def test_another_python_behind_a_noisy_launcher_needs_no_package(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\nprintf "\\033[2Jwelcome {{"\n"{sys.executable}" -S "$@"\n')
    launcher.chmod(0o755)
    (tmp_path / "json.py").write_text("raise SystemExit('the working folder and PYTHONPATH are not its own')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Child("services:Puppet", {}, title="the puppet", python=launcher, paths=[Path(__file__).parent]) as child:
        assert child.call("echo", {"value": 2}) == 2
        child.call("noisy")
        with pytest.raises(CallError, match="No module named 'filelock'"):
            child.call("hold", {"path": "unused"})
        with pytest.raises(ChildError, match=r"(?s)lack of memory.*last words") as failure:
            child.call("crash", {"killed": True})
    assert len(str(failure.value)) < 11_000
    launcher.write_text('#!/bin/sh\nprintf "\\033[2Jno such environment"\nexit 1\n')
    with pytest.raises(ChildError, match=r"(?s)status 1.*\?\[2Jno such environment"):
        Child("services:Puppet", {}, title="the puppet", python=launcher)


def test_all_output_reaches_the_log_which_errors_name(tmp_path, capsys):
    with logs.recording(quiet=False, verbose=False) as log, Child(PUPPET, {}, title="the puppet") as child:
        child.call("noisy")
        log.keep_in(tmp_path / "run.log")
        with pytest.raises(CallError, match=r"traceback is in .*run\.log"):
            child.call("fail", {"kind": "other"})
        with pytest.raises(InputError, match=r"^the cause$"):
            child.call("fail", {"kind": "input"})
        child.call("mumble")
        with pytest.raises(ChildError, match=r"All that it printed is in .*run\.log"):
            child.call("crash", {"killed": True})
    parts = ("the puppet", "printed", "x" * 200_000, "Traceback", "KeyError", "no line end", "last words")
    assert all(part in log.path.read_text() for part in parts)
    assert not capsys.readouterr().err


def test_a_child_that_gets_sigterm_ends_the_command_as_sigterm_does(child):
    os.kill(child._process.pid, signal.SIGTERM)
    with pytest.raises(Terminated):
        child.call("hang")


def test_a_child_takes_the_process_that_has_imported_ahead_but_only_once():
    with HeadStart(["colorsys"], {}) as head_start:
        for ahead in (True, False):
            with Child(PUPPET, {}, title="the puppet", head_start=head_start) as child:
                assert child.call("has_imported", {"module": "colorsys"}) == ahead


def test_a_head_start_that_has_died_is_replaced():
    with HeadStart(["no_such_module"], {}) as head_start:
        assert head_start._process.wait() == 1
        with Child(PUPPET, {}, title="the puppet", head_start=head_start) as child:
            assert child.call("echo", {"value": 2}) == 2


def test_a_head_start_that_no_child_takes_is_ended():
    with HeadStart([], {}) as head_start:
        process = head_start._process
    assert process.returncode == -signal.SIGKILL
