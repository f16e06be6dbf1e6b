"""The paper's tables and plots, or a grid of your own: `python -m coevo_jax.sweep`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import tyro

from coevo_jax.errors import InputError
from coevo_jax.settings import Settings
from coevo_jax.support import cli
lazy from coevo_jax.data.datasets import read_dataset
lazy from coevo_jax.data.samples import absolute
lazy from coevo_jax.support.progress import inform
lazy from coevo_jax.support.text import printable
lazy from coevo_jax.sweeps import figures, files, studies, terminal
lazy from coevo_jax.sweeps.plan import Plan
lazy from coevo_jax.sweeps.timing import Clock


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sweep:
    """Which tables, on which samples, and how much of them to run now."""

    tables: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="TABLE [TABLE ...]")]
    """I, II, III, IV, V, S1, S2, fig1, fig1a, fig1b, fig4, or grid with --vary."""
    dataset: Path
    """A CrossVLAD folder or a CSV file."""
    limit: int | None = None
    """Only the data set's first samples."""
    out: Path = Path("results/sweep")
    """The folder of runs, which tables share. Runs that are already there are reused."""
    judge: Annotated[cli.Repeated, cli.repeated("NAME")] = ()
    """The models that judge, or none. The default is the searched one, and for Table I the paper's other two."""
    rows: Annotated[cli.Repeated, cli.repeated("ROW")] = ()
    """Run only these rows, each named by its number, label or method."""
    vary: Annotated[cli.Repeated, cli.repeated("VALUE")] = ()
    """For grid, a setting and then its values: --vary epsilon 4/255 8/255 --vary method pgd coevo."""
    plan: bool = False
    """Only check the rows and say how long they will take."""
    show: bool = False
    """Only print the table from what is finished."""
    verbose: bool = False
    """Show what the searches and the judges print, as it comes. Each run's run.log always has it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Settings, Sweep):
    """Repeat tables of the paper, with its figures beside ours. The same command again resumes."""

    protocol: Literal["pixels", "crossvlad"] | None = None  # type: ignore[assignment]
    """The paper's tables and plots default to crossvlad, where --epsilon 32/255 is about 7 grey levels on Florence-2.
    A grid always defaults to pixels, as run does, where it is 32 grey levels."""


def command(given: Arguments) -> int:
    """Plan, run and print, and return the exit status."""
    if given.plan and given.show:
        raise InputError("--plan and --show each do one thing only: give one of them")

    values = {field.name: getattr(given, field.name) for field in dataclasses.fields(Settings)}
    values["protocol"] = given.protocol or Settings.protocol
    base = Settings(**values)
    chosen = studies.choose(given.tables, base, given.vary)
    chosen = [dataclasses.replace(study, protocol=given.protocol or study.protocol) for study in chosen]
    rows = studies.select(chosen, sum(given.rows, ()))
    dataset = read_dataset(given.dataset, given.limit, given.goal)

    plan = Plan(chosen, base, dataset, absolute(given.out), sum(given.judge, ()))
    places, complete = [files.place(plan, study) for study in chosen], True
    if not given.show:
        runs = plan.choose(rows)
        clock = Clock(plan, runs)
        terminal.print_plan(plan, runs, clock)
        if given.plan:
            return 0
        for index, run in enumerate(runs):
            left = f"; searching left in all: {clock.wait(runs[index:]) or 'unknown'}" * (run.left > 0)
            inform(f"\nRun {index + 1} of {len(runs)}, {run.settings.method}{left}")
            complete &= plan.execute(run, verbose=given.verbose).complete
    for study, stem in zip(chosen, places, strict=True):
        terminal.print_table(table := figures.table_of(plan, study))
        written = [f"Wrote {path}" for path in files.write(stem, plan, study, table)]
        for line in written or [f"No run in {plan.out} has these settings, weights and samples."]:
            cli.console().print(printable(line))
    return 0 if complete else cli.SOME_SAMPLES_FAILED


if __name__ == "__main__":
    cli.main(Arguments, command)
