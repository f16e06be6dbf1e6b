"""The search stage of a run, seen from the parent: start the worker, store its plan and show its progress."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from coevo_jax.errors import KilledError
from coevo_jax.hosts import Hosts, compute_environment
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.kills import Marks, skip_killed_samples
from coevo_jax.runs.records import RunInfo
from coevo_jax.support import logs
from coevo_jax.support.parent import Child
from coevo_jax.support.progress import Meter, inform

_KILLS_WITHOUT_RESULT = 3  # Then the memory is too small for the model, not for one sample.


def search_run(folder: RunFolder, weights: Path | None, info: RunInfo, hosts: Hosts, *, quiet: bool) -> None:
    """Search host 0's unfinished samples. If the search is killed at some of them, it starts again with the others."""
    for kills in itertools.count(1):
        for record in skip_killed_samples(folder):
            logs.note(f"{record.sample.id} ({record.status}): {record.reason}")
        if not folder.pending() and hosts.hosts == 1:
            return
        marks = Marks(folder.results)
        try:
            return search_share(folder.path, weights, info, hosts, marks, folder, folder.defence, quiet=quiet)
        except KilledError as error:
            if not (suspects := ", ".join(marks.own())):
                raise
            hopeless = kills >= min(_KILLS_WITHOUT_RESULT, len(folder.dataset.samples)) and not folder.has_results()
            if hopeless or hosts.hosts > 1:
                raise KilledError(f"at sample {suspects}, {error}") from None
            logs.note(f"The search was killed at sample {suspects}, most likely for lack of memory. Going on")


def search_share(
    path: Path,
    weights: Path | None,
    info: RunInfo,
    hosts: Hosts,
    marks: Marks,
    own: RunFolder | None,
    defence: str | None,
    *,
    quiet: bool,
) -> None:
    """Run one worker on this host's samples of the run at `path`. Only host 0, which holds the lock, has `own`."""
    arguments = {"run": str(path), "weights": weights and str(weights), "hosts": dataclasses.asdict(hosts)}
    arguments |= {"info": info.model_dump(mode="json"), "token": marks.token, "defence": defence}
    target = "coevo_jax.engine.worker:Worker"
    try:
        with Child(target, arguments, title="the search", environment=compute_environment()) as worker:
            if hosts.host:  # The folder exists by now. Appends from several machines to one file can be lost.
                logs.current().keep_in(path / f"run-host{hosts.host}.log")
            plan = worker.call("plan")
            if own and not defence:
                own.info.execution, own.info.hardware = plan["execution"], own.info.hardware or plan["hardware"]
                own.save_info()
            execution, devices = plan["execution"], f"{plan['hardware']['devices']} x {plan['hardware']['device']}"
            for line in (
                execution["budget"],
                f"Computing in {execution['precision']} on {devices}, {execution['chunk']} at a time.",
            ):
                inform(line, quiet or bool(defence))
            with Meter(
                f"searching through {defence}" if defence else "searching",
                plan["samples"] * (plan["steps"] + 1),
                quiet=quiet,
            ) as meter:
                worker.call("run", on_event=_Progress(meter, plan["finished"], plan["samples"], plan["steps"]))
    except BaseException as error:
        if not isinstance(error, KilledError):
            marks.withdraw()
        raise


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
                self._meter.inform(f"{event['id']} ({event['status']}): {event['reason']}")
        else:
            self._turns[event["id"]] = event["turns"]
            self._note = (
                f"generation {min(event['turns'], self._steps)}/{self._steps}, best fitness {event['best']:.4f}"
            )
        parts = [f"{self._finished}/{self._samples} samples" if self._samples > 1 else "", self._note]
        # A sample's last turn counts once its image is stored.
        done = self._finished * (self._steps + 1) + sum(min(turns, self._steps) for turns in self._turns.values())
        self._meter.update(done, ", ".join(filter(None, parts)))
