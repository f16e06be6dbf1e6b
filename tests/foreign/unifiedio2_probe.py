"""Runs under UnifiedIO-2's Python: writes a tiny checkpoint and tokenizer, and asks the authors' own task runner."""

import json
import string
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sentencepiece import sentencepiece_model_pb2

from coevo_jax.bridges import unifiedio2_model
from coevo_jax.bridges.pixels import unpack


def write_tokenizer(path):
    proto = sentencepiece_model_pb2.ModelProto()
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    for piece, kind in (("<unk>", "UNKNOWN"), ("<s>", "CONTROL"), ("</s>", "CONTROL")):
        proto.pieces.add(piece=piece, type=kind)
    pieces = ["\u2581", *string.printable[:94]]
    for piece in [*pieces, *(f"\u2581w{number}" for number in range(32000 - 3 - len(pieces)))]:
        proto.pieces.add(piece=piece)
    path.write_bytes(proto.SerializeToString())


class Probe:
    def __init__(self, folder):
        folder = Path(folder)
        write_tokenizer(folder / "tokenizer.model")
        library = unifiedio2_model.UnifiedIo2Library(str(folder / "tokenizer.model"))
        sizes = {"emb_dim": 32, "num_heads": 2, "head_dim": 16, "mlp_dim": 64}
        config = library.config.Config(
            t5_config=library.config.T5Config(num_encoder_layers=1, num_decoder_layers=2, **sizes),
            image_vit_cfg=library.config.ImageVitFeatureConfig(num_layers=2, **sizes),
            input_modalities=("text", "image"),
            target_modalities=("text",),
        )
        torch.manual_seed(0)
        model = library.model.UnifiedIOModel(config).eval()
        for parameter in model.decoder.parameters():  # Strong enough that the output depends on the prompt.
            torch.nn.init.normal_(parameter, std=1.0)
        # The published checkpoints have all modalities, which the bridge does not build.
        everything = {"input_modalities": library.config.INPUT_MODALITIES, "target_modalities": ["text", "audio"]}
        (folder / "config.json").write_text(json.dumps(config.to_dict() | everything))
        tensors = model.state_dict() | {"target_embedders.audio.weight": torch.ones(1)}
        torch.save(tensors, folder / "pytorch_model.bin")
        self.prepare = library.preprocessing.UnifiedIOPreprocessor.from_config(config, library.tokenizer)
        prompts = library.runner.Prompt(manual_flag=False, gpt3_flag=False, single_prompt=True)
        self.runner, self.rule = library.runner.TaskRunner(model, self.prepare, prompts), library.runner

    def alone(self, image, prompt, max_tokens, threshold):
        example = self.prepare(text_inputs=prompt, image_inputs=unpack(**image), target_modality="text")
        rules = [] if threshold is None else [self.rule.PredictBoxesPreprocessor(threshold)]
        return self.runner.predict_text(example, max_tokens, detokenize=False, logits_processor=rules)[1:].tolist()

    def usual_share(self, image, prompt):
        """The median probability of all locations together: a threshold that holds at some steps only."""
        example = self.prepare(text_inputs=prompt, image_inputs=unpack(**image), target_modality="text")
        shares = []

        def note(ids, scores):
            shares.append(float(scores.softmax(-1)[0, 32000:33000].sum()))
            return scores

        self.runner.predict_text(example, 24, logits_processor=[note])
        return float(np.median(shares))

    def prompts(self):
        tasks = ("image_caption_coco_2017", "Detection_COCO", "Object_Detection", "Box_Classification_Scene")
        return [self.runner.prompt.random_prompt(task) for task in tasks]

    def geometry(self, width, height, box):
        """The location ids that the authors put in a prompt for `box`, and the box that they read from those ids."""
        image = np.zeros((height, width, 3), np.uint8)
        example = self.prepare(text_inputs="{box}", image_inputs=image, box_inputs=box, target_modality="text")
        ids = [int(token) for token in example["/inputs/text/tokens"] if 32000 <= token < 33000]
        with mock.patch.object(self.runner.model, "generate", return_value=torch.tensor([[0, *ids, 1]])):
            return ids, self.runner.localization(image, "cat", nms=None)[0].tolist()
