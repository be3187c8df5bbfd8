"""How fast a simulated person finds each label's images, through `Annotator` at its default settings.

    python folders.py DATA_FOLDER             the three benchmark folders; a few minutes, nearly all of it indexing
    python folders.py FOLDER [TRUTH.csv]      any folder

Truth is the subfolder name, or headerless `path,label` rows. For each label the person gives one
example, then marks every image on each page of 50 suggestions. The score is the share of the label's
images found after looking at as many images as the label has (1.0 is perfect), averaged over labels
and two starting examples. Each run starts with no marks, and the images are copied under random
names, so that neither tells anything.
"""

import csv
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import print_table

PAGE = 50


def read_truth(folder, table=None):
    files = sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())
    rows = csv.reader(Path(table).read_text().splitlines()) if table else ((f, f.split("/")[0]) for f in files)
    truth = defaultdict(set)
    for path, label in rows:
        truth[label].add(path)
    return files, truth


def share_found(annotator, label, members, seed):
    found = [sorted(members)[np.random.default_rng(seed).integers(len(members))]]
    annotator.mark(label, yes=found)
    for looked in range(1, len(members), PAGE):
        page = annotator.suggest(label, n=min(PAGE, len(members) - looked))
        assert len(page) <= min(PAGE, len(members) - looked)
        yes = [path for path in page if path in members]
        annotator.mark(label, yes=yes, no=[path for path in page if path not in members])
        found = found + yes
    annotator.remove_label(label)
    return len(set(found)) / len(members)


def score(folder, table=None):
    from napari_flock import Annotator

    files, truth = read_truth(folder, table)
    order = np.random.default_rng(0).permutation(len(files))
    alias = {file: f"{number:07d}{Path(file).suffix}" for file, number in zip(files, order, strict=True)}
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            shutil.copyfile(Path(folder, file), Path(scratch, alias[file]))
        with Annotator(scratch) as annotator:
            annotator.index()
            shares = []
            for label, members in sorted(truth.items()):
                members = {alias[file] for file in members}
                shares.append(np.mean([share_found(annotator, f"{label} {seed}", members, seed) for seed in range(2)]))
                print(f"  {label:24} {shares[-1]:.3f}", flush=True)
    return float(np.mean(shares))


if __name__ == "__main__":
    given = Path(sys.argv[1])
    data, cases = given / "folders", [[given, *sys.argv[2:3]]]
    if (data / "eurosat").is_dir():
        cases = [[data / "eurosat"], [data / "blood_cells"], [data / "photos", data / "photos.csv"]]
    print_table(["Folder", "Share found"], [(case[0].name, score(*case)) for case in cases])
