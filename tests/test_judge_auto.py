"""Judges from transformers' Auto classes, and a user's own."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from coevo_jax import attack, demo
from coevo_jax.errors import InputError
from coevo_jax.evaluate import evaluate_images, evaluate_run
from coevo_jax.judges.client import Judge, Request
from coevo_jax.judges.server import JudgeServer
from coevo_jax.models.auto.loading import load_judge
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.random_weights import BYTES
from coevo_jax.pipeline.judging import resolve_judge
from coevo_jax.scoring.rules import score
from coevo_jax.settings import MAX_MARGIN
from coevo_jax.tasks.answers import Answer, Answers, Question
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.chat import DESCRIPTIONS
from coevo_jax.tasks.vocabulary import COCO_NAMES
from tests.searches import PHOTO, sample

QUESTION = Question(source="cat", target="dog", region=(0, 0, 400, 300), width=451, height=300)
TEMPLATE = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %} A:"
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    torch.manual_seed(0)
    tokenizer = transformers.GPT2Tokenizer(vocab={token: number for number, token in enumerate(BYTES)}, merges=[])
    tokenizer.add_tokens(["<global-img>", "<row_1_col_1>"], special_tokens=True)
    side = {"longest_edge": 32}
    images = transformers.Idefics3ImageProcessorPil(size=side, max_image_size=side)
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    config = transformers.Idefics3Config(
        vision_config=SMALL | {"image_size": 32, "patch_size": 8, "initializer_range": 1.0},
        text_config=SMALL | {"model_type": "llama", "vocab_size": len(tokenizer), "initializer_range": 1.0},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    model = transformers.Idefics3ForConditionalGeneration(config)
    model.generation_config.update(do_sample=True, repetition_penalty=2.0, eos_token_id=0)
    return saved(tmp_path_factory.mktemp("chat"), model, processor)


def test_a_chat_model_answers_greedily_and_encodes_each_image_once(chat):
    judge, model = load_judge(str(chat)), transformers.AutoModelForImageTextToText.from_pretrained(chat)
    processor, encoded = transformers.AutoProcessor.from_pretrained(chat, backend="pil"), []
    judge._model.model.vision_model.embeddings.register_forward_hook(lambda *_: encoded.append(1))
    said = []
    for pixels in (PHOTO, 255 - PHOTO):
        answers = judge.answer(pixels, QUESTION)
        inputs = processor(
            images=[Image.fromarray(pixels)], text=f"<image>{DESCRIPTIONS['list']} A:", return_tensors="pt"
        )
        (ids,) = model.generate(**inputs, do_sample=False, repetition_penalty=1.0, max_new_tokens=128)
        assert answers.list.raw == processor.decode(ids[inputs.input_ids.shape[1] :])
        assert score(answers, sample(), "strict", clean=True).keys() == {"ic", "list", "presence"}
        said.append(answers.list.raw)
    assert said[0] != said[1]
    assert len(encoded) == 2
    with pytest.raises(InputError, match="special token"):
        judge.answer(PHOTO, QUESTION.model_copy(update={"target": "<image> dog"}))


@pytest.mark.parametrize(
    ("target", "source", "success"),
    [
        ("Yes.", "No.", True),
        ("**yes**", "no, a dog", True),
        ("Yes", "Nothing", False),
        ("Yes", "", False),
        ("No", "No", False),
    ],
)
def test_presence_needs_a_yes_for_the_target_and_a_no_for_the_source(target, source, success):
    answers = Answers(presence_target=Answer(text=target), presence_source=Answer(text=source))
    assert score(answers, sample(), "strict", clean=False) == {"presence": success}


def test_a_chat_model_only_judges_and_its_template_counts_in_its_revision(chat, tmp_path):
    other = shutil.copytree(chat, tmp_path / "other")
    unported = shutil.copytree(chat, tmp_path / "unported") / "config.json"
    unported.write_text(unported.read_text().replace('"idefics3"', '"idefics2"'))
    with pytest.raises(InputError, match="can only judge"):
        resolve(str(unported.parent))
    assert resolve_judge(str(other), None).revision == resolve_judge(str(chat), None).revision
    (other / "chat_template.jinja").write_text(TEMPLATE + " ")
    assert resolve_judge(str(other), None).revision != resolve_judge(str(chat), None).revision


@pytest.mark.parametrize("model_type", ["idefics3", "unheard-of"])
def test_a_checkpoints_own_code_never_runs(chat, tmp_path, model_type):
    folder = shutil.copytree(chat, tmp_path / "coded")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    kinds = "AutoConfig", "AutoProcessor", "AutoImageProcessor", "AutoModelForImageTextToText"
    for name in ("config.json", "processor_config.json"):
        stored = json.loads((folder / name).read_text()) | {"auto_map": dict.fromkeys(kinds, "own.Own")}
        (folder / name).write_text(json.dumps(stored | ({"model_type": model_type} if name == "config.json" else {})))
    if model_type == "idefics3":
        assert load_judge(str(folder)).answer(PHOTO, QUESTION).ic
        assert JudgeServer(model_type, str(folder)).answer(image=demo.PHOTOGRAPH, question=QUESTION)["ic"]
    else:
        with pytest.raises(InputError, match="neither as a chat model nor as a detector"):
            load_judge(str(folder))
    assert not (tmp_path / "ran").exists()


def test_a_fixed_label_detector_knows_synonyms_and_refuses_a_name_that_it_lacks(tmp_path):
    torch.manual_seed(0)
    labels = dict(enumerate(["cat", "motorbike"]))
    config = transformers.YolosConfig(**SMALL, image_size=[32, 32], num_detection_tokens=3, id2label=labels)
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[1] = 9
    images = transformers.YolosImageProcessorPil(size={"height": 32, "width": 32})
    judge = load_judge(str(saved(tmp_path, model, images)))
    answers = judge.answer(PHOTO, QUESTION.model_copy(update={"target": "motorcycle"}))
    assert [found.label for found in answers.ol_target.detections] == ["motorbike"] * 3
    assert (answers.od, answers.ol_source) == (answers.ol_target, Answer())
    # Untrained, its boxes are the middle half of the original, whatever the size of the pixels that it is given.
    assert answers.od.detections[0].box == pytest.approx((113, 75, 338, 225), abs=3)
    with pytest.raises(InputError, match="no label for 'dog'"):
        judge.answer(PHOTO, QUESTION)


def test_the_general_zero_shot_judge_finds_what_owlvits_own_finds(tiny_owlvit):
    general = load_judge(str(tiny_owlvit)).answer(PHOTO, QUESTION)
    own = JudgeServer("owlvit", str(tiny_owlvit))._judge.answer(PHOTO, QUESTION)
    assert own.od.detections
    for question in ("od", "ol_target", "ol_source"):
        for ours, theirs in zip(*(getattr(one, question).detections for one in (general, own)), strict=True):
            assert (ours.label, ours.box) == (theirs.label, pytest.approx(theirs.box, abs=0.02))


@pytest.mark.slow
@pytest.mark.ci
def test_owlv2s_boxes_are_in_the_originals_pixels_although_it_pads_the_image(tiny_owlvit, tmp_path):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_owlvit)
    text = SMALL | {"vocab_size": len(tokenizer), "max_position_embeddings": 32}
    vision = SMALL | {"image_size": 32, "patch_size": 16}
    model = transformers.Owlv2ForObjectDetection(
        transformers.Owlv2Config(text_config=text, vision_config=vision, projection_dim=16)
    )
    for parameter in (*model.box_head.dense2.parameters(), model.class_head.logit_shift.weight):
        parameter.data.zero_()
    model.class_head.logit_shift.bias.data.fill_(1)
    images = transformers.Owlv2ImageProcessorPil(size={"height": 32, "width": 32})
    judge = load_judge(str(saved(tmp_path, model, transformers.Owlv2Processor(images, tokenizer))))
    square = np.zeros((64, 64, 3), np.uint8)  # As --protocol crossvlad saves it.
    boxes = sorted(found.box for found in judge.answer(square, QUESTION).ol_target.detections)
    assert boxes[0] == pytest.approx((451 / 4, 300 / 4, 451 * 3 / 4, 300 * 3 / 4), abs=0.1)


@pytest.mark.slow
@pytest.mark.ci
def test_grounding_dino_gives_whole_names(tmp_path):
    torch.manual_seed(0)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ".",
        *sorted({word for name in COCO_NAMES for word in name.split()}),
    ]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    swin = {"model_type": "swin", "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "out_indices": [2, 3, 4]}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.GroundingDinoConfig(
        backbone_config=swin, text_config=SMALL | {"model_type": "bert"}, num_queries=4, **sizes
    )
    images = transformers.GroundingDinoImageProcessorPil(size={"height": 96, "width": 96})
    processor = transformers.GroundingDinoProcessor(images, tokenizer)
    judge = load_judge(str(saved(tmp_path, transformers.GroundingDinoForObjectDetection(config), processor)))

    def sees_the_dog_of_a_hot_dog(module, inputs, outputs):
        places = (outputs.input_ids[0] == words.index("hot")).nonzero() + 1
        outputs.logits[:] = -9
        outputs.logits[0, 0, places], outputs.logits[0, 0, 1] = 3, 2

    judge._model.register_forward_hook(sees_the_dog_of_a_hot_dog)
    answers = judge.answer(PHOTO, QUESTION)
    assert [found.label for found in (*answers.od.detections, *answers.ol_target.detections)] == ["hot dog", "dog"]


@pytest.mark.slow
def test_a_chat_model_whose_processor_also_takes_videos_loads(chat, tmp_path):
    pytest.importorskip("torchvision")
    tokenizer, size = transformers.AutoTokenizer.from_pretrained(chat), {"height": 32, "width": 32}
    processor = transformers.LlavaOnevisionProcessor(
        transformers.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=[[32, 32]]),
        tokenizer,
        transformers.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=TEMPLATE,
    )
    config = transformers.LlavaOnevisionConfig(
        vision_config=SMALL | {"model_type": "siglip_vision_model", "image_size": 32, "patch_size": 8},
        text_config=SMALL | {"model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_index=processor.image_token_id,
        image_grid_pinpoints=[[32, 32]],
    )
    folder = saved(tmp_path, transformers.LlavaOnevisionForConditionalGeneration(config), processor)
    assert load_judge(str(folder)).answer(PHOTO, QUESTION).ic.raw


OWN = """
from coevo_jax.tasks.answers import Answer, Answers

