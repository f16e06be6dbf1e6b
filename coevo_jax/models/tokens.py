"""Object names as token ids. Imports neither JAX nor transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from coevo_jax.errors import InputError

_FLORENCE_LENGTH = 256  # A name has at most 60 characters of up to four bytes, and a token is a byte or more.


class NameTokenizer:
    """Turns names into the arguments of `Encoder.embed`."""

    def __init__(self, file: Path, family: str, config: dict[str, Any]) -> None:
        self._tokenizer = Tokenizer.from_str(file.read_text(encoding="utf-8"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # A name is text, even if it spells a special token.
        self._prefix, self._length = "", _FLORENCE_LENGTH
        if family == "owlvit":
            self._prefix, self._length = "a photo of a ", config["text_config"]["max_position_embeddings"]

    def __call__(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The padded ids of each name, and which of them are real."""
        ids = np.zeros((len(names), self._length), np.int32)
        real = np.zeros(ids.shape, bool)
        for row, name in enumerate(names):
            tokens = self._tokenizer.encode(self._prefix + name).ids
            if len(tokens) > self._length:
                raise InputError(
                    f"the name {name!r} is too long: {len(tokens)} tokens, where the model takes {self._length}"
                )
            ids[row, : len(tokens)], real[row, : len(tokens)] = tokens, True
        return ids, real
