"""A whole family in one file: a linear map of 4 x 4 patches, with the paper's RC and a task of its own."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import torch
from tokenizers import Tokenizer

from coevo_jax.data.images import resize
from coevo_jax.models import reference
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.family import Family
from coevo_jax.models.preprocessing import Stretch
from coevo_jax.search import pytree
from coevo_jax.tasks import Task
from coevo_jax.tasks.answers import Answer, Answers
from coevo_jax.tasks.paper import REGION, describe_text

CHOICE = Task(
    name="choice",
    title="Pick one",
    questions=("choice",),
    strict=lambda subject, answer: answer.text == "the second",
    names_source=lambda subject, answer: answer.text == "the first",
    describe=describe_text,
)
FAMILY = Family(
    name="toy",
    title="Toy",
    files=("tokenizer.json",),
    tasks=(REGION, CHOICE),
    judge=f"{__name__}:ToyJudge",
    reference=f"{__name__}:ToyReference",
    port=f"{__name__}:ToyPort",
)


def patches(pixels):
    return (pixels - 0.5).reshape(2, 4, 2, 4, 3).swapaxes(1, 2).reshape(4, 48)


class ToyReference(reference.Reference):
    @classmethod
    def load(cls, folder):
        tokenizer = types.SimpleNamespace(backend_tokenizer=Tokenizer.from_file(str(folder / "tokenizer.json")))
        return cls(torch.nn.ParameterDict(reference.read_weights(folder)).requires_grad_(False), tokenizer, None)

    def port_config(self):
        return {"size": 8, "mean": [0] * 3, "std": [1] * 3, "text_config": {"max_position_embeddings": 4}}

    def image_features(self, pixels):
        return (patches(pixels[0].permute(1, 2, 0)) @ self.model["projection"])[None]

    def text_vector(self, name):
        return self.model["words"][self.tokenizer.backend_tokenizer.encode(name).ids[0]]


@pytree
class NoisyStretch(Stretch):
    def __call__(self, delta, key):
        jax.debug.print("the view's key is {}", jax.random.key_data(key))
        return super().__call__(delta, key) + 1e-3 * jax.random.normal(key, (8, 8, 3))


class ToyPort(Encoder):
    family, preprocessor = "toy", NoisyStretch

    def __init__(self, weights, config, language):
        super().__init__(config, weights.count())
        self.grid, self.projection, self.words = 2, weights["projection"], weights["words"]

    def trunk(self, pixels, cells=None):
        tokens = patches(pixels) @ self.projection
        return tokens if cells is None else tokens[cells]

    def embed(self, ids, attention_mask):
        return jnp.asarray(self.words)[ids[0]]


class ToyJudge:
    def __init__(self, reference):
        self.reference = reference

    def answer(self, pixels, question):
        batch = torch.from_numpy(resize(pixels, 8, 8) / np.float32(255)).permute(2, 0, 1)[None]
        seen = self.reference.image_features(batch)[0].mean(0)
        names = [question.source, question.target]
        second = int(np.argmax([seen @ self.reference.text_vector(name) for name in names]))
        return Answers(rc=Answer(text=names[second]), choice=Answer(text=["the first", "the second"][second]))
