"""The demo's sample: Chelsea the cat, by Stefan van der Walt (CC0), as scikit-image distributes it."""

from pathlib import Path

PHOTOGRAPH = Path(__file__).with_name("chelsea.png")
BOX = (0.0, 0.0, 400.0, 300.0)
SOURCE, TARGET = "cat", "dog"
