"""Choosing images that stand for the parts of a folder that no mark is near."""

import heapq

import numpy as np

from napari_flock.ranking.linear import Floats, Rows

# All pairs are compared, so more would find rarer groups at a cost that grows with the square.
CANDIDATES = 1200


def spanning(candidates: Floats, seen: Floats, n: int) -> Rows:
    """Return the places of ``n`` candidates, each the one that most raises how near all are to something shown.

    That favours the middle of a large unvisited group over a lone oddity, which farthest-first would pick.
    """
    scale = np.float32(4) / np.dot(candidates[0], candidates[0])
    similar = np.exp(candidates @ candidates.T * scale - 4)
    covered = np.zeros(len(candidates), np.float32)
    for start in range(0, len(seen), 4096):
        np.maximum(covered, np.exp((candidates @ seen[start : start + 4096].T).max(axis=1) * scale - 4), out=covered)

    # Gains only shrink, so a stale one that is recomputed and still on top is the best.
    queue = [(-gain, place) for place, gain in enumerate(np.maximum(similar - covered, 0).sum(axis=1).tolist())]
    heapq.heapify(queue)
    chosen: list[int] = []
    while queue and len(chosen) < n:
        place = heapq.heappop(queue)[1]
        fresh = (-float(np.maximum(similar[place] - covered, 0).sum()), place)
        if queue and fresh > queue[0]:
            heapq.heappush(queue, fresh)
        else:
            chosen.append(place)
            np.maximum(covered, similar[place], out=covered)
    return np.array(chosen, np.intp)
