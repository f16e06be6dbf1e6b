"""The judge's conversations about an image as token ids, packed into one sequence."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int

from coevo_jax.errors import InputError
from coevo_jax.models.local import Selection
from coevo_jax.models.smolvlm.template import conversation
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.search import pytree

SHARED, _PADDING = -1, -2  # In place of a conversation's number: the image, which all see, and what none sees.
NO_TOKEN = -1
_BUCKET = 80  # The questions' tokens are padded to a multiple of this, so that samples share a compiled program.


@pytree
class Packed:
    """Tokens of several conversations: each one's id, its conversation, and its position in that."""

    ids: Int[ArrayLike, " tokens"]
    rows: Int[ArrayLike, " tokens"]
    positions: Int[ArrayLike, " tokens"]


@pytree
class Prompts:
    """Conversations up to where the model answers.

    Attributes:
        read: All their tokens but the `last` of each, after which its answer begins.
        image: Where the image's tokens go among those.
    """

    read: Packed
    last: Packed
    image: Selection

    @classmethod
    def of(cls, tokenizer: NameTokenizer, layout: tuple[int, int], questions: Sequence[str]) -> Self:
        """For an image of so many rows and columns of tiles."""
        for question in questions:
            if tokenizer.marked(question) != tokenizer.text(question):
                raise InputError(f"the model would read a part of {question!r} as a special token")
        template = tokenizer.config["template"]
        texts = (conversation(template, layout, question) for question in questions)
        return cls.pack([tokenizer.marked(text, framed=template["framed"]) for text in texts], template["image_id"])

    @classmethod
    def pack(cls, conversations: Sequence[Sequence[int]], image_id: int) -> Self:
        """From the ids of conversations that are the same up to the image's last token."""
        image = np.flatnonzero(np.equal(conversations[0], image_id))
        shared = int(image[-1]) + 1
        read, last = [(token, SHARED, place) for place, token in enumerate(conversations[0][:shared])], []
        for row, ids in enumerate(conversations):
            *own, final = ((token, row, place) for place, token in enumerate(ids[shared:], shared))
            read += own
            last.append(final)
        read += [(0, _PADDING, 0)] * ((shared - len(read)) % _BUCKET)
        all_but_last, only_last = (Packed(*np.array(part, np.int32).T) for part in (read, last))
        return cls(all_but_last, only_last, Selection.of(image, len(read)))
