"""`run --plan`: how long the rest of a run will take. It writes nothing to the run's folder."""

import dataclasses
import tempfile
from collections.abc import Container
from pathlib import Path

from coevo_jax import methods, pipeline
from coevo_jax.data.samples import Dataset, absolute
from coevo_jax.defences import draws
from coevo_jax.errors import InputError
from coevo_jax.hosts import Hosts
from coevo_jax.pipeline.checking import CheckedRun, check_run
from coevo_jax.pipeline.judging import OneOrMore
from coevo_jax.pipeline.timing import Speed, Wait
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.matching import merged
from coevo_jax.runs.resuming import with_results
from coevo_jax.settings import MAX_MARGIN, Settings
from coevo_jax.support import logs
from coevo_jax.support.text import count

_TRIAL_SAMPLES, _TRIAL_STEPS = 3, 12  # For a search that stops on success.


def plan(
    dataset: Dataset, settings: Settings, out: Path, judges: OneOrMore, defences: OneOrMore, chosen: Container[str]
) -> list[str]:
    """Check a run as `execute` does, and give its plan as lines."""
    with logs.recording(quiet=False, verbose=False):
        run = check_run(dataset, settings, out := absolute(out), judges, defences, Hosts(), chosen)
    if begun := with_results(out):
        begun.require_same(run.info)
        begun.dataset = merged(begun, run.dataset)
    searches = [None, *run.defences]
    parts = {defence: begun.through(defence) for defence in searches if begun}
    speeds = {defence: speed for defence, part in parts.items() if (speed := Speed.of(part))}
    tried = _trial(run, [defence for defence in searches if defence not in speeds])
    lines, total = [], Wait()
    for defence in searches:
        left, most = len(parts[defence].pending() if begun else run.dataset.samples), _most_passes(run, defence)
        speed = speeds.get(defence) or tried[defence]
        total += (wait := Wait.of(left, most, speed.pace, speed.passes))
        basis = f"{count(len(speed.passes), 'finished sample')}" if defence in speeds else "a short trial"
        lines.append(
            f"{f'Through {defence}' if defence else 'To search'}: {count(left, 'sample')}, at up to {most:,} passes "
            f"each. That takes {wait}, going by {basis} at {speed.pace:.3g} s a pass on {speed.devices}."
        )
    return [*lines, *[f"In all: {total}."] * (len(lines) > 1), "Loading, compiling and judging come on top."]


def _most_passes(run: CheckedRun, defence: str | None) -> int:
    method = methods.build(settings := methods.through(run.settings, defence))
    return method.cost.most_in_all(settings, method.recompute(settings)) * (draws(defence) or 1)


def _trial(run: CheckedRun, searches: list[str | None]) -> dict[str | None, Speed]:
    """A few steps on the first samples. One that has not stopped by then is taken to spend all its passes."""
    if not searches:
        return {}
    method = methods.build(settings := run.settings)
    stops = method.needs.stop_on_success and settings.margin != MAX_MARGIN and not settings.smallest_epsilon
    short = dataclasses.replace(
        settings,
        steps=min(method.steps(settings), _TRIAL_STEPS if stops else 1),
        passes=None,
        longest_edge=run.info.settings["longest_edge"],
        smallest_epsilon=False,
        recompute="all" if method.recompute(settings) == "all" else "box",
    )
    first = run.dataset.samples[: _TRIAL_SAMPLES if stops and not method.wants_picture else 1]
    short = dataclasses.replace(short, target_image=str(first[0].target_image) if method.wants_picture else None)
    # The first comes twice, so that one search need not wait for the compiler.
    samples = [one.model_copy(update={"id": str(number)}) for number, one in enumerate([first[0], *first])]
    logs.note(
        f"No finished sample shows the speed: trying {count(short.steps, 'step')} on {count(len(first), 'sample')}"
    )
    speeds = {}
    with tempfile.TemporaryDirectory() as place:
        pipeline.execute(Dataset(samples=samples), short, place, "none", list(filter(None, searches)), quiet=True)
        for defence in searches:
            folder = RunFolder(place).through(defence)
            if not (speed := Speed.of(folder)):
                raise InputError(f"the time is unknown, as the first sample is left out: {folder.record('0').reason}")
            searched = [record.search for record in folder.records() if record.search][1:]
            most, enough = _most_passes(run, defence), float(settings.margin or 0)
            ends = stops and not draws(defence)
            passes = [log.passes if ends and log.fitness > enough else most for log in searched]
            speeds[defence] = dataclasses.replace(speed, passes=passes)
    return speeds
