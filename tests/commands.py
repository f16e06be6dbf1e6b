"""Running the commands as a user does."""

import json
import os
import subprocess
import sys

from PIL import Image

from coevo_jax import demo


def arguments(module, *words):
    return [sys.executable, "-m", f"coevo_jax.{module}", *map(str, words)]


def command(module, *words, status=0, **environment):
    done = subprocess.run(arguments(module, *words), capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def photograph(path, size=(90, 60)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(demo.PHOTOGRAPH).resize(size).save(path)
    return path


def dataset(folder, count):
    """A CrossVLAD folder with photographs of several sizes."""
    (folder / "labels").mkdir(parents=True)
    for number in range(1, count + 1):
        photograph(folder / "images" / f"{number:012}.jpg", (80 + number % 20, 60))
        label = {"source_object_category": "cat", "target_object_category": "dog", "image_id": number}
        label["source_object_boxes"] = [[5 + number % 20, 10, 40, 30]]
        (folder / "labels" / f"{number:012}.json").write_text(json.dumps(label))
    return folder


def images(run):
    return {path.name: path.read_bytes() for path in (run / "adv_images").glob("*.png")}
