import numpy as np

from napari_flock.plugin.annotate.tabs.finish import _in_words
from napari_flock.ranking.audit import draw_audit


def words(n_above, n_below):
    scores = np.repeat([0.9, 0.1], [n_above, n_below])
    audit = draw_audit(np.arange(len(scores)), scores, random_state=0)
    return _in_words(audit.estimate({row: row < 4 for row in audit.rows.tolist()}), 0.5, len(audit.rows))


def test_an_audit_gives_counts_and_no_interval_for_a_side_that_was_seen_whole():
    assert "You saw all 5 above 0.50, and 4 of them fit. Still unfound" in words(5, 500)
    assert "You saw all 5 below it, and 0 of them fit." in words(500, 5)
    assert "Precision" in words(500, 5)
    assert "(" not in words(5, 20)
