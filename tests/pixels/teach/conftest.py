from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage


@dataclass
class Field:
    """Three stripes of rising brightness, and in the middle one some rough discs of the same mean."""

    image: np.ndarray
    truth: np.ndarray
    centres: list

    @classmethod
    def made(cls, seed=0, shape=(150, 180)):
        rng, (rows, columns) = np.random.default_rng(seed), np.indices(shape)
        truth = (1 + columns * 3 // shape[1]).astype(np.uint8)
        image = 60.0 * truth + rng.normal(0, 2, shape)
        centres = [(y, shape[1] // 2 + int(rng.integers(-8, 8))) for y in range(25, shape[0] - 15, 50)]
        for y, x in centres:
            truth[np.hypot(rows - y, columns - x) < 15] = 4
        image += (truth == 4) * rng.normal(0, 9, shape)
        return cls(image.astype(np.float32), truth, centres)

    def dab(self, y, x):
        rows, columns = np.indices(self.truth.shape)
        return np.hypot(rows - y, columns - x) <= 4

    def examples(self, codes=(1, 2, 3, 4)):
        """One dab in each class, under its code, unless that is 0."""
        width, examples = self.truth.shape[1], np.zeros(self.truth.shape, np.uint16)
        places = [(70, width // 6), (50, width // 2), (70, 5 * width // 6), self.centres[0]]
        for code, place in zip(codes, places, strict=True):
            examples[self.dab(*place)] = code
        return examples

    def recall(self, labels, codes=(1, 2, 3, 4)):
        """The least share that a class gets of its pixels, away from its edge."""
        inner = [ndimage.binary_erosion(self.truth == number, iterations=4) for number in range(1, 5)]
        return min((np.asarray(labels)[part] == code).mean() for part, code in zip(inner, codes, strict=True))


@pytest.fixture
def field():
    return Field.made()


@pytest.fixture
def make_field():
    return Field.made
