"""A generated cohort of T1, FLAIR and masks: classify, name, apply and resume, as commands and in Python.

--subjects N and --voxel MM set its size, and a tenth of it runs first.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from generated import write_cohort
from measuring import print_table, run_process, side_by_side

from napari_flock import PixelModel, find_inputs, run_batch


def rows(work, count, voxel):
    truth = write_cohort(work / "data", count, (round(180 / voxel),) * 3)
    files = ("data/*_T1w.nii.gz", "--with", "data/*_FLAIR.nii.gz", "--mask", "data/*_mask.nii.gz")
    steps = {
        "classify, one shared model": ("classify", *files, "-o", "draft"),
        "edit": ("edit", "draft/model.json", "--name", "1=CSF", "-o", "named.json"),
        "apply": ("apply", "named.json", *files, "-o", "final"),
        "apply again, all finished": ("apply", "named.json", *files, "-o", "final"),
    }
    for name, arguments in steps.items():
        seconds, megabytes = run_process("-m", "napari_flock.cli.main", *arguments, cwd=work)
        yield count, name, seconds, seconds / count, round(megabytes)

    patterns = [work / pattern for pattern in files[::2]]
    subjects, folders = find_inputs(patterns[0], contrasts=patterns[1:2], mask=patterns[2]), iter(("cold", "warm"))
    model = PixelModel.load(work / "named.json")
    seconds = side_by_side({"": lambda: run_batch(subjects, work / next(folders), model=model)}, 1)[""]
    yield count, "apply by run_batch, warm", seconds, seconds / count, ""

    table = pd.read_csv(work / "final" / "volumes.csv")
    found, true = table.pivot(index="image", columns="class", values="volume_mL"), pd.DataFrame(truth).T
    # One matching of tissues to classes for the whole cohort.
    matched = [(found.sub(true[tissue], axis=0)).abs().mean().idxmin() for tissue in true]
    error = np.abs(found[matched].to_numpy() / true.loc[found.index].to_numpy() - 1).max()
    print(f"\n{len(found)} subjects, {found.shape[1]} classes, largest volume error {error:.2%}, ", end="")
    print(f"{table.query('poor_fit')['image'].nunique()} flagged as poor fits.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="unused: the cohort is generated")
    parser.add_argument("--subjects", type=int, default=60)
    parser.add_argument("--voxel", type=float, default=1.5)
    arguments = parser.parse_args()
    header = ("Subjects", "Step", "Seconds", "Seconds a subject", "Peak MB")
    for count in (max(arguments.subjects // 10, 1), arguments.subjects):
        with tempfile.TemporaryDirectory() as folder:
            print_table(header, rows(Path(folder), count, arguments.voxel))
