"""Sharing one side of the window between Flock's two panels."""

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QDockWidget, QMainWindow

_MET = "napari_flock_has_met"


def tab_with_other_panel(panel: QObject) -> None:
    """Put the docks of the two panels behind tabs, if napari has stacked them: half a screen suits neither.

    It is done once for a pair, so that a person can pull them apart again.
    """
    dock = panel.parent()
    while dock is not None and not isinstance(dock, QDockWidget):
        dock = dock.parent()
    if dock is None or not isinstance(window := dock.parent(), QMainWindow):
        return
    docks = [each for each in window.findChildren(QDockWidget) if each.windowTitle().endswith("(napari-flock)")]
    docks = [each for each in docks if each.isVisible() and not each.isFloating()]
    if len(docks) != 2 or all(each.property(_MET) for each in docks):
        return
    for each in docks:
        each.setProperty(_MET, True)
    older, newer = docks
    if window.dockWidgetArea(older) == window.dockWidgetArea(newer) and newer not in window.tabifiedDockWidgets(older):
        window.tabifyDockWidget(older, newer)
        newer.show()
        newer.raise_()
