"""What each part of the default ranking adds: python ablation.py DATA_FOLDER [MORE_FOLDERS...]

The measure is that of folders.py, on arrays, with two starting examples for each label; for Corel5k it is recall
after ten pages of 100. In varied scenes the first example matters more, so the quick rankings get ten. Each row changes
one thing. The first run on a folder also extracts its features.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import print_table
from simulating import corel, labelled_folder, logistic, ours, share_found

from napari_flock.execution import one_blas_thread
from napari_flock.ranking.expert import NO, YES, Expert
from napari_flock.ranking.linear import best, unit
from napari_flock.ranking.space import Space


def fixed_kernel(rows):
    """One expert on all marks: no tree, no unmarked images, nothing weighed."""
    points = unit(rows.astype(np.float32)) * np.float32(2**0.5)

    def page(yes, no, n):
        targets = np.repeat(np.float32([YES, NO]), [len(yes), len(no)])
        with one_blas_thread:
            scores = Expert.fit(points[np.append(yes, no)], targets, 0.5)[0](points)
        scores[yes] = scores[no] = -np.inf
        return best(scores, n)

    return page


def only_views(space, keep):
    """The space with some of its views; the others are constant, and so count for nothing."""
    rows = np.split(space.rows.copy(), np.cumsum(space.embedding.views)[:-1], axis=1)
    for number, view in enumerate(rows):
        if not keep(number):
            view[:] = np.eye(1, view.shape[1])
    return replace(space, rows=np.hstack(rows))


def rankings(data):
    space, deep = data.space, data.blocks is not None
    plain = data.tokens if deep else data.features
    yield "Default", lambda: ours(space)
    yield "No scene view", lambda: ours(Space.build(data.features, data.blocks)) if data.scene else None
    yield "No group view", lambda: ours(only_views(space, lambda view: view > 0))
    yield "Views weighed equally", lambda: fixed_kernel(space.rows)
    yield "Classic features alone", lambda: ours(Space.build(data.block(2), (41, 160, 237))) if deep else None
    yield "Logistic regression", lambda: logistic(plain)
    yield "The paper's tree and confidence", lambda: ours(space, scoring="published")


def column(data):
    limits = {"looks": 1001, "page": 100} if data.blocks is None else {"page": 50 if len(data.features) > 1000 else 20}
    shares = {}
    for name, make in rankings(data):
        ranking = make()
        seeds = 10 if data.scene and "paper" not in name else 2
        shares[name] = share_found(ranking, data.truth.values(), seeds, **limits) if ranking else ""
    return shares


if __name__ == "__main__":
    folders = [Path(sys.argv[1], "folders", name) for name in ("eurosat", "blood_cells", "photos")]
    folders += map(Path, sys.argv[2:])
    columns = {data.name: column(data) for data in [*map(labelled_folder, folders), corel(sys.argv[1])]}
    print_table(["Ranking", *columns], [(name, *(c[name] for c in columns.values())) for name in columns["Corel5k"]])
