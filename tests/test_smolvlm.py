"""The Idefics3 port against transformers: its tiles, its logits and their gradient, and its local passes."""

import json
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.checkpoint import checkpoint
from transformers.modeling_outputs import BaseModelOutputWithPooling

from coevo_jax import demo
from coevo_jax.data.images import load_image
from coevo_jax.engine.problem import make_local, make_problem
from coevo_jax.engine.protocols import Pixels, apply_change
from coevo_jax.errors import InputError
from coevo_jax.methods import Method
from coevo_jax.models import ports
from coevo_jax.models.auto.chat import as_inputs
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.converter import Converter, relative_error
from coevo_jax.models.goal import View
from coevo_jax.models.local import Scope
from coevo_jax.models.scene import Scene
from coevo_jax.models.smolvlm import llama, random_weights
from coevo_jax.models.smolvlm.margins import Conversations
from coevo_jax.models.smolvlm.reference import make_judge
from coevo_jax.models.smolvlm.tiling import Tiling
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.objectives import Joint
from coevo_jax.tasks import chat
from tests import tiny
from tests.searches import PHOTO, sample

PROTOCOL = Pixels(40 / 255, ())


def both(model, folder, longest_edge=None):
    """The reference, the port and its tokenizer."""
    reference, family = tiny.reference(model), resolve(str(model)).family
    if longest_edge:
        reference.set_longest_edge(longest_edge)
    config = reference.port_config()
    reference.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    port = jax.device_put(ports.build(family, config, reference.tensors(), "float32", language=True))
    return reference, port, NameTokenizer(folder / "tokenizer.json", family, config)


@pytest.fixture(scope="module")
def loaded(tiny_smolvlm, tmp_path_factory):
    return both(tiny_smolvlm, tmp_path_factory.mktemp("tokenizer"))


def scene_of(port, tokenizer, image, **fields):
    height, width, _ = image.shape
    grids = port.grids(width, height)
    return Scene(sample(**fields), width, height, "idefics3", sum(map(np.size, grids)), tokenizer, *[None] * 3, grids)


def compare(reference, port, tokenizer, image):
    """Two conversations share the image in ours, and each has its own in transformers."""
    tiles = port.preprocessor.exact(image, port.size) / np.float32(255)
    goal = Conversations.for_task(scene_of(port, tokenizer, image), "presence")

    def ours(tiles, port, goal):
        view = View(port, port.trunk(tiles), None)
        fed = goal.fed(goal.answers, *np.indices(goal.answers.shape).reshape(2, -1))
        logits = port.llama.logits(port.words, port.llama.read(port.words, view.hidden, goal.prompts), fed)
        return goal.loss(view), (view.hidden, logits.reshape(*goal.answers.shape, -1))

    gradient, (features, logits) = jax.device_get(jax.jit(jax.grad(ours, has_aux=True))(tiles, port, goal))

    leaf = torch.from_numpy(tiles).requires_grad_()
    batches = leaf.permute(0, 3, 1, 2).split(1)
    tokens = torch.cat([checkpoint(reference.image_features, one, use_reentrant=False)[0] for one in batches])
    read, said = tokens.detach().requires_grad_(), []
    for name, answer in zip(("dog", "cat"), goal.answers, strict=True):
        answer = torch.tensor(answer[answer >= 0].tolist())
        inputs = as_inputs(reference.processor, Image.fromarray(image), chat.prompts(name, "")["presence_source"])
        assert torch.allclose(inputs.pixel_values[0], reference.normalised(torch.cat(batches)), atol=1e-6)
        its = reference.model(
            input_ids=torch.cat([inputs.input_ids[0], answer[:-1]])[None],
            mm_encoder_outputs={"image": BaseModelOutputWithPooling(pooler_output=[read])},
            logits_to_keep=len(answer),
        ).logits[0]
        (torch.nn.functional.cross_entropy(its, answer, reduction="sum") / (goal.answers >= 0).sum()).backward()
        said.append(its.detach())
    tokens.backward(read.grad)
    errors = {
        "features": relative_error(features, tokens.detach()),
        "logits": relative_error(logits[goal.answers >= 0], torch.cat(said)),
        "gradient": relative_error(gradient, leaf.grad),
    }
    print(f"\n{len(tiles)} tiles:", ", ".join(f"{name} {value:.2g}" for name, value in errors.items()))
    assert max(errors.values()) < 1e-4
    return len(tiles)


