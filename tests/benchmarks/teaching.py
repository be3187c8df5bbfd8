"""Teaching beside ilastik's forest: python teaching.py DATA [PART ...]

`transfer`: a session of strokes.py on the first image of each source, and the IoU of its last model on the second.
`found`: sessions that begin from the found classes, each named as the true class that it holds most of.
`adding`: one class that the found ones lack is dabbed, and then its largest mistakes are. `lesions`: the same on the
whole head of a patient with MS, beside the forest. `where`: dabs where `where_next` points, and at random places.
`speed`: a cold image, features included, and one further stroke. `scene`: a generated Sentinel-2 tile, taught.
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import strokes
from generated import write_scene
from measuring import print_table, run_process
from pixel_quality import family_means
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier

from napari_flock import classify, read_image, read_labels
from napari_flock.pixels.editing.session import Session

TEACH_A_SCENE = """
import sys
import numpy as np
from napari_flock import classify, read_image
from napari_flock.pixels.lesson.examples import Examples

image, cover = read_image(sorted(sys.argv[2:])), np.load(sys.argv[1])
examples = Examples(image.shape)
for y, x in np.random.default_rng(0).integers(len(cover) // 3, len(cover) - 1, (30, 2)):
    examples = examples.with_stroke(np.s_[40 * y + 15 : 40 * y + 25, 40 * x + 15 : 40 * x + 25], cover[y, x] + 1)
classify(image, examples=examples)
"""


def as_given(path):
    image, valid, truth = strokes.load(path)
    return (*(array[0] if len(truth) == 1 else array for array in (image, valid)), truth)


def flock_for_both(image, valid, others):
    """Return a method as in strokes.py, which appends to ``others`` a function that labels another image."""
    sessions = []
    others.append(lambda other, mask: sessions[0].model.apply(other, channel_axis=-1, mask=mask).labels)
    return strokes.flock(image, valid, sessions)


def forest_for_both(image, valid, others):
    reduce = PCA(8, random_state=0).fit(image.reshape(valid.size, -1)).transform if image.shape[-1] > 8 else np.asarray

    def described(image, valid):
        image = reduce(image.reshape(valid.size, -1)).reshape(*valid.shape, -1).astype("f4")
        filters = multiscale_basic_features(
            image, channel_axis=-1, sigma_min=0.5, sigma_max=8 if valid.ndim == 2 else 4
        )
        return np.concatenate([image, filters], axis=-1)[valid]

    def labelled(model, rows, mask):
        labels = np.zeros(mask.shape, np.uint8)
        labels[mask] = model.predict(rows)
        return labels

    def label(examples):
        known = examples[valid]
        model = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(rows[known > 0], known[known > 0])
        others.append(lambda other, mask: labelled(model, described(other, mask), mask))
        return labelled(model, rows, valid)

    rows = described(image, valid)
    return label


def pairs_in(folder):
    """The first two images of each source that have the same channels and names of classes."""
    kinds = defaultdict(list)
    for path in sorted(folder.glob("*.npz")):
        case = np.load(path)
        kinds[(*path.stem.split("_")[:2], case["image"].shape[-1], *case["class_names"].tolist())].append(path)
    return [paths[:2] for paths in kinds.values() if len(paths) > 1]


def transfer(folder, methods=(flock_for_both, forest_for_both)):
    def row(first, second):
        image, valid, truth = as_given(second)
        truth = truth * np.isin(truth, strokes.load(first)[2])  # A class that was never shown cannot be asked for.
        for method in methods:
            others = []
            strokes.session(lambda *given, method=method, others=others: method(*given, others), first)
            labels = others[-1](image, valid).reshape(truth.shape)
            scores[method][first.stem] = strokes.mean_iou(labels, truth, np.zeros_like(truth))
            yield scores[method][first.stem]

    scores, header = defaultdict(dict), ["IoU on another image", *(each.__name__.split("_")[0] for each in methods)]
    print_table(header, ([first.stem, *row(first, second)] for first, second in pairs_in(folder)))
    means = [family_means(scores[method]) for method in methods]
    print_table(header, ([family, *(each[family] for each in means)] for family in means[0]))


def found_session(path):
    """Return the IoU of the found classes, and after each round of dabs on the largest mistakes."""
    image, valid, truth = as_given(path)
    result, examples = classify(image, channel_axis=-1, mask=valid), np.zeros_like(truth)
    labels = result.labels.reshape(truth.shape)
    meant = [np.bincount(truth[labels == code], minlength=2)[1:].argmax() + 1 for code in result.model.codes]
    meant = np.array([0, *meant, *range(1, truth.max() + 1)])  # A class that was not found gets a new code.
    code_of = np.array([list(meant).index(number) for number in range(truth.max() + 1)])
    session, scores = Session(result), [strokes.mean_iou(meant[labels], truth, examples)]
    for _ in range(strokes.ROUNDS):
        for region in strokes.largest_mistakes(meant[labels], truth, examples):
            strokes.dab(examples, truth, region)
        own = result.labels.reshape(truth.shape)
        session.set_examples(np.where(meant[own] == examples, own, code_of[examples]).reshape(valid.shape))
        labels = session.labels.reshape(truth.shape)
        scores.append(strokes.mean_iou(meant[labels], truth, examples))
    return scores


def found(folder):
    runs = {path.stem: found_session(path) for path in sorted(folder.glob("*.npz"))}
    means = [family_means({stem: scores[at] for stem, scores in runs.items()}) for at in range(strokes.ROUNDS + 1)]
    header = ["IoU after dabs", *(str(at * strokes.DABS) for at in range(len(means)))]
    print_table(header, ([family, *(each[family] for each in means)] for family in means[0]))


def dice_while_adding(label, found, is_wanted, is_known, examples=None):
    """Return the Dice of a new class after 1, 3 and 9 dabs. A false patch is dabbed with the class that was found."""
    new, examples = int(found.max()) + 1, np.zeros_like(found) if examples is None else examples
    truth, regions, scores = np.where(is_wanted, new, found * is_known).astype(found.dtype), [is_wanted], []
    for count in (1, 1, 3, 3, 0):
        for region in regions:
            strokes.dab(examples, truth, region)
        is_given = (label(examples).reshape(found.shape) == new) & is_known
        scores.append(2 * (is_given & is_wanted).sum() / (is_given.sum() + is_wanted.sum()))
        regions = strokes.largest_mistakes(truth * (is_given == is_wanted), truth, examples)[:count] if count else []
    return scores[::2]


def correcting(result):
    def label(examples):
        session.set_examples(examples.reshape(result.labels.shape).copy())
        return session.labels

    session = Session(result)
    return label


def adding(folder):
    runs = {}
    for path in sorted(folder.glob("*.npz")):
        image, valid, truth = as_given(path)
        if (truth > 0).sum() < 0.8 * valid.sum():
            continue
        result = classify(image, channel_axis=-1, mask=valid)
        labels = result.labels.reshape(truth.shape)
        meant = [np.bincount(truth[labels == code], minlength=2)[1:].argmax() + 1 for code in result.model.codes]
        if lacking := [each for each in np.setdiff1d(truth, [0, *meant]) if (truth == each).sum() > 150][:2]:
            scores = [dice_while_adding(correcting(result), labels, truth == each, truth > 0) for each in lacking]
            runs[path.stem] = np.mean(scores, axis=0)
    means = [family_means({stem: scores[at] for stem, scores in runs.items()}) for at in range(3)]
    header = [f"Dice of an added class, {len(runs)} images", "1 dab", "3", "9"]
    print_table(header, ([family, *(each[family] for each in means)] for family in means[0]))


def lesions(folder):
    patient = folder.parent / "files" / "ms_patient"
    head = read_image([patient / "sub-07_T1w.nii.gz", patient / "sub-07_FLAIR.nii.gz"])
    result, is_lesion = classify(head), np.asarray(read_labels(patient / "sub-07_lesions.nii.gz", head)) > 0
    ours = dice_while_adding(correcting(result), result.labels, is_lesion, result.labels > 0)
    box = ndimage.find_objects((result.labels > 0).view(np.uint8))[0]
    labels, is_lesion, tissues = result.labels[box], is_lesion[box], np.zeros_like(result.labels[box])
    for code in result.model.codes:  # The forest has to be shown the tissues too.
        strokes.dab(tissues, labels, (labels == code) & ~is_lesion)
    forest = strokes.forest(np.moveaxis(np.asarray(head.data), 0, -1)[box], labels > 0)
    peer = dice_while_adding(forest, labels, is_lesion, labels > 0, tissues)
    print_table(["Dice of MS lesions", "1 dab", "3", "9"], [["flock", *ours], ["forest", *peer]])


def where(folder):
    def final_iou(path, is_asked):
        image, valid, truth = as_given(path)
        sessions, examples, rng = [], np.zeros_like(truth), np.random.default_rng(0)
        label, regions = strokes.flock(image, valid, sessions), [truth == each for each in np.setdiff1d(truth, 0)]
        for _ in range(9):
            for region in regions:
                strokes.dab(examples, truth, region)
            labels = label(examples.reshape(valid.shape).copy()).reshape(truth.shape)
            places = [np.ravel_multi_index(at, valid.shape) for at in sessions[0].where_next()] if is_asked else []
            known = [at for at in places if truth.flat[at]] or [rng.choice(np.flatnonzero(truth))]
            regions = [np.arange(truth.size).reshape(truth.shape) == known[0]]
        return strokes.mean_iou(labels, truth, examples)

    paths = {"_".join(path.stem.split("_")[:2]): path for path in sorted(folder.glob("*.npz"))}.values()
    means = [family_means({path.stem: final_iou(path, asked) for path in paths}) for asked in (True, False)]
    header = ["IoU after eight more dabs", "where_next", "at random"]
    print_table(header, ([family, *(each[family] for each in means)] for family in means[0]))


def timed(function):
    """The least wall time and CPU time of two calls."""
    times = []
    for _ in range(2):
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        times.append(np.array([time.perf_counter(), time.process_time()]) - start)
    return "{:.2f} ({:.2f})".format(*np.min(times, axis=0))


def speed(folder):
    def row(name, side):
        image, valid, truth = as_given(folder / f"{name}.npz")
        if side:
            more = [(0, side - size) for size in valid.shape]
            image, valid = np.pad(image, [*more, (0, 0)], "symmetric"), np.pad(valid, more, "symmetric")
            truth = np.pad(truth, [(0, 0), *more], "symmetric")
        examples, rng = np.zeros_like(truth), np.random.default_rng(0)
        for number in np.resize(np.unique(truth[truth > 0]), 20):
            region = np.zeros(truth.shape, bool)
            region.flat[rng.choice(np.flatnonzero(truth == number))] = True
            strokes.dab(examples, truth, region)
        examples = examples.reshape(valid.shape)

        def ours(**settings):
            return classify(image, channel_axis=-1, mask=valid, examples=examples, **settings)

        session, corrected = Session(ours()), Session(classify(image, channel_axis=-1, mask=valid))
        runs = [lambda: strokes.forest(image, valid)(examples), ours, lambda: ours(deep_features="off")]
        runs += [lambda each=each: each.set_examples(examples) for each in (session, corrected)]
        return [f"{name}, {' x '.join(map(str, image.shape))}", *map(timed, runs)]

    cases = [("satellite_dubai_t1p1", 1000), ("microscopy_isbi_00", 0), ("mri_mrbrains_s1z2", 0)]
    cases += [("satellite_sen1floods_spainS2", 0), ("mri_brats_0001", 0)]
    header = ["Seconds (CPU)", "forest", "cold", "cold, no DINOv2", "a stroke", "a stroke on found classes"]
    print_table(header, (row(*case) for case in cases))


def scene(_, side=10_980):
    with tempfile.TemporaryDirectory() as work:
        np.save(cover := Path(work) / "cover.npy", write_scene(Path(work) / "scene", side))
        run = run_process("-c", TEACH_A_SCENE, cover, *Path(work).glob("scene/*_B*.tif"))
    print_table(["Taught scene", "seconds", "peak MB"], [[f"{side} x {side} x 10", *run]])


if __name__ == "__main__":
    parts = {each.__name__: each for each in (transfer, found, adding, lesions, where, speed, scene)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]) / "pixels")
