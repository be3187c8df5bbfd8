"""Cutting images into a folder of tiles or objects, and bringing the labels given there back onto them."""

from napari_flock.workflows.crops.cutting import crop_objects, cut_tiles
from napari_flock.workflows.crops.lists import CropList, check_cut, is_of_batch
from napari_flock.workflows.crops.plates import cut_batch, return_to_batch
from napari_flock.workflows.crops.returning import CropLabels, labels_from_crops, map_of_crops

__all__ = [
    "CropLabels",
    "CropList",
    "check_cut",
    "crop_objects",
    "cut_batch",
    "cut_tiles",
    "is_of_batch",
    "labels_from_crops",
    "map_of_crops",
    "return_to_batch",
]
