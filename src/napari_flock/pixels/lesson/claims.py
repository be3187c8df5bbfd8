"""Teaching on top of found classes: which unpainted pixels go with a stroke, and which speak for leaving things be.

The found classes stand in for the examples that nobody painted. But where a stroke overrules one, the pixels of that
class that look like the stroke are wrong as well, and must not speak against it.
"""

import numpy as np

from napari_flock.pixels.lesson.rows import Rows, evenly
from napari_flock.pixels.lesson.weighing import squared_distances

_MOST_KEPT = 112  # Unpainted pixels for each found class: as many as four dabs have.
_MOST_CLAIMED = 28  # And for each correction, as many as one has.
_MOST_CORRECTIONS = 64  # Beyond this, the strokes that make the same change are taken together.
_LEAST_SHARE = 0.2  # Less of a stroke than this in a class is the brush running over an edge.
_RIDGE = 0.01  # Of the squared length that places have on average.
_STEPS = 3
_STEEP = 4  # Where pixels thin out this much toward a stroke, it lies in a tail of the class and not in a group.
_BEYOND = 1.3  # A rival stroke is painted amid a mistake, which reaches somewhat past it.
_MOST_BETWEEN = 0.06  # Of a class, in the middle third between two things. One thing cut in two has over twice that.
_CLEAR = 3.0  # In standard deviations of a class. Nearer to its middle, a pixel is as likely its own as a stroke's.
_FARTHEST = 1.5  # Times the way to the stroke. What lies this far out goes with it, however wide the class is.


def with_found_classes(
    painted: Rows,
    unpainted: Rows,
    kept: np.ndarray,
    places: np.ndarray,
    unpainted_places: np.ndarray,
    is_value: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows to learn from, as positions among the painted and then the unpainted, their groups and targets.

    Last come the targets of all the unpainted. A target is a class's code, or minus the number of a found class that
    stays as it is. ``kept`` gives the code of each found class, after a leading 0.
    The places are those of the rows, with features weighed beforehand; ``is_value`` marks the plain values.
    """
    is_change = kept[painted.found] != painted.codes
    targets = np.where(is_change, painted.codes, -painted.found.astype(int))
    others = -unpainted.found.astype(int)
    groups, gains = others.copy(), np.zeros(len(others))
    for number, rows in enumerate(_corrections(painted, is_change), 1):
        (members,) = np.nonzero(unpainted.found == painted.found[rows[0]])
        # Another class's stroke on the same found class shows how far this one does not reach.
        is_rival = (painted.found == painted.found[rows[0]]) & (painted.codes != painted.codes[rows[0]])
        rivals = [
            places[is_rival & (painted.strokes == each)].mean(axis=0)
            for each in np.unique(painted.strokes[is_rival])[:_MOST_CORRECTIONS]
        ]
        gain = _toward(places[rows].mean(axis=0), np.vstack([unpainted_places[members], *rivals]), is_value)
        gain = gain[: len(members)] / max(1, _BEYOND * gain[len(members) :].max(initial=0))
        wins = members[gain > np.maximum(gains[members], 1)]
        gains[members] = np.maximum(gains[members], gain)
        others[wins], groups[wins] = painted.codes[rows[0]], painted.strokes.max() + number
    (claimed,) = np.nonzero(others > 0)  # None goes with a stroke if another example is more like it.
    nearest = squared_distances(unpainted_places[claimed], places).argmin(axis=1)
    lost = claimed[painted.codes[nearest] != others[claimed]]
    others[lost] = groups[lost] = -unpainted.found[lost].astype(int)
    (known,) = np.nonzero(others)
    most = np.where(np.unique(groups[known]) < 0, _MOST_KEPT, _MOST_CLAIMED)
    chosen = known[evenly(groups[known], lambda _: most)]
    positions = np.concatenate([np.arange(len(painted)), len(painted) + chosen])
    return (
        positions,
        np.concatenate([painted.strokes, groups[chosen]]),
        np.concatenate([targets, others[chosen]]),
        others,
    )


def _corrections(painted: Rows, is_change: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each part of a stroke that overrules one found class."""
    (rows,) = np.nonzero(is_change & (painted.found > 0))
    for owners in (painted.strokes, painted.codes):
        pairs, of_row = np.unique(np.stack([owners[rows], painted.found[rows]]), axis=1, return_inverse=True)
        (large,) = np.nonzero(np.bincount(of_row.ravel()) >= _LEAST_SHARE * np.bincount(owners)[pairs[0]])
        if len(large) <= _MOST_CORRECTIONS:
            break
    return [rows[of_row.ravel() == at] for at in large]


def _toward(stroke: np.ndarray, members: np.ndarray, is_value: np.ndarray) -> np.ndarray:
    """Return how far each member of a class lies from the rest of it (0) toward a stroke; past 1 it goes with that.

    The border lies halfway if the stroke stands clear of the class, and else farther out. But a stroke on the larger
    of two things in a class is near their mean, so it is first asked whether the class falls in two, by its values
    or by all features.
    """
    if len(members) < 2:
        return np.zeros(len(members))
    for chosen in (is_value, np.ones_like(is_value)):
        own, centred = stroke[chosen], members[:, chosen] - members[:, chosen].mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(members))
        inverse = axes / (variances + _RIDGE * variances.sum() + 1e-12) @ axes.T
        side = (centred @ axes[:, -1]) * ((own - members[:, chosen].mean(axis=0)) @ axes[:, -1]) > 0
        gain, spread = _parted(own, members[:, chosen], inverse, side)
        if _CLEAR * spread <= 0.5 and np.mean(np.abs(gain - 0.5) < 0.17) < _MOST_BETWEEN:
            return gain / 0.5
    inverse = axes / (variances + _RIDGE) @ axes.T
    gain, spread = _parted(stroke, members, inverse, np.zeros(len(members), bool))
    before, around = np.histogram(gain, [0.25, 0.75, 1.25])[0]
    is_tail = before > _STEEP * (around + 1)
    return gain / np.clip(_CLEAR * spread, 1 if is_tail else 0.5, _FARTHEST)


def _parted(stroke: np.ndarray, members: np.ndarray, inverse: np.ndarray, goes: np.ndarray) -> tuple[np.ndarray, float]:
    """Return where members lie between the rest of their class (0) and a stroke (1), and the spread of that rest.

    The direction is Fisher's. It is found anew from the members that lie past halfway, and at first from those for
    which ``goes`` is true; that rids it of what is peculiar to the one stroke.
    """
    gain = np.zeros(len(members))
    for _ in range(_STEPS):
        if goes.all():
            break
        rest = members[~goes].mean(axis=0)
        direction = inverse @ (np.vstack([np.tile(stroke, (3, 1)), members[goes]]).mean(axis=0) - rest)
        gain = (members - rest) @ direction / max((stroke - rest) @ direction, 1e-9)
        goes = gain > 0.5
    # The far side of the class shows its spread, untouched by what belongs with the stroke.
    return gain, float(np.sqrt(np.mean(gain[gain <= 0] ** 2))) if (gain <= 0).any() else 0.0
