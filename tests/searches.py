"""Searching in the tests' own process."""

import numpy as np

from coevo_jax import demo, methods
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Box, Sample, pixel_bounds
from coevo_jax.engine import executor, scheduler
from coevo_jax.engine.sample_search import search_sample

PHOTO = resize(load_image(demo.PHOTOGRAPH), 90, 60)


class Executor(executor.Executor):
    def __init__(self, model, tokenizer, settings, group, **options):
        super().__init__(model, tokenizer, settings, methods.build(settings), group, **options)

    def search(self, sample, original):
        results = []

        def kept():
            results.append((yield from search_sample(self, sample, original)))

        scheduler.run_all(self, [kept()])
        return results[0]

    def turns(self, job):
        state = self.place(job.blank)
        for _ in range(self.steps + 1):
            (reply,) = scheduler.answer(self, [scheduler.Call(self.program(job), state, job.inputs)])
            state = reply.state
            yield state, reply.curve


def sample(box=(20.4, 10.6, 40, 30), id="a", source="cat", target="dog", **more):
    return Sample(id=id, image=demo.PHOTOGRAPH, box=Box(*box), source=source, target=target, **more)


def even_grid(side):
    return lambda width, height: [np.arange(side**2).reshape(side, side)]


def change_of(changed, original):
    return np.abs(changed.astype(int) - original)


def outside(change, box):
    left, top, right, bottom = pixel_bounds(box, change.shape[1], change.shape[0])
    change = change.copy()
    change[top:bottom, left:right] = 0
    return change
