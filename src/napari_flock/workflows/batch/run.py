"""Many images into one folder: labels, the model, a table of class sizes and pages of overlays."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress, connected
from napari_flock.io import filenames
from napari_flock.io.sources import refuse_replacing, source_files
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.batch import summaries
from napari_flock.workflows.batch.deriving import Wishes, derive
from napari_flock.workflows.batch.fingerprints import Fingerprint, rule_key, settings_keys
from napari_flock.workflows.batch.fitting import fit_inputs
from napari_flock.workflows.batch.recounting import up_to_date
from napari_flock.workflows.batch.report import BatchReport
from napari_flock.workflows.batch.resuming import Plan, PlannedImage
from napari_flock.workflows.batch.tasks import LabellingTask, run_tasks
from napari_flock.workflows.batch.teaching import teach_inputs
from napari_flock.workflows.inputs.finding import Input, Inputs
from napari_flock.workflows.outputs.class_tables import MODEL
from napari_flock.workflows.outputs.extras import ObjectRule, checked_kinds
from napari_flock.workflows.outputs.own_files import is_own_output
from napari_flock.workflows.outputs.receipts import Receipt, Receipts


def run_batch(
    inputs: Sequence[Input],
    folder: filenames.StrPath,
    *,
    model: PixelModel | None = None,
    settings: Settings | None = None,
    shared: bool = True,
    field: str | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
    save_model: filenames.StrPath | None = None,
    objects: Any = None,
    by: str | None = None,
    also: Sequence[str] = (),
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> BatchReport:
    """Label every input into ``folder``, going on past those that fail.

    Called again, it keeps what is finished or was corrected by hand, and does the rest. The table counts the
    folder's label files as they are.

    Parameters
    ----------
    inputs : list of Input
        From `find_inputs`.
    folder : path
        Made if need be.
    model : PixelModel, optional
        The model to apply. Without one, the inputs' examples teach it, or else classes are found, with ``settings``.
    settings : Settings, optional
    shared : bool, default True
        Whether one model is fitted to all the inputs, so that a class means the same in each.
    field : str, optional
        The field that has the class, where the examples are shapes.
    suffix : str, optional
        The format of the labels, such as ``".ome.tif"``. By default it follows each input's.
    overwrite : bool, default False
        Whether files from other inputs, models or programs may be replaced. An input never is, and a corrected
        label file is set aside.
    save_model : path, optional
        Where to save the shared model, beside the folder's own ``model.json``.
    objects : int, str, list or ObjectRule, optional
        The class whose objects are found, measured and counted.
    by : str, optional
        A pattern of the images' paths, such as ``"{plate}/{well}_*"``, by whose fields the objects are counted too.
    also : list of str, optional
        Any of "confidence", "probabilities" and "polygons", to save for each image. The folder remembers these three
        arguments for as long as its classes stay the same.
    progress, cancel, scheduler
        As for `classify`.

    Returns
    -------
    BatchReport
    """
    if save_model is not None and model is None and not shared:
        raise InputError("With --separate there is no one model to save. Leave out --separate or --save-model.")
    teaches = model is None and any(each.examples is not None for each in inputs)
    if teaches and not shared:
        raise InputError("Examples teach one model for all the images. Leave out --separate or --examples.")
    settings, receipts, files_of = settings or Settings(), Receipts(Path(folder).absolute()), cache(source_files)
    entries = _entries(inputs, suffix, files_of)
    report = BatchReport(Path(folder), passed_over=inputs.passed_over if isinstance(inputs, Inputs) else {})
    wishes = Wishes(None if objects is None else ObjectRule.of(objects), by, tuple(checked_kinds(also)))
    own_model = (receipts.folder / MODEL).resolve()
    copy = Path(save_model) if save_model is not None and Path(save_model).resolve() != own_model else None
    with receipts.locked(), connected(scheduler) as client:
        job, plan = Job(progress, cancel, client), Plan(entries, receipts)
        _refuse_replacing(plan, copy, wishes, files_of)
        if teaches:
            model, report.teaching = teach_inputs(inputs, settings, field, job.part(0, 0.35))
            job = job.part(0.35, 1)
        elif model is None and shared:
            model = plan.earlier_model(settings, overwrite)
        key = rule_key(model or settings, receipts, plan.earlier) if model or not shared else None
        wishes = wishes.over(Wishes.remembered(plan.earlier, key))
        summaries.check(wishes, model, inputs)
        plan.find_finished(key, job.part(0, 0))
        plan.recount(overwrite, job.part(0, 0))
        if not overwrite:
            plan.refuse_conflicts(summaries.names(receipts.folder, wishes), key)
        if key is None:
            model, key = _fit(plan, settings, report, job.part(0, 0.35))
            job = job.part(0.35, 1)
            summaries.check(wishes, model, [])
        report.model = model
        try:
            share = 0.6 if wishes.kinds else 0.97
            _label(plan, model or settings, key, report, job.part(0, share))
            counted = _take_stock(plan, key, report, job.part(share, share))
            if counted:
                images = {entry.name: entry.source.image for entry in entries}
                report.failures |= derive(receipts, counted, wishes, model or settings, images, job.part(share, 0.97))
            job.report(0.97, "Writing tables")
        except BaseException:
            summaries.withdraw(receipts, plan.earlier)
            raise
        summaries.write(report, receipts, counted, key, wishes)
        receipts.sweep([*(entry.output for entry in entries), *summaries.names(receipts.folder, wishes)])
        if copy is not None and model is not None:
            model.save(copy)
        job.report(1.0, "Writing tables")
    failed = {entry.name: report.failures.pop(entry.name) for entry in entries if entry.name in report.failures}
    report.failures = failed | report.failures
    return report


def _entries(inputs: Sequence[Input], suffix: str | None, files_of: Callable[[Path], list[Path]]) -> list[PlannedImage]:
    if not inputs:
        raise InputError("There is no image to classify.")
    if suffix is not None:
        suffix = filenames.checked_label_suffix(f"labels.{suffix.lstrip('.')}")
    if (twice := Counter(filenames.folded(each.name) for each in inputs).most_common(1)[0])[1] > 1:
        raise InputError(f"Two inputs are called {twice[0]}, and would share an output. Give each its own name.")
    if path := next((each.name for each in inputs if Path(f"{each.name}_").name != f"{each.name}_"), None):
        raise InputError(f"The input name {path!r} is a path; it must be a plain name.")
    return [
        PlannedImage(Fingerprint(each, files_of), suffix or filenames.label_suffix(each.files[0])) for each in inputs
    ]


def _refuse_replacing(
    plan: Plan, model_copy: Path | None, wishes: Wishes, files_of: Callable[[Path], list[Path]]
) -> None:
    folder = plan.receipts.folder
    written = [folder / name for name in (*(entry.output for entry in plan.entries), *summaries.names(folder, wishes))]
    moved = [folder / each.name for entry in plan.entries for each in entry.earlier if each.name != entry.output]
    opened = [path for entry in plan.entries for path in entry.source.image.paths]
    opened += filter(None, (entry.source.image.examples for entry in plan.entries))
    extra = [] if model_copy is None else [model_copy]
    refuse_replacing([*written, *extra], opened, files_of=files_of)
    refuse_replacing(moved, opened, files_of=files_of)
    if model_copy is not None and Receipts(model_copy.parent).knows(model_copy.name) and model_copy.name != MODEL:
        raise InputError(f"{model_copy} is an output of a batch. Give the model another name.")


def _fit(plan: Plan, settings: Settings, report: BatchReport, job: Job) -> tuple[PixelModel, str]:
    """Fit the shared model, and keep it in the folder at once, for a run that is interrupted."""
    model, report.failures = fit_inputs([entry.source.image for entry in plan.entries], settings, **job.keywords())
    key = rule_key(model, plan.receipts, plan.earlier)
    used = {entry.name: entry.source.stamp for entry in plan.entries if entry.name not in report.failures}
    with plan.receipts.writing(MODEL, {"rule": key, "settings": settings_keys(settings)[0], "sources": used}) as path:
        model.save(path)
    plan.find_finished(key, job.part(1, 1))  # The fit may have come out as before.
    plan.recount(True, job.part(1, 1))
    return model, key


def _label(plan: Plan, rule: PixelModel | Settings, key: str, report: BatchReport, job: Job) -> None:
    plan.adopt_finished()
    report.resumed = [report.folder / entry.output for entry in plan.entries if entry.finished]
    tasks = [
        LabellingTask(entry.source, entry.output, key, plan.reason_to_keep(entry))
        for entry in plan.entries
        if entry.finished is None and entry.name not in report.failures
    ]
    for task, outcome in run_tasks(tasks, plan.receipts, rule, job):
        if outcome.set_aside and task.keep_old:
            report.set_aside[outcome.set_aside] = task.keep_old
        if outcome.failure is None:
            report.written.append(report.folder / task.output)
        else:
            report.failures[task.source.image.name] = outcome.failure


def _take_stock(plan: Plan, key: str, report: BatchReport, job: Job) -> list[Receipt]:
    """Return the receipts of the label files that the table counts, and set the other label files aside."""
    receipts = plan.receipts
    labels = [each for each in receipts.read().values() if each.is_labels]
    labelled = {path.name for path in (*report.written, *report.resumed)}
    outdated = plan.outdated(labels, key, labelled)
    if len(outdated) == len(labels):
        return []  # A run that achieved nothing leaves the folder as it was.
    in_use = {file.resolve() for entry in plan.entries for file in entry.source.image.paths} if outdated else set()
    counted = []
    for receipt in labels:
        if receipt.name not in outdated:
            try:
                counted.append(up_to_date(receipts, receipt, None, job))
            except InputError as error:
                report.failures[receipt.facts["image"]] = f"Its labels were edited, and cannot be counted: {error}"
        elif (receipts.folder / receipt.name).resolve() not in in_use:
            report.set_aside[receipts.set_aside(receipt.name)] = outdated[receipt.name]
    known = {*(receipt.name for receipt in counted), *summaries.names(receipts.folder, Wishes())}
    known |= {name for name, receipt in plan.earlier.items() if "made_from" in receipt.facts}
    others = (path for path in filenames.visible_children(report.folder) if path.name not in known)
    report.uncounted = [path for path in others if filenames.suffix(path) and is_own_output(path)]
    return counted
