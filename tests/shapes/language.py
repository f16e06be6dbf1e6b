"""Florence-2's prompts and answer formats, and a small vocabulary for them.

The makers' prompts are written out again on purpose, so that a wrong one in the product is new to the model.
"""

import json

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from coevo_jax.models.florence2.reference import ADDED_TOKENS
from tests.shapes.scenes import KINDS, LATTICE, caption

_CAPTION = "What does the image describe?"
_DETECT = "Locate the objects with category name in the image."
_REGION = "What is the region {}?"
_LOCATE = "Locate {} in the image."


def locations(steps):
    """The location tokens of lattice steps."""
    return "".join(f"<loc_{min(1000 * step // LATTICE, 999)}>" for step in steps)


def lessons(scene):
    """Five prompts, each with its answer. All prompts in one place of the list have the same number of tokens."""
    name, box = scene.source.kind, locations(scene.source.steps)
    return [
        (_CAPTION, caption(shape.kind for shape in scene.shapes)),
        (_DETECT, "".join(shape.kind + locations(shape.steps) for shape in scene.shapes)),
        (_REGION.format(box), name + box),
        (_LOCATE.format(name), name + box),
        (_LOCATE.format(scene.target), ""),
    ]


def tokenizer():
    """Byte-level BPE as in BART. Each word above is one token, and a name is another token after a space."""
    texts = [_CAPTION, _DETECT, _REGION.format(""), _LOCATE.format(KINDS[0]), caption(KINDS), *KINDS]
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.train_from_iterator(texts, trainer)
    learnt = json.loads(pieces.to_str())["model"]
    bart = transformers.BartTokenizer(vocab=learnt["vocab"], merges=list(map(tuple, learnt["merges"])))
    bart.add_tokens(list(ADDED_TOKENS), special_tokens=True)
    return bart
