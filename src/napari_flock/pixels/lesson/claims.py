"""Teaching on top of found classes: which unpainted pixels go with a stroke, and which speak for leaving things be.

The found classes stand in for the examples that nobody painted. But where a stroke overrules one, the pixels of that
class that look like the stroke are wrong as well, and must not speak against it.
"""

from typing import NamedTuple

import numpy as np

from napari_flock.pixels.describe.described import KINDS
from napari_flock.pixels.describe.filters import principal_axes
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
    corrections = _corrections(painted, is_change)
    firsts = np.array([rows[0] for rows in corrections], int)
    codes, sizes = painted.codes[firsts], np.array([len(rows) for rows in corrections])
    # One faint stroke would claim the whole tail of a class, so the others of its code count as a dab more of it.
    alike = {code: places[is_change & (painted.codes == code)].mean(axis=0) for code in np.unique(codes)}
    sums = np.array([places[rows].sum(axis=0) + DAB * alike[painted.codes[rows[0]]] for rows in corrections])
    for found in np.unique(painted.found[firsts]):
        (own,), (members,) = np.nonzero(painted.found[firsts] == found), np.nonzero(unpainted.found == found)
        if len(members) < 2:
            continue
        # Another class's stroke on the same found class shows how far a correction does not reach.
        rivals, their_codes = _strokes_among(painted, places, painted.found == found)
        strokes, points = sums[own] / (sizes[own, None] + DAB), np.vstack([unpainted_places[members], rivals])
        gain = _across_a_gap(strokes, points, len(members), kinds)
        if (is_open := np.isnan(gain[:, 0])).any():
            clear = _CLEAR + _CAUTION * np.log(DAB / sizes[own[is_open]]).clip(0)
            gain[is_open], plain = _toward(strokes[is_open], points, len(members), clear), False
        reach = np.where(their_codes != codes[own, None], gain[:, len(members) :], 0).max(axis=1)
        gain = gain[:, : len(members)] / np.maximum(1, _BEYOND * reach)[:, None]
        gains[members] = gain.max(axis=0).clip(0)
        best, wins = own[gain.argmax(axis=0)], gains[members] > 1
        others[members[wins]], groups[members[wins]] = codes[best[wins]], painted.strokes.max() + 1 + best[wins]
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


def _strokes_among(painted: Rows, places: np.ndarray, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean place and the code of the first strokes among some rows."""
    strokes, firsts = (each[: 2 * _MOST_CORRECTIONS] for each in np.unique(painted.strokes[is_wanted], True))
    return _means(painted.strokes[is_wanted] == strokes[:, None], places[is_wanted]), painted.codes[is_wanted][firsts]


def _across_a_gap(strokes: np.ndarray, points: np.ndarray, n: int, kinds: np.ndarray) -> np.ndarray:
    """Return what `_toward` does where a class falls in two with the stroke in one part, and else a row of NaN.

    A pixel's own value is tried first, for along another class every blurred one lies between the two.
    """
    found = np.full((len(strokes), len(points)), np.nan)
    for chosen in (kinds == 0, _IS_VALUE[kinds], kinds >= 0):
        own, some = (each[:, chosen] - points[:n, chosen].mean(axis=0) for each in (strokes, points))
        variances, axes = principal_axes(some[:n])
        inverse = axes / (variances + _RIDGE * variances.sum() + 1e-12) @ axes.T
        # A stroke on the larger of two things is near their mean, so only the main axis shows its side.
        side = np.outer(own @ axes[:, -1], some[:n] @ axes[:, -1]) > 0
        for start in (side, np.zeros_like(side)):
            gain, spread = _parted(own, some, inverse, start)
            between, beyond = _count(gain[:, :n], 1 / 3, 2 / 3), _count(gain[:, :n], 2 / 3, np.inf)
            is_tail = (start is not side) & (between > _VALLEY * (beyond + 1))
            is_apart = (_APART * spread <= 1) & (between < _MOST_BETWEEN * n) & ~is_tail & np.isnan(found[:, 0])
            found[is_apart] = gain[is_apart] / 0.5
            if not np.isnan(found[:, 0]).any():
                return found
    return found


def _toward(strokes: np.ndarray, points: np.ndarray, n: int, clear: np.ndarray) -> np.ndarray:
    """Return how far each point lies from a class (0) toward each stroke; past 1 it goes with that.

    The first ``n`` points are the class. The border lies halfway if that is ``clear`` standard deviations from it, and
    else farther out.
    """
    variances, axes = principal_axes(points[:n])
    gain, spread = _parted(strokes, points, axes / (variances + _RIDGE) @ axes.T, np.zeros((len(strokes), n), bool))
    is_tail = _count(gain[:, :n], 0.25, 0.75) > _STEEP * (_count(gain[:, :n], 0.75, 1.25) + 1)
    return gain / np.clip(clear * spread, np.where(is_tail, 1, 0.5), _FARTHEST)[:, None]


def _parted(
    strokes: np.ndarray, points: np.ndarray, inverse: np.ndarray, goes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return where points lie between the rest of a class (0) and each stroke (1), and the spread of that rest.

    The direction is Fisher's. It is found anew from the members that lie past halfway, and at first from those for
    which ``goes`` (n_strokes, n) is true; that rids it of what is peculiar to the one stroke.
    """
    members, gain = points[: goes.shape[1]], np.zeros((len(strokes), len(points)))
    for _ in range(_STEPS):
        rest = _means(~goes, members)
        directions = ((3 * strokes + goes @ members) / (3 + goes.sum(axis=1))[:, None] - rest) @ inverse
        directions /= np.maximum(((strokes - rest) * directions).sum(axis=1), 1e-9)[:, None]
        has_rest = ~goes.all(axis=1)
        gain[has_rest] = (directions @ points.T - (directions * rest).sum(axis=1)[:, None])[has_rest]
        goes = gain[:, : len(members)] > 0.5
    # The far side of the class shows its spread, untouched by what belongs with the stroke.
    far = gain[:, : len(members)].clip(max=0)
    return gain, np.sqrt((far**2).sum(axis=1) / np.maximum(np.count_nonzero(far, axis=1), 1))


def _means(is_member: np.ndarray, points: np.ndarray) -> np.ndarray:
    return is_member @ points / np.maximum(is_member.sum(axis=1), 1)[:, None]


def _count(gains: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((low <= gains) & (gains < high)).sum(axis=1)
