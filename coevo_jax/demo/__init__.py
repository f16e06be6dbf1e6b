"""The demo's sample: Chelsea the cat, by Stefan van der Walt (CC0), as scikit-image distributes it."""

from pathlib import Path

PHOTOGRAPH = Path(__file__).with_name("chelsea.png")
BOX = (0, 0, 400, 300)
SETTINGS = {"model": "owlvit", "method": "joint", "epsilon": "8/255", "steps": 8, "population": 4}
ARGUMENTS = (
    *("--image", str(PHOTOGRAPH), "--box", *map(str, BOX), "--source", "cat", "--target", "dog"),
    *(f"--{name}={value}" for name, value in SETTINGS.items()),
    *("--out", "results/demo"),
)
