"""The notebooks, executed at a small setting on the tiny OWL-ViT."""

import base64
import io
import os
from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parents[1] / "notebooks"
SMALL = {  # The settings, the number of pictures, and what must hold at the end.
    "one_photograph": (
        "POPULATION, STEPS = 3, 2",
        7,
        "assert judged.audit.largest_change == LEVELS and not judged.audit.largest_change_outside\n"
        "assert run.record.search.passes <= passes and leads[1].mean() > leads[0].mean()",
    ),
    "new_operator": (
        "POPULATION, PASSES, SEEDS = 3, 39, 2",
        1,
        "assert [passes[-1] for passes in spent.values()] == [39] * 3\n"
        "assert len({float(last) for curve in curves.values() for last in curve[:, -1]}) == 3 * 2",
    ),
    "throughput": (
        "PRECISIONS, POPULATION, CHUNKS, STEPS, REPEATS = ['float32'], 3, [3], 1, 1",
        1,
        "assert min(figures['float32', 3].values()) > 0",
    ),
}


def pictures_in(notebook):
    shown = (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
    encoded = (data.get("image/png") or data.get("image/jpeg") for data in shown)
    return [Image.open(io.BytesIO(base64.b64decode(one))) for one in encoded if one]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all notebooks, since importing and compiling take most of the time."""
    manager, folder = AsyncKernelManager(), str(tmp_path_factory.mktemp("notebooks"))
    quick = {"TMPDIR": folder, "IPYTHONDIR": folder, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    run_sync(manager.start_kernel)(cwd=folder, env=os.environ | quick)
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_small_outputs_runs_and_draws_its_pictures(path, kernel, tiny_owlvit, tmp_path):
    notebook, (settings, count, checks) = nbformat.read(path, 4), SMALL[path.stem]
    assert len(pictures_in(notebook)) == count and path.stat().st_size < 600_000
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    assert 'MODEL = "owlvit"' in parameters.source
    parameters.source = f"%reset -f\n{parameters.source}\nMODEL = {str(tiny_owlvit)!r}\n{settings}"
    notebook.cells.append(nbformat.v4.new_code_cell(checks))

    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()

    pictures = pictures_in(notebook)
    assert len(pictures) == count
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")  # To look at.
        assert np.ptp(np.asarray(picture.convert("RGB")), axis=2).max() > 100  # Empty axes have no colour.
