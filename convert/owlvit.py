"""Convert an OWL-ViT checkpoint to Orbax: `python convert/owlvit.py [MODEL]`."""

from coevo_jax.convert import main

if __name__ == "__main__":
    main("owlvit", default="owlvit")
