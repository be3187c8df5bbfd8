"""How many gross errors a batch flags, and how many sound images: real brains, nuclei and scenes, some of them spoilt.

Each cohort has one error or none. With an applied model and with --separate an image's labels do not depend on the
others, so many cohorts are drawn from one run's receipts. A shared fit is run for each cohort.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from measuring import print_table

from napari_flock import find_inputs, run_batch
from napari_flock.workflows.batch.checks import reasons_to_look
from napari_flock.workflows.outputs.receipts import Receipts

VOXELS = {"brainweb_t1_2mm": (2, 2, 2), "mni152_t1": (1, 1, 1), "ibsr_01": (0.94, 1.5, 0.94), "ibsr_07": (1, 1.5, 1)}
DRAWS = 40


def brains(data, folder):
    """Write six T1 brains of five sources, at about 2 mm, and the errors."""

    def load(name):
        image = nibabel.load(data / name)
        return np.asarray(image.dataobj), image.header.get_zooms()

    def cut(voxels, sizes, direction):
        heights = np.tensordot(np.multiply(direction, sizes), np.indices(voxels.shape), 1)
        return voxels * (heights < np.quantile(heights[voxels > 0], 2 / 3)), sizes

    head, volumes = load("heads/openms_04_t1.nii.gz"), {}
    for name, sizes in VOXELS.items():
        stored = np.load(data / f"pixels/mri_{name}.npz")
        volumes[name] = stored["image"][..., 0] * stored["valid"], sizes
    volumes["stripped"] = head[0] * (load("heads/openms_04_mask.nii.gz")[0] > 0), head[1]
    volumes["patient"] = load("files/ms_patient/sub-07_T1w.nii.gz")
    volumes |= {
        "error_head": head,
        "error_flair": load("files/ms_patient/sub-07_FLAIR.nii.gz"),
        "error_cut": cut(*volumes["mni152_t1"], (0, 0, 1)),
        "error_cut_aslant": cut(*volumes["ibsr_01"], (1, 1, 0.5)),
        "error_voxel_size": (volumes["stripped"][0], np.multiply(head[1], (1, 1, 1 / 3))),
        "error_mask_as_image": ((volumes["patient"][0] > 0) * 100, volumes["patient"][1]),
    }
    for name, (voxels, sizes) in volumes.items():
        steps = [2 if size < 1.2 else 1 for size in sizes]
        small = voxels[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
        nibabel.Nifti1Image(small, np.diag([*np.multiply(sizes, steps), 1])).to_filename(folder / f"{name}.nii")


def nuclei(data, folder):
    """Write the fields, a blank one, an overexposed one and a negative."""
    fields = {path.stem: tifffile.imread(path) for path in sorted((data / "nuclei/fields").glob("*.tif"))}
    first, rng = next(iter(fields.values())), np.random.default_rng(0)
    fields["error_blank"] = rng.normal(np.median(first) + 10, 2, first.shape).clip(0).astype(first.dtype)
    fields["error_saturated"] = np.full_like(first, first.max())
    fields["error_negative"] = first.max() - first
    for name, pixels in fields.items():
        tifffile.imwrite(folder / f"{name}.tif", pixels)


def scenes(data, folder):
    """Write the ninths of a Landsat scene, one of them under cloud, and one with its bands reversed."""
    scene = np.load(data / "pixels/satellite_landsat7_nc_training.npz")["image"][30:-30, 40:-40]
    parts = [part for row in np.array_split(scene, 3) for part in np.array_split(row, 3, axis=1)]
    tiles = {f"tile{number}": part for number, part in enumerate(parts)}
    tiles["error_cloud"] = np.random.default_rng(0).normal(240, 3, parts[0].shape).clip(0, 255).astype(np.uint8)
    tiles["error_bands"] = parts[4][..., ::-1]
    for name, pixels in tiles.items():
        tifffile.imwrite(folder / f"{name}.tif", np.moveaxis(pixels, -1, 0), ome=True, metadata={"axes": "CYX"})


def drawn(folder, shared, sizes):
    """Yield the names and flags of cohorts drawn from a run's receipts."""
    every = [each.facts for each in Receipts(folder).read().values() if each.is_labels]
    errors = [each for each in every if each["image"].startswith("error")]
    sound, rng = [each for each in every if each not in errors], np.random.default_rng(0)
    for extra in [[], *([each] for each in errors)]:
        for size in rng.choice(sizes, DRAWS) if sizes else [len(sound) + len(extra)]:
            cohort = [sound[at] for at in rng.permutation(len(sound))[: size - len(extra)]] + extra
            reasons = reasons_to_look(cohort, shared=shared)
            yield from ((each["image"], bool(reason)) for each, reason in zip(cohort, reasons, strict=True))


def rates(flags):
    """Return the errors caught, the sound images flagged, and which went wrong."""
    counts = Counter((name.startswith("error"), flag) for name, flag in flags)
    wrong = Counter(name for name, flag in flags if flag != name.startswith("error"))
    totals = {kind: counts[kind, True] + counts[kind, False] for kind in (True, False)}
    shares = (f"{counts[kind, True]} of {total} ({counts[kind, True] / total:.0%})" for kind, total in totals.items())
    return *shares, ", ".join(f"{name} ({count})" for name, count in wrong.most_common(5))


def rows(data, work, kinds):
    for write in kinds:
        kind, folder = write.__name__, work / write.__name__
        (folder / "in").mkdir(parents=True)
        write(data, folder / "in")
        inputs = find_inputs(folder / "in")
        errors = [each for each in inputs if each.name.startswith("error")]
        sound, flags, model = [each for each in inputs if each not in errors], [], None
        for number, cohort in enumerate([sound, *([*np.roll(sound, at)[:3], each] for at, each in enumerate(errors))]):
            report = run_batch(cohort, folder / f"fit{number}")
            flags += [(each.name, each.name in (*report.poor_fits, *report.failures)) for each in cohort]
            model = model or report.model
        yield kind, "shared fit", "all sound, or 3 and an error", *rates(flags)
        for mode, rule in (("applied", {"model": model}), ("separate", {"shared": False})):
            run_batch(inputs, folder / mode, **rule)
            for label, sizes in (("3 to 5", (3, 4, 5)), ("all", ())):
                yield kind, mode, label, *rates(list(drawn(folder / mode, mode == "applied", sizes)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with pixels/, heads/, files/ms_patient and nuclei/.")
    parser.add_argument("--keep", type=Path, help="A new folder in which to leave the outputs.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = ("Images", "Classes", "Cohort", "Errors caught", "Sound images flagged", "Wrong, and how often")
        print_table(header, rows(arguments.data, arguments.keep or Path(scratch), (brains, nuclei, scenes)))
