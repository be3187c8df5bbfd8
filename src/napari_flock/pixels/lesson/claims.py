"""Teaching on top of found classes: which unpainted pixels go with a stroke, and which speak for leaving things be.

The found classes stand in for the examples that nobody painted. But where a stroke overrules one, the pixels of that
class that look like the stroke are wrong as well, and must not speak against it.
"""

from typing import NamedTuple

import numpy as np

from napari_flock.pixels.describe.described import KINDS
from napari_flock.pixels.lesson.rows import DAB, Rows, evenly
from napari_flock.pixels.lesson.weighing import squared_distances

_MOST_KEPT = 3 * DAB  # Unpainted pixels that stand in as examples of each found class. A correction gets one dab's.
_MOST_CORRECTIONS = 64  # Beyond this, the strokes that make the same change are taken together.
_LEAST_SHARE = 0.2  # Less of a stroke than this in a class is the brush running over an edge.
_RIDGE = 0.01  # Of the squared length that places have on average.
_STEPS = 3
_STEEP = 4  # Where pixels thin out this much toward a stroke, it lies in a tail of the class and not in a group.
_BEYOND = 1.3  # A rival stroke is painted amid a mistake, which reaches somewhat past it.
_MOST_BETWEEN = 0.06  # Of a class, in the middle third between two things. One thing cut in two has over twice that.
_VALLEY = 0.3  # Of a small group, in that third. With more it is the thin end of a class.
_APART = 6.0  # Standard deviations between a class and a stroke that shows another thing in it.
_CLEAR = 2.5  # In standard deviations of a class. Nearer to its middle, a pixel is as likely its own as a stroke's.
_CAUTION = 1.5  # More of those for each factor of e by which a stroke is smaller than a dab: small things are rare.
_FARTHEST = 2.0  # Times the way to the stroke. What lies this far out goes with it, however wide the class is.
_IS_VALUE = np.array([view == "values" for view, _ in KINDS.values()])


class Claims(NamedTuple):
    """What to learn from. A target is a class's code, or minus the number of a found class that stays as it is.

    ``positions``, among the painted and then the unpainted, are the rows that serve as examples, in their ``groups``
    and with their ``targets``. Each unpainted pixel has a ``presumed`` target, or 0, and a ``gain``: how far it lies
    from its found class (0) toward the border with some correction (1). They are ``plain`` if every correction
    lies in a group of its own.
    """

    positions: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    presumed: np.ndarray
    gains: np.ndarray
    plain: bool


def with_found_classes(
    painted: Rows,
    unpainted: Rows,
    kept: np.ndarray,
    places: np.ndarray,
    unpainted_places: np.ndarray,
    kinds: np.ndarray,
) -> Claims:
    """Share out the unpainted pixels between the corrections and the found classes.

    ``kept`` gives the code of each found class, after a leading 0. The places are those of the rows, with features
    weighed beforehand; ``kinds`` are the features' positions in `KINDS`.
    """
    is_change = kept[painted.found] != painted.codes
    targets = np.where(is_change, painted.codes, -painted.found.astype(int))
    others = -unpainted.found.astype(int)
    groups, gains, plain = others.copy(), np.zeros(len(others)), True
    for number, rows in enumerate(_corrections(painted, is_change), 1):
        (members,) = np.nonzero(unpainted.found == painted.found[rows[0]])
        # Another class's stroke on the same found class shows how far this one does not reach.
        is_rival = (painted.found == painted.found[rows[0]]) & (painted.codes != painted.codes[rows[0]])
        rivals = [
            places[is_rival & (painted.strokes == each)].mean(axis=0)
            for each in np.unique(painted.strokes[is_rival])[:_MOST_CORRECTIONS]
        ]
        # One faint stroke would claim the whole tail of a class, so the others of its code count as a dab more of it.
        alike = places[is_change & (painted.codes == painted.codes[rows[0]])].mean(axis=0)
        stroke = (places[rows].sum(axis=0) + DAB * alike) / (len(rows) + DAB)
        around = np.vstack([unpainted_places[members], *rivals])
        if (gain := _across_a_gap(stroke, around, kinds)) is None:
            gain, plain = _toward(stroke, around, _CLEAR + _CAUTION * max(np.log(DAB / len(rows)), 0)), False
        gain = gain[: len(members)] / max(1, _BEYOND * gain[len(members) :].max(initial=0))
        wins = members[gain > np.maximum(gains[members], 1)]
        gains[members] = np.maximum(gains[members], gain)
        others[wins], groups[wins] = painted.codes[rows[0]], painted.strokes.max() + number
    (claimed,) = np.nonzero(others > 0)  # None goes with a stroke if another example is more like it.
    nearest = squared_distances(unpainted_places[claimed], places).argmin(axis=1)
    lost = claimed[painted.codes[nearest] != others[claimed]]
    others[lost] = groups[lost] = -unpainted.found[lost].astype(int)
    (known,) = np.nonzero(others)
    most = np.where(np.unique(groups[known]) < 0, _MOST_KEPT, DAB)
    chosen = known[evenly(groups[known], lambda _: most)]
    positions = np.concatenate([np.arange(len(painted)), len(painted) + chosen])
    groups, targets = np.concatenate([painted.strokes, groups[chosen]]), np.concatenate([targets, others[chosen]])
    return Claims(positions, groups, targets, others, gains, plain)


