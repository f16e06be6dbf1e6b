"""Object names as token ids. Imports neither JAX nor transformers."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from coevo_jax.errors import InputError
from coevo_jax.models.family import Family


class NameTokenizer:
    """Turns names into the arguments of `Encoder.embed`.

    Attributes:
        config: That of the converted model.
        positions: The most tokens that the model's text side takes.
    """

    def __init__(self, file: Path, family: Family, config: dict[str, Any]) -> None:
        self._tokenizer = Tokenizer.from_str(file.read_text(encoding="utf-8"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # A name is text, even if it spells a special token.
        self.config = config
        self.positions: int = config["text_config"]["max_position_embeddings"]
        self._query, self._length = family.query, family.query_length or self.positions

    def __call__(self, names: Sequence[str], *, captions: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The padded ids of each name, and their attention mask. Captions stand alone, and are cut to fit."""
        ids = np.zeros((len(names), self._length), np.int32)
        attention_mask = np.zeros(ids.shape, bool)
        for row, name in enumerate(names):
            *tokens, end = self._tokenizer.encode(name if captions else self._query.format(name)).ids
            if len(tokens) >= self._length and not captions:
                raise InputError(
                    f"the name {name!r} is too long: {len(tokens) + 1} tokens, where the model takes {self._length}"
                )
            tokens = [*tokens[: self._length - 1], end]
            ids[row, : len(tokens)], attention_mask[row, : len(tokens)] = tokens, True
        return ids, attention_mask

    def text(self, text: str) -> list[int]:
        """The ids of plain text, without the start and end tokens."""
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def marked(self, text: str, *, framed: bool = False) -> list[int]:
        """The ids of a text that spells special tokens. With `framed`, the tokenizer adds its start and end tokens."""
        return list(self._marking.encode(text, add_special_tokens=framed).ids)

    @functools.cached_property
    def _marking(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._tokenizer.to_str())
        tokenizer.encode_special_tokens = False
        return tokenizer

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """The text of each id. Special tokens have none."""
        return list(self._tokenizer.decode_batch([[number] for number in range(self._tokenizer.get_vocab_size())]))

    def special(self, token: str) -> int:
        """The id of a token such as `<loc_0>`."""
        number = self._tokenizer.token_to_id(token)
        assert number is not None, token  # Loading a checkpoint adds them all.
        return number

    def decode(self, ids: Sequence[int], *, plain: bool = False) -> str:
        """A model's output, with its special tokens unless it is to be `plain`."""
        return str(self._tokenizer.decode(ids, skip_special_tokens=plain))
