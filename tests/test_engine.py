"""From a sample to its changed image, in this process, on tiny models."""

import chex
import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coevo_jax import load_model
from coevo_jax.data.images import resize, save_png
from coevo_jax.data.samples import Box
from coevo_jax.engine import devices, geometry, programs
from coevo_jax.engine.protocols import Crossvlad, Pixels, apply_change
from coevo_jax.errors import InputError, SearchError
from coevo_jax.models.resizing import resize_matrix
from coevo_jax.search import Batching
from coevo_jax.settings import Settings
from tests import tiny
from tests.searches import PHOTO, Executor, change_of, even_grid, outside, sample

STD = (0.229, 0.224, 0.225)


@given(length=st.integers(1, 3000), size=st.sampled_from([64, 96, 768]), data=st.data())
def test_the_resize_matrix_is_pillows(length, size, data):
    start = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(start + 1, length))
    line = np.zeros(length, np.float32)
    line[start:stop] = np.random.default_rng(length).random(stop - start)
    theirs = np.asarray(Image.fromarray(line[None]).resize((size, 1), Image.Resampling.BICUBIC))[0]
    np.testing.assert_allclose(resize_matrix(length, size, start, stop) @ line[start:stop], theirs, atol=1e-5)


def test_cells_are_those_mostly_covered_and_never_none():
    assert geometry.covered_cells(Box(30, 60, 70, 40), 768, 768, 24).tolist() == [2 * 24 + 1, 2 * 24 + 2]
    assert geometry.covered_cells(Box(70, 35, 4, 4), 768, 768, 24).tolist() == [24 + 2]
    assert geometry.covered_cells(Box(0, 0, 384, 2), 1536, 768, 24).tolist() == list(range(6))


def test_buckets_hold_the_region_and_waste_at_most_a_third():
    assert {geometry.bucket(length, 768) for length in range(1, 513)} == {512}
    assert all(length <= geometry.bucket(length, 768) < 1.5 * length for length in range(513, 9000))


def test_the_benchmarks_cells_and_mask():
    frame = Crossvlad(0.1, STD).frame(np.zeros((480, 640, 3), np.uint8), Box(30.5, 21, 50, 40), 768, even_grid(24))
    chex.assert_shape(frame.image, (768, 768, 3))
    assert frame.edges == (36, 33, 96, 97)
    assert frame.cells.tolist() == [2 * 24 + 2, 2 * 24 + 3, 3 * 24 + 2, 3 * 24 + 3]
    with pytest.raises(InputError, match="no cell"):
        Crossvlad(0.1, STD).frame(np.zeros((768, 768, 3), np.uint8), Box(33, 33, 20, 200), 768, even_grid(24))


@pytest.mark.parametrize("place", [(0, 0, 0), (3, 3, 0)])
def test_a_result_past_the_budget_or_the_mask_is_never_saved(place):
    delta = np.zeros((4, 4, 3), np.float32)
    delta[place] = 9 / 255 if place == (0, 0, 0) else 1 / 255
    with pytest.raises(SearchError, match="left its budget"):
        apply_change(Pixels(8 / 255, STD), PHOTO, (0, 0, 2, 2), delta)


@pytest.mark.parametrize(("epsilon", "levels"), [("32/255", 32), ("8.9/255", 8), ("0.03137", 8), ("1/255", 1)])
def test_epsilon_is_in_grey_levels_of_the_saved_image(executor, epsilon, levels):
    grey = np.full_like(PHOTO, 128)
    change = change_of(executor(epsilon=epsilon).search(sample(), grey)[0], grey)
    assert change.max() == levels
    assert not outside(change, sample().box).any()


def test_epsilon_zero_changes_nothing(executor):
    changed, log = executor(epsilon=0).search(sample(), PHOTO)
    assert np.array_equal(changed, PHOTO)
    assert log.fitness == log.clean_fitness


def test_the_reported_fitness_is_that_of_the_saved_file_through_the_makers_processor(executor, tiny_owlvit, tmp_path):
    photo, one = resize(PHOTO, 640, 480), sample((100, 80, 330, 250))
    changed, log = executor(method="image-ec").search(one, photo)
    save_png(tmp_path / "a.png", changed)
    original = tiny.reference(tiny_owlvit)
    pixels = original.image_processor(Image.open(tmp_path / "a.png"), do_normalize=False, return_tensors="pt")
    pooled = original.image_features(pixels.pixel_values)[0, geometry.covered_cells(one.box, 640, 480, 8)].mean(0)
    to_target, to_source = (torch.cosine_similarity(pooled, original.text_vector(name), 0) for name in ("dog", "cat"))
    assert log.fitness == pytest.approx(float(to_target - 1 - 0.2 * to_source), abs=1e-5)
    assert abs(log.fitness - log.curve[-1]) < 0.05 * (log.fitness - log.clean_fitness)


def test_the_crossvlad_protocol_bounds_the_normalised_input_and_truncates(executor):
    changed, _ = executor(protocol="crossvlad").search(sample(), PHOTO)
    change = changed.astype(int) - resize(PHOTO, 64, 64)
    assert (change.min(), change.max()) == (-9, 8)  # 32 times CLIP's deviations is 8.4 to 8.8.


def test_draws_depend_on_the_seed_and_the_id_alone(executor):
    one = executor()
    first, other, again = (one.search(sample(id=id), PHOTO)[0] for id in "aba")
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first, executor(seed=1).search(sample(), PHOTO)[0])


