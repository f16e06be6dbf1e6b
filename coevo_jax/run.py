"""Search photographs and judge the result: `python -m coevo_jax.run`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import tyro

from coevo_jax import demo
from coevo_jax.errors import InputError
from coevo_jax.hosts import Hosts
from coevo_jax.settings import Settings
from coevo_jax.support import cli
lazy from coevo_jax import pipeline
lazy from coevo_jax.data.datasets import read_dataset
lazy from coevo_jax.pipeline import planning, repeating
lazy from coevo_jax.reports.terminal import print_summary


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What to search, where the result goes and who judges it."""

    image: Path | None = None
    """One photograph. It needs --source and --target."""
    box: Annotated[tuple[float, float, float, float] | None, tyro.conf.arg(metavar="X Y W H")] = None
    """The object's box, in pixels of the upright image. The default is the model's best box for --source."""
    source: str | None = None
    """What the object is."""
    target: str | None = None
    """What the model should report instead. It is not read under --goal other or vanish."""
    dataset: Path | None = None
    """In place of --image: a CrossVLAD folder or a CSV file."""
    limit: int | None = None
    """Only the data set's first samples."""
    out: Path | None = None
    """The run folder. The same command again resumes it."""
    judge: Annotated[cli.Repeated, cli.repeated("NAME")] = ()
    """The models that judge, or none. The default is the searched one."""
    defence: Annotated[cli.Repeated, cli.repeated("SPEC")] = ()
    """Also search through each of these, and judge behind it: jpeg:75, blur:1.5, rescale:0.5, your own as MODULE:NAME,
    or a chain such as rescale:0.5+jpeg:75."""
    config: Path | None = None
    """Repeat the run of this run.json, into --out. Other options override what it stores."""
    plan: bool = False
    """Only check the run, and say how long its searches will take."""
    verbose: bool = False
    """Show what the search and the judges print, as it comes. The run folder's run.log always has it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Hosts, Settings, RunOptions):
    """Search for a small change inside an object's box that makes a model report another object.

    Without --image or --dataset this is the demo: a bundled photograph, owlvit and a short search.
    """


def command(given: Arguments, typed: list[str]) -> int:
    """Run, print the result and return the exit status. `typed` are the words that the user gave."""
    settings = given.checked()
    if given.out is None:
        raise InputError("--out is missing: name a folder for the run")
    target = given.target if settings.goal == "target" else ""
    judges, defences = sum(given.judge, ()), sum(given.defence, ())
    if given.dataset:
        if (given.image, given.box, given.source, given.target) != (None,) * 4:
            raise InputError(
                "--dataset has its own images, boxes and names: drop --image, --box, --source and --target"
            )
        dataset = read_dataset(given.dataset, given.limit, settings.goal)
    elif given.image is None or given.source is None or target is None:
        needed = {"--image": given.image, "--source": given.source, "--target": target}
        missing = [name for name, value in needed.items() if value is None]
        raise InputError(f"one photograph needs --image, --source and --target; missing: {', '.join(missing)}")
    elif given.limit is not None:
        raise InputError("--limit goes with --dataset")
    else:
        dataset, _ = pipeline.one_image(given.image, given.box, given.source, target, given.out, settings, judges)
    hosts = Hosts(hosts=given.hosts, host=given.host, coordinator=given.coordinator)
    chosen = _named(typed)
    if given.plan:
        for line in planning.plan(dataset, settings, given.out, judges, defences, chosen):
            cli.console().print(line)
        return 0
    started = ["python", "-m", "coevo_jax.run", *typed]
    options: dict[str, Any] = {"verbose": given.verbose, "chosen": chosen, "command": started}
    run = pipeline.execute(dataset, settings, given.out, judges, defences, hosts, **options)
    if run is None:
        return 0
    print_summary(run.folder, run.summary)
    return 0 if run.summary.complete else cli.SOME_SAMPLES_FAILED


def completed(typed: list[str]) -> list[str]:
    """The user's words on top of those of --config or, if they name no sample of their own, of the demo's."""
    named = _named(typed)
    if "help" in named or "-h" in typed:
        return typed
    if "config" in named:
        parsed = vars(cli.parse(Arguments, typed))
        given = parsed | {name: list(sum(parsed[name], ())) for name in ("judge", "defence")}
        return [
            *repeating.stored_options(given["config"], {name: given[name] for name in named & given.keys()}),
            *typed,
        ]
    return typed if named & {"image", "box", "source", "dataset"} else [*demo.ARGUMENTS, *typed]


def _named(words: list[str]) -> set[str]:
    return {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}


def main(typed: list[str]) -> NoReturn:
    """The command, given the words after its name."""
    cli.main(Arguments, lambda given: command(given, typed), typed, completed)


if __name__ == "__main__":
    main(sys.argv[1:])
