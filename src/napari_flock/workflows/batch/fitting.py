"""One set of classes for all the images of a run."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.inputs.finding import Input


def fit_inputs(
    inputs: Sequence[Input],
    settings: Settings | None = None,
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> tuple[PixelModel, dict[str, str]]:
    """Choose one set of classes on pixels pooled from all the inputs. Nothing is written.

    Returns
    -------
    model : PixelModel
    failures : dict
        The message for each input that took no part, by its name.
    """
    job = Job(progress, cancel, scheduler)
    model, failures = _fit(inputs, settings or Settings(), job)
    if len(failures) > len(inputs) / 2:
        # The first image sets the channels that the others must have, and it may be the odd one out.
        with suppress(InputError):
            other = _fit([each for each in inputs if each.name in failures], settings or Settings(), job.part(1, 1))
            used = [each.name for each in inputs if each.name not in failures]
            if len(failures) - len(other[1]) > len(used):
                return other[0], other[1] | dict.fromkeys(used, "Its channels or axes are not those of the others.")
    return model, failures


def _fit(inputs: Sequence[Input], settings: Settings, job: Job) -> tuple[PixelModel, dict[str, str]]:
    failures: dict[str, str] = {}

    def passed_over(index: int, error: Exception) -> None:
        failures[inputs[index].name] = str(error)

    try:
        model = PixelModel.fit(_Opened(tuple(inputs)), on_error=passed_over, **job.keywords(), **asdict(settings))
    except InputError as error:
        if not failures or len(failures) < len(inputs):
            raise
        name, message = next(iter(failures.items()))
        lead = f"None of the {len(inputs)} images can be used. {name}: " if len(inputs) > 1 else ""
        raise InputError(lead + message) from error
    return model, failures


@dataclass(frozen=True)
class _Opened(Sequence[ImageRecord]):
    """The inputs' records, each read when it is asked for."""

    inputs: tuple[Input, ...]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: Any) -> Any:
        return self.inputs[index].open()
