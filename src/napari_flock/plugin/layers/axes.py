"""Between a record's letters for axes and the roles that the widget shows."""

from collections.abc import Sequence

from napari_flock.errors import InputError

ROLES = ("space", "channel", "time")


def roles_of(axes: str) -> tuple[str, ...]:
    """Return the role of each letter of a record's axes."""
    return tuple({"C": "channel", "T": "time"}.get(letter, "space") for letter in axes)


def letters_of(roles: Sequence[str]) -> str:
    """Return a record's axes for ``roles``."""
    for role in ("channel", "time"):
        if roles.count(role) > 1:
            raise InputError(f"Under Axes, {roles.count(role)} axes are set to {role}; at most one can be.")
    n_spatial = roles.count("space")
    if not 1 <= n_spatial <= 3:
        raise InputError(f"Under Axes, {n_spatial} axes are set to space; an image has one to three.")
    spatial = iter("ZYX"[-n_spatial:])
    return "".join(next(spatial) if role == "space" else role[0].upper() for role in roles)