class Judge:
    def answer(self, pixels, question):
        return Answers(ic=Answer(text=f"a <b>{question.target if pixels.mean() > 128 else question.source}"))

class Silent:
    def answer(self, pixels, question):
        return Answers()
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "brightness.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path / "code")
    return tmp_path / "code" / "brightness.py"


def test_an_own_judge_is_scored_and_known_by_its_code_which_no_run_folder_can_start(own, tmp_path):
    (tmp_path / "theirs").mkdir()
    for path, level in ((tmp_path / "a.png", 120), (tmp_path / "theirs" / "a.png", 136)):
        Image.fromarray(np.full((40, 40, 3), level, np.uint8)).save(path)
    (tmp_path / "d.csv").write_text("image,x,y,width,height,source,target\na.png,0,0,40,40,cat,dog\n")
    run = tmp_path / "run"
    summary = evaluate_images(tmp_path / "theirs", tmp_path / "d.csv", run, "brightness:Judge", quiet=True)
    rates = summary.judges["brightness:Judge"].rates["strict"]
    assert (rates["clean"]["ic"].value, rates["changed"]["ic"].value) == (0, 1)
    assert "a &lt;b&gt;dog" in (run / "report.html").read_text()
    assert (run / "comparison.png").exists()
    with pytest.raises(InputError, match="name it again"):
        evaluate_run(run)
    own.write_text(OWN.replace("128", "200"))
    first, second = evaluate_run(run, "brightness:Judge", quiet=True).judges.values()
    assert (first.rates["strict"], second.rates["strict"]["changed"]["ic"].value) == (rates, 0)
    with pytest.raises(InputError, match="must answer all questions of at least one"):
        JudgeServer("own", "brightness:Silent").answer(image=demo.PHOTOGRAPH, question=QUESTION)
    with pytest.raises(InputError, match="no module 'absent'"):
        evaluate_run(run, "absent:Judge")


