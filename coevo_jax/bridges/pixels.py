"""An image on its way to a bridge: its exact bytes, so that no other Pillow has to decode a file."""

import base64
from typing import Any

import numpy as np


def pack(pixels: np.ndarray) -> dict[str, Any]:
    """A uint8 array as JSON values."""
    return {"shape": pixels.shape, "data": base64.b64encode(pixels.tobytes()).decode()}


def unpack(shape: list[int], data: str) -> np.ndarray:
    return np.frombuffer(bytearray(base64.b64decode(data)), np.uint8).reshape(shape)