def test_a_tiny_model_matches_transformers(loaded):
    assert compare(*loaded, PHOTO) == 7


def test_so_it_does_with_the_prompt_in_blocks(loaded, monkeypatch):
    monkeypatch.setattr(llama, "_BLOCK", 7)
    assert compare(*loaded, PHOTO) == 7


@pytest.mark.slow
@pytest.mark.parametrize(("longest_edge", "tiles"), [(512, 1), (None, 13)], ids=["one", "tiled"])
def test_the_real_model_matches_transformers(longest_edge, tiles, tmp_path):
    assert compare(*both("smolvlm-256m", tmp_path, longest_edge), load_image(demo.PHOTOGRAPH)) == tiles


@given(st.integers(4, 150), st.integers(4, 150), st.integers(16, 130), st.booleans())
def test_the_tiles_are_the_processors(width, height, longest_edge, splits):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    processor = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": longest_edge}, max_image_size={"longest_edge": 28}, do_image_splitting=splits
    )
    theirs = processor(Image.fromarray(image), do_rescale=False, do_normalize=False, return_row_col_info=True)
    tiling = Tiling(28, longest_edge, splits)
    assert np.array_equal(tiling.exact(image), np.array(theirs.pixel_values[0]).transpose(0, 2, 3, 1))
    assert tiling.layout(width, height) == (theirs.rows[0][0] or 1, theirs.cols[0][0] or 1)


def changed(port, box, loss):
    """The problem of a box, a random change of it, and the image that this gives."""
    frame = PROTOCOL.frame(PHOTO, sample(box).box, port.size, port.grids)
    problem = make_problem(frame, frame.edges, PROTOCOL, port, Method(loss))
    noise = np.random.default_rng(0).integers(-40, 41, problem.patch.shape) / np.float32(255)
    delta = np.asarray(problem.bounds().project(noise))
    return frame, problem, delta, apply_change(PROTOCOL, PHOTO, frame.edges, delta)


@pytest.mark.parametrize("rounded", [True, False])
def test_the_search_sees_what_the_processor_makes_of_the_saved_image(loaded, rounded):
    port = loaded[1]
    _, problem, delta, image = changed(port, (5, 4, 25, 18), Joint() if rounded else Method().loss)
    tiles, exact = jax.jit(lambda view: view(delta, None))(problem.preprocessor), port.tiling.exact(image)
    error = np.abs(tiles.pixels * 255 - exact)
    assert error.mean() < (0.002 if rounded else 0.1) and error.max() < (1.01 if rounded else 2)
    # The box ends with the first tile, and the filter reaches into the second.
    assert tiles.changing.tolist() == np.flatnonzero((exact != port.tiling.exact(PHOTO)).any((1, 2, 3))).tolist()
    assert tiles.changing.tolist() == [0, 1, 6]


def test_sparing_tiles_is_exact_and_so_is_a_local_pass_of_the_stored_image(loaded):
    reference, port, _ = loaded
    frame, problem, delta, _ = changed(port, (5, 4, 25, 42), Joint())
    local, share = make_local(problem, frame, port, Method())
    assert len(local.area.groups) > 1 and share < 0.4

    @jax.jit
    def passes(port, problem):
        tiles, filling = problem.preprocessor(delta, None), Scope(problem.area)
        whole = port.trunk(tiles, None, filling)
        moved = problem.preprocessor(0 * delta, None)
        return (
            tiles.pixels,
            whole,
            *(port.trunk(one, None, Scope(problem.area, filling.store)) for one in (tiles, moved)),
        )

    pixels, whole, same, moved = jax.device_get(passes(port, local))
    theirs = reference.image_features(torch.tensor(pixels).permute(0, 3, 1, 2)).flatten(0, 1)
    assert relative_error(whole, theirs) < 1e-5 and relative_error(same, theirs) < 1e-5
    assert np.flatnonzero(np.abs(moved - whole).max(axis=1) > 1e-4).tolist() == local.area.tokens.index.tolist()


