"""Convert SmolVLM or another Idefics3 checkpoint to Orbax: `python convert/idefics3.py [MODEL]`."""

from coevo_jax.convert import main

if __name__ == "__main__":
    main("idefics3", default="smolvlm-256m")
