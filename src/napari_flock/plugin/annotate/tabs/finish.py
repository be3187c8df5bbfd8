"""The tab that audits a label, and labels the rest of the folder by a threshold."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from magicgui.widgets import FloatSlider

from napari_flock.annotation.project.statuses import Status
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.tabs.tab import PageRequest, Tab
from napari_flock.plugin.qt.controls import button, row
from napari_flock.plugin.qt.worker import plain_label

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.annotation.results import AuditSample

# A few pages of work. Halving the intervals would take four times as many.
_AUDIT_SIZE = 100


class _Audit(NamedTuple):
    """An audit under way. Its answers are simply the marks, so undo needs no care."""

    sample: "AuditSample"
    label: str
    threshold: float
    is_cut_short: bool = False


class _Words(NamedTuple):
    summary: str
    estimate: str | None = None


class FinishTab(Tab):
    """Previews the images near a threshold, or shows an audit's sample page by page."""

    def __init__(self, session: FolderSession) -> None:
        super().__init__(session)
        self._audit: _Audit | None = None
        self.threshold = FloatSlider(value=0.5, min=0.0, max=1.0, step=0.01, tracking=False)
        self.threshold.tooltip = "Unmarked images that score above this are predicted yes, and the others no."
        self.summary, self.estimate = plain_label(), plain_label()
        self.predict_button = button(
            "Label the rest", "Predict yes or no for every unmarked image. Marks are never changed.", self.predict
        )
        self.audit_button = button(
            "Audit",
            f"Judge {_AUDIT_SIZE} random images without seeing their scores, to learn how right the predictions "
            "are and how many images are still unfound.",
            self.toggle_audit,
        )
        self.clear_button = button("Clear predictions", "Take away this label's predictions.", self.clear)
        caption = plain_label("Threshold")
        caption.setMinimumWidth(0)
        self.rows.addWidget(row(self.predict_button, self.audit_button, self.clear_button, stretch=self.predict_button))
        self.rows.addWidget(row(caption, self.threshold, stretch=self.threshold))
        self.rows.addWidget(self.summary)
        self.rows.addWidget(self.estimate)
        self.threshold.changed.connect(self._on_threshold_changed)
        self.reset()

    def reset(self) -> None:
        """Drop the audit and its estimate."""
        self._audit = None
        self.estimate.hide()

    def maker(self) -> Callable[[PageRequest], Page]:
        """Return the function that shows the audit's next page, or the images near the threshold."""
        if self._audit is not None and self._audit.label != self.session.label:
            self.reset()
        threshold, audit = self.threshold.value, self._audit

        def make(request: PageRequest) -> Page:
            annotator, estimate = request.annotator, None
            if audit is not None:
                paths = audit.sample.paths
                statuses = annotator.statuses(request.label)[annotator.numbers(paths)]
                answers = {p: s == Status.YES for p, s in zip(paths, statuses, strict=True) if s >= Status.NO}
                waiting = [path for path in paths if path not in answers and path not in request.skipped]
                if waiting and not audit.is_cut_short:
                    words = _Words(f"Audit: {len(waiting)} left. Tick all that fit, and submit each page.")
                    return request.page(waiting[: request.size], mode="audit", rest_is_no=True, detail=words)
                estimate = _in_words(audit.sample.estimate(answers), audit.threshold, len(answers)) if answers else ""
            if not annotator.is_indexed and not annotator.is_applied(request.label):
                return Page.empty("Finishing needs every image to be indexed. Go on marking until then.")
            if not annotator.has_examples(request.label):
                return Page.empty("Mark some images yes under Find first.")
            scores = annotator.scores(request.label, cancel=request.cancel)
            near, above = scores.near(threshold, request.size), scores.above(threshold)
            words = _Words(f"{above:,} of {len(scores.files):,} unmarked score above it. The nearest to it:", estimate)
            done, values = "Every image is marked for this label.", np.array(list(near.values()))
            return request.page(list(near), mode="threshold", scores=values, empty_text=done, detail=words)

        return make

    def shown(self, page: Page) -> None:
        """Offer what can be done with this page."""
        words, auditing = page.detail or _Words(""), page.mode == "audit"
        if not auditing:
            self._audit = None
        if words.estimate:
            self.estimate.setText(words.estimate)
            self.estimate.show()
        self.summary.setText(words.summary)
        self.audit_button.setText("End the audit" if auditing else "Audit")
        self.audit_button.setEnabled(len(page) > 0)
        self.predict_button.setEnabled(not auditing and len(page) > 0)
        self.threshold.enabled = not auditing

    def toggle_audit(self) -> None:
        """Draw a sample, or give the estimate from what has been judged so far."""
        if self._audit is not None:
            self._audit = self._audit._replace(is_cut_short=True)
            self.ask_again()
            return
        label, threshold = self.session.label, self.threshold.value

        def done(sample: "AuditSample") -> None:
            self._audit = _Audit(sample, label, threshold)
            self.session.skipped[label] -= set(sample.paths)  # Leaving out the hard ones would flatter the model.
            self.estimate.hide()
            self.ask_again()

        self.session.run(
            "Drawing a sample", lambda a, **job: a.audit(label, size=_AUDIT_SIZE, threshold=threshold, **job), done
        )

    def predict(self) -> None:
        """Label the unmarked images by the threshold."""
        label, threshold = self.session.label, self.threshold.value
        if self.session.ticks[label]:
            self.session.failed.emit("Submit your ticks first, so that they count.")
            return

        def work(annotator: "Annotator", **job: Any) -> str:
            text = f"{annotator.predict(label, threshold=threshold, **job):,} images are predicted yes."
            if annotator.rivals(label) and (left := annotator.tally(label).undecided):
                return f"{text} {left:,} fit none of the classes, and are undecided: use Label the rest under Sort."
            return f"{text} Get the results under Export."

        self.session.run("Labelling the rest", work, self.session.report)

    def clear(self) -> None:
        """Take the predictions away."""
        label = self.session.label
        self.session.write(lambda annotator: annotator.clear_predictions(label))

    def _on_threshold_changed(self) -> None:
        self.ask_again()


def _in_words(estimate: Any, threshold: float, count: int) -> str:
    def spanned(interval: Any, form: str) -> str:
        return f"{interval.value:{form}} ({interval.low:{form}} to {interval.high:{form}})"

    above, below = estimate.above, estimate.below
    if above.is_whole and below.is_whole:
        parts = [f"Audit of {count}: you have seen every unmarked image, so none is unfound."]
    else:
        parts = [f"Audit of {count}, with 95% intervals."]
    if above.size and above.is_whole:
        parts.append(f"You saw all {above.size:,} above {threshold:.2f}, and {above.fit:,} of them fit.")
    elif above.size:
        parts.append(f"Precision above {threshold:.2f}: {spanned(estimate.precision, '.0%')}.")
    if not (above.is_whole and below.is_whole):
        parts.append(f"Still unfound: {spanned(estimate.unfound, ',.0f')}.")
    if below.size and below.is_whole:
        parts.append(f"You saw all {below.size:,} below it, and {below.fit:,} of them fit.")
    elif below.size and not above.is_whole:
        parts.append(f"Below the threshold: {spanned(estimate.missed, ',.0f')}.")
    return " ".join(parts)
