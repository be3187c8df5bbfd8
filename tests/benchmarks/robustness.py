"""The default ranking on awkward labels, its sub-concepts and saved labels: python robustness.py DATA_FOLDER"""

import sys
from pathlib import Path

import numpy as np
from measuring import print_table
from simulating import browse, labelled_folder, logistic, ours, share_found
from sklearn.metrics import adjusted_rand_score, f1_score

from napari_flock.ranking.ranker import Ranker
from napari_flock.ranking.space import Space
from napari_flock.ranking.trained import TrainedLabel

UNLIKE = [
    ("Forest", "Industrial", "SeaLake"),
    ("AnnualCrop", "Residential", "SeaLake"),
    ("Forest", "Residential", "River"),
    ("HerbaceousVegetation", "Highway", "SeaLake"),
    ("Industrial", "Pasture", "River"),
]


def awkward(tiles):
    space, tokens, masks = tiles.space, tiles.tokens, list(tiles.truth.values())
    both = ours(space), logistic(tokens)
    yield (
        "First page from one example, share that fits",
        *(np.mean([m[browse(r, m, f, 51)[1:]].mean() for m in masks for f in np.flatnonzero(m)[:5]]) for r in both),
    )
    yield "5% of marks wrong", *(share_found(ranking, masks, 1, wrong=0.05) for ranking in both)
    shares = []
    for fits in masks:
        kept = ~fits | (np.cumsum(fits) <= 45)
        thinned = ours(Space.build(tiles.features[kept], tiles.blocks)), logistic(tokens[kept])
        shares.append([share_found(ranking, [fits[kept]], 3, page=10) for ranking in thinned])
    yield "A label that is 1% of the folder, pages of 10", *np.mean(shares, axis=0)
    shares = []
    for looks in UNLIKE:
        fits, first = joined(tiles, looks), [tiles.truth[look].argmax() for look in looks]
        shares.append([fits[browse(r, fits, start, fits.sum())].mean() for start in (first, first[:1]) for r in both])
    yield "Three looks, an example of each", *np.mean(shares, axis=0)[:2]
    yield "Three looks, one example", *np.mean(shares, axis=0)[2:]


def joined(tiles, looks):
    return np.any([tiles.truth[look] for look in looks], axis=0)


def sub_concepts(tiles):
    classes = np.argmax(list(tiles.truth.values()), axis=0)
    for looks in UNLIKE:
        fits, cells = joined(tiles, looks), []
        paged = browse(ours(tiles.space), fits, [tiles.truth[look].argmax() for look in looks], 1200)
        for seen in (np.flatnonzero(fits)[:30], np.arange(300), paged):
            concepts = Ranker(tiles.space).fit(seen[fits[seen]], seen[~fits[seen]]).sub_concepts()
            found = np.full(len(fits), -1)
            for number, concept in enumerate(concepts):
                found[concept.examples] = found[concept.members] = number
            counted = fits & (found >= 0)
            ari, covered = adjusted_rand_score(classes[counted], found[counted]), counted.sum() / fits.sum()
            cells.append(f"{ari:.2f} ({len(concepts)}, {covered:.0%})")
        yield " + ".join(looks), *cells


def others(data):
    space, masks, half = data.space, list(data.truth.values()), len(data.features) // 2
    page = Ranker(space).page(20)
    caught, scores, home = [], [], Space.build(data.features[:half], data.blocks)
    for fits in masks:
        seen = np.arange(400)
        answers = fits[seen] ^ (seen % 20 == 0)
        doubted = Ranker(space).fit(seen[answers], seen[~answers]).doubted(20)
        caught.append(np.sum(doubted % 20 == 0) / 20)
        seen = browse(ours(home), fits[:half], fits.argmax(), fits[:half].sum())
        label = TrainedLabel.from_bytes(Ranker(home).fit(seen[fits[seen]], seen[~fits[seen]]).trained().to_bytes())
        scores.append(f1_score(fits[half:], label.scores(data.features[half:]) > Ranker.THRESHOLD))
    return data.name, f"{sum(fits[page].any() for fits in masks)} of {len(masks)}", np.mean(caught), np.mean(scores)


if __name__ == "__main__":
    tiles, cells = (labelled_folder(Path(sys.argv[1], "folders", name)) for name in ("eurosat", "blood_cells"))
    print_table(["Case (eurosat, share found)", "Default", "Logistic regression"], awkward(tiles))
    print_table(
        ["Label: ARI (sub-concepts, share covered)", "30 yes alone", "300 random marks", "24 pages"],
        sub_concepts(tiles),
    )
    print_table(
        [
            "Folder",
            "Classes in a first page of 20",
            "Wrong marks among the 20 most doubted",
            "F1 of a saved label on the other half",
        ],
        map(others, (tiles, cells)),
    )
