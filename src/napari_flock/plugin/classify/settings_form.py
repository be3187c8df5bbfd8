"""A widget for each of the `Settings`, derived from their one definition."""

from dataclasses import Field, fields
from typing import Any

from magicgui.widgets import ComboBox, FloatSpinBox, SpinBox

from napari_flock.pixels.settings import Settings
from napari_flock.plugin.qt.worker import plain_tooltip


def setting_widgets() -> dict[str, Any]:
    """Return a magicgui widget for each setting, by its name."""
    return {setting.name: _widget(setting) for setting in fields(Settings)}


def _widget(setting: Field[Any]) -> Any:
    rules = setting.metadata
    common = {"name": setting.name, "label": rules["title"], "tooltip": plain_tooltip(rules["help"])}
    if "choices" in rules:
        return ComboBox(value=setting.default, choices=rules["choices"], **common)
    if setting.default is None:
        counts = [(str(count), count) for count in range(rules["least"], rules["most"] + 1)]
        return ComboBox(choices=[("automatic", None), *counts], **common)
    box: Any = FloatSpinBox if isinstance(setting.default, float) else SpinBox
    step = 0.25 if box is FloatSpinBox else 1
    return box(value=setting.default, min=rules["least"], max=rules["most"], step=step, **common)
