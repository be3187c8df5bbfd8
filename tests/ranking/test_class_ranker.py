from dataclasses import replace

import numpy as np

from napari_flock.ranking.class_ranker import ClassRanker
from napari_flock.ranking.examples import UNKNOWN
from napari_flock.ranking.linear import unit


def test_a_page_shows_images_that_only_their_natural_group_puts_in_a_class(space):
    # The last ten lie deep in the group of class 0, and by their own features belong to class 1.
    rng, truth, odd = np.random.default_rng(0), np.arange(len(space)) % 2, np.arange(len(space) - 10, len(space))
    group, own = (rng.normal(0, 0.03, (len(space), width)).astype(np.float32) for width in space.embedding.views)
    group[:, 0], own[:, 0] = 2 * truth - 1, 0.1 * (2 * truth - 1)
    group[odd, 1:], group[odd, 0], own[odd, 0] = 0, -1, 0.1
    marks = np.full((len(space), 2), UNKNOWN, np.int8)
    marks[:100] = np.eye(2)[truth[:100]]
    ranker = ClassRanker(replace(space, rows=np.hstack([unit(group), unit(own)])), marks)
    page = ranker.page(50, np.zeros(len(space), bool))
    assert (ranker.verdicts(odd).first == 0).all()
    assert len(set(page)) == 50
    assert np.isin(odd, page).all()