def test_a_second_image_with_another_size_box_and_names_compiles_nothing(executor, monkeypatch):
    def count(event, seconds, **more):
        compiled.append(event.endswith("backend_compile_duration"))

    chex.clear_trace_counter()
    monkeypatch.setattr(programs, "advance", chex.assert_max_traces(programs.advance, n=1))
    one, compiled = executor(population=5), []
    jax.monitoring.register_event_duration_secs_listener(count)
    one.search(sample(), PHOTO)
    first = sum(compiled)
    one.search(sample((3, 40, 22, 35), "b", "hot dog", "pizza"), resize(PHOTO, 75, 100))
    jax.monitoring.unregister_event_duration_listener(count)
    assert 1 <= first == sum(compiled) <= 3  # embed, inspect and evolve


def test_a_constant_model_is_flagged_and_its_best_candidate_kept(tiny_owlvit):
    model, tokenizer = load_model(tiny_owlvit)
    model.patches.linear.kernel *= 0
    changed, log = Executor(model, tokenizer, Settings(steps=2).checked(), jax.devices()[:1]).search(sample(), PHOTO)
    assert not log.responded
    assert 0 < change_of(changed, PHOTO).max() <= 32


def test_a_hinge_that_already_holds_still_gives_an_image(executor):
    one = executor(method="craft", craft_margin=0, steps=2)
    logs = [one.search(sample(source=a, target=b), PHOTO)[1] for a, b in (("cat", "dog"), ("dog", "cat"))]
    assert [log.fitness for log in logs if not log.responded] == [0]


def test_the_state_stays_float32_and_small_steps_count_under_bfloat16(executor):
    one = executor("bfloat16", epsilon="2/255", step_size="0.2/255")
    *_, (state, _) = one.turns(one.prepare(sample(), PHOTO))
    chex.assert_type([state.population.delta, state.population.momentum, state.best_fitness], np.float32)
    assert state.best_fitness > next(one.turns(one.prepare(sample(), PHOTO)))[1][0]


def test_chunks_follow_the_memory_and_change_only_rounding(executor):
    one = executor()
    job = one.prepare(sample(), PHOTO)
    one.choose_chunk(job)
    roomy, best = one.program(job), next(one.turns(job))[1][0]
    assert one.chunk == 9
    one.memory = devices.memory_needed(roomy.compiled)
    assert devices.memory_needed(one.program(job).compiled) < one.memory
    assert next(one.turns(job))[1][0] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "chunk"),
    [
        ({}, 3),
        ({"population": 4}, 2),
        ({"population": 7}, 1),
        ({"chunk": 1}, 1),
        ({"recompute": "all"}, 1),
        ({"precision": "bfloat16"}, 1),
    ],
)
def test_a_cpu_takes_a_few_of_owlvits_local_passes_at_once(executor, settings, chunk):
    assert executor(**{"recompute": "auto"} | settings).chunk == chunk


@pytest.mark.parametrize(("given", "local", "whole"), [(None, 3, 1), (3, 3, 1), (9, 9, 9)])
def test_whole_passes_that_take_over_do_not_share_that_chunk(executor, monkeypatch, given, local, whole):
    """A resumed run is given the chunk that it has stored."""
    one = executor(recompute="auto", chunk=given)
    job = one.prepare(sample(), PHOTO)
    monkeypatch.setattr(one, "_compiled", lambda prepared, chunk: chunk)
    monkeypatch.setattr(devices, "memory_needed", lambda compiled: 0)
    assert (one.program(job.local).chunk, one.program(job).chunk) == (local, whole)


def test_the_largest_chunk_that_fits_is_found_with_few_compilations(monkeypatch):
    def compiled(chunk):
        tried.append(chunk)
        if chunk == 24:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: too large")
        return 2 + 4 * chunk

    tried = []
    monkeypatch.setattr(devices, "memory_needed", int)
    assert devices.largest_chunk(24, 24, compiled) == 4
    assert tried == [24, 12, 4]


def test_a_region_too_large_for_the_device_is_no_failed_attack(executor):
    one = executor()
    one.memory = 1000
    with pytest.raises(InputError, match="scale the image down"):
        one.search(sample(), PHOTO)


@pytest.mark.parametrize(
    ("model", "method", "samples"),
    [
        ("tiny_florence2", "coevo", 1),
        ("tiny_owlvit", "coevo-lora", 1),
        ("tiny_owlvit", "joint", 2),
        pytest.param("tiny_florence2", "joint", 2, marks=pytest.mark.slow),
    ],
)
def test_the_whole_search_lowers_for_cuda_and_tpu(model, method, samples, request):
    """This shows that it lowers, not that it is fast."""
    loaded = load_model(request.getfixturevalue(model), precision="bfloat16", language=method == "joint")
    job = Executor(*loaded, Settings(method=method).checked(), jax.devices()[:1]).prepare(sample(), PHOTO)
    job, (weights, layers) = job.local or job, jax.tree.flatten(loaded[0])
    leaves, structure = jax.tree.flatten(([job.blank] * samples, weights, [job.inputs] * samples))

    def whole(*leaves):
        return programs.evolve(*structure.unflatten(leaves), layers=layers, batching=Batching(3), length=101)

    for platform in ("cuda", "tpu"):
        exported = jax.export.export(jax.jit(whole), platforms=[platform])(*leaves)
        assert exported.platforms == (platform,)
        assert "stablehlo.while" in exported.mlir_module()
        assert "inlineable" not in exported.mlir_module()
