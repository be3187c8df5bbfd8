"""Generated images with known classes, of the kinds that people classify, for fitting and checking the score.

Each function takes a NumPy generator, and returns an image (channels last) and its true classes (0 = masked,
-1 = of no one class).
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.draw import disk, ellipse

from napari_flock import synthetic_image


def between(rng, low, high):
    """A number that is as likely to be in one octave as in another."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def field(rng, shape, width):
    """Smooth noise of unit variance."""
    step = max(1, int(width / 2))
    coarse = ndimage.gaussian_filter(
        rng.standard_normal([size // step + 2 for size in shape], np.float32), width / step
    )
    fine = ndimage.zoom(coarse, step, order=1) if step > 1 else coarse
    fine = fine[tuple(slice(size) for size in shape)]
    return (fine - fine.mean()) / fine.std()


def fields(rng, shape, width, count):
    return np.stack([field(rng, shape, width) for _ in range(count)], axis=-1)


def plane(rng):
    return tuple(int(between(rng, 60, 330)) for _ in range(2)) if rng.random() < 0.3 else (256, 256)


def layout(rng, shape, count, styles=("cells", "blobs", "bands")):
    """Classes from 1 as cells, blobs, nested bands, stripes or scattered pixels, and a number for each patch."""
    shares = rng.dirichlet(np.full(count, rng.choice([1.5, 5, 100]))) + 0.02
    shares, style, width = shares / shares.sum(), rng.choice(styles), between(rng, 4, 25)
    if style == "cells":
        owners = np.append(np.arange(count), rng.choice(count, int(between(rng, 2, 25) * count), p=shares))
        seeds = np.zeros(shape, int)
        seeds.flat[rng.choice(seeds.size, len(owners), replace=False)] = np.arange(len(owners)) + 1
        patches = seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True))]
        return owners[patches - 1] + 1, patches
    if style == "blobs":
        truth = (fields(rng, shape, width, count) + 0.5 * np.log(shares)).argmax(axis=-1) + 1
    else:
        ramp = np.broadcast_to(np.arange(shape[-1]), shape)
        level = {"bands": field(rng, shape, 2 * width), "stripes": ramp, "scattered": rng.random(shape)}[style]
        truth = np.digitize(level, np.quantile(level, np.cumsum(shares)[:-1])) + 1
    return truth, truth


def blurred(image, width):
    return ndimage.gaussian_filter(image, [width] * (image.ndim - 1) + [0]) if width else image


def stored(rng, image, jpeg=0.3):
    """The image as floats, as whole numbers, or after JPEG."""
    if image.ndim == 3 and image.shape[-1] in (1, 3) and rng.random() < jpeg:
        low = min(image.min(), 0) if rng.random() < 0.5 else image.min()
        eight = ((image - low) * (rng.uniform(150, 255) / (image.max() - low + 1e-9))).round().astype(np.uint8)
        file = io.BytesIO()
        Image.fromarray(eight.squeeze()).save(file, "JPEG", quality=int(rng.integers(60, 96)))
        return np.asarray(Image.open(file)).reshape(image.shape)
    if rng.random() < 0.4:
        return (image * (between(rng, 150, 4000) / (np.ptp(image) + 1e-9))).round()
    return image


def textbook(rng):
    """The package's own synthetic images."""
    shape = (40, 48, 48) if rng.random() < 0.15 else plane(rng)
    image, truth = synthetic_image(
        int(rng.choice([between(rng, 2, 9), rng.uniform(2, 18)])),
        kind=rng.choice(["separated", "overlapping", "mixed"]),
        shape=shape,
        n_channels=int(rng.choice([1, 1, 1, 2, 3, 3, 4, 6, 10])),
        random_state=int(rng.integers(1000, 2**31)),
    )
    return image.reshape(*shape, -1), truth


