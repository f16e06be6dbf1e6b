"""Convert a Florence-2 checkpoint, in either layout, to Orbax: `python convert/florence2.py [MODEL]`."""

from coevo_jax.convert import main

if __name__ == "__main__":
    main("florence2", default="florence2-large")
