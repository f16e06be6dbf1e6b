"""The features that the ports reproduce, computed by the makers' models: for parity checks and the benchmark's peer."""

import torch

from coevo_jax.makers import Original


def image_features(original: Original, pixels: torch.Tensor) -> torch.Tensor:
    """[batch, 3, size, size] in [0, 1] to [batch, tokens, width], the grid's tokens row by row."""
    model, normalised = original.model, _normalised(original, pixels)
    if model.config.model_type == "florence2":
        return model.get_image_features(normalised).pooler_output[:, 1:]
    embeddings = model.class_head.dense0(model.image_embedder(normalised)[0].flatten(1, 2))
    return embeddings / (embeddings.norm(dim=-1, keepdim=True) + 1e-6)


def text_vector(original: Original, name: str) -> torch.Tensor:
    """The vector of a name."""
    model = original.model
    if model.config.model_type == "florence2":
        ids = original.tokenizer(name, add_special_tokens=False, return_tensors="pt").input_ids
        return model.get_input_embeddings()(ids.to(model.device))[0].mean(dim=0)
    ids = original.tokenizer(f"a photo of a {name}", return_tensors="pt").input_ids
    vector = model.owlvit.text_projection(model.owlvit.text_model(ids.to(model.device)).pooler_output)[0]
    return vector / vector.norm()


def detections(original: Original, pixels: torch.Tensor, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """OWL-ViT's logits, [tokens, names], and boxes, as corners, for a batch of one image."""
    model = original.model
    grid = model.image_embedder(_normalised(original, pixels))[0]
    centres, sides = model.box_predictor(grid.flatten(1, 2), grid)[0].split(2, dim=1)
    logits = model.class_predictor(grid.flatten(1, 2), queries[None])[0][0]
    return logits, torch.cat([centres - sides / 2, centres + sides / 2], dim=1)


def language_logits(original: Original, pixels: torch.Tensor, prompt: list[int], said: list[int]) -> torch.Tensor:
    """Florence-2's logits after each token of `said`, for a batch of one image. Untrained words are left out."""
    model = original.model
    image = model.get_image_features(_normalised(original, pixels)).pooler_output
    inputs = torch.cat([image, model.get_input_embeddings()(torch.tensor([prompt]))], dim=1)
    logits = model(inputs_embeds=inputs, decoder_input_ids=torch.tensor([said]), use_cache=False).logits
    return logits[0, :, : model.config.image_token_id]


def _normalised(original: Original, pixels: torch.Tensor) -> torch.Tensor:
    # Channel by channel, because a tensor of the constants would be copied to the device on every call.
    channels = zip(pixels.unbind(1), original.mean, original.std, strict=True)
    return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=3).permute(0, 3, 1, 2)
