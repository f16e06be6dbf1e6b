"""Every named method, on the tiny OWL-ViT, and what each loss computes."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers.loss.loss_for_object_detection import generalized_box_iou, sigmoid_focal_loss

from coevo_jax import InputError, Settings, attack, demo, load_model, methods
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Dataset
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.engine import geometry, programs
from coevo_jax.objectives import Alignment, Craft, Joint, Lora, MatchCaption, MatchPicture, MixNames, TaskLoss
from coevo_jax.objectives.lora import adapted_layers
from coevo_jax.search import De, Pso, SignStep
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.vocabulary import COCO_NAMES
from tests import tiny
from tests.searches import PHOTO, Executor, change_of, outside, sample

SAMPLE = sample(target_image=demo.PHOTOGRAPH.resolve())
WHOLE = {"pgd", "coevo-nobox", "mf-it", "mf-ii", "mix-attack", "tlm-ic", "tlm-od", "tlm-rc", "tlm-ol"}
ON_MARGINS = ("joint", "apgd", "square")
ON_OWLVIT = [name for name in methods.METHODS if name not in ("tlm-ic", "attack-bard", *ON_MARGINS)]
PICTURE = PHOTO[::-1, ::-1].copy()  # Searched, so that the target's picture is another.


@pytest.fixture(scope="module")
def results(executor):
    settings = {"epsilon": "8/255", "text_radius": 0.5, "passes": 120, "lora_rate": 0.01}
    return {name: executor(method=name, **settings).search(SAMPLE, PICTURE) for name in ON_OWLVIT}


def test_every_method_keeps_its_budget_region_and_passes_and_gives_its_own_image(results):
    for name, (changed, log) in results.items():
        change = change_of(changed, PICTURE)
        assert change.max() == 8, name
        assert outside(change, SAMPLE.box).any() == (name in WHOLE), name
        assert log.fitness > log.clean_fitness, name
        assert log.passes == (120 if name == "mf-ii" else 119), name
    assert len({changed.tobytes() for changed, _ in results.values()}) == len(results)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow, *[pytest.mark.ci] * (name == "tlm-ic")])
        for name in ("tlm-ic", "coevo-lora", "craft", "mf-it", "mf-ii", "mix-attack")
    ],
)
def test_so_do_these_on_florence2(name, tiny_florence2):
    settings = Settings(method=name, epsilon="8/255", steps=6, population=3, recompute="box").checked()
    loaded = load_model(tiny_florence2, language=name == "tlm-ic")
    one = Executor(*loaded, settings, jax.devices()[:1])
    changed, log = one.search(SAMPLE, PICTURE)
    change = change_of(changed, PICTURE)
    assert change.max() == 8
    assert outside(change, SAMPLE.box).any() == (name in WHOLE)
    assert log.fitness > log.clean_fitness
    assert log.passes == one.method.cost.most_in_all(settings, one.recompute)


def test_each_method_differs_from_the_papers_where_it_is_meant_to():
    """The paper's is written as the parts' defaults, which ties those to the settings'."""
    paper, plain = methods.Method(), Alignment(text=None)
    alone = paper.replace(population=1, operator=None)
    whole, pgd = alone.replace(region="whole"), alone.replace(loss=plain, step=SignStep(momentum=0.0))
    expected = {
        "coevo": paper,
        "pgd": pgd.replace(region="whole"),
        "pgd-box": pgd,
        "text-ec": alone,
        "image-ec": paper.replace(loss=plain),
        "coevo-nobox": paper.replace(region="whole"),
        "coevo-de": paper.replace(operator=De()),
        "coevo-pso": paper.replace(operator=Pso()),
        "coevo-lora": paper.replace(loss=Lora()),
        "craft": alone.replace(loss=Craft(), step=SignStep(momentum=0.0, final=1.0)),
        "mf-it": whole.replace(loss=MatchCaption()),
        "mf-ii": whole.replace(loss=MatchPicture()),
        "mix-attack": whole.replace(loss=MixNames()),
        "attack-bard": whole.replace(loss=TaskLoss("ic")),
        **{f"tlm-{task}": whole.replace(loss=TaskLoss(task)) for task in ("ic", "od", "rc", "ol")},
    }
    built = {name: methods.build(Settings(method=name).checked()) for name in methods.METHODS if name not in ON_MARGINS}
    assert built == expected


