"""Fit the constants by which examples weigh features: python fit_teaching.py DATA CACHE [--held-out]

DATA is as for strokes.py, and CACHE is a folder for the images' features (2 GB). It needs jax. Strokes are simulated
with the present constants, on a grid of pixels and without smoothing; the constants then follow the gradient of a
soft IoU on those examples; and so on by turns. `learned.json` is rewritten. With --held-out it is
not: each half of the sources is scored with constants that were fitted on the other half.
"""

import copy
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from pixel_quality import family_means
from scipy import ndimage
from strokes import DABS, RADIUS, ROUNDS, load

from napari_flock import classify
from napari_flock.execution import Job
from napari_flock.pixels.describe.described import KINDS
from napari_flock.pixels.lesson import learning, weighing
from napari_flock.pixels.lesson.rows import Rows, at_most
from napari_flock.pixels.prepare.blocks import blocks_of

GENERATIONS, STEPS = 16, 400
MOST_CENTRES, MOST_FEATURES, N_PIXELS = 96, 72, 384  # Tasks are padded, so that few shapes are compiled.
DISC = np.argwhere(np.hypot(*np.ogrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]) <= RADIUS) - RADIUS
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
NETWORK = ("hidden", "output", "direct", "goal hidden", "goal output", "goal direct")


def first_constants():
    views = [view for view, _ in KINDS.values()]
    shares = dict(zip(weighing.VIEWS, (0.45, 0.1, 0.15, 0.1, 0.25), strict=True))
    prior = [np.log(shares[view] / views.count(view)) + (kind == "value 0") for kind, (view, _) in KINDS.items()]
    constants = {
        **{"prior": prior, "share powers": [0.8, 0.3, 0.3, 0.3, 0.75], "without tokens": [0] * 5},
        **{"scales": [-1.8, -2], "scale growth": [0, 0.8], "ridges": [-2.5, -2], "level": -3, "sharpness": [1.5, 1.3]},
        **{"hidden": np.random.default_rng(0).normal(0, 0.2, (21, 12)), "hidden biases": [0] * 12, "output": [0] * 12},
        **{"direct": [0] * 21, "pull": -1.5, "settling": [0, 0, -4, -1], "balance": [-0.5, 0, 0]},
        **{"goal hidden": np.random.default_rng(1).normal(0, 0.3, (2, 18, 8)), "goal hidden biases": np.zeros((2, 8))},
        **{"goal output": np.zeros((2, 8, 2)), "goal direct": np.zeros((2, 18, 2))},
    }
    return {name: np.array(value, np.float32) for name, value in constants.items()}


