"""The loops that split clumps. They take an image flat, or as lines: of shape (before, along, after) an axis.

They do the work of SciPy's distance transform and scikit-image's watershed, but only within the clumps, with no
sorting of pixels, and without the GIL.
"""

import numpy as np

from napari_flock.compilation import kernel


@kernel
def squared_row_depths(rows: np.ndarray, step: float, deepest: float) -> np.ndarray:
    """Return each pixel's squared distance to the nearest False in its row, up to ``deepest``."""
    squares, length = np.zeros(rows.shape, np.float32), rows.shape[1]
    for row in range(len(rows)):
        at = 0
        while at < length:
            first = at
            while at < length and rows[row, at]:
                at += 1
            left, right = first - 1 if first else -np.inf, at if at < length else np.inf
            for place in range(first, at):
                squares[row, place] = min(step * min(place - left, right - place), deepest) ** 2
            at += 1
    return squares


@kernel
def squared_depths(lines: np.ndarray, step: float) -> None:
    """Take squared distances along the middle axis too, in place (Felzenszwalb and Huttenlocher 2012).

    Pixels outside hold 0, so each run of pixels inside is a problem of its own, with the 0 at either end.
    """
    length, weight = lines.shape[1], step * step
    places, heights, starts = np.empty(length, np.int64), np.empty(length), np.empty(length)
    for outer in range(lines.shape[0]):
        for inner in range(lines.shape[2]):
            line, at = lines[outer, :, inner], 0
            while at < length:
                if line[at] == 0:
                    at += 1
                    continue
                first = at
                while at < length and line[at] > 0:
                    at += 1
                count = 0
                for place in range(max(first - 1, 0), min(at + 1, length)):
                    height, start = line[place] / weight + place * place, -1.0
                    while count:
                        start = (height - heights[count - 1]) / (2 * (place - places[count - 1]))
                        if start > starts[count - 1]:
                            break
                        count, start = count - 1, -1.0
                    places[count], heights[count], starts[count] = place, height, start
                    count += 1
                for place in range(at - 1, first - 1, -1):
                    while starts[count - 1] > place:
                        count -= 1
                    line[place] = weight * (heights[count - 1] + place * (place - 2 * places[count - 1]))


@kernel
def blur(values: np.ndarray, places: np.ndarray, stride: int) -> None:
    """Weigh each of the flat ``values`` at ``places`` 2:1:1 with its two neighbours along an axis, in place."""
    sums = np.empty(len(places), np.float32)
    for at, place in enumerate(places):
        sums[at] = 0.5 * values[place] + 0.25 * (values[place - stride] + values[place + stride])
    for at, place in enumerate(places):
        values[place] = sums[at]


@kernel
def spread_highest(lines: np.ndarray, reach: int) -> None:
    """Give each value above 0 the highest within ``reach`` along the middle axis, in place, without crossing a 0."""
    length = lines.shape[1]
    before = np.empty(length, np.float32)
    for outer in range(lines.shape[0]):
        for inner in range(lines.shape[2]):
            line, first = lines[outer, :, inner], 0
            for end in range(length + 1):
                if end < length and line[end] > 0:
                    before[end] = line[end]
                    continue
                highest = first
                for at in range(first, end):
                    last = min(at + reach, end - 1)
                    if at == first or highest < at - reach:
                        highest = max(first, at - reach)
                        for other in range(highest, last):
                            highest = other if before[other] >= before[highest] else highest
                    highest = last if before[last] >= before[highest] else highest
                    line[at] = before[highest]
                first = end + 1


@kernel
def hills(heights: np.ndarray, places: np.ndarray, steps: np.ndarray, lengths: np.ndarray) -> tuple:
    """Give each of ``places`` the number of the top to which it climbs; return those, flat, and the tops' places.

    ``heights`` are flat and 0 elsewhere. ``steps`` lead to a pixel's neighbours, at distances ``lengths``.
    """
    numbers, tops, count = np.zeros(len(heights), np.int32), np.zeros(len(places) + 1, np.int64), 0
    nearness = 1 / lengths
    for place in places:
        own, steepest, way = heights[place], 0.0, 0
        for at in range(len(steps)):
            slope = (heights[place + steps[at]] - own) * nearness[at]
            if slope > steepest or (slope == 0 and way == 0 and steps[at] < 0):  # A plateau drains one way.
                steepest, way = slope, at + 1
        if way:
            numbers[place] = -way
        else:
            count += 1
            numbers[place], tops[count] = count, place
    for place in places:
        top = place
        while numbers[top] < 0:
            top += steps[-numbers[top] - 1]
        while numbers[place] < 0:
            following = place + steps[-numbers[place] - 1]
            numbers[place], place = numbers[top], following
    return numbers, tops[: count + 1]


@kernel
def passes(heights: np.ndarray, numbers: np.ndarray, places: np.ndarray, steps: np.ndarray) -> tuple:
    """Return the highest pass between hills that touch: each pair, as ``low << 32 | high``, and its height."""
    highest = {np.int64(0): np.float32(0)}
    for place in places:
        own = np.int64(numbers[place])
        for step in steps:
            other = np.int64(numbers[place + step])
            if other > own:
                pair, height = own << 32 | other, min(heights[place], heights[place + step])
                if pair not in highest or highest[pair] < height:
                    highest[pair] = height
    del highest[np.int64(0)]
    return np.array(list(highest.keys())), np.array(list(highest.values()))


@kernel
def joined(tops: np.ndarray, pairs: np.ndarray, levels: np.ndarray, neck: float, least_dip: float) -> np.ndarray:
    """Return the hill that each belongs to, given the passes from the highest down.

    A hill stays apart if the pass to a higher one is under ``neck`` times its top, and ``least_dip`` below it.
    """
    owners = np.arange(len(tops))
    for at in range(len(pairs)):
        low, high = _owner(owners, pairs[at] >> 32), _owner(owners, pairs[at] & 0xFFFFFFFF)
        if tops[low] > tops[high]:
            low, high = high, low
        if levels[at] > min(neck * tops[low], tops[low] - least_dip):
            owners[low] = high
    for hill in range(len(owners)):
        owners[hill] = _owner(owners, hill)
    return owners


@kernel
def _owner(owners: np.ndarray, hill: int) -> int:
    while owners[hill] != hill:
        owners[hill] = owners[owners[hill]]
        hill = owners[hill]
    return hill


@kernel
def add_moments(numbers: np.ndarray, corner: np.ndarray, sums: np.ndarray, boxes: np.ndarray) -> None:
    """Add each pixel of a volume to its number's (4, 4) products of 1, z, y and x, and widen its (3, 2) box."""
    point = np.ones(4)
    for z in range(numbers.shape[0]):
        for y in range(numbers.shape[1]):
            for x in range(numbers.shape[2]):
                number = numbers[z, y, x]
                if number > 0:
                    point[1], point[2], point[3] = corner[0] + z, corner[1] + y, corner[2] + x
                    for row in range(4):
                        for column in range(4):
                            sums[number, row, column] += point[row] * point[column]
                    for axis in range(3):
                        boxes[number, axis, 0] = min(boxes[number, axis, 0], point[axis + 1])
                        boxes[number, axis, 1] = max(boxes[number, axis, 1], point[axis + 1] + 1)
