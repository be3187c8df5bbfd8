"""How often the 95% interval of `estimate_mistakes` holds the truth: python sorting_coverage.py FOLDER [FEATURES]

The classes are the subfolders. A simulated person sorts 8 pages of 50, in ten runs that differ in the images' random
order, and the estimate is compared with the true number of mistakes after each page.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from folders import PAGE, read_truth
from measuring import print_table

from napari_flock import Annotator

RUNS, PAGES = 10, 8


def run(annotator, truth):
    """Yield the true number of mistakes after each page, and the estimate with its interval."""
    for _ in range(PAGES):
        annotator.assign({path: truth[path] for path in annotator.propose(sorted(set(truth.values())), n=PAGE)})
        wrong = sum(truth[path] != name for path, name in annotator.predicted_classes().items())
        yield wrong, *annotator.estimate_mistakes().wrong


def runs(folder, features=None):
    truth = {path: label for label, paths in read_truth(folder)[1].items() for path in paths}
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        for seed in range(RUNS):
            (images := Path(scratch, "images")).mkdir()
            alias = {f"{seed}-{number}{Path(file).suffix}": file for number, file in enumerate(sorted(truth))}
            for name, file in alias.items():
                shutil.copyfile(Path(folder, file), images / name)
            with Annotator(images, project, features) as annotator:
                yield list(run(annotator, {name: truth[file] for name, file in alias.items()}))
            shutil.rmtree(images)
            for path in (project / "marks.sqlite", *project.glob("cache-*/features-*/rows")):  # The vectors stay.
                path.unlink()


if __name__ == "__main__":
    true, value, low, high = np.array(list(runs(*sys.argv[1:3]))).T
    held = (low <= true) & (true <= high)
    print_table(
        ["Pages", "Median true", "Estimate", "Low", "High", "Held", "Truth above"],
        [
            (
                page + 1,
                *(f"{np.median(x[page]):.0f}" for x in (true, value, low, high)),
                held[page].mean(),
                (true > high)[page].mean(),
            )
            for page in range(PAGES)
        ],
    )
    print(f"held {held.mean():.3f}, above {(true > high).mean():.3f}")
