"""The former name of `class_tables`."""

from napari_flock.workflows.class_tables import table_name as table_name
from napari_flock.workflows.class_tables import tables_beside as tables_beside
from napari_flock.workflows.class_tables import write_tables_beside as write_tables_beside