def _corrections(painted: Rows, is_change: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each part of a stroke that overrules one found class."""
    (rows,) = np.nonzero(is_change & (painted.found > 0))
    for owners in (painted.strokes, painted.codes):
        pairs, of_row = np.unique(np.stack([owners[rows], painted.found[rows]]), axis=1, return_inverse=True)
        (large,) = np.nonzero(np.bincount(of_row.ravel()) >= _LEAST_SHARE * np.bincount(owners)[pairs[0]])
        if len(large) <= _MOST_CORRECTIONS:
            break
    return [rows[of_row.ravel() == at] for at in large]


def _across_a_gap(stroke: np.ndarray, members: np.ndarray, kinds: np.ndarray) -> np.ndarray | None:
    """Return what `_toward` does if a class falls in two, with the stroke in one part; and else None.

    A pixel's own value is tried first, for along another class every blurred one lies between the two.
    """
    if len(members) < 2:
        return np.zeros(len(members))
    for chosen in (kinds == 0, _IS_VALUE[kinds], kinds >= 0):
        own, some = stroke[chosen], members[:, chosen]
        centred, (variances, axes) = some - some.mean(axis=0), _principal(some)
        inverse = axes / (variances + _RIDGE * variances.sum() + 1e-12) @ axes.T
        # A stroke on the larger of two things is near their mean, so only the main axis shows its side.
        side = (centred @ axes[:, -1]) * ((own - some.mean(axis=0)) @ axes[:, -1]) > 0
        for start in (side, np.zeros_like(side)):
            gain, spread = _parted(own, some, inverse, start)
            _, between, beyond = np.bincount(np.digitize(gain, [1 / 3, 2 / 3]), minlength=3)
            is_tail = start is not side and between > _VALLEY * (beyond + 1)
            if _APART * spread <= 1 and between < _MOST_BETWEEN * len(gain) and not is_tail:
                return gain / 0.5
    return None


def _toward(stroke: np.ndarray, members: np.ndarray, clear: float) -> np.ndarray:
    """Return how far each member of a class lies from the rest of it (0) toward a stroke; past 1 it goes with that.

    The border lies halfway if that is ``clear`` standard deviations from the class, and else farther out.
    """
    variances, axes = _principal(members)
    gain, spread = _parted(stroke, members, axes / (variances + _RIDGE) @ axes.T, np.zeros(len(members), bool))
    before, around = np.histogram(gain, [0.25, 0.75, 1.25])[0]
    is_tail = before > _STEEP * (around + 1)
    return gain / np.clip(clear * spread, 1 if is_tail else 0.5, _FARTHEST)


def _principal(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))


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