def flat(rng):
    """Flat classes in noise, as drawn, blurred or compressed."""
    shape = (40, 48, 48) if rng.random() < 0.1 else plane(rng)
    count, n_channels = int(between(rng, 2, 11)), int(rng.choice([1, 1, 2, 3, 3, 3, 4, 6, 12]))
    truth, _ = layout(rng, shape, count, ("cells", "cells", "blobs", "blobs", "bands", "bands", "stripes", "scattered"))
    is_scattered = (truth[..., 1:] != truth[..., :-1]).mean() > 0.3
    if n_channels == 1 or rng.random() < 0.3:
        means = np.outer(np.cumsum(rng.uniform(1, rng.choice([1, 2, 4]), count)), rng.uniform(0.3, 1, n_channels))
        means = means if rng.random() < 0.5 else rng.permutation(means)
    else:
        means = rng.uniform(0, 1, (count, n_channels))
    gap = np.linalg.norm(means[:, None] - means, axis=2)[np.triu_indices(count, 1)].min()
    means = means / gap * between(rng, 6 if is_scattered else 3.5, 50) + between(rng, 5, 100)
    image = means[truth - 1].astype(np.float32)
    if rng.random() < 0.06:
        return image, truth
    image = blurred(image, 0 if is_scattered or rng.random() < 0.6 else rng.uniform(0.4, 1.2))
    widths = rng.uniform(rng.choice([0.4, 1]), 1, count + 1)[truth][..., None]
    noise = fields(rng, shape, rng.uniform(0.6, 3), n_channels) if rng.random() < 0.3 else rng.normal(size=image.shape)
    return stored(rng, image + widths * noise, 0 if is_scattered else 0.5), truth


def land(rng):
    """Covers that vary within and between fields, in several bands, sometimes with a small lake."""
    shape, count, n_channels = (256, 256), int(rng.integers(2, 9)), int(rng.choice([3, 4, 4, 6, 6, 7, 10, 13, 24]))
    truth, patches = layout(rng, shape, count, ("cells", "blobs"))
    pure = ndimage.gaussian_filter1d(rng.standard_normal((6, n_channels)), n_channels / 12)
    pure /= np.linalg.norm(pure, axis=1, keepdims=True)
    pure[0] = np.abs(pure[0]) * 0.5 + n_channels**-0.5
    mixes = rng.standard_normal((count, 6)) * [1, 1, 0.6, 0.4, 0.2, 0.2]
    means = mixes @ pure
    gap = np.linalg.norm(means[:, None] - means, axis=2)[np.triu_indices(count, 1)].min()
    spread = gap / between(rng, 2.5, 10)
    within = (
        fields(rng, shape, between(rng, 1, 8), 3) + rng.random() * rng.standard_normal((patches.max() + 1, 3))[patches]
    )
    within *= rng.uniform(rng.choice([0.2, 0.8]), 1, (count + 1, 3))[truth] * [1, 0.7, 0.4]
    image = (means[truth - 1] + spread * within @ pure[rng.permutation(4)[:3]]).astype(np.float32)
    if rng.random() < 0.5:
        image += 0.6 * spread * rng.random() * fields(rng, shape, 2, min(n_channels, 6))[..., np.arange(n_channels) % 6]
    if rng.random() < 0.45:
        lake = disk(rng.integers(20, 236, 2), between(rng, 5.5, 20))
        image[lake], truth[lake] = image.min(axis=(0, 1)) - rng.uniform(-1, 5, n_channels) * spread, count + 1
    image = blurred(image, rng.choice([0, 0, 0.5, 0.8]))
    image += spread * between(rng, 0.08, 1.2) / n_channels**0.25 * rng.standard_normal(image.shape, np.float32)
    image += between(rng, 0.05, 3) * np.ptp(image) - image.min()
    return stored(rng, image, 0.15), truth


