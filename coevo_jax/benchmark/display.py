"""The benchmark's results as a table and as a plot."""

from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table

from coevo_jax.support import cli
from coevo_jax.support.files import atomic


def print_results(results: dict[str, Any]) -> None:
    """Print the headline figures, the baseline's, and the sweep if there is one."""
    console, hardware, baseline = cli.console(), results["hardware"], results["peer"]
    of_joint = "seconds_per_step" in results
    device = (
        f"{hardware['processor']}, {hardware['cores']} cores" if hardware["platform"] == "cpu" else hardware["device"]
    )
    weights = "random weights" if results["random_weights"] else "its own weights"
    console.print(f"\n{results['model']} with {weights}; {results['precision']}; {device}", style="bold")
    table = Table("", "--recompute box\nan approximation", "--recompute all\nexact", box=None, pad_edge=False)
    local, exact = map(_step_rows if of_joint else _rows, (results, results["exact"]))
    for title in local:
        table.add_row(title, local[title], exact[title])
    console.print(table, soft_wrap=False)
    if "skipped" in baseline:
        console.print(f"PyTorch: not measured: {baseline['skipped']}")
    elif of_joint:
        console.print(f"PyTorch, forward and backward: {baseline['seconds_per_step']:.4g} s, with {baseline['best']}")
    else:
        console.print(f"PyTorch, by whole passes: {baseline['seconds_per_generation']:.4g} s a generation")
        console.print(f"  its best gradient: {baseline['best']['gradient']}")
        console.print(f"  its best selection: {baseline['best']['measure']}")
    if results["sweep"]:
        titles = ("Devices", "Population", "Chunk", "s a generation", "Candidates/s", "Peak GB")
        table = Table(*(Column(title, justify="right") for title in titles), box=box.SIMPLE_HEAD, pad_edge=False)
        for point in results["sweep"]:
            counts = (str(point[name]) for name in ("devices", "population", "chunk"))
            speeds = (f"{point[name]:.4g}" for name in ("seconds_per_generation", "candidates_per_second"))
            table.add_row(*counts, *speeds, f"{point['peak_memory_bytes'] / 1e9:.1f}")
        console.print(table, soft_wrap=False)


def _rows(figures: dict[str, Any]) -> dict[str, str]:
    rate, peak = figures["flops_per_second"], figures["matrix_flops_per_second"]
    return {
        "Compile time": f"{figures['compile_seconds']:.1f} s",
        "Population, and at a time": f"{figures['population']}, {figures['chunk']}",
        "A generation": f"{figures['seconds_per_generation']:.4g} s",
        "Candidates a second": f"{figures['candidates_per_second']:.4g}",
        "100 generations, projected": f"{figures['seconds_per_image']:,.1f} s",
        "GFLOP/s, of the matrix rate": f"{rate / 1e9:,.0f} of {peak / 1e9:,.0f}",
    } | _last_rows(figures)


def _step_rows(figures: dict[str, Any]) -> dict[str, str]:
    return {
        "Compile time": f"{figures['compile_seconds']:.1f} s",
        "Image tokens": str(figures["tokens"]),
        "A step of joint": f"{figures['seconds_per_step']:.4g} s",
    } | _last_rows(figures)


def _last_rows(figures: dict[str, Any]) -> dict[str, str]:
    speedup = {"Speed-up over PyTorch": f"{figures['speedup']:.2f}x"} if figures["speedup"] else {}
    return {"Peak memory": f"{figures['peak_memory_bytes'] / 1e9:.1f} GB"} | speedup


def plot_sweep(results: dict[str, Any], path: Path) -> None:
    """Candidates a second against the population, one line for each number of devices."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for count in sorted({point["devices"] for point in results["sweep"]}):
        line = sorted((p["population"], p["candidates_per_second"]) for p in results["sweep"] if p["devices"] == count)
        axes.plot(*zip(*line, strict=True), marker="o", label=f"{count} x {results['hardware']['device']}")
    axes.set(
        xlabel="Population", ylabel="Candidates a second", xticks=sorted({p["population"] for p in results["sweep"]})
    )
    axes.set_ylim(0, 1.1 * max(point["candidates_per_second"] for point in results["sweep"]))
    axes.set_title(f"{results['model']}, {results['precision']}", parse_math=False)
    axes.legend()
    with atomic(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=150)
