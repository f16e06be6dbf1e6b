"""A tiny Florence-2 that has learnt all four tasks on drawn shapes, and held-out scenes to search it on.

Random weights cannot reveal a wrong prompt, token cell or sign; this model can. It knows the names in `scenes.KINDS`
and the location tokens of `scenes.LATTICE`, and no others. `python -m tests.shapes` trains it ahead of the tests.
"""

import ast
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import platformdirs

from coevo_jax.data.datasets import crossvlad_id
from coevo_jax.support.files import atomic, write_text
from tests.shapes import scenes

_HERE = Path(__file__).parent
_RECIPE = ("scenes", "language", "network", "muon", "training")


def trained() -> Path:
    """The checkpoint's folder, in the user's cache. The first call for a recipe trains it, in about five minutes."""
    folder = platformdirs.user_cache_path("coevo_jax_tests", ensure_exists=True) / f"shapes-{_recipe()}"
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                partial = Path(scratch) / folder.name
                command = [sys.executable, "-m", "tests.shapes.training", partial]
                subprocess.run(command, cwd=_HERE.parents[1], check=True)
                partial.rename(folder)
    return folder


def dataset(folder, count) -> Path:
    """Write the first `count` held-out scenes in CrossVLAD's layout. A scene's number is its `image_id`."""
    folder = Path(folder)
    for number in range(count):
        image, shapes, source, target = scenes.draw(scenes.HELD_OUT, number)
        left, top, right, bottom = source.corners(image.size)
        label = {
            "image_id": number,
            "source_object_category": source.kind,
            "target_object_category": target,
            "source_object_boxes": [[left, top, right - left, bottom - top]],
            "caption_label": scenes.caption(target if shape == source else shape.kind for shape in shapes),
        }
        with atomic(folder / "images" / f"{crossvlad_id(number)}.png") as file:
            image.save(file, "PNG")
        write_text(folder / "labels" / f"{crossvlad_id(number)}.json", json.dumps(label))
    return folder


def _recipe() -> str:
    """A hash of the code that decides the weights. Rewording a comment or a docstring costs no new training."""
    tree = ast.parse("\n".join((_HERE / f"{name}.py").read_text(encoding="utf-8") for name in _RECIPE))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
