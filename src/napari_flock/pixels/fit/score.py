"""The one score by which counts are compared: a partition's expected agreement with the classes that people mean.

It is a small network over the terms in `evidence`. ``tests/benchmarks/fit_score.py`` fits its weights, and has to be
run again whenever those terms, or the partitions, change.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

WEIGHTS = Path(__file__).with_name("score_weights.json")
MOST_DEVIATIONS = 5.0
"""A term counts as no farther than this from its mean in the fit, for a network is no guide far from its data."""


def score(terms: dict[str, np.ndarray], weights: dict[str, np.ndarray] | None = None) -> np.ndarray:
    """Return the score of each partition, from about 0 (no better than chance) to about 1."""
    weights = weights or _fitted()
    values = np.stack([terms[name] for name in weights["terms"]], axis=-1)
    values = np.clip((values - weights["mean"]) / weights["deviation"], -MOST_DEVIATIONS, MOST_DEVIATIONS)
    hidden = np.tanh(values @ weights["inner"] + weights["shift"])
    return hidden @ weights["outer"] + values @ weights["direct"] + weights["base"]


@cache
def _fitted() -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in json.loads(WEIGHTS.read_text(encoding="utf-8")).items()}
