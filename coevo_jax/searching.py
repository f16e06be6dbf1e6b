"""The search stage of a run, seen from the parent: start the worker, store its plan and show its progress."""

import dataclasses
from pathlib import Path
from typing import Any

from coevo_jax.hosts import Hosts, compute_environment
from coevo_jax.judges.judging import require_same_original
from coevo_jax.processes.parent import Child
from coevo_jax.progress import Meter, say
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import RunInfo


def reopen(folder: RunFolder) -> None:
    """Make sure that finished samples still stand for their photographs, and give unreadable ones another try."""
    for record in folder.records():
        if record.status == "unreadable":
            folder.record_path(record.sample.id).unlink()
        else:
            require_same_original(record)


def search_run(
    path: Path, weights: Path | None, info: RunInfo, hosts: Hosts, folder: RunFolder | None, *, quiet: bool
) -> None:
    """Search this host's unfinished samples of the run at `path`. Only host 0, which holds the lock, has `folder`."""
    arguments = {"run": str(path), "weights": weights and str(weights), "hosts": dataclasses.asdict(hosts)}
    arguments |= info.model_dump(include={"model", "settings"})
    target = "coevo_jax.engine.worker:Worker"
    with Child(target, arguments, title="the search", environment=compute_environment()) as worker:
        plan = worker.call("plan")
        if folder:
            folder.info.execution, folder.info.hardware = plan["execution"], folder.info.hardware or plan["hardware"]
            folder.save_info()
        execution, devices = plan["execution"], f"{plan['hardware']['devices']} x {plan['hardware']['device']}"
        say(execution["budget"], quiet)
        say(f"Computing in {execution['precision']} on {devices}, {execution['chunk']} at a time.", quiet)
        with Meter("searching", plan["samples"] * (plan["steps"] + 1), quiet=quiet) as meter:
            worker.call("run", on_event=_Progress(meter, plan["finished"], plan["samples"], plan["steps"]))


class _Progress:
    """Turns the worker's events, from any number of devices, into one bar."""

    def __init__(self, meter: Meter, finished: int, samples: int, steps: int) -> None:
        self._meter, self._samples, self._steps = meter, samples, steps
        self._finished, self._note = finished, ""
        self._turns: dict[str, int] = {}

    def __call__(self, event: dict[str, Any]) -> None:
        if "status" in event:
            self._finished += 1
            self._turns.pop(event["id"], None)
            if event["reason"]:
                self._meter.say(f"{event['id']} ({event['status']}): {event['reason']}")
        else:
            self._turns[event["id"]] = event["turns"]
            self._note = (
                f"generation {min(event['turns'], self._steps)}/{self._steps}, best fitness {event['best']:.4f}"
            )
        parts = [f"{self._finished}/{self._samples} samples" if self._samples > 1 else "", self._note]
        # A sample's last turn counts once its image is stored.
        done = self._finished * (self._steps + 1) + sum(min(turns, self._steps) for turns in self._turns.values())
        self._meter.update(done, ", ".join(filter(None, parts)))
