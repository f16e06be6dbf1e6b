"""Searching in the tests' own process."""

import numpy as np

from coevo_jax import demo
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Box, Sample, pixel_bounds
from coevo_jax.engine import lanes, searcher
from coevo_jax.engine.pursuit import pursue

PHOTO = resize(load_image(demo.PHOTOGRAPH), 90, 60)


class Searcher(searcher.Searcher):
    def search(self, sample, original):
        results = []

        def kept():
            results.append((yield from pursue(self, sample, original)))

        lanes.run_all(self, [kept()])
        return results[0]

    def turns(self, job):
        state = self.place(job.blank)
        for _ in range(self.steps + 1):
            (reply,) = lanes.answer(self, [lanes.Call(self.program(job), state, job.task)])
            state = reply.state
            yield state, reply.curve


def sample(box=(20.4, 10.6, 40, 30), id="a", source="cat", target="dog", **more):
    return Sample(id=id, image=demo.PHOTOGRAPH, box=Box(*box), source=source, target=target, **more)


def change_of(changed, original):
    return np.abs(changed.astype(int) - original)


def outside(change, box):
    left, top, right, bottom = pixel_bounds(box, change.shape[1], change.shape[0])
    change = change.copy()
    change[top:bottom, left:right] = 0
    return change