def cells(rng):
    """From a few nuclei to a crowded field, bright on dark or stained on white."""
    shape, radius = (320, 320), between(rng, 4, 18)
    light, truth = np.zeros(shape, np.float32), np.ones(shape, int)
    variety = rng.uniform(0.05, 0.4)
    for centre in rng.integers(0, 320, (int(between(rng, 0.004, 0.5) * 320**2 / (3 * radius**2)) + 2, 2)):
        at = ellipse(*centre, *radius * rng.uniform(0.7, 1.3, 2), shape, rng.uniform(0, 3))
        light[at], truth[at] = np.exp(variety * rng.standard_normal()), 2
    light *= np.maximum(1 + rng.uniform(0, 0.3) * field(rng, shape, rng.uniform(0.8, 3)), 0.2)
    light = ndimage.gaussian_filter(light, rng.uniform(0.3, 0.2 * radius))
    light += rng.choice([0, 0.1, 0.3]) * ndimage.gaussian_filter(light, radius)
    light += rng.choice([0, 0.005, 0.02]) * field(rng, shape, 40)
    light = light[..., None] * rng.uniform(0.3, 1, rng.choice([1, 1, 1, 1, 2, 3]))
    if rng.random() < 0.2:
        return stored(rng, rng.normal(220 * np.exp(-light), between(rng, 1, 8))), truth
    photons = between(rng, 30, 2000)
    image = rng.poisson(np.maximum(light + rng.choice([0, 0.02, 0.2]), 0) * photons) * (100 / photons)
    image += between(rng, 0.1, 5) * rng.standard_normal(image.shape) + rng.choice([-1, 0, 3, 20, 100])
    image = np.maximum(image, 0)
    return image.round() if rng.random() < 0.4 else stored(rng, image, 0.15), truth


# Fluid, grey and white matter in T1, FLAIR, T2 and proton density, and a lesion in each.
CONTRASTS = np.array([[25, 70, 100, 65], [20, 100, 82, 150], [190, 100, 70, 150], [115, 100, 82, 115]], np.float32)


