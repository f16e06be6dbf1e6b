"""OWL-ViT as transformers' detection model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection, OwlViTImageProcessorPil

from coevo_jax.errors import InputError
from coevo_jax.models import reference
from coevo_jax.models.owlvit import FAMILY
from coevo_jax.models.pretrained import image_settings_file, read_config
from coevo_jax.support.tensors import reading


class OwlVitReference(reference.Reference):
    """Its features are the class head's unit embeddings."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        with reading(folder / "config.json"):
            config = OwlViTConfig.from_dict(reference.architecture(read_config(folder)))
        processor = reference.read_image_processor(OwlViTImageProcessorPil, folder)
        if processor.size.height != config.vision_config.image_size:
            raise InputError(
                f"{image_settings_file(folder)} makes images of {processor.size.height} px, "
                f"but config.json takes {config.vision_config.image_size} px"
            )
        tokenizer = reference.read_tokenizer(CLIPTokenizer, folder)
        if len(tokenizer) != config.text_config.vocab_size:
            raise InputError(
                f"{folder}: the tokenizer has {len(tokenizer)} tokens, but the model {config.text_config.vocab_size}"
            )
        model = reference.build(OwlViTForObjectDetection, config, reference.read_weights(folder), folder)
        return cls(model, tokenizer, processor)

    def image_features(self, pixels: torch.Tensor) -> torch.Tensor:
        embeddings = self.model.class_head.dense0(self.model.image_embedder(self.normalised(pixels))[0].flatten(1, 2))
        return embeddings / (embeddings.norm(dim=-1, keepdim=True) + 1e-6)

    def text_vector(self, name: str) -> torch.Tensor:
        return self.text_vectors([name])[0]

    def text_vectors(self, names: Sequence[str]) -> torch.Tensor:
        """A name too long for the text tower is refused: cut short, two names could become one query."""
        room = self.model.config.text_config.max_position_embeddings
        queries = list(map(FAMILY.query.format, names))
        inputs = self.tokenizer(
            queries, padding="max_length", max_length=room, split_special_tokens=True, return_tensors="pt"
        )
        if (length := inputs.input_ids.shape[1]) > room:
            raise InputError(f"the name {names[0]!r} is too long: {length} tokens, where the model takes {room}")
        vectors = self.model.owlvit.get_text_features(**inputs.to(self.model.device)).pooler_output
        return vectors / vectors.norm(dim=-1, keepdim=True)

    def probe(self, pixels: torch.Tensor, name: str, ids: list[int]) -> list[torch.Tensor]:
        return [*self.detect(self.normalised(pixels), self.text_vectors([name]))]

    def detect(self, pixel_values: torch.Tensor, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For a batch of one image, the logits, [tokens, names], and the boxes, as corners in shares of the image."""
        grid = self.model.image_embedder(pixel_values)[0]
        tokens = grid.flatten(1, 2)
        centres, sides = self.model.box_predictor(tokens, grid)[0].cpu().double().split(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
        return self.model.class_predictor(tokens, queries[None])[0][0], corners
