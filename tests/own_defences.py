"""Defences as a user writes them."""

import jax
import jax.numpy as jnp
import numpy as np

from coevo_jax.defences import Defence


def coarse(pixels):
    return pixels // 8 * 8


mirror = Defence(on_bytes=lambda pixels: pixels[:, ::-1], in_jax=lambda pixels: pixels[:, ::-1])
darker = Defence(in_jax=lambda pixels: 0.8 * pixels)
noisy = Defence(in_jax=lambda pixels, key: pixels + 0.01 * jax.random.normal(key, pixels.shape), draws=3)
masking = Defence(in_jax=lambda pixels: jnp.round(pixels * 64) / 64)  # Its gradient is zero everywhere.


def shaken(pixels, key):
    return (pixels + key.integers(-2, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


def floats(pixels):
    return pixels / 255


def cropped(pixels):
    return pixels[1:]


def broken(pixels):
    return pixels.no_such_thing
