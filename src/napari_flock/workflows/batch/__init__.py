"""Many images into one folder."""

from napari_flock.workflows.batch.fitting import fit_inputs
from napari_flock.workflows.batch.run import run_batch

__all__ = ["fit_inputs", "run_batch"]
