"""Pages of a rare label while a large new folder is indexed: python rare_label.py DATA_FOLDER [--plain]

The folder has 50,000 links to the blood cells, of which 1% are basophils, so images occur several times. A simulated
person gives one example, and marks a page of 20 every 10 seconds. Time is CPU time over the number of cores. With
--plain, images are indexed in their usual order.
"""

import os
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from measuring import print_table

from napari_flock import Annotator
from napari_flock.annotation.index import scout
from napari_flock.errors import Cancelled
from napari_flock.execution import core_count

COUNT, PAGE, SECONDS = 50_000, 20, 90


def link(source, rare, folder):
    kinds = [[], []]
    for file in sorted(source.glob("*/*")):
        kinds[file.parent.name == rare].append(file)
    for number in range(COUNT):
        is_rare = number < COUNT // 100
        file = kinds[int(is_rare)][number % len(kinds[int(is_rare)])]
        os.link(file, folder / f"{'rare' if is_rare else 'usual'}{number}{file.suffix}")


def search(annotator):
    start, cancel = time.process_time(), threading.Event()

    def index():
        with suppress(Cancelled):
            annotator.index(cancel=cancel)

    annotator.mark("rare", yes=annotator.paths[:1])
    (thread := threading.Thread(target=index)).start()
    for second in range(10, SECONDS + 1, 10):
        while (time.process_time() - start) / core_count() < second and thread.is_alive():
            time.sleep(0.1)
        page = annotator.suggest("rare", PAGE, wait=False)
        yes = [path for path in page if path.startswith("rare")]
        annotator.mark("rare", yes=yes, no=set(page) - set(yes))
        annotator.suggest("rare", PAGE, wait=False)  # The panel asks at once.
        yield second, len(yes), f"{annotator.n_indexed:,}"
    cancel.set()
    thread.join()


if __name__ == "__main__":
    if "--plain" in sys.argv:
        scout.LEAST_WAITING = 2 * COUNT
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "links")).mkdir()
        cells = Path(sys.argv[1], "folders", "blood_cells")
        link(shutil.copytree(cells, Path(scratch, "copies"), copy_function=shutil.copyfile), "basophil", folder)
        with Annotator(folder) as opened:
            print_table(["Seconds", f"Hits among {PAGE}", "Indexed"], search(opened))
