"""Idefics3 in transformers, with its processor, and as a judge."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from transformers import Idefics3Config, Idefics3ForConditionalGeneration

from coevo_jax.errors import InputError
from coevo_jax.models import reference
from coevo_jax.models.auto.chat import ChatJudge, as_inputs, as_turn
from coevo_jax.models.auto.loading import encode_each_image_once, explained, read_processor
from coevo_jax.models.pretrained import image_settings_file, read_config
from coevo_jax.models.smolvlm import FAMILY
from coevo_jax.models.smolvlm.template import IMAGE, QUESTION, conversation
from coevo_jax.support.tensors import reading
from coevo_jax.tasks.chat import DESCRIPTIONS

_ACTIVATIONS = ("gelu", "quick_gelu", "gelu_pytorch_tanh", "silu")


@dataclasses.dataclass(frozen=True)
class Idefics3Reference(reference.Reference):
    """Any such model can judge. `port_config` refuses those that the port does not match."""

    processor: Any
    folder: Path

    @classmethod
    def load(cls, folder: Path) -> Self:
        with reading(folder / "config.json"):
            config = Idefics3Config.from_dict(reference.architecture(read_config(folder)))
        with explained(folder):
            processor = read_processor(folder)
        if not getattr(processor, "chat_template", None):
            raise InputError(f"{folder} has no processor with a chat template, so it cannot be asked")
        model = reference.build(Idefics3ForConditionalGeneration, config, reference.read_weights(folder), folder)
        return cls(model, processor.tokenizer, processor.image_processor, processor, folder)

    @property
    def size(self) -> int:
        return int(self.image_processor.max_image_size["longest_edge"])

    def set_longest_edge(self, pixels: int) -> None:
        self.image_processor.size = type(self.image_processor.size)(longest_edge=pixels)

    def image_features(self, pixels: torch.Tensor) -> torch.Tensor:
        """For a batch of tiles."""
        return torch.stack(tuple(self.model.get_image_features(self.normalised(pixels)[:, None]).pooler_output))

    def text_vector(self, name: str) -> torch.Tensor:
        ids = self.tokenizer(FAMILY.query.format(name), add_special_tokens=False, split_special_tokens=True).input_ids
        return self.model.get_input_embeddings().weight[ids].mean(dim=0)

    def probe(self, pixels: torch.Tensor, name: str, ids: list[int]) -> list[torch.Tensor]:
        inputs = torch.tensor([[self.model.config.image_token_id] * self.model.model.image_seq_len + ids])
        return [self.model(input_ids=inputs, pixel_values=self.normalised(pixels)[None]).logits[0, -len(ids) :]]

    def tensors(self) -> dict[str, np.ndarray]:
        tied = self.model.lm_head.weight is self.model.get_input_embeddings().weight
        return {name: values for name, values in super().tensors().items() if not (tied and name == "lm_head.weight")}

    def port_config(self) -> dict[str, Any]:
        self._require_portable()
        rotary, stored = self.model.model.text_model.rotary_emb, read_config(self.folder, "generation_config.json")
        ends = stored.get("eos_token_id")
        ends = self.model.generation_config.eos_token_id if ends is None else ends
        return super().port_config() | {
            "scale_factor": self.model.config.scale_factor,
            "longest_edge": self.image_processor.size.longest_edge,
            "splits": bool(self.image_processor.do_image_splitting),
            "rotary": {"frequencies": rotary.inv_freq.tolist(), "scale": float(rotary.attention_scaling)},
            "frame": self.tokenizer("").input_ids,
            "ends": [] if ends is None else np.ravel(ends).tolist(),
            "template": self._template(),
        }

    def _require_portable(self) -> None:
        images, text, vision = self.image_processor, self.model.config.text_config, self.model.config.vision_config
        scales = images.do_rescale and images.do_normalize and abs(images.rescale_factor * 255 - 1) < 1e-6
        resizes = images.do_resize and images.size.longest_edge and images.resample == Image.Resampling.LANCZOS
        if not (scales and resizes and self.size == vision.image_size):
            raise InputError(
                f"to be searched, {image_settings_file(self.folder)} must scale images to a longest edge (Lanczos), "
                f"make tiles of {vision.image_size} px, divide them by 255 and normalise them, as the makers' file does"
            )
        rope = text.rope_parameters["rope_type"] if text.model_type == "llama" else None
        if rope in (None, "dynamic", "longrope") or not {text.hidden_act, vision.hidden_act} <= set(_ACTIVATIONS):
            raise InputError(
                f"{self.folder} can only judge. To be searched, its language model must be a Llama with fixed rotary "
                f"frequencies, and its activations among {', '.join(_ACTIVATIONS)}"
            )

    def _template(self) -> dict[str, Any]:
        """What `conversation` needs. It must give the processor's own ids."""
        image = Image.new("RGB", (3, 2))
        text = self.processor.apply_chat_template([as_turn(image, QUESTION)], add_generation_prompt=True)
        template = {
            "text": text,
            "tokens_a_tile": self.model.model.image_seq_len,
            "image_id": self.model.config.image_token_id,
        }
        theirs = as_inputs(self.processor, image, DESCRIPTIONS["ic"]).input_ids[0].tolist()
        _, rows, columns = self.image_processor.get_number_of_image_patches(image.height, image.width)
        ours = conversation(template, (rows, columns), DESCRIPTIONS["ic"])
        for framed in (False, True):
            if self.tokenizer(ours, add_special_tokens=framed).input_ids == theirs and text.find(IMAGE) < text.find(
                QUESTION
            ):
                return template | {"framed": framed}
        raise InputError(
            f"{self.folder} can only judge. To be searched, its chat template must put the image before the question, "
            f"and its processor must give each tile {template['tokens_a_tile']} tokens"
        )


def make_judge(loaded: Idefics3Reference) -> ChatJudge:
    """It is asked as any chat model is."""
    encode_each_image_once(loaded.model)
    return ChatJudge(loaded.model, loaded.processor, loaded.folder)