@pytest.mark.slow
@pytest.mark.ci
def test_naming_another_judge_makes_joint_spend_its_steps_and_adding_one_later_is_labelled(own, tiny_owlvit, tmp_path):
    def run(name, *judges):
        settings = {"model": tiny_owlvit, "method": "joint", "steps": 40, "epsilon": "64/255", "quiet": True}
        return attack(PHOTO, (8, 5, 42, 36), "cat", "motorcycle", out=tmp_path / name, judges=judges, **settings)

    early, later, full = run("early").record.search, run("early", "brightness:Judge"), run("full", "brightness:Judge")
    assert later.record.search == early
    assert later.summary.judges["brightness:Judge"].stopped_early
    assert "whose search stopped early" in (tmp_path / "early" / "report.html").read_text()
    assert full.folder.info.settings["margin"] == MAX_MARGIN
    assert not full.summary.judges["brightness:Judge"].stopped_early
    assert early.passes < full.record.search.passes
    assert 0 < early.fitness < full.record.search.fitness


@pytest.mark.slow
@pytest.mark.parametrize("model", ["facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-256M-Instruct"])
def test_real_models_see_the_cat(model):
    if "detr" in model:
        pytest.importorskip("timm")
    with Judge(resolve_judge(model, None)) as judge:
        answers = judge.ask(Request(image=demo.PHOTOGRAPH, question=QUESTION))
    sees_cat = score(answers, sample((0, 0, 400, 300), source="dog", target="cat"), "strict", clean=True)
    assert all(sees_cat[task] for task in (("od", "rc") if answers.od else ("ic", "list")))
    if answers.od:
        assert iou(answers.ol_source.detections[0].box, QUESTION.region) > 0.6
    else:
        assert (answers.presence_target.text[:2], answers.presence_source.text[:3]) == ("No", "Yes")
