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
    device = (
        f"{hardware['processor']}, {hardware['cores']} cores" if hardware["platform"] == "cpu" else hardware["device"]
    )
    weights = "random weights" if results["random_weights"] else "its own weights"
    console.print(f"\n{results['model']} with {weights}; {results['precision']}; {device}", style="bold")
    rate, peak = results["flops_per_second"], results["matrix_flops_per_second"]
    rows = {
        "Compile time": f"{results['compile_seconds']:.1f} s",
        "Population, and at a time": f"{results['population']}, {results['chunk']}",
        "A generation": f"{results['seconds_per_generation']:.4g} s",
        "Candidates a second": f"{results['candidates_per_second']:.4g}",
        "An image at the paper's settings, projected": f"{results['seconds_per_image']:,.1f} s",
        "Achieved": f"{rate / 1e9:,.0f} GFLOP/s",
        "The device's matrix rate": f"{peak / 1e9:,.0f} GFLOP/s ({rate / peak:.0%} reached)",
        "Peak memory": f"{results['peak_memory_bytes'] / 1e9:.1f} GB",
    }
    if "skipped" in baseline:
        rows["PyTorch"] = f"not measured: {baseline['skipped']}"
    else:
        rows["PyTorch: a generation"] = f"{baseline['seconds_per_generation']:.4g} s"
        rows["PyTorch: best gradient"], rows["PyTorch: best selection"] = (
            baseline["best"]["gradient"],
            baseline["best"]["measure"],
        )
        rows["Speed-up"] = f"{results['speedup']:.2f}x"
    table = Table(box=None, show_header=False, pad_edge=False)
    for row in rows.items():
        table.add_row(*row)
    console.print(table, soft_wrap=False)
    if results["sweep"]:
        titles = ("Devices", "Population", "Chunk", "s a generation", "Candidates/s", "Peak GB")
        table = Table(*(Column(title, justify="right") for title in titles), box=box.SIMPLE_HEAD, pad_edge=False)
        for point in results["sweep"]:
            counts = (str(point[name]) for name in ("devices", "population", "chunk"))
            speeds = (f"{point[name]:.4g}" for name in ("seconds_per_generation", "candidates_per_second"))
            table.add_row(*counts, *speeds, f"{point['peak_memory_bytes'] / 1e9:.1f}")
        console.print(table, soft_wrap=False)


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
