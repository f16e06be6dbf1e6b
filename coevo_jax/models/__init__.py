"""Frozen Flax NNX ports of the searched models, and their conversion. They take pixels in [0, 1]."""