def test_each_reported_fitness_is_the_loss_as_written_in_pytorch(results, tiny_owlvit):
    original, names = tiny.reference(tiny_owlvit), list(COCO_NAMES)
    vectors, cat, dog = (
        torch.stack([original.text_vector(name) for name in names]),
        names.index("cat"),
        names.index("dog"),
    )
    region = torch.tensor(SAMPLE.box.corners) / torch.tensor([90, 60] * 2)

    def pixels(image):
        return torch.from_numpy(resize(image, 64, 64) / np.float32(255)).permute(2, 0, 1)[None]

    def tokens(name):
        return original.image_features(pixels(results[name][0]))[0]

    def detections(image):
        return [part.float() for part in original.detect(original.normalised(pixels(image)), vectors)]

    def heads(name):
        return detections(results[name][0])

    def box_loss(a, b):
        return (a - b).abs().sum() + (1 - generalized_box_iou(a, b).diag()).sum()

    clean_logits, wanted_boxes = detections(PICTURE)
    anchor = max(range(64), key=lambda token: iou(wanted_boxes[token].tolist(), region.tolist()))
    labels, found = clean_logits.argmax(1), clean_logits.sigmoid().amax(1) >= 0.1
    labels[labels == cat], labels[anchor], found[anchor], wanted_boxes[anchor] = dog, dog, True, region
    (od_logits, od_boxes), (ol_logits, ol_boxes) = heads("tlm-od"), heads("tlm-ol")
    focal = 80 * sigmoid_focal_loss(od_logits, functional.one_hot(labels, 80) * found[:, None] * 1.0, 1, alpha=0.3)
    craft = torch.cosine_similarity(tokens("craft")[geometry.covered_cells(SAMPLE.box, 90, 60, 8)].mean(0), vectors)
    picture = original.image_features(pixels(load_image(demo.PHOTOGRAPH)))[0].mean(0)
    losses = {
        "craft": (craft[cat] - craft[dog] + 0.9).relu(),
        "mf-it": 1 - torch.cosine_similarity(tokens("mf-it").mean(0), vectors[dog], 0),
        "mf-ii": 1 - torch.cosine_similarity(tokens("mf-ii").mean(0), picture, 0),
        "mix-attack": -torch.cosine_similarity(tokens("mix-attack").mean(0), vectors).log_softmax(0)[dog],
        "tlm-rc": -heads("tlm-rc")[0][anchor].log_softmax(0)[dog],
        "tlm-ol": box_loss(ol_boxes[anchor][None], region[None]) - ol_logits[:, dog].log_softmax(0)[anchor],
        "tlm-od": (focal + box_loss(od_boxes[found], wanted_boxes[found])) / found.sum(),
    }
    for name, loss in losses.items():
        assert -results[name][1].fitness == pytest.approx(float(loss), rel=1e-4, abs=1e-5), name


def test_adapters_have_their_share_learn_and_leave_the_fitness_to_the_unchanged_model(executor):
    one = executor(method="coevo-lora", lora_rate=0.01)
    job = one.prepare(SAMPLE, PICTURE)
    *_, (state, curve) = one.turns(job)
    adapters = state.objective_state[0][0]
    a_rank = sum(sum(layer.kernel.shape) for layer in adapted_layers(one.model))
    assert abs(sum(map(np.size, jax.tree.leaves(adapters))) - 0.0081 * one.model.parameters) <= a_rank / 2
    assert all(up.any() for _, up in adapters)
    assert all(layer.adapter is None for layer in adapted_layers(one.model))
    plain = programs.OnSample(one.model, dataclasses.replace(job.inputs, loss=methods.Method().loss))
    assert jax.jit(programs.OnSample.fitness)(plain, state.best_delta, plain.init()) == pytest.approx(
        curve[-1], abs=1e-5
    )


