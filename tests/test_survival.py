"""What a long run meets on a cluster: kills for memory, full devices, no flock, and a damaged or read-only cache."""

import errno
import fcntl
import os
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest

from coevo_jax.engine import scheduler
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.resuming import start
from coevo_jax.support import cli, locks, memory
from tests import commands
from tests.searches import PHOTO, sample

HUNGRY = """
import os, signal
import jax, jax.numpy as jnp, numpy as np
from coevo_jax import OwnEncoder
from coevo_jax.methods import METHODS
from coevo_jax.objectives import Loss
from coevo_jax.search import pytree, similarity

@pytree
class Hungry(Loss):
    def describe(self, scene):
        print("describing", scene.sample.id)
        if scene.sample.id.endswith("2"):
            os.kill(os.getpid(), signal.SIGKILL)
        if scene.sample.id.endswith("3"):
            raise MemoryError
        return super().describe(scene)

    def __call__(self, view, goal):
        jax.debug.print("from the compiled loop")
        return -similarity(view.pooled, goal.target)

def encoder():
    return OwnEncoder(lambda _, pixels: pixels.reshape(16, 3), (), size=4, text=lambda name: np.arange(3))

def method(settings):
    return METHODS["pgd-box"](settings).replace(loss=Hungry(), encoder=encoder)
"""


@pytest.mark.slow
@pytest.mark.ci
def test_a_sample_that_kills_the_search_is_passed_over_and_nothing_printed_is_lost(tmp_path, monkeypatch):
    (tmp_path / "hungry.py").write_text(HUNGRY)
    data, out = commands.dataset(tmp_path / "data", 4), tmp_path / "run"
    words = ("--dataset", data, "--out", out, "--method", "hungry:method", "--steps", 1, "--judge", "none")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    first = commands.command("run", *words, status=cli.SOME_SAMPLES_FAILED, PYTHONPATH=path)
    assert "killed at sample 000000000002" in first.stderr and "describing" not in first.stderr
    folder = RunFolder(out)
    assert [record.status for record in folder.records()] == ["done", "skipped", "skipped", "done"]
    log = (out / "run.log").read_text()
    assert log.count("describing 000000000002") == 2
    assert "from the compiled loop" in log and "raise MemoryError" in log

    line = commands.arguments("run", *words, "--verbose")
    again = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
    assert "describing 000000000003" in again.stderr and "describing 000000000002" not in again.stderr
    assert (out / "run.log").read_text().startswith(log)

    monkeypatch.setattr(memory, "host_limit", lambda: 10**15)
    with start(out, folder.info, folder.dataset) as larger:
        assert "000000000002" in [one.id for one in larger.pending()]


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "4000\n"}, 4000),
        ("0::/", {"memory.max": "3000"}, 3000),
        ("5:cpu:/a\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "2000"}, 2000),
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": str(2**63)}, None),
    ],
)
def test_the_memory_is_the_jobs_own(tmp_path, monkeypatch, membership, files, limit):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    assert memory.host_limit() == (limit or memory.psutil.virtual_memory().total)


def test_a_device_that_runs_out_of_memory_goes_on_with_a_smaller_chunk(executor, monkeypatch):
    def answer(executor, calls):
        chunks.append(calls[0].program.chunk)
        if len(chunks) > 1 and chunks[-1] > fits:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes")
        return real(executor, calls)

    real, chunks, fits, small = scheduler.answer, [], 1, {"population": 3, "steps": 1}
    wanted = executor(chunk=1, **small).search(sample(), PHOTO)[0]
    monkeypatch.setattr(scheduler, "answer", answer)
    crowded = executor(chunk=3, **small)
    assert np.array_equal(crowded.search(sample(), PHOTO)[0], wanted)
    assert chunks == [3, 3, 1, 1]
    fits = 0
    with pytest.raises(MemoryError):
        crowded.search(sample(), PHOTO)


def test_without_flock_a_living_holder_refuses_and_a_dead_one_is_taken_over(tmp_path, monkeypatch):
    def no_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    lock, lease = tmp_path / "lock", tmp_path / "lock-lease"
    lock.write_text("4242\nanother-node\n")  # What a release up to 0.2.2 left behind.
    with locks.locked(lock, wait=False):
        claim = lease.read_text()
        with pytest.raises(filelock.Timeout), locks.locked(lock, wait=False):
            pass
    lease.write_text(claim.replace(os.uname().nodename, "another-node"))
    with locks.locked(lock, wait=False):
        assert "another-node" not in lease.read_text()


CACHED = """
import os, pathlib, jax, numpy as np
from jax.experimental.compilation_cache import compilation_cache
from coevo_jax.engine.cache import use_compilation_cache

hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))

def from_cache():
    jax.clear_caches(), hits.clear()
    assert jax.jit(lambda x: x * 3)(np.float32(2)).item() == 6
    return any(hits)

use_compilation_cache()
assert [from_cache(), from_cache()] == [False, True]
(entry,) = pathlib.Path(os.environ["COEVO_CACHE"]).glob("compiled/*lambda*")
whole = entry.read_bytes()
for damaged in (b"", whole[:-9], whole[:200] + bytes(8) + whole[208:]):
    entry.write_bytes(damaged)
    assert [from_cache(), from_cache()] == [False, True]

for folder in (None, f"{entry}/below"):  # Ours, and one that the user names.
    os.environ["COEVO_CACHE"] = str(entry)
    jax.config.update("jax_compilation_cache_dir", folder), compilation_cache.reset_cache()
    use_compilation_cache()
    assert not from_cache()
"""


def test_a_damaged_cache_entry_is_replaced_and_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    subprocess.run([sys.executable, "-c", CACHED], env=os.environ | {"COEVO_CACHE": str(tmp_path)}, check=True)
