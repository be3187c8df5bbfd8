"""Classify pixels and annotate folders of images, in napari, in Python or on the command line.

Names are imported on first use, so that importing the package loads no numba, scikit-learn or Qt.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_flock.version import __version__ as __version__

if TYPE_CHECKING:
    from napari_flock.analysis.accuracy import assess as assess
    from napari_flock.analysis.changes import change as change
    from napari_flock.analysis.objects.finding import find_objects as find_objects
    from napari_flock.analysis.polygons import write_polygons as write_polygons
    from napari_flock.annotation.annotator import Annotator as Annotator
    from napari_flock.clustering.dcpso import DCPSO as DCPSO
    from napari_flock.clustering.fixed_count import FixedCountPSO as FixedCountPSO
    from napari_flock.errors import Cancelled as Cancelled
    from napari_flock.errors import FlockError as FlockError
    from napari_flock.io.image.record import ImageRecord as ImageRecord
    from napari_flock.io.labels.label_reading import is_label_file as is_label_file
    from napari_flock.io.labels.label_reading import read_labels as read_labels
    from napari_flock.io.maps import write_map as write_map
    from napari_flock.io.masks.mask_reading import read_mask as read_mask
    from napari_flock.io.reading import read_image as read_image
    from napari_flock.io.writing import write_labels as write_labels
    from napari_flock.pixels.classification import Classification as Classification
    from napari_flock.pixels.classification import PixelModel as PixelModel
    from napari_flock.pixels.classification import classify as classify
    from napari_flock.pixels.editing.session import Session as Session
    from napari_flock.pixels.settings import Settings as Settings
    from napari_flock.pixels.synthetic import label_accuracy as label_accuracy
    from napari_flock.pixels.synthetic import synthetic_image as synthetic_image
    from napari_flock.ranking.classifier import HierarchicalClassifier as HierarchicalClassifier
    from napari_flock.workflows.batch.correcting import update_batch as update_batch
    from napari_flock.workflows.batch.run import run_batch as run_batch
    from napari_flock.workflows.crops import crop_objects as crop_objects
    from napari_flock.workflows.crops import cut_batch as cut_batch
    from napari_flock.workflows.crops import cut_tiles as cut_tiles
    from napari_flock.workflows.crops import labels_from_crops as labels_from_crops
    from napari_flock.workflows.crops import map_of_crops as map_of_crops
    from napari_flock.workflows.crops import return_to_batch as return_to_batch
    from napari_flock.workflows.inputs.finding import find_inputs as find_inputs
    from napari_flock.workflows.work.work_file import open_work as open_work
    from napari_flock.workflows.work.work_file import save_work as save_work

_MODULES = {
    "Annotator": "annotation.annotator",
    "Cancelled": "errors",
    "Classification": "pixels.classification",
    "DCPSO": "clustering.dcpso",
    "FixedCountPSO": "clustering.fixed_count",
    "FlockError": "errors",
    "HierarchicalClassifier": "ranking.classifier",
    "ImageRecord": "io.image.record",
    "PixelModel": "pixels.classification",
    "Session": "pixels.editing.session",
    "Settings": "pixels.settings",
    "assess": "analysis.accuracy",
    "change": "analysis.changes",
    "classify": "pixels.classification",
    "crop_objects": "workflows.crops",
    "cut_batch": "workflows.crops",
    "cut_tiles": "workflows.crops",
    "find_inputs": "workflows.inputs.finding",
    "is_label_file": "io.labels.label_reading",
    "find_objects": "analysis.objects.finding",
    "label_accuracy": "pixels.synthetic",
    "labels_from_crops": "workflows.crops",
    "map_of_crops": "workflows.crops",
    "open_work": "workflows.work.work_file",
    "read_image": "io.reading",
    "read_labels": "io.labels.label_reading",
    "read_mask": "io.masks.mask_reading",
    "return_to_batch": "workflows.crops",
    "run_batch": "workflows.batch.run",
    "save_work": "workflows.work.work_file",
    "synthetic_image": "pixels.synthetic",
    "update_batch": "workflows.batch.correcting",
    "write_labels": "io.writing",
    "write_map": "io.maps",
    "write_polygons": "analysis.polygons",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