@pytest.mark.parametrize("name", ["tlm-ic", "attack-bard"])
def test_a_method_that_needs_a_missing_task_is_refused_by_name(name, tiny_owlvit, tmp_path):
    with pytest.raises(InputError, match=f"--method {name} cannot run on .*no caption task"):
        attack(PHOTO, SAMPLE.box, "cat", "dog", out=tmp_path / "run", model=str(tiny_owlvit), method=name)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "coevo-de", "population": 3}, "needs 4 or more"),
        ({"passes": 37}, "one generation of coevo takes 38"),
        ({"smallest_epsilon": True}, "such as joint"),
        ({"smallest_epsilon": True, "method": "joint", "protocol": "crossvlad"}, "needs --protocol pixels"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        checked = Settings(**settings).checked()
        methods.build(checked).steps(checked)


@pytest.mark.parametrize("name", methods.METHODS)
def test_passes_buy_as_many_generations_as_fit(name):
    for passes in range(38, 140):
        settings = Settings(method=name, passes=passes).checked()
        method = methods.build(settings)
        more = dataclasses.replace(settings, passes=None, steps=method.steps(settings) + 1)
        assert method.cost.most_in_all(settings, "all") <= passes < method.cost.most_in_all(more, "all")


def test_target_pictures_come_from_a_folder_or_another_sample_and_the_rest_are_named(tmp_path):
    pairs = {"a": ("cat", "dog"), "b": ("dog", "hot dog"), "c": ("cat", "bus")}
    samples = [
        sample(id=id, source=s, target=t).model_copy(update={"image": tmp_path / id}) for id, (s, t) in pairs.items()
    ]
    shutil.copy(demo.PHOTOGRAPH, tmp_path / "Hot_Dog.JPG")
    lines, dataset = [], Dataset(samples=samples)
    found = with_target_pictures(dataset, str(tmp_path), lines.append)
    assert [one.target_image.name for one in found.samples] == ["b", "Hot_Dog.JPG"]
    assert [one.id for one in found.rejected] == ["c"]
    assert lines == ["Left out c: there is no picture of its target, 'bus'"]
    shutil.copy(demo.PHOTOGRAPH, tmp_path / "hot dog.png")
    for given, message in [(tmp_path, "several pictures"), (tmp_path / "hot dog.png", "3 targets"), ("x", "not exist")]:
        with pytest.raises(InputError, match=message):
            with_target_pictures(dataset, str(given), print)
    with pytest.raises(InputError, match="give --target-image"):
        with_target_pictures(Dataset(samples=samples[:1]), None, print)


TEXT_SIDE = {"text_population", "text_steps", "text_radius", "text_mutation", "beta"}
STEP = {"step_size", "momentum", "stabiliser"}
COEVO = {"recompute", "steps", "seed", "chunk", "population", "mutation", "negative_weight", *STEP, *TEXT_SIDE}
STOPS = {"chunk", "recompute", "margin"}
ALWAYS = {
    "model",
    "longest_edge",
    "revision",
    "method",
    "protocol",
    "region",
    "epsilon",
    "passes",
    "smallest_epsilon",
    "precision",
}
ALWAYS |= {"goal", "norm"}


@pytest.mark.parametrize(
    ("given", "applied"),
    [
        ({}, COEVO),
        ({"passes": 100}, COEVO - {"steps"}),
        ({"text_steps": 0}, COEVO - {"text_mutation", "beta"}),
        ({"negative_weight": 0}, COEVO - TEXT_SIDE),
        ({"method": "image-ec"}, COEVO - TEXT_SIDE),
        ({"method": "coevo-de"}, COEVO - {"mutation"} | {"de_weight", "de_crossover"}),
        ({"method": "coevo-pso"}, COEVO - {"mutation"} | {"pso_inertia", "pso_pull"}),
        ({"method": "coevo-lora"}, COEVO | {"lora_share", "lora_rate"}),
        ({"method": "pgd"}, {"steps", "seed", "negative_weight", "step_size", "stabiliser"}),
        ({"method": "craft"}, {"recompute", "steps", "seed", "craft_margin", "step_size", "stabiliser"}),
        ({"method": "mf-ii"}, {"steps", "seed", "target_image", *STEP}),
        ({"method": "joint"}, {"steps", *STOPS}),
        ({"method": "joint", "passes": 60}, STOPS),
        ({"method": "tests.test_methods:quiet_start"}, {"steps", "beta", *STOPS}),
        ({"method": "tests.test_methods:noisy_start"}, {"steps", "seed", *STOPS}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_the_settings_that_apply_to_a_method(given, applied):
    settings = Settings(**given).checked()
    assert set(vars(settings)) - set(methods.unused(settings, methods.build(settings))) == applied | ALWAYS


def quiet_start(settings):
    return methods.METHODS["joint"](settings).replace(loss=Joint(aim=np.array([settings.beta, 1.0])))


def noisy_start(settings):
    return methods.METHODS["joint"](settings).replace(noise=0.5)


def test_without_a_budget_nothing_is_searched_so_no_setting_of_the_search_applies():
    nothing = Settings(epsilon=0).checked()
    assert set(methods.unused(nothing, methods.build(nothing))) >= COEVO
