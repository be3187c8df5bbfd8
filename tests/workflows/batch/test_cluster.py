import os

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from napari_flock import assess, find_objects, run_batch
from napari_flock.cli.main import main
from napari_flock.execution import Job
from napari_flock.io import reading
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.inputs.finding import find_inputs
from napari_flock.workflows.single import label_image
from tests.benchmarks.generated import write_cohort, write_scene


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def kill_a_worker(client, marker, after):
    """Make the first worker that finishes more than ``after`` tasks die before it hands over the result."""

    class Killer(WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished > after and not marker.exists():
                marker.touch()
                os._exit(9)

    client.register_plugin(Killer(), name="killer")


def test_blocks_survive_a_killed_worker(client, tmp_path, monkeypatch):
    write_scene(tmp_path / "june", 1600, bands=("B04", "B08", "B11"))
    monkeypatch.setattr(reading, "EAGER_BYTES", 0)
    (scene,) = find_inputs(tmp_path / "june", exclude=tmp_path / "june/*_cloud.tif")
    result, _ = label_image(scene.open(), tmp_path / "here.tif", Settings(), Job())
    result.model.save(tmp_path / "model.json")
    kill_a_worker(client, tmp_path / "killed", after=11)
    arguments = [
        "apply",
        tmp_path / "model.json",
        tmp_path / "june",
        "--exclude",
        scene.masks[0].source,
        "-o",
        tmp_path / "there.tif",
    ]
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments), "--scheduler", client.scheduler.address])
    assert (tmp_path / "killed").exists()
    assert (tmp_path / "there.tif").read_bytes() == (tmp_path / "here.tif").read_bytes()


def test_files_survive_a_killed_worker_of_the_active_client(client, tmp_path):
    write_cohort(tmp_path / "data", 4)
    inputs = find_inputs(tmp_path / "data/*_T1w.nii.gz", mask=tmp_path / "data/*_mask.nii.gz")
    run_batch(inputs, tmp_path / "here")

    def progress(share, step):
        if step == "Labelling images" and not armed:
            armed.append(kill_a_worker(client, tmp_path / "killed", after=0))

    armed = []
    with client.as_current():
        report = run_batch(inputs, tmp_path / "there", progress=progress)
    assert (tmp_path / "killed").exists()
    assert not report.failures
    here, there = (
        {path.name: path.read_bytes() for path in (tmp_path / name).glob("[!.]*")} for name in ("here", "there")
    )
    assert here == there


def test_objects_and_scores_are_the_same_on_a_cluster(client, save):
    y, x = np.indices((40, 1700))
    cells = np.hypot(y - 20, x % 17 - 8) < 7
    for name in "ab":
        save(f"plate/{name}.tif", (20 + 99 * cells + np.random.default_rng(0).normal(0, 2, y.shape)).astype(np.uint8))
    report = run_batch(find_inputs("plate"), "out", settings=Settings(n_clusters=2), objects=2, scheduler=client)
    assert report.counts["objects"].tolist() == [100, 100]
    assert len(find_objects("out/a_classes.tif", 2, scheduler=client)) == 100
    assert assess("out/a_classes.tif", 1 + cells, scheduler=client).overall == 1
