"""Classes mean the same in every image, whatever its scale, and real differences still show."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import disk

from napari_flock import ImageRecord, PixelModel, classify, synthetic_image
from napari_flock.io.image.geometry import Geometry, MapGrid
from napari_flock.pixels.prepare import series

SHAPE = (256, 256)
HAZE, GLOW = np.linspace(0.6, 0.95, 5), np.linspace(30, 4, 5)


def field(seed, count=25, background=10, contrast=60):
    """Return a field of nuclei with shot noise, and where they are."""
    rng, bright = np.random.default_rng(seed), np.zeros(SHAPE)
    for centre in rng.integers(12, 244, (count, 2)):
        bright[disk(centre, 9)] = contrast * rng.uniform(0.8, 1.2)
    light = background + ndimage.gaussian_filter(bright, 1)
    return rng.normal(light, 0.25 * np.sqrt(light)).round().astype(np.uint8), bright > 0


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def land(seed=0, shape=SHAPE):
    """Return four textured covers in five bands, of which water is the first, and the truth."""
    truth = synthetic_image(4, shape=shape, random_state=seed)[1]
    spectra = np.array([[20, 16, 12, 6, 4], [24, 26, 18, 70, 36], [34, 40, 36, 90, 70], [56, 60, 70, 76, 100]])
    rng = np.random.default_rng(seed)
    texture = 14 * ndimage.gaussian_filter(rng.standard_normal((*shape, 5)), (2, 2, 0))
    return spectra[truth - 1] + texture * (truth > 1)[..., None] + rng.standard_normal(texture.shape), truth


def hazy(image):
    return image * HAZE + GLOW + np.random.default_rng(9).normal(0, 0.5, image.shape)


PLATE = [field(0), field(1, 60, 70, 35), field(2, 3, 3, 120), field(3, 40, 30, 90)]
LAND, COVER = land()


@pytest.fixture(scope="module")
def wells():
    return PixelModel.fit([image for image, _ in PLATE] + [field(4, 0)[0]], n_clusters=2)


@pytest.fixture(scope="module")
def date():
    return classify(LAND, channel_axis=-1, n_clusters=4)


@pytest.fixture(scope="module")
def tissues(brain):
    return classify(brain, n_clusters=3)


def test_fields_with_other_backgrounds_exposures_and_densities_share_their_nuclei(wells):
    for image, inside in PLATE:
        result = wells.apply(image)
        assert dice(result.labels == 2, inside) > 0.88
        assert (result.matched_on, result.fit_problem) == ("classes", None)


@pytest.mark.parametrize(("gain", "offset"), [(1, 45), (257, 0), (1 / 255, 0), (16, 32768), (0.5, -20)])
def test_background_light_and_bit_depth_change_no_label(wells, gain, offset):
    for image, _ in PLATE:
        plain, other = wells.apply(image), wells.apply(image.astype(float) * gain + offset)
        assert (other.labels == plain.labels).mean() > 0.999
        assert other.gain * gain == pytest.approx(plain.gain, rel=0.02)


def test_bit_depths_in_one_batch_are_no_classes():
    (first, inside), second = PLATE[0], PLATE[3][0]
    model = PixelModel.fit([first, second.astype(np.uint16) * 257, first.T / 255])
    assert model.n_clusters == PixelModel.fit([first, second, first.T]).n_clusters
    assert dice(model.apply(first).labels > 1, inside) > 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x + 60,
        lambda x: x * 257,
        lambda x: x / 255,
        lambda x: x + 8 * np.hanning(256),
        lambda x: ndimage.gaussian_filter(x, 1),
        lambda x: x + np.pad(ndimage.gaussian_filter(np.pad([[900.0]], 5), 1.5), (100, 145)),
        lambda x: 0 * x,
    ],
    ids=["plain", "lit", "16-bit", "float", "uneven", "smoothed", "dust", "dark"],
)
def test_an_empty_well_gets_no_nuclei(wells, change):
    image = change(field(5, 0)[0].astype(float))
    for model in wells, classify(PLATE[0][0], n_clusters=2).model:
        result = model.apply(image)
        assert (result.labels == 2).mean() < 0.001
        assert "one class" in result.fit_problem or "unlike" in result.fit_problem


def test_a_well_without_the_marker_gets_no_marked_cells():
    def stained(seed, is_marked):
        (some, marked), (others, _) = field(seed, 15), field(seed + 1, 15)
        marker = field(seed, 15 * is_marked, 20, 100)[0]
        return np.dstack([np.maximum(some, others), marker]), marked

    model = PixelModel.fit([stained(0, True)[0], stained(2, True)[0]], channel_axis=-1, n_clusters=3)
    image, marked = stained(4, True)
    assert dice(model.apply(image + 20, channel_axis=-1).labels == 3, marked) > 0.85
    control = model.apply(stained(4, False)[0] + 20, channel_axis=-1).labels
    assert (control == 3).mean() < 0.002 < 0.08 < (control == 2).mean()


@pytest.mark.parametrize("rows", [0, 64, 180])
def test_a_hazy_date_keeps_its_classes_and_shows_its_flood(date, rows):
    later = LAND.copy()
    later[:rows] = np.resize(LAND[COVER == 1], later[:rows].shape)
    pooled = PixelModel.fit([hazy(later), LAND], channel_axis=-1, n_clusters=4)
    for model in date.model, PixelModel.from_json(pooled.to_json()):
        result = model.apply(hazy(later), channel_axis=-1)
        assert (result.labels[rows:] == COVER[rows:]).mean() > 0.99
        assert (result.labels[:rows] == 1).all()
        assert not result.poor_fit
    result = date.model.apply(hazy(later), channel_axis=-1)
    assert (result.matched_on, result.class_shift) == ("unchanged ground", 0)
    assert result.gain == pytest.approx(1 / HAZE, rel=0.03)


def test_dates_of_other_extents_are_paired_by_their_place():
    def cut(image, row, column):
        grid = MapGrid("EPSG:32633", (30, 0, 30 * column, 0, -30, -30 * row), (200, 220))
        return ImageRecord(image[row : row + 200, column : column + 220], "YXC", geometry=Geometry(map=grid))

    result = classify(cut(LAND, 0, 0), n_clusters=4).model.apply(cut(hazy(LAND), 56, 30))
    assert result.matched_on == "unchanged ground"
    assert (result.labels == COVER[56:, 30:250]).mean() > 0.99


def test_other_ground_is_matched_on_its_classes_even_if_it_lacks_one(date):
    image, truth = land(1)
    result = date.model.apply(hazy(image), channel_axis=-1, mask=truth != 4)
    assert result.matched_on == "classes"
    assert (result.labels == truth)[truth != 4].mean() > 0.99


@pytest.mark.parametrize("factors", [(1, 1), (1, 257), (1 / 255, 1)])
def test_tiles_that_differ_only_in_cover_and_bit_depth_keep_their_classes(factors):
    tiles, truths = ([part for row in np.split(x, 4) for part in np.split(row, 4, 1)] for x in (LAND, COVER))
    tiles = [tile * factors[at % 2] for at, tile in enumerate(tiles)]
    model = PixelModel.fit(tiles, channel_axis=-1, n_clusters=4)
    for tile, truth in zip(tiles, truths, strict=True):
        assert (model.apply(tile, channel_axis=-1).labels == truth).mean() > 0.99


def test_scenes_of_other_ground_and_haze_share_their_classes():
    (first, cover), (second, other) = land(1), land(2)
    model = PixelModel.fit([first, hazy(second)], channel_axis=-1)
    assert (model.apply(first, channel_axis=-1).labels == cover).mean() > 0.99
    assert (model.apply(hazy(second), channel_axis=-1).labels == other).mean() > 0.99


def test_fixed_scaling_takes_values_as_they_are():
    model = classify(LAND, channel_axis=-1, n_clusters=4, scaling="fixed").model
    result = model.apply(LAND * 3, channel_axis=-1)
    assert (model.scaling, result.matched_on, result.gain.tolist()) == ("fixed", "nothing", [1] * 5)
    assert (result.labels[COVER == 2] != 2).all()
    assert "scale" in result.fit_problem


def test_atrophy_shows_as_less_grey_matter_on_another_scanner(brain, tissues):
    lost = (tissues.labels == 2) & ndimage.binary_dilation(tissues.labels == 1)
    shrunk = brain.copy()
    shrunk[lost] = np.random.default_rng(0).choice(brain[tissues.labels == 1], lost.sum())
    scans = [np.where(brain > 0, 7 * image + 300, 0) for image in (brain, shrunk)]
    for model in tissues.model, PixelModel.fit([brain, scans[1]], n_clusters=3):
        before, after = (model.apply(scan).table["pixels"] for scan in scans)
        assert before[1] - after[1] == pytest.approx(lost.sum(), rel=0.3)
        assert after[2] == pytest.approx(before[2], rel=0.05)


def test_classes_follow_another_contrast_through_edits(brain, tissues):
    other = 255 * (brain / 255) ** 1.8
    result = tissues.model.apply(other)
    assert (result.labels == tissues.labels)[brain > 0].mean() > 0.93
    assert 0 < result.class_shift < 1
    split = result.with_model(result.model.split(3, result))
    np.testing.assert_array_equal(np.minimum(split.labels, 3), result.labels)
    assert min(split.table["pixels"][2:]) > 0.2 * result.table["pixels"][2]


def test_a_shaded_scan_with_an_offset_is_matched_after_its_shading(brain, tissues):
    result = tissues.model.apply(np.where(brain > 0, brain + 100, 0) * np.linspace(0.75, 1.25, brain.shape[2]))
    assert result.shading_corrected
    assert (result.labels == tissues.labels)[brain > 0].mean() > 0.85


def test_another_contrast_and_a_whole_head_are_poor_fits(brain, tissues):
    flair = np.choose(tissues.labels, [0, 30, 130, 100]) + np.random.default_rng(0).normal(0, 8, brain.shape)
    depth = ndimage.distance_transform_edt(np.pad(brain, 8) == 0)
    head = np.pad(brain, 8) + np.select([depth == 0, depth < 4, depth < 8], [0, 20, 330])
    assert not tissues.poor_fit
    for image in flair * (brain > 0), head:
        assert "Check" in tissues.model.apply(image).fit_problem


@pytest.mark.parametrize("most_frames", [100, 4])
@pytest.mark.parametrize("is_moving", [False, True])
def test_a_series_that_bleaches_and_drifts_keeps_its_nuclei(monkeypatch, most_frames, is_moving):
    monkeypatch.setattr(series, "_MOST_FRAMES", most_frames)
    frames = [field(at * is_moving, 25, 10 + 6 * at, 120 * 0.8**at) for at in range(7)]
    movie = np.stack([image for image, _ in frames])
    result = classify(movie, time_axis=0, n_clusters=2)
    assert min(dice(labels == 2, inside) for labels, (_, inside) in zip(result.labels, frames, strict=True)) > 0.85
    assert result.gain[-1, 0] / result.gain[0, 0] == pytest.approx(0.8**-6, rel=0.15)
    np.testing.assert_array_equal(result.model.apply(movie, time_axis=0, lazy=True).labels, result.labels)


def test_a_series_may_have_a_missing_and_an_empty_frame():
    movie = np.stack([field(0)[0], np.full(SHAPE, np.nan), field(0, 0)[0], field(0, 25, 40)[0]])
    labels = classify(movie, time_axis=0, n_clusters=2).labels
    assert [np.unique(frame).tolist() for frame in labels] == [[1, 2], [0], [1], [1, 2]]


def test_a_well_that_is_full_of_cells_stays_full():
    def grown(seed, share):
        rng = np.random.default_rng(seed)
        inside, texture = (ndimage.gaussian_filter(rng.standard_normal(SHAPE), width) for width in (8, 1.5))
        cells = ndimage.gaussian_filter((inside <= np.quantile(inside, share)) * (80 + 60 * texture), 1)
        return rng.normal(10 + cells, 1)

    model = PixelModel.fit([grown(0, 0.2), grown(1, 0.5), grown(2, 1)], n_clusters=2)
    for share in 0.05, 0.5, 0.9, 1:
        assert (model.apply(grown(3, share)).labels == 2).mean() == pytest.approx(share, abs=0.04)


def test_a_single_band_of_other_ground_may_lack_a_class():
    levels, rng = np.array([0, 20, 60, 100]), np.random.default_rng(0)
    first, second = (synthetic_image(3, random_state=seed)[1] for seed in (0, 1))
    model = classify(rng.normal(levels[first], 4), n_clusters=3).model
    for truth in np.minimum(second, 2), np.maximum(second, 2), np.ones_like(second):
        assert (model.apply(rng.normal(levels[truth], 4)).labels == truth).mean() > 0.99


@pytest.mark.parametrize("gain", [0.4, 0.5, 0.75, 1.3])
def test_a_dim_brain_is_not_taken_for_its_darker_tissues(brain, tissues, gain):
    assert (tissues.model.apply(gain * brain).labels == tissues.labels).mean() > 0.995


def test_labelling_the_surround_after_all_moves_no_class(brain, tissues):
    result = tissues.with_model(tissues.model.with_settings(background="keep"))
    assert result.labels.all()
    assert (result.labels == tissues.labels)[brain > 0].mean() > 0.98


def with_skull(brain):
    depth = ndimage.distance_transform_edt(np.pad(brain, 8) == 0)
    scalp = np.select([depth == 0, depth < 4, depth < 8], [0, 20, 330])
    return np.pad(brain, 8) + scalp * np.random.default_rng(0).uniform(0.5, 1.5, scalp.shape)


@pytest.mark.parametrize("kind", ["head", "negative", "bands", "cloud"])
def test_one_faulty_image_does_not_decide_the_classes(brain, kind):
    axis = -1 if kind in ("bands", "cloud") else None
    if kind == "head":
        sound, faulty = [brain, 255 * (brain / 255) ** 1.2, 3 * brain[::-1]], with_skull(brain)
    elif kind == "negative":
        sound, faulty = [field(seed)[0] for seed in range(3)], 255 - field(3)[0]
    else:
        sound = [land(seed)[0] for seed in range(3)]
        faulty = land(3)[0][..., ::-1] if kind == "bands" else np.random.default_rng(0).normal(240, 3, LAND.shape)
    without, among = (PixelModel.fit(images, channel_axis=axis) for images in (sound, [faulty, *sound]))
    for image in sound:
        expected, result = (model.apply(image, channel_axis=axis) for model in (without, among))
        assert (result.labels == expected.labels)[expected.labels > 0].mean() > 0.95
        assert not result.poor_fit
    if kind != "negative":  # Its values are those of a well that is full of cells.
        assert among.apply(faulty, channel_axis=axis).poor_fit


def test_a_cover_that_only_one_image_has_is_still_a_class():
    scenes = [land(seed) for seed in range(4)]
    masks = [(truth > 1) | (at == 0) for at, (_, truth) in enumerate(scenes)]
    model = PixelModel.fit([image for image, _ in scenes], masks=masks, channel_axis=-1)
    assert (model.apply(scenes[0][0], channel_axis=-1).labels == scenes[0][1]).mean() > 0.99


@pytest.mark.parametrize("tissue", [2, 3])
def test_a_mask_of_one_tissue_is_not_stretched_over_all(brain, tissues, tissue):
    inside = tissues.labels == tissue
    assert (tissues.model.apply(3 * brain, mask=inside).labels[inside] == tissue).mean() > 0.9
    assert tissues.model.apply(3 * brain * inside).poor_fit


def test_a_model_of_one_tissue_still_divides_it(brain, tissues):
    inside = tissues.labels == 3
    own = classify(brain, mask=inside, n_clusters=2)
    assert (own.model.apply(1.5 * brain + 40, mask=inside).labels == own.labels)[inside].mean() > 0.95


@pytest.mark.parametrize(("seed", "depth", "step"), [(0, 96, 7), (2, 30, 2)])
def test_a_bleaching_series_in_which_most_moves_keeps_its_classes(seed, depth, step):
    volume, truth = synthetic_image(5, shape=(depth, 96, 96), n_channels=2, random_state=seed)
    frames, truth = (np.tile(part[:50:step], (1, 3, 3, 1)[: part.ndim]) for part in (volume, truth))
    result = classify(frames * 0.96 ** np.arange(len(frames))[:, None, None, None], channel_axis=-1, time_axis=0)
    assert result.n_clusters == 5
    assert (result.labels == truth).mean(axis=(1, 2)).min() > 0.98