def brain(rng):
    """Folded tissues that blend, as a volume or a slice, in one to three contrasts."""
    shape = (56, 64, 56) if rng.random() < 0.55 else (170, 150)
    radius = np.sqrt(sum(axis**2 for axis in np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")))
    depth = -np.abs(field(rng, shape, rng.uniform(2.5, 6))) + rng.uniform(0.5, 2.5) * radius**2
    head, fluid, white = radius < 0.98, between(rng, 0.04, 0.28), rng.uniform(0.28, 0.48)
    truth = 3 - np.digitize(depth, np.quantile(depth[head], [white, 1 - fluid]))
    truth[radius < rng.uniform(0, 0.3)] = 1
    chosen = [[0], [0], [0], [0], [2], [0, 1], [0, 1], [0, 1], [0, 2], [0, 1, 2], [0, 2, 3]][rng.integers(11)]
    levels = (CONTRASTS * rng.normal(1, [0.25, 0.06, 0.02, 0.1], CONTRASTS.shape).astype(np.float32))[chosen].T
    lesion = (truth == 3) & (field(rng, shape, 2) > rng.choice([2.7, 3.2, 9]))
    image = levels[np.where(lesion, 3, truth - 1)]
    image *= (
        1
        + rng.uniform(0.01, 0.07) * fields(rng, shape, rng.uniform(2, 8), len(chosen)) * (1.6 - 0.4 * truth)[..., None]
    )
    image = np.stack([ndimage.gaussian_filter(image[..., at], rng.uniform(0.5, 1.2)) for at in range(len(chosen))], -1)
    image *= 1 + rng.choice([0, 0.02, 0.05]) * fields(rng, shape, 25, len(chosen))
    noise = fields(rng, shape, rng.uniform(0.2, 0.8), len(chosen)) * rng.uniform(1, 6.5, len(chosen))
    return stored(rng, np.abs(image + noise), 0), truth * head


def radar(rng):
    """Speckled covers with a few very bright targets, in power, amplitude or decibels."""
    shape, count, n_channels = (256, 256), int(rng.integers(2, 4)), int(rng.choice([1, 2, 2, 3]))
    truth, _ = layout(rng, shape, count, ("cells", "blobs"))
    decibels = (np.cumsum(rng.uniform(6, 13, (count, 1)), axis=0) + rng.normal(-30, 1.5, (count, n_channels)))[
        truth - 1
    ]
    decibels += rng.uniform(0.3, 2) * field(rng, shape, 3)[..., None]
    decibels += (np.maximum(field(rng, shape, 1.2) - 2.4, 0) * rng.uniform(0, 18) * (truth == count))[..., None]
    looks = between(rng, 2, 20)
    power = blurred(10 ** (decibels / 10) * rng.gamma(looks, 1 / looks, decibels.shape), rng.uniform(0, 0.7))
    return (power, power, np.sqrt(power), 10 * np.log10(power))[rng.integers(4)], truth


def nothing(rng):
    """One material: noise, a gradient or an even texture."""
    shape = (40, 48, 48) if rng.random() < 0.2 else plane(rng)
    n_channels, style = int(rng.choice([1, 1, 1, 1, 2, 3, 3, 6])), rng.integers(6)
    image = rng.standard_normal((*shape, n_channels))
    if style == 0:
        image = rng.random(image.shape)
    elif style == 1:
        image = rng.poisson(between(rng, 2, 100), image.shape).astype(float)
    elif style == 2:
        slope = sum(rng.normal() * axis for axis in np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij"))
        image += (between(rng, 1, 100) * slope)[..., None]
    elif style > 3:
        texture = fields(rng, shape, between(rng, 0.7, 5), n_channels) + field(rng, shape, 3)[..., None] * rng.random()
        bend = rng.choice([0, rng.normal(0, 0.2)])
        image = (np.expm1(bend * texture) / bend if bend else texture) + between(rng, 0.01, 1) * image
    return stored(rng, image - image.min() + between(rng, 0.1, 10) * np.ptp(image), 0.15), np.ones(shape, int)


def inside(rng):
    """One class of another kind, with the rest masked."""
    image, truth = (brain, brain, land, cells)[rng.integers(4)](rng)
    number = truth.max() if (truth == 0).any() else np.bincount(truth.ravel()).argmax()
    return image, ndimage.binary_erosion(truth == number, iterations=int(rng.integers(2, 4))) * 1


def troubled(rng):
    """Another kind, with hot pixels, a band of something else, a saturated patch or a cloud."""
    image, truth = (land, land, brain, cells, flat)[rng.integers(5)](rng)
    image, trouble = image.astype(np.float32), rng.choice(["hot", "band", "patch", "patch", "cloud", "cloud"])
    far = image.max() + np.ptp(image) * between(rng, 1, 300)
    if trouble == "hot":
        image[rng.random(truth.shape) < between(rng, 0.001, 0.02), rng.integers(image.shape[-1])] = far
    elif trouble == "band" and image.shape[-1] > 3:
        image[..., -1] = 1000 + 10 * field(rng, truth.shape, between(rng, 3, 12))
    elif trouble == "cloud" and image.shape[-1] > 3:
        cover = np.clip(field(rng, truth.shape, 12) - rng.uniform(0.8, 1.6), 0, 1)[..., None]
        image = image * (1 - cover) + cover * (image.max() + between(rng, 1, 50) * np.ptp(image))
        truth = np.where(cover[..., 0] > 0, -1, truth)
    else:
        at = patch(rng, truth.shape)
        image[at], truth[at] = far, truth.max() + 1
    return image, truth


def patch(rng, shape):
    return tuple(slice(size // 3, size // 3 + int(size * between(rng, 0.1, 0.35)) + 2) for size in shape)


KINDS = {make.__name__: make for make in (textbook, flat, land, cells, brain, radar, troubled, nothing, inside)}