def textured(seed):
    """Patches of which some differ only in their grain, which real sources seldom hold."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(4, 240, 240)), (0, 18, 18)).argmax(axis=0)
    grains = [ndimage.gaussian_filter(rng.normal(size=truth.shape), rng.uniform(0, 2, 2)) for _ in range(4)]
    looks = [rng.choice([0, 0, 8, 30]) + rng.choice([1, 2, 4]) * grain / grain.std() for grain in grains]
    return np.choose(truth, looks)[None, ..., None], np.ones((1, 240, 240), bool), truth[None] + 1


class Case:
    """An image's features at every pixel that counts, and its classes from 1."""

    def __init__(self, name, read, cache):
        self.name, self.source, path = name, "_".join(name.split("_")[:2]), cache / f"{name}.npz"
        if not path.exists():
            self.describe(*read(), path)
        stored = np.load(path)
        self.features, valid = np.load(path.with_suffix(".npy"), mmap_mode="r"), stored["valid"]
        self.columns = list(zip(stored["kinds"].tolist(), stored["shares"].tolist(), strict=True))
        self.truth = np.searchsorted(np.union1d(0, stored["truth"]), stored["truth"]).astype(np.uint8)
        self.count, self.stride = int(self.truth.max()), int(np.ceil(np.sqrt((self.truth > 0).sum() / 2e4)))
        self.row_of = np.where(valid, np.cumsum(valid).reshape(valid.shape) - 1, -1)
        self.members = [self.row_of[self.truth == number + 1] for number in range(self.count)]
        self.unpainted = self.rows(np.random.default_rng(0).choice(len(self.features), 2048), 0, 0)
        self.sessions = []

    def regrouped(self, rng):
        """Return the image with the fewer classes that another person might mean."""
        other, count = copy.copy(self), int(rng.integers(2, min(self.count, 5)))
        other.truth = np.uint8([0, *rng.permutation(self.count) % count + 1])[self.truth]
        other.members = [self.row_of[other.truth == number + 1] for number in range(count)]
        other.name, other.count, other.sessions = f"generated_{self.name}", count, []
        return other

    @staticmethod
    def describe(image, valid, truth, path):
        result = classify(image[0] if len(image) == 1 else image, channel_axis=-1, mask=valid.squeeze())
        result.warm_up(Job())
        described = result.memory.described
        features = np.zeros((*result.record.shape, described.n_features), np.int16)
        for block in blocks_of(result.record, described.halo):
            if (part := described.of(block)).valid.any():
                features[block.core] = np.moveaxis(part.features[:, *part.near.inner], 0, -1)
        kinds, shares = zip(*described.description.columns, strict=True)
        np.save(path.with_suffix(".npy"), features[valid.squeeze()])
        np.savez(path, valid=valid, truth=truth, kinds=kinds, shares=shares)

    def rows(self, at, codes, strokes):
        return Rows(self.features[at], *(np.broadcast_to(each, len(at)) for each in (codes, strokes, 0)))

    def used(self, with_tokens):
        return [column for column in self.columns if with_tokens or not column[0].startswith("tokens")]

    def session(self, with_tokens, rng=None):
        """Return the IoU after each round, and keep each round's examples. With ``rng``, dabs stray."""
        grid = np.s_[:, :: self.stride, :: self.stride]
        truth, pixels, dabs, rounds, scores = self.truth[grid], self.row_of[grid], [], [], []
        features = np.ascontiguousarray(self.features[pixels[truth > 0]].T)
        regions, labels = [truth == number + 1 for number in range(self.count)], np.zeros_like(truth)
        for _ in range(ROUNDS + 1):
            dabs += [self.dab(region, rng) for region in regions]
            rounds.append(Rows.joined([self.rows(at, code, 1) for at, code in dabs]))
            classifier, _ = learning.learn(rounds[-1], self.unpainted, self.used(with_tokens), ())
            labels[truth > 0] = classifier.scores(features, np.arange(features.shape[1])).argmax(axis=0) + 1
            is_open = (truth > 0) & ~np.isin(pixels, np.concatenate([at for at, _ in dabs]))
            pairs = np.bincount(truth[is_open] * np.int32(256) + labels[is_open], minlength=256**2).reshape(256, 256)
            both, present = pairs.diagonal(), pairs.any(axis=1)
            scores.append(np.mean(both[present] / (pairs.sum(axis=0) + pairs.sum(axis=1) - both)[present]))
            regions = largest_mistakes(truth * (is_open & (labels != truth)))
            if rng is not None:
                regions = [each if rng.random() < 0.85 else truth == rng.integers(self.count) + 1 for each in regions]
        self.sessions.append(rounds)
        return scores

    def dab(self, region, rng):
        box = ndimage.find_objects(region.view(np.uint8))[0]
        depth = np.array([ndimage.distance_transform_edt(np.pad(plane, 1))[1:-1, 1:-1] for plane in region[box]])
        if rng is not None:
            depth *= rng.uniform(0.4, 1, depth.shape)
        z, *at = np.add(np.unravel_index(depth.argmax(), depth.shape), [part.start for part in box])
        at = np.multiply(at, self.stride)
        disc, code = np.unique((at + DISC).clip(0, np.subtract(self.truth.shape[1:], 1)), axis=0), self.truth[z, *at]
        return self.row_of[z, *disc.T][self.truth[z, *disc.T] == code], code

    def task(self, painted, with_tokens, rng, n_scored=N_PIXELS):
        """Return a padded task, some pixels of every class, and each one's share of the image by its class."""
        columns, most_classes = self.used(with_tokens), 5 if self.count <= 5 else 16
        means, factors, shares = learning.standardised(painted, self.unpainted, columns)
        centres, _, sizes = learning.centres_among(painted.strokes, painted.codes)
        centres = centres[at_most(painted.codes[centres], MOST_CENTRES - most_classes)]
        scored = np.concatenate([rng.choice(each, n_scored // self.count) for each in self.members])
        truth = np.diag([len(each) for each in self.members]).repeat(n_scored // self.count, axis=0)

        def points(features, n):
            return padded((features[:, : len(columns)] - means) * factors, n, MOST_FEATURES)

        task = weighing.Task(
            points(painted.features[centres], MOST_CENTRES),
            padded(np.eye(self.count)[painted.codes[centres] - 1], MOST_CENTRES, most_classes),
            padded(sizes[centres], MOST_CENTRES),
            points(self.unpainted.features[rng.choice(2048, N_PIXELS, replace=False)], N_PIXELS),
            padded(np.array([list(KINDS).index(kind) for kind, _ in columns]), MOST_FEATURES).astype(np.int32),
            padded(shares, MOST_FEATURES),
        )
        return task, points(self.features[scored], n_scored), padded(truth / truth.sum(), n_scored, most_classes)


def padded(array, *shape):
    return np.pad(array.astype(np.float32), [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])


def largest_mistakes(wrong):
    found = []
    for number in np.unique(wrong[wrong > 0]):
        parts, _ = ndimage.label(wrong == number, IN_PLANE)
        sizes = np.bincount(parts.ravel())[1:]
        found += [(sizes[part], parts, part + 1) for part in np.argsort(-sizes)[:DABS]]
    return [parts == part for _, parts, part in sorted(found, key=lambda item: -item[0])[:DABS]]


def loss(constants, task, pixels, truth):
    """Minus the logarithm of the mean IoU, so that a collapse counts most. A steep softmax makes the choice."""
    xp, present = pixels.__array_namespace__(), task.classes.max(axis=0)
    metric = weighing.metric_for(constants, task)
    places = metric.place(task.examples)
    sample, centres = metric.place(task.unpainted), weighing.Painted(places, task.classes, task.sizes)
    goals, trust = weighing.goals_for(constants, 1, centres, sample)
    gram = weighing.gram(constants, 1, weighing.squared_distances(places, places), task.classes, trust)
    coefficients = xp.linalg.solve(gram, goals)
    sampled, scored = (
        weighing.likeness(weighing.squared_distances(each, places)) for each in (sample, metric.place(pixels))
    )
    scores = scored @ coefficients + weighing.offsets_for(constants, task.classes, coefficients, sampled)
    spread = ((scores - (scores @ present)[:, None] / present.sum()) ** 2 @ present).mean() ** 0.5
    chances = weighing.softmax(8 * scores / spread)
    both = (chances * truth).sum(axis=0)
    return -xp.log((both / (truth.sum(axis=1) @ chances + truth.sum(axis=0) - both + 1e-9)).sum() / present.sum())


def fit(cases, gradient):
    """Run Adam, with a decay toward the first constants. Each source has about an equal say.

    Corrections fall where the constants of the moment are wrong, so sessions are simulated anew as those change.
    """
    rng, first, sources = np.random.default_rng(0), first_constants(), [case.source for case in cases]
    kin = [len({other for other in sources if other[:3] == source[:3]}) for source in sources]
    odds = np.array([1 / sources.count(source) for source in sources]) / np.maximum(kin, 4) ** 0.6
    constants, mean, square = dict(first), *({name: 0 * value for name, value in first.items()} for _ in range(2))
    for step in range(GENERATIONS * STEPS):
        if step % STEPS == 0:
            for at, case in enumerate(cases):
                if step == 0 or (at + step // STEPS) % 2:
                    simulate([case], constants, rng.random() > 0.2, rng)
                    case.sessions = case.sessions[-4 if step else -1 :]
        case = cases[rng.choice(len(cases), p=odds / odds.sum())]
        painted = case.sessions[rng.integers(len(case.sessions))][rng.choice(5, p=[0.12, 0.22, 0.22, 0.22, 0.22])]
        slopes = gradient(constants, *case.task(painted, rng.random() > 0.2, rng))
        slopes = {name: np.asarray(slope) for name, slope in slopes.items()}
        size = np.sqrt(sum((slope**2).sum() for slope in slopes.values()))
        for name, slope in slopes.items() if np.isfinite(size) else ():
            clipped = slope * min(1, 0.7 / (size + 1e-9))
            mean[name], square[name] = 0.9 * mean[name] + 0.1 * clipped, 0.99 * square[name] + 0.01 * clipped**2
            rate, decay = (0.008, 0.06) if name in NETWORK else (0.018, 0.02)
            move = mean[name] / (np.sqrt(square[name] / (1 - 0.99 ** (step + 1))) + 1e-8)
            move += decay * (constants[name] - first[name])
            constants[name] = np.float32(constants[name] - rate * min(1, 1.5 - 1.5 * step / GENERATIONS / STEPS) * move)
    return steadied(constants)


def steadied(constants):
    """Narrow the kernel and give tokens more say, which adds 0.01 to the last round.

    The gradient sees one round at a time, and so not that a nearly linear rule on values draws poor corrections.
    """
    is_token = np.array([kind.startswith("tokens") for kind in KINDS], np.float32)
    return constants | {"scales": constants["scales"] + np.float32(0.6), "prior": constants["prior"] + is_token}


def simulate(cases, constants, with_tokens=True, rng=None):
    with mock.patch.object(weighing, "learned", return_value=constants):
        return {case.name: case.session(with_tokens, rng) for case in cases}


def report(title, runs):
    real = {name: scores for name, scores in runs.items() if not name.startswith("generated")}
    for when, of in (("mean", np.mean), ("last", lambda scores: scores[-1])):
        means = family_means({name: of(scores) for name, scores in real.items()})
        print(title, when, *(f"{family} {value:.3f}" for family, value in means.items()), flush=True)


def cases_in(data, cache):
    paths = sorted((data / "pixels").glob("*.npz"))
    real = [Case(path.stem, lambda path=path: load(path), cache) for path in paths]
    made = [Case(f"generated_grain_{seed}", lambda seed=seed: textured(seed), cache) for seed in range(6)]
    return (
        real + made + [case.regrouped(np.random.default_rng(at)) for at, case in enumerate(real) if case.count > 2][::2]
    )


def save(constants):
    lines = (f'"{name}": {json.dumps(np.round(np.array(v, float), 3).tolist())}' for name, v in constants.items())
    Path(weighing.__file__).with_name("learned.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import jax

    every, compiled = cases_in(Path(sys.argv[1]), Path(sys.argv[2])), jax.jit(jax.grad(loss))
    if "--held-out" in sys.argv:
        names, results = sorted({case.source for case in every}), {}
        for half in (names[::2], names[1::2]):
            learned = fit([case for case in every if case.source not in half], compiled)
            results |= simulate([case for case in every if case.source in half], learned)
        report("held out", results)
    else:
        save(learned := fit(every, compiled))
        report("fitted", simulate(every, learned))
