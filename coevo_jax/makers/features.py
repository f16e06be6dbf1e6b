"""The features that the ports reproduce, computed by the makers' models: for parity checks and the benchmark's peer."""

import torch

from coevo_jax.makers import Original


def image_features(original: Original, pixels: torch.Tensor) -> torch.Tensor:
    """[batch, 3, size, size] in [0, 1] to [batch, tokens, width], the grid's tokens row by row."""
    model = original.model
    # Channel by channel, because a tensor of the constants would be copied to the device on every call.
    channels = zip(pixels.unbind(1), original.mean, original.std, strict=True)
    normalised = torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=3).permute(0, 3, 1, 2)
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
