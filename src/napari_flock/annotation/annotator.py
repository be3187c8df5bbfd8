"""`Annotator`: a folder of images, its labels and their model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_flock.annotation.exchange.exporter import Exporter
from napari_flock.annotation.exchange.importer import Importer
from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.forwarding import Attribute, method
from napari_flock.annotation.index.index import Index, check_features
from napari_flock.annotation.index.thumbnails import Thumbnails
from napari_flock.annotation.project.classing import Classing
from napari_flock.annotation.project.label_editing import LabelEditor
from napari_flock.annotation.project.labelling import Labelling
from napari_flock.annotation.project.project import PathLike, Project
from napari_flock.annotation.sorter import Sorter
from napari_flock.annotation.suggester import Suggester


@dataclass(frozen=True)
class AnnotatorParts:
    """What an `Annotator` is made of. Each part uses only those before it."""

    project: Project
    labelling: Labelling
    editor: LabelEditor
    index: Index
    suggester: Suggester
    classing: Classing
    sorter: Sorter
    exporter: Exporter
    importer: Importer


class Annotator:
    """Labels for a folder of images, found page by page.

    Paths are strings relative to the folder, with forward slashes. Every change is one action: it is on disk when
    its method returns, and `undo` takes it back. Several threads, windows and computers may work on one project.

    Parameters
    ----------
    folder : path
        The images, in any subfolders.
    project : path, optional
        A folder for the marks and caches. By default it is ``.napari-flock`` inside ``folder``, or a place among
        the user's data if that cannot be written.
    features : {"deep", "classic", "words"} or path, optional
        How images are compared, or a CSV, Parquet or NPZ table with a row for each. By default what the project
        was last indexed with, and "deep" for a new one.
    weights : path, optional
        A folder that holds DINOv2's ``model.safetensors``, in place of downloading it.
    join_channels : bool or str, optional
        Count files that differ only in their channel (``_ch1``, ``_ch2``) as one image, which goes by the path of
        the first. A pattern such as ``*_{channel}.tif`` says where a name has it. The project remembers it.
    scoring : {"kernel", "published"}, default "kernel"
        See `HierarchicalClassifier`.

    Attributes
    ----------
    parts : AnnotatorParts
        The objects that do the work. Each method here is that of one part, and is documented there.
    """

    def __init__(
        self,
        folder: PathLike,
        project: PathLike | None = None,
        features: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        join_channels: bool | str | None = None,
        scoring: str = "kernel",
    ) -> None:
        check_features(features)  # Before a project is made for nothing.
        opened = Project(folder, project=project, join_channels=join_channels)
        labelling, index = Labelling(opened), Index(opened, features=features, weights=weights)
        editor, suggester = LabelEditor(labelling), Suggester(labelling, index, scoring=scoring)
        sorter = Sorter(classing := Classing(editor), suggester.bases)
        exporter, importer = Exporter(suggester, sorter), Importer(labelling, index)
        self.parts = AnnotatorParts(opened, labelling, editor, index, suggester, classing, sorter, exporter, importer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The folder and its history
    folder = Attribute[Path]("project.folder")
    project = Attribute[Path]("project.location")
    join_channels = Attribute[bool | str]("project.join_channels")
    paths = Attribute[list[str]]("project.paths")
    problems = Attribute[dict[str, str]]("project.problems")
    catalogue = Attribute[Catalogue]("project.catalogue")
    scan = method("project", Project.scan)
    numbers = method("project", Project.numbers)
    undo = method("project", Project.undo)
    redo = method("project", Project.redo)
    next_undo = method("project", Project.next_undo)
    next_redo = method("project", Project.next_redo)
    last_label = method("project", Project.last_label)
    setting = method("project", Project.setting)
    save_setting = method("project", Project.save_setting)
    other_projects = method("project", Project.other_projects)
    copy_marks = method("project", Project.copy_marks)
    close = method("project", Project.close)

    # Labels, marks and predictions
    labels = Attribute[list[str]]("labelling.labels")
    add_label = method("editor", LabelEditor.add_label)
    rename_label = method("editor", LabelEditor.rename_label)
    remove_label = method("editor", LabelEditor.remove_label)
    merge_labels = method("editor", LabelEditor.merge_labels)
    set_exclusive = method("editor", LabelEditor.set_exclusive)
    rivals = method("labelling", Labelling.rivals)
    check_known = method("labelling", Labelling.check_known)
    mark = method("labelling", Labelling.mark)
    submit = method("labelling", Labelling.submit)
    marks = method("labelling", Labelling.marks)
    predictions = method("labelling", Labelling.predictions)
    clear_predictions = method("labelling", Labelling.clear_predictions)
    statuses = method("labelling", Labelling.statuses)
    predicted_scores = method("labelling", Labelling.predicted_scores)
    tally = method("labelling", Labelling.tally)
    is_applied = method("labelling", Labelling.is_applied)
    has_examples = method("labelling", Labelling.has_examples)
    hits = method("labelling", Labelling.hits)
    flagged = method("labelling", Labelling.flagged)
    browse = method("labelling", Labelling.browse)

    # Writing an action by hand
    reading = method("project", Project.reading)
    acting = method("project", Project.acting)
    entries = method("project", Project.entries)
    ensure_label = method("labelling", Labelling.ensure_label)
    add_marks = method("labelling", Labelling.add_marks)

    # Features
    features = Attribute[str]("index.features")
    weights = Attribute[PathLike | None]("index.weights")
    n_indexed = Attribute[int]("index.n_indexed")
    is_indexed = Attribute[bool]("index.is_indexed")
    looks_split = Attribute[bool]("index.looks_split")
    unused_columns = Attribute[dict[str, str]]("index.unused_columns")
    thumbnails = Attribute[Thumbnails]("index.thumbnails")
    index = method("index", Index.update)
    notes = method("index", Index.notes)

    # The model
    scoring = Attribute[str]("suggester.scoring")
    suggest = method("suggester", Suggester.suggest)
    groups = method("suggester", Suggester.groups)
    accept_group = method("suggester", Suggester.accept_group)
    doubted = method("suggester", Suggester.doubted)
    scores = method("suggester", Suggester.scores)
    audit = method("suggester", Suggester.audit)
    predict = method("suggester", Suggester.predict)

    # Sorting into classes
    classes = Attribute[list[str]]("classing.classes")
    classes_with = method("classing", Classing.classes_with)
    add_classes = method("classing", Classing.add_classes)
    assign = method("classing", Classing.assign)
    class_of_each = method("classing", Classing.class_of_each)
    start_from_groups = method("sorter", Sorter.start_from_groups)
    propose = method("sorter", Sorter.propose)
    estimate_mistakes = method("sorter", Sorter.estimate_mistakes)
    predicted_classes = method("sorter", Sorter.predicted_classes)
    predict_classes = method("sorter", Sorter.predict_classes)
    apply_classes = method("sorter", Sorter.apply_classes)

    # Out and in
    table = method("exporter", Exporter.table)
    counts = method("exporter", Exporter.counts)
    export_csv = method("exporter", Exporter.export_csv)
    export_counts = method("exporter", Exporter.export_counts)
    export_folders = method("exporter", Exporter.export_folders)
    save_label = method("exporter", Exporter.save_label)
    save_classes = method("exporter", Exporter.save_classes)
    export_training_set = method("exporter", Exporter.export_training_set)
    import_csv = method("importer", Importer.import_csv)
    import_subfolders = method("importer", Importer.import_subfolders)
    import_project = method("importer", Importer.import_project)
    apply_label = method("importer", Importer.apply_label)
