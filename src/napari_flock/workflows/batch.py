"""Many images into one folder: labels, the model, a table of class sizes and sheets of overlays."""

import errno
import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_flock import __version__
from napari_flock.errors import Cancelled, FlockError, InputError, StorageError
from napari_flock.execution import Job, Progress, connected
from napari_flock.io import formats
from napari_flock.io.atomic import replacing
from napari_flock.io.record import ImageRecord
from napari_flock.pixels.model import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows import class_tables, overlays
from napari_flock.workflows.inputs import Input
from napari_flock.workflows.ledger import Ledger, digest, stamp
from napari_flock.workflows.report import MODEL, BatchReport, summarise
from napari_flock.workflows.single import label_image

# Up to this size whole inputs run side by side; larger ones take turns, and their blocks are spread.
_MOST_BYTES_SIDE_BY_SIDE = 64 << 20
_NOTHING_CAN_BE_WRITTEN = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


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


def run_batch(
    inputs: Sequence[Input],
    folder: formats.StrPath,
    *,
    model: PixelModel | None = None,
    settings: Settings | None = None,
    shared: bool = True,
    suffix: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> BatchReport:
    """Label every input into ``folder``, going on past those that fail.

    Called again, it keeps what is finished and does the rest.

    Parameters
    ----------
    inputs : list of Input
        From `find_inputs`.
    folder : path
        Made if need be.
    model : PixelModel, optional
        The model to apply. Without one, classes are found with ``settings``.
    settings : Settings, optional
    shared : bool, default True
        Whether one model is fitted to all the inputs, so that a class means the same in each.
    suffix : str, optional
        The format of the labels, such as ``".ome.tif"``. By default it follows each input's.
    overwrite : bool, default False
        Whether files from other inputs, models or programs may be replaced. An input never is.
    progress, cancel, scheduler
        As for `classify`.

    Returns
    -------
    BatchReport
    """
    settings, ledger = settings or Settings(), Ledger(Path(folder).absolute())
    outputs = _output_names(inputs, suffix, ledger.folder)
    sources = {each.name: _fingerprint(each) for each in inputs}
    if model is None and shared:
        model = _earlier_model(ledger, settings, sources, overwrite)
    if not overwrite:
        _refuse_conflicts(ledger, outputs, sources, _key(model or settings) if model or not shared else None)
    fresh = not ledger.folder.exists()
    ledger.create()

    report = BatchReport(Path(folder))
    try:
        with connected(scheduler) as client:
            job = Job(progress, cancel, client)
            if model is None and shared:
                model, report.failures = fit_inputs(inputs, settings, **job.part(0, 0.35).keywords())
                used = {name: source for name, source in sources.items() if name not in report.failures}
                with ledger.writing(MODEL, {"rule": _key(model), "settings": _key(settings), "sources": used}) as path:
                    model.save(path)
                job = job.part(0.35, 1)
            report.model, key = model, _key(model or settings)
            tasks = []
            for each in inputs:
                wanted = {"rule": key, "source": sources[each.name]}
                if wanted.items() <= (ledger.facts(outputs[each.name]) or {}).items():
                    report.resumed.append(report.folder / outputs[each.name])
                elif each.name not in report.failures:
                    tasks.append(_Task(each, outputs[each.name], wanted))
            for task, failure in _run(tasks, ledger, model or settings, job.part(0, 0.97)):
                if failure is None:
                    report.written.append(report.folder / task.output)
                else:
                    report.failures[task.image.name] = failure
            job.report(0.97, "Writing tables")
            summarise(report, ledger, key)
            ledger.sweep([*outputs.values(), MODEL, *(path.name for path in report.summaries)])
            job.report(1.0, "Writing tables")
    finally:
        ledger.remove_if_empty(with_folder=fresh)
    report.failures = {each.name: report.failures[each.name] for each in inputs if each.name in report.failures}
    return report


def _output_names(inputs: Sequence[Input], suffix: str | None, folder: Path) -> dict[str, str]:
    if not inputs:
        raise InputError("There is no image to classify.")
    if suffix is not None:
        suffix = formats.checked_label_suffix(f"labels.{suffix.lstrip('.')}")
    if (twice := Counter(formats.folded(each.name) for each in inputs).most_common(1)[0])[1] > 1:
        raise InputError(f"Two inputs are called {twice[0]}, and would share an output. Give each its own name.")
    read = {path.resolve() for each in inputs for path in each.paths}
    outputs = {}
    for each in inputs:
        ending = suffix or formats.label_suffix(each.files[0])
        name = outputs[each.name] = f"{each.name}_{'dseg' if ending in formats.NIFTI else 'classes'}{ending}"
        if Path(name).name != name:
            raise InputError(f"The input name {each.name!r} is a path; it must be a plain name.")
        if (folder / name).resolve() in read:
            raise InputError(f"{folder / name} is an input, and would be replaced by labels. Choose another folder.")
    return outputs


def _fingerprint(image: Input) -> str:
    """Return a text that changes with an input's files and how they are read, but not with their folder."""
    how = {name: value for name, value in asdict(image).items() if name not in ("files", "mask", "exclude")}
    return digest([how, image.mask is None, [(path.name, stamp(path)) for path in image.paths]])


def _key(rule: PixelModel | Settings) -> str:
    return digest([__version__, asdict(rule) if isinstance(rule, Settings) else rule.to_json()])


def _earlier_model(ledger: Ledger, settings: Settings, sources: dict[str, str], overwrite: bool) -> PixelModel | None:
    """Return the model that an earlier run fitted here, if it is this run's too.

    Inputs that were added or mended since then get the same classes, unless everything may be overwritten.
    """
    facts = ledger.facts(MODEL) or {}
    used = facts.get("sources", {})
    if facts.get("settings") == _key(settings) and (used == sources if overwrite else used.items() <= sources.items()):
        return PixelModel.load(ledger.folder / MODEL)
    return None


def _refuse_conflicts(ledger: Ledger, outputs: dict[str, str], sources: dict[str, str], key: str | None) -> None:
    """Refuse before any work if a file would be replaced that is not this run's own. ``key`` is None before a fit."""
    sheets = [path.name for path in ledger.folder.glob("overlays*.png")]
    taken = [output for name, output in outputs.items() if not ledger.may_write(output, rule=key, source=sources[name])]
    summaries = (MODEL, class_tables.LOOKUP, class_tables.VOLUMES, class_tables.AREAS, *sheets)
    taken += [name for name in summaries if not ledger.may_write(name, rule=key)]
    if taken:
        more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
        raise InputError(
            f"{ledger.folder} already has {', '.join(taken[:3])}{more}, edited or made from other images, settings or "
            "classes. Choose another folder, or ask to overwrite them (--overwrite)."
        )


@dataclass(frozen=True)
class _Task:
    image: Input
    output: str
    facts: dict[str, Any]


def _run(
    tasks: list[_Task], ledger: Ledger, rule: PixelModel | Settings, job: Job
) -> Iterator[tuple[_Task, str | None]]:
    """Yield each task with the message of its failure, or with None."""
    small = [task for task in tasks if _bytes(task.image) <= _MOST_BYTES_SIDE_BY_SIDE] if len(tasks) > 1 else []
    share = len(small) / max(len(tasks), 1)
    if small:
        # An event cannot travel to a cluster, whose tasks are cancelled instead.
        inner = Job(cancel=job.cancel if job.scheduler == "threads" else None, scheduler="threads")
        failures = job.part(0, share).map(partial(_attempt, ledger, rule, inner), small, "Labelling images")
        yield from zip(small, failures, strict=True)
    done = {task.output for task in small}
    for position, task in enumerate((task for task in tasks if task.output not in done), len(small)):
        yield task, _attempt(ledger, rule, job.part(position / len(tasks), (position + 1) / len(tasks)), task)


def _bytes(image: Input) -> float:
    try:
        return sum(math.inf if formats.is_zarr(file) else file.stat().st_size for file in image.files)
    except OSError:
        return 0


def _attempt(ledger: Ledger, rule: PixelModel | Settings, job: Job, task: _Task) -> str | None:
    try:
        _label(ledger, rule, job, task)
    except Cancelled:
        raise
    except FlockError as error:
        if isinstance(error, StorageError) and getattr(error.__cause__, "errno", None) in _NOTHING_CAN_BE_WRITTEN:
            raise StorageError(f"{error} What is finished is kept; run again to do the rest.") from error
        return str(error)
    except Exception as error:  # One odd file must not cost the rest of a night's run.
        return f"{type(error).__name__}: {error}"
    return None


def _label(ledger: Ledger, rule: PixelModel | Settings, job: Job, task: _Task) -> None:
    record, facts = task.image.open(), dict(task.facts)
    with ledger.writing(task.output, facts) as path:
        result, table = label_image(record, path, rule, job)
        picture = overlays.overlay(record, result.labels, result.model.colors, size=overlays.TILE_SIZE)
        with replacing(ledger.note(task.output, ".png")) as thumbnail:
            picture.save(thumbnail, compress_level=1)
        facts |= {
            "image": task.image.name,
            "table": class_tables.table_name(record),
            "rows": table.to_dict("records"),
            "misfit": float(result.misfit),
            "poor_fit": bool(result.poor_fit),
        }