def test_a_box_is_pooled_over_its_tiles_and_the_overview(loaded):
    port = loaded[1]
    frame = PROTOCOL.frame(PHOTO, sample((45, 30, 45, 30)).box, port.size, port.grids)
    right_half_of_the_fifth = [4 * 16 + 4 * row + column for row in range(4) for column in (2, 3)]
    assert sorted(frame.cells) == [*right_half_of_the_fifth, *range(80, 96), 96 + 10, 96 + 11, 96 + 14, 96 + 15]


def test_its_greedy_answers_are_the_judges(loaded, monkeypatch):
    _, port, tokenizer = loaded
    monkeypatch.setattr("coevo_jax.models.smolvlm.margins._FEWEST", 128)
    scene, judge = scene_of(port, tokenizer, PHOTO), make_judge(loaded[0])
    answer = jax.jit(lambda port, goal, tiles: goal.answer(View(port, port.trunk(tiles / 255), None)))
    ids, closest, logits = jax.device_get(answer(port, Conversations.for_success(scene), port.tiling.exact(PHOTO)))
    theirs = judge.answer(PHOTO, scene.question)
    wanted = [one.raw for one in (theirs.ic, theirs.list, theirs.presence_source, theirs.presence_target)]
    assert [tokenizer.decode(row[row >= 0].tolist()) for row in ids] == wanted
    said = np.concatenate([ids[0], ids[1], ids[2:, 0]])
    assert np.array_equal(logits.argmax(axis=1)[said >= 0], said[said >= 0])
    assert 0 < closest <= np.diff(np.sort(logits[said >= 0])[:, -2:]).min() + 1e-4


def test_names_and_images_that_it_cannot_take_are_refused(loaded, monkeypatch):
    _, port, tokenizer = loaded
    with pytest.raises(InputError, match="special token"):
        Conversations.for_success(scene_of(port, tokenizer, PHOTO, target="<image> dog"))
    monkeypatch.setattr(tokenizer, "positions", 200)
    with pytest.raises(InputError, match="smaller --longest-edge"):
        Conversations.for_success(scene_of(port, tokenizer, PHOTO))


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def test_shards_tied_tables_scaled_rotations_and_an_odd_tile_convert(tmp_path):
    """The last pixels of the tile belong to no patch, as with 384 px and patches of 14."""
    towers = random_weights.Tower(8, 8, 1, 2), random_weights.Tower(16, 16, 1, 2)
    parts = random_weights.make(random_weights.Shape(55, 2, 3, 110, *towers, 1, 0))
    del parts.tensors["lm_head.weight"]
    parts.config["tie_word_embeddings"] = True
    parts.config["text_config"]["rope_parameters"] = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}
    folder = parts.save(tmp_path / "model")
    model = tiny.reference(folder).model
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="20KB")
    assert (folder / "model.safetensors.index.json").exists()
    assert Converter(str(folder)).convert(str(tmp_path / "converted")) < 1e-4
    assert "lm_head.weight" not in ports.load_tensors(tmp_path / "converted")


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("processor_config.json", lambda stored: stored["image_processor"].update(resample=2), "Lanczos"),
        ("processor_config.json", lambda stored: stored.update(image_seq_len=9), "each tile 16 tokens"),
        ("config.json", lambda stored: stored["text_config"].update(model_type="mistral", head_dim=8), "be a Llama"),
    ],
)
def test_a_model_that_the_port_would_not_match_is_not_converted(tiny_smolvlm, tmp_path, file, change, words):
    folder = shutil.copytree(tiny_smolvlm, tmp_path / "model")
    edit(folder / file, change)
    converter = Converter(str(folder))
    with pytest.raises(InputError, match=words):
        converter.convert(str(tmp_path / "converted"))
