"""How often an audit's 95% intervals hold the truth: python audit_coverage.py DATA_FOLDER

A simulated person labels part of each label's images. Then 50 audits of 100 images are drawn from the rest.
"""

import sys
from pathlib import Path

import numpy as np
from measuring import print_table
from simulating import browse, corel, labelled_folder, ours

from napari_flock.ranking.audit import draw_audit
from napari_flock.ranking.ranker import Ranker

AUDITS = 50


def audits(space, fits, share):
    """Yield, for precision, unfound and missed: the truth, and the low and high ends, of each audit."""
    seen = browse(ours(space), fits, fits.argmax(), int(share * fits.sum()))
    rows = np.setdiff1d(np.arange(len(fits)), seen)
    scores = Ranker(space).fit(seen[fits[seen]], seen[~fits[seen]]).scores(rows)
    above = scores > Ranker.THRESHOLD
    truth = fits[rows[above]].mean() if above.any() else np.nan, fits[rows].sum(), fits[rows[~above]].sum()
    for seed in range(AUDITS):
        audit = draw_audit(rows, scores, random_state=seed)
        found = audit.estimate({row: fits[row] for row in audit.rows.tolist()})
        intervals = found.precision or (np.nan,) * 3, found.unfound, found.missed
        yield [(true, *interval[1:]) for true, interval in zip(truth, intervals, strict=True)]


def row(data, share):
    results = np.array([list(audits(data.space, fits, share)) for fits in data.truth.values()])
    true, low, high = np.moveaxis(results, -1, 0)
    covered = np.where(np.isnan(true), np.nan, (low - 1e-9 <= true) & (true <= high + 1e-9))
    typical = f"{np.median(true[..., 1]):.0f} in {np.median(low[..., 1]):.0f} to {np.median(high[..., 1]):.0f}"
    return data.name, f"{share:.0%}", *np.nanmean(covered, axis=(0, 1)), np.nanmin(covered.mean(axis=1)), typical


if __name__ == "__main__":
    sets = [labelled_folder(Path(sys.argv[1], "folders", name)) for name in ("eurosat", "blood_cells")]
    print_table(
        ["Data", "Looks / label size", "Precision", "Unfound", "Missed", "Worst label", "Median unfound and interval"],
        (row(data, share) for data in [*sets, corel(sys.argv[1])] for share in (0.3, 1.0)),
    )
