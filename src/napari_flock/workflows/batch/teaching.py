"""One taught model from the examples of some of a run's images."""

from collections.abc import Sequence
from dataclasses import asdict

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.labels.label_reading import LabelImage, read_labels
from napari_flock.io.labels.renumbering import renumbered
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.inputs.finding import Input


def teach_inputs(
    inputs: Sequence[Input], settings: Settings, field: str | None, job: Job
) -> tuple[PixelModel, list[str]]:
    """Return the model that the inputs' ``examples`` teach, and a sentence on each of them.

    A file that several inputs share, such as the polygons of a region, teaches on those that it lies on.
    """
    records, examples, notes, names = [], list[LabelImage](), list[str](), dict[int, str]()
    taught = [each for each in inputs if each.examples is not None]
    missed: InputError | None = None
    for at, image in enumerate(taught):
        assert image.examples is not None
        job.report(0.1 * at / len(taught), "Reading examples")
        record, is_shared = image.open(), sum(each.examples == image.examples for each in taught) > 1
        if is_shared and record.geometry.map is None:
            raise InputError(
                f"It is not clear which image {image.examples.name} belongs to. Start its name with the image's, "
                "or give a pattern with *."
            )
        try:
            labels = renumbered(read_labels(image.examples, record, field=field, names=names, lazy=True), names)
        except InputError as error:
            if not is_shared:
                raise
            missed = error
            continue
        names = labels.names | names
        records.append(record)
        examples.append(labels)
        notes += [f"{image.name} teaches by {image.examples.name}.", *labels.notes]
    if not records:
        raise missed or InputError("No image has examples.")
    model = PixelModel.fit(records, examples=examples, **job.part(0.1, 1).keywords(), **asdict(settings))
    return model, list(dict.fromkeys(notes))
