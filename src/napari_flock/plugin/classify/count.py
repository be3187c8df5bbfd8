"""The stage in which the number of classes is judged and overruled."""

from __future__ import annotations

import math
from dataclasses import asdict

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLabel, QSlider, QTabWidget, QWidget

from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.plots import ScorePlot, SignaturePlot
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.worker import Worker, plain_label, plain_tooltip

_PLOT_HEIGHT = 128  # The least at which an axis has three readable ticks.


class CountPage(QWidget):
    """The verdict, the plots, the slider of the count, and what is left out.

    Attributes
    ----------
    refit_asked : Signal(dict)
        The classes of the same pixels should be found anew, with these settings.
    correcting_asked : Signal()
    """

    refit_asked = Signal(object)
    correcting_asked = Signal()

    def __init__(self, editor: Editor, worker: Worker) -> None:
        super().__init__()
        self.editor, self._worker = editor, worker
        self._counts: list[int] = []
        self.verdict = plain_label()
        self.redrawer = Worker(self)
        self.redrawer.failed.connect(worker.failed)
        self.rival_button = button("", "Two counts are close. Go to the other, without a new search.", self._show_rival)
        self._rival: int | None = None
        self.score_plot, self.signature_plot = ScorePlot(), SignaturePlot()
        self.plots = QTabWidget()
        self.plots.addTab(self.score_plot, "Score by count")
        self.plots.addTab(self.signature_plot, "Signatures")
        self.plots.setFixedHeight(_PLOT_HEIGHT)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setTracking(False)  # A drag is one change of count, and so one step to undo.
        self.slider.setPageStep(1)
        self.slider.setToolTip(plain_tooltip("Go to another number of classes, without a new search."))
        self.count = QLabel()
        self.count.setMinimumWidth(self.fontMetrics().horizontalAdvance("00 classes "))
        self.left_out = plain_label()
        self.background_button = button(
            "", "Whether the flat surround of the specimen or scene is classified.", self._toggle_background
        )
        self.correct_button = button(
            "Not the classes you mean? Paint a few strokes", "Teach them by examples.", self.correcting_asked.emit
        )
        self._count_row = row(self.count, self.slider, stretch=self.slider)
        column(
            row(self.verdict, self.rival_button, stretch=self.verdict),
            self.plots,
            self._count_row,
            row(self.left_out, self.background_button, stretch=self.left_out),
            self.correct_button,
            inside=self,
        )

        editor.changed.connect(self._refresh)
        editor.picked_changed.connect(self._draw_signatures)
        worker.busy_changed.connect(self._enable)
        self.plots.currentChanged.connect(self._draw_signatures)
        self.slider.sliderMoved.connect(self._show_count)
        self.slider.valueChanged.connect(self._on_slid)
        self.score_plot.count_clicked.connect(self.set_count)

    def showEvent(self, event: QShowEvent) -> None:
        """Draw the plot, which has not followed the strokes while it was hidden."""
        self._draw_signatures()
        super().showEvent(event)

    def set_count(self, count: int) -> None:
        """Go to ``count`` classes."""
        session = self.editor.session
        if session is not None and count != session.classes.model.n_clusters:
            self.editor.relabel("change of count", lambda model: model.with_count(count))
        elif self.editor.is_relabelling:
            self._worker.cancel()  # The slider has come back before the last count was ready.

    def _toggle_background(self) -> None:
        if (session := self.editor.session) is None:
            return
        rule = "keep" if session.result.background_left_out else "exclude"
        if session.is_applied or session.work.model.is_taught:
            self.editor.relabel("change of background", lambda model: model.with_settings(background=rule))
        else:
            self.refit_asked.emit({**asdict(session.classes.model.settings), "background": rule})

    def _on_slid(self, place: int) -> None:
        self._show_count(place)
        self.set_count(self._counts[place])

    def _show_count(self, place: int) -> None:
        self.count.setText(_classes(self._counts[place]))

    def _refresh(self) -> None:
        if (session := self.editor.session) is None:
            return
        model, result = session.classes.model, session.result
        self._show_verdict()
        self._counts = [] if model.is_taught else sorted(model.scores)
        self._count_row.setVisible(not model.is_taught)
        self.correct_button.setVisible(not model.is_taught)
        self.plots.setTabVisible(0, not model.is_taught)
        if not model.is_taught:
            self.score_plot.show_scores(model.scores, model.chosen_count, model.n_clusters)
        self.slider.blockSignals(True)
        self.slider.setRange(0, max(len(self._counts) - 1, 0))
        self.slider.setValue(sum(count < model.n_clusters for count in self._counts))
        self.slider.blockSignals(False)
        self.count.setText(_classes(model.n_clusters))
        self.left_out.setText(_left_out(session))
        self.background_button.setVisible(result.has_zeros)
        self.background_button.setText("Include surround" if result.background_left_out else "Leave out surround")
        self.plots.setTabText(1, "Signatures" if session.view.histogram is None else "Histogram")
        self._draw_signatures()
        self._enable()

    def _show_verdict(self) -> None:
        """Say how the count was chosen. The labels do not wait for the redraws, which take longer than they did."""
        if (session := self.editor.session) is None:
            return
        model = session.classes.model
        choice, self._rival = model.choice, None
        if problem := session.view.fit_problem:
            self.verdict.setText(f"Poor fit. {problem}")
        elif model.is_taught:
            self.verdict.setText(model.verdict)
        elif choice.is_clear and not choice.redraws.are_made:
            self.verdict.setText(f"{_classes(choice.count)} score best. Redrawing the sample, to see how firmly…")
            self.redrawer.start(lambda *_: choice.redraws.counts, lambda _: self._show_verdict())
        else:
            self.verdict.setText(model.verdict)
            if choice.is_clear and choice.redraws.counts and choice.rival is not None:
                self._rival = choice.count if model.count == choice.rival else choice.rival
        self.rival_button.setText(f"Show {self._rival}")
        self.rival_button.setVisible(self._rival is not None)

    def _show_rival(self) -> None:
        if self._rival is not None:
            self.set_count(self._rival)

    def _draw_signatures(self) -> None:
        session = self.editor.session
        if session is not None and self.plots.currentWidget() is self.signature_plot and not self.isHidden():
            self.signature_plot.show_classes(self.editor.table, session.view.histogram, self.editor.picked)

    def _enable(self) -> None:
        is_free = not self._worker.busy
        self.background_button.setEnabled(is_free)
        # One count may overtake another, but must not cut short a save or a run.
        can_slide = len(self._counts) > 1 and (is_free or self.editor.is_relabelling)
        self.slider.setEnabled(can_slide)
        self.score_plot.setEnabled(can_slide)
        self.rival_button.setEnabled(can_slide)


def _classes(count: int) -> str:
    return "1 class" if count == 1 else f"{count} classes"


def _left_out(session: LayerSession) -> str:
    counted = session.table["pixels"].sum() / math.prod(session.source.record.shape)
    share = session.result.left_out if session.is_estimate else 1 - counted
    if share <= 0:
        return "No pixel is left out."
    amount = "Under 0.1%" if share < 0.001 else "Over 99.9%" if share > 0.999 else f"{share:.1%}"
    return f"{amount} left out; shares are of the rest."
