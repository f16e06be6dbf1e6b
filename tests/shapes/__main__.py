"""`python -m tests.shapes [--dataset DIR] [--count N]`"""

from pathlib import Path

import tyro

from tests import shapes


def main(dataset: Path | None = None, count: int = 48) -> None:
    """Print the folder of the tiny trained Florence-2, training it first if it is not in the cache.

    Args:
        dataset: Also write held-out scenes to this folder, in CrossVLAD's layout.
        count: How many scenes.
    """
    if dataset:
        shapes.dataset(dataset, count)
    print(shapes.trained())


if __name__ == "__main__":
    tyro.cli(main)
