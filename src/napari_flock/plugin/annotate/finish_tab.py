"""The tab that audits a label, and labels the rest of the folder by a threshold."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import FloatSlider

from napari_flock.annotation.standing import Status
from napari_flock.plugin.annotate.session import Session
from napari_flock.plugin.annotate.sheet import Choice, Sheet, Tick
from napari_flock.plugin.annotate.tab import Request, Tab, button, row
from napari_flock.plugin.background import plain_label

if TYPE_CHECKING:
    from napari_flock.annotation.suggesting import AuditSample

_AUDIT_SIZE = 100


class FinishTab(Tab):
    """Previews the images near a threshold, or shows an audit's sample page by page."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._audit: AuditSample | None = None
        self._answers: dict[str, bool] = {}
        self._passed: set[str] = set()
        self._audited_at = 0.5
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
        self.rows.addLayout(row(self.predict_button, self.audit_button, self.clear_button))
        self.rows.addLayout(row(caption, self.threshold, stretch=1))
        self.rows.addWidget(self.summary)
        self.rows.addWidget(self.estimate)
        self.threshold.changed.connect(self._on_threshold_changed)
        self.reset()

    def reset(self) -> None:
        """Drop the audit and its estimate."""
        self._audit = None
        self.estimate.hide()

    def maker(self) -> Callable[[Request], Sheet]:
        """Return the function that shows the audit's next page, or the images near the threshold."""
        threshold = self.threshold.value
        waiting = None if self._audit is None else [path for path in self._audit.paths if path not in self._passed]

        def make(request: Request) -> Sheet:
            annotator = request.annotator
            if waiting is not None:
                text = f"Audit: {len(waiting)} left. Tick every image that fits, and submit each page."
                return request.sheet(waiting[: request.size], mode="audit", rest_is_no=True, detail=text)
            if not annotator.is_indexed:
                return Sheet.empty("Finishing needs every image to be indexed. Go on marking until then.")
            if not (annotator.statuses(request.label) == Status.YES).any():
                return Sheet.empty("Mark some images yes under Find first.")
            scores = annotator.scores(request.label, cancel=request.cancel)
            near, above = scores.near(threshold, request.size), scores.above(threshold)
            text = f"{above:,} of {len(scores.files):,} unmarked score above it. The nearest to it:"
            done = "Every image is marked for this label."
            values = np.array(list(near.values()))
            return request.sheet(list(near), mode="threshold", scores=values, empty_text=done, detail=text)

        return make

    def shown(self, sheet: Sheet) -> None:
        """Offer what can be done with this sheet."""
        auditing = self._audit is not None
        self.summary.setText(sheet.detail or "")
        self.audit_button.setText("End the audit" if auditing else "Audit")
        self.audit_button.setEnabled(auditing or len(sheet) > 0)
        self.predict_button.setEnabled(not auditing and len(sheet) > 0)
        self.threshold.enabled = not auditing

    def submitted(self, sheet: Sheet, ticks: dict[str, Tick]) -> None:
        """Count a page of the audit, and after the last give the estimate."""
        if self._audit is not None:
            self._answers |= {path: bool(t.choice.value) for path, t in ticks.items() if t.choice is not Choice.SKIP}
            self._passed |= ticks.keys()
            if self._passed >= set(self._audit.paths):
                self._end_audit()

    def toggle_audit(self) -> None:
        """Draw a sample, or give the estimate from what has been judged so far."""
        if self._audit is not None:
            self._end_audit()
            return
        label, threshold = self.session.label, self.threshold.value

        def done(sample: "AuditSample") -> None:
            if label == self.session.label:
                self._audit, self._answers, self._passed, self._audited_at = sample, {}, set(), threshold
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
        self.session.run(
            "Labelling the rest",
            lambda annotator, **job: annotator.predict(label, threshold=threshold, **job),
            lambda count: self.session.report(f"{count:,} images are predicted yes. Get the results under Export."),
        )

    def clear(self) -> None:
        """Take the predictions away."""
        label = self.session.label
        self.session.write(lambda annotator: annotator.clear_predictions(label))

    def _end_audit(self) -> None:
        audit, self._audit = self._audit, None
        assert audit is not None
        answers = {path: answer for path, answer in self._answers.items() if path in audit.paths}
        threshold = self._audited_at

        def done(estimate: Any) -> None:
            self.estimate.setText(_in_words(estimate, threshold, len(answers)))
            self.estimate.show()

        if answers:
            self.session.run("Estimating", lambda *_, **__: audit.estimate(answers), done)
        self.ask_again()

    def _on_threshold_changed(self) -> None:
        self.ask_again()


def _in_words(estimate: Any, threshold: float, count: int) -> str:
    def spanned(interval: Any, form: str) -> str:
        return f"{interval.value:{form}} ({interval.low:{form}} to {interval.high:{form}})"

    precision = f" Precision above {threshold:.2f}: {spanned(estimate.precision, '.0%')}." if estimate.precision else ""
    return (
        f"Audit of {count}, with 95% intervals.{precision} Still unfound: {spanned(estimate.unfound, ',.0f')}. "
        f"Below the threshold: {spanned(estimate.missed, ',.0f')}."
    )
