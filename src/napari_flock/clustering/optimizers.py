"""Searches over subsets of a pool: binary particle swarm, genetic algorithm and random search.

Populations have shape (n_swarms, swarm size, pool size). The thesis has one swarm, whose particles may hold
any number of centroids. With ``counts`` there is a swarm for each count, all advanced together.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.validity import Fitness

_MOST_ITERATIONS = 1000  # It only bounds the time; a swarm ends when it stalls.
_FIRST_SPEED = 5.0  # Through the sigmoid, a bit's first chances then range from under 1% to over 99%.
_CROSSOVER = 0.8  # As in chapter 4 of Omran's thesis.
_MUTATION = 0.05  # Likewise.


@dataclass(frozen=True, kw_only=True)
class Swarm:
    """The optimizer and its settings; `DCPSO` documents each."""

    optimizer: str = "pso"
    swarm_size: int = 20
    p_ini: float = 0.75
    inertia: float = 1.0
    cognitive: float = 1.49
    social: float = 1.49
    max_velocity: float = 4.0
    patience: int = 10
    tolerance: float = 0.0


Draw = Callable[[np.ndarray], np.ndarray]
"""From the chance that each bit is set, to a population."""
Steps = Generator[np.ndarray, np.ndarray, None]
"""Yields populations, and is sent the fitness of each."""


def best_subsets(
    fitness: Fitness,
    pool_size: int,
    swarm: Swarm,
    rng: np.random.Generator,
    counts: np.ndarray | None = None,
    check: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Return each swarm's best subset, as bool of shape (n_swarms, pool_size).

    It ends when ``swarm.patience`` iterations in a row bring no mean relative gain above ``swarm.tolerance``.
    """
    n_swarms = 1 if counts is None else len(counts)

    def draw(chance: np.ndarray) -> np.ndarray:
        lead = chance - rng.random(chance.shape)
        if counts is None:
            return lead > 0
        # The bits that lead by most are set, so that each particle keeps its swarm's count.
        last = np.take_along_axis(np.sort(lead), pool_size - counts[:, None, None], axis=2)
        return lead >= last

    steps = OPTIMIZERS[swarm.optimizer](np.full((n_swarms, swarm.swarm_size, pool_size), swarm.p_ini), draw, swarm, rng)
    population = next(steps)
    best, least, stalled = population[:, 0].copy(), np.full(n_swarms, np.inf), 0
    for _ in range(_MOST_ITERATIONS):
        check()
        values = fitness(population.reshape(-1, pool_size)).reshape(n_swarms, -1)
        found = values.min(axis=1)
        better = found < least
        with np.errstate(divide="ignore"):
            gain = np.sum((least[better] - found[better]) / np.abs(found[better])) / n_swarms
        stalled = 0 if gain > swarm.tolerance else stalled + 1
        best[better], least[better] = population[better, values[better].argmin(axis=1)], found[better]
        if stalled >= swarm.patience:
            break
        population = steps.send(values)
    return best


def _particle_swarm(start: np.ndarray, draw: Draw, swarm: Swarm, rng: np.random.Generator) -> Steps:
    position = draw(start)
    velocity = rng.uniform(-_FIRST_SPEED, _FIRST_SPEED, position.shape)
    own_best, own_value = position.copy(), np.full(position.shape[:2], np.inf)
    swarms, particles = np.arange(len(position))[:, None], np.arange(swarm.swarm_size)
    whole = swarm.swarm_size // 2
    radius = 0 if swarm.optimizer == "pso-lbest" else whole
    while True:
        values = yield position
        better = values < own_value
        own_best[better], own_value[better] = position[better], values[better]
        if radius >= whole:
            leader = own_value.argmin(axis=1, keepdims=True)
        else:  # The ring gains a particle on each side in every iteration.
            radius += 1
            ring = (particles[:, None] + np.arange(-radius, radius + 1)) % swarm.swarm_size
            leader = ring[particles, own_value[:, ring].argmin(axis=2)]
        here = position.astype(np.int8)
        velocity *= swarm.inertia
        velocity += swarm.cognitive * rng.random(here.shape) * (own_best - here)
        velocity += swarm.social * rng.random(here.shape) * (own_best[swarms, leader] - here)
        np.clip(velocity, -swarm.max_velocity, swarm.max_velocity, out=velocity)
        position = draw(0.5 + 0.5 * np.tanh(0.5 * velocity))  # The sigmoid, without overflow.


def _genetic(start: np.ndarray, draw: Draw, swarm: Swarm, rng: np.random.Generator) -> Steps:
    population = draw(start)
    swarms = np.arange(len(population))[:, None]
    while True:
        values = yield population
        one, other = rng.integers(swarm.swarm_size, size=(2, 2, *values.shape))
        mother, father = population[swarms, np.where(values[swarms, one] <= values[swarms, other], one, other)]
        crossed = (rng.random((*values.shape, 1)) < _CROSSOVER) & (rng.random(population.shape) < 0.5)
        elite = population[swarms[:, 0], values.argmin(axis=1)]
        population = draw(np.where(np.where(crossed, father, mother), 1 - _MUTATION, _MUTATION))
        population[:, 0] = elite


def _random_search(start: np.ndarray, draw: Draw, swarm: Swarm, rng: np.random.Generator) -> Steps:
    while True:
        yield draw(start)


OPTIMIZERS = {"pso": _particle_swarm, "pso-lbest": _particle_swarm, "ga": _genetic, "random": _random_search}
