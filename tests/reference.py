"""Eqs. 2-18 as plain NumPy loops, written from the paper. Only the random draws come from JAX."""

import math

import jax
import numpy as np


def sim(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def unit_noise(key, count, shape):
    return np.asarray(jax.random.uniform(key, (count, *shape), np.float64, -1, 1))


def offspring_plan(key, size, shape):
    """The number of elites, each mutant's parent and noise, and each child's parents and lambda."""
    elites = max(2, size // 3)
    children = (size - elites) // 2
    mutants = size - elites - children
    keys = jax.random.split(key, 4)
    first = np.asarray(jax.random.randint(keys[1], (children,), 0, elites))
    second = (first + np.asarray(jax.random.randint(keys[2], (children,), 1, elites))) % elites
    shares = np.asarray(jax.random.uniform(keys[3], (children,), np.float64))
    assert (first != second).all()
    mutations = [(i % elites, noise) for i, noise in enumerate(unit_noise(keys[0], mutants, shape))]
    return elites, mutations, list(zip(first, second, shares, strict=True))


def text_side(key, source, target, clean, size, rounds, radius, phi, beta):
    def project(e):
        distance = np.linalg.norm(e - source)
        return e if distance <= radius else source + (e - source) * radius / distance

    def fitness(e):  # Eqs. 3 and 4
        return -(abs(sim(e, clean) - sim(clean, source)) + np.linalg.norm(e - source) + beta * sim(e, target))

    texts = [
        project(source + radius * xi) for xi in unit_noise(jax.random.fold_in(key, 0), size, source.shape)
    ]  # Eq. 2
    for u in range(rounds):
        count, mutations, pairings = offspring_plan(jax.random.fold_in(key, u + 1), size, source.shape)
        elites = sorted(texts, key=fitness, reverse=True)[:count]  # Eq. 5
        mutants = [project(elites[i] + phi * radius * eta) for i, eta in mutations]  # Eq. 6
        children = [project(lam * elites[p] + (1 - lam) * elites[q]) for p, q, lam in pairings]  # Eq. 7
        texts = elites + mutants + children  # Eq. 8
    return np.array(texts)


def loss_and_gradient(x, weights, target, negatives, h):
    """Eq. 12 on the toy encoder z = W2 tanh(W1 x), differentiated by hand."""
    first, second = weights
    hidden = np.tanh(first @ x.ravel())
    z = second @ hidden

    def slope(e):
        return e / (np.linalg.norm(z) * np.linalg.norm(e)) - sim(z, e) * z / (z @ z)

    loss = 1 - sim(z, target) + h * np.mean([sim(z, e) for e in negatives])
    for_z = -slope(target) + h * np.mean([slope(e) for e in negatives], axis=0)
    return loss, (first.T @ ((1 - hidden**2) * (second.T @ for_z))).reshape(x.shape)


def image_side(key, x, mask, evaluate, size, steps, epsilon, alpha, mu, phi, evolve=True):
    """The best perturbation, and the best fitness after each generation and after the last offspring."""
    seen, curve = [], []

    def project(delta):
        return np.clip(x + np.clip(delta * mask, -epsilon, epsilon), 0, 1) - x

    def fitness(delta):
        seen.append((-evaluate(x + delta)[0], delta))
        return seen[-1][0]

    noise = unit_noise(jax.random.fold_in(key, 0), size, x.shape)
    population = [(project(epsilon * u), np.zeros_like(x)) for u in noise]  # Eqs. 9 and 10
    for t in range(steps):
        alpha_t = alpha * (0.1 + 0.9 * (1 + math.cos(math.pi * t / steps)) / 2)
        moved = []
        for delta, m in population:
            fitness(delta)
            g = evaluate(x + delta)[1] * mask
            m = mu * m + g / (np.abs(g[mask > 0]).mean() + 1e-12)  # Eq. 13
            moved.append((project(delta - alpha_t * np.sign(m) * mask), m))  # Eq. 14
        population = moved
        if evolve:
            count, mutations, pairings = offspring_plan(jax.random.fold_in(key, t + 1), size, x.shape)
            elites = sorted(moved, key=lambda one: fitness(one[0]), reverse=True)[:count]  # Eq. 15
            population = list(elites)
            for i, zeta in mutations:  # Eq. 16
                population.append((project(elites[i][0] + phi * epsilon * zeta), elites[i][1]))
            for p, q, lam in pairings:  # Eq. 17
                delta, m = (lam * a + (1 - lam) * b for a, b in zip(elites[p], elites[q], strict=True))
                population.append((project(delta), m))
        curve.append(max(value for value, _ in seen))
    for delta, _ in population:
        fitness(delta)
    best, delta = max(seen, key=lambda one: one[0])  # Eq. 18
    return delta, [*curve, best]


def de_generation(key, parents, stepped, mask, weight, crossover):
    """Storn and Price's selection and then rand/1/bin. Gives trials with momenta, and the survivors' fitness."""
    size, keys, survivors, trials = len(stepped.fitness), jax.random.split(key, 3), [], []
    for i in range(size):
        winner = stepped if stepped.fitness[i] >= parents.fitness[i] else parents
        survivors.append(
            [np.array(part[i]) for part in (winner.population.delta, winner.population.momentum, winner.fitness)]
        )
    lots = np.asarray(jax.random.uniform(keys[0], (size, size - 1), np.float64))
    draws = np.asarray(jax.random.uniform(keys[1], (size, *mask.shape), np.float64))
    free = np.argwhere(mask)
    forced = np.asarray(jax.random.randint(keys[2], (size, 1), 0, len(free)))[:, 0]
    for i, (x, m, _) in enumerate(survivors):
        a, b, c = ((i + 1 + j) % size for j in np.argsort(lots[i])[:3])
        assert len({i, a, b, c}) == 4
        x, m = x.copy(), m.copy()
        for place in np.ndindex(mask.shape):
            if draws[i][place] < crossover or place == tuple(free[forced[i]]):
                x[place] = survivors[a][0][place] + weight * (survivors[b][0][place] - survivors[c][0][place])
                m[place] = survivors[a][1][place]
        trials.append((x, m))
    return np.array(trials), [fitness for *_, fitness in survivors]


class Swarm:
    """Kennedy and Eberhart's update, with inertia."""

    def __init__(self, size, shape, inertia, pull):
        self.velocity, self.seen = np.zeros((size, *shape)), [[] for _ in range(size)]
        self.inertia, self.pull = inertia, pull

    def fly(self, key, before, after):
        for i, seen in enumerate(self.seen):
            seen += [(float(one.fitness[i]), np.asarray(one.population.delta[i])) for one in (before, after)]
        bests = [max(seen, key=lambda one: one[0]) for seen in self.seen]
        leader = max(bests, key=lambda one: one[0])[1]
        r1, r2 = np.asarray(jax.random.uniform(key, (2, *self.velocity.shape), np.float64))
        places = np.asarray(after.population.delta)
        for i, x in enumerate(places):
            pulls = r1[i] * (bests[i][1] - x) + r2[i] * (leader - x)
            self.velocity[i] = self.inertia * self.velocity[i] + self.pull * pulls
        return places + self.velocity
