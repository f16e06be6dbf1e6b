"""Search photographs and judge the result: `python -m coevo_jax.run`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import tyro

from coevo_jax import demo
from coevo_jax.errors import InputError
from coevo_jax.hosts import Hosts
from coevo_jax.settings import Settings
from coevo_jax.support import cli
lazy from coevo_jax import pipeline
lazy from coevo_jax.data.datasets import read_dataset
lazy from coevo_jax.reports.terminal import print_summary


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What to search, where the result goes and who judges it."""

    image: Path | None = None
    """One photograph. It needs --box, --source and --target."""
    box: Annotated[tuple[float, float, float, float] | None, tyro.conf.arg(metavar="X Y W H")] = None
    """The object's box, in pixels of the upright image."""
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
    verbose: bool = False
    """Show what the search and the judges print, as it comes. The run folder's run.log always has it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Hosts, Settings, RunOptions):
    """Search for a small change inside an object's box that makes a model report another object.

    Without --image or --dataset this is the demo: a bundled photograph, owlvit and a short search.
    """


def command(given: Arguments) -> int:
    """Run, print the result and return the exit status."""
    settings = given.checked()
    if given.out is None:
        raise InputError("--out is missing: name a folder for the run")
    target = given.target if settings.goal == "target" else ""
    if given.dataset:
        if (given.image, given.box, given.source, given.target) != (None,) * 4:
            raise InputError(
                "--dataset has its own images, boxes and names: drop --image, --box, --source and --target"
            )
        dataset = read_dataset(given.dataset, given.limit, settings.goal)
    elif given.image is None or given.box is None or given.source is None or target is None:
        needed = {"--image": given.image, "--box": given.box, "--source": given.source, "--target": target}
        missing = [name for name, value in needed.items() if value is None]
        raise InputError(f"one photograph needs --image, --box, --source and --target; missing: {', '.join(missing)}")
    elif given.limit is not None:
        raise InputError("--limit goes with --dataset")
    else:
        dataset, _ = pipeline.one_image(given.image, given.box, given.source, target, given.out, settings.goal)
    hosts = Hosts(hosts=given.hosts, host=given.host, coordinator=given.coordinator)
    judges, defences = sum(given.judge, ()), sum(given.defence, ())
    defaults = vars(Settings()) | (demo.SETTINGS if given.image == demo.PHOTOGRAPH else {})
    chosen = [name for name, default in defaults.items() if getattr(given, name) != default]
    run = pipeline.execute(dataset, settings, given.out, judges, defences, hosts, verbose=given.verbose, chosen=chosen)
    if run is None:
        return 0
    print_summary(run.folder, run.summary)
    return 0 if run.summary.complete else cli.SOME_SAMPLES_FAILED


def with_demo(argv: list[str]) -> list[str]:
    """A command line that names no sample of its own is the demo's, with the options given on top."""
    own = {"--image", "--box", "--source", "--dataset", "--help", "-h"} & {word.partition("=")[0] for word in argv}
    return argv if own else [*demo.ARGUMENTS, *argv]


if __name__ == "__main__":
    cli.main(Arguments, command, with_demo(sys.argv[1:]))
