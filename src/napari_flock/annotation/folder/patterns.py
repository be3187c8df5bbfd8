"""Patterns that pick a plate, a well or a class out of a path.

They run on RE2, so none can take longer than in proportion to the paths.
"""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from napari_flock.errors import InputError

SUBFOLDER = "subfolder"
# Longer than the paths that it describes, and a bound on the expression that it becomes.
MAX_PATTERN_LENGTH = 500

_EXAMPLE = "{plate}/{well}_*"
_TOKEN = re.compile(r"\{([^{}]*)\}|(\*+)|(.)", re.DOTALL)
_WELL = re.compile(r"(?:^|(?<=[_\-. ]))(?:[A-P]\d\d|[A-P]-\d\d)(?=[_\-. ]|$)")


def path_fields(paths: Sequence[str] | pa.Array, pattern: str) -> pd.DataFrame:
    """Return a row for each path and a column for each field, with missing values where a path does not match.

    ``pattern`` is "subfolder", a template such as ``{plate}/{well}_*``, or a regular expression with
    ``(?P<name>...)`` groups. In a template, ``{name}`` and ``*`` stand for text within one folder's or file's
    name. It matches whole names, starting as near the top as it can, in any letter case.
    """
    expression, names = _compiled(pattern)
    found = _extracted(paths, expression, pattern)
    names = names or [field.name for field in found.type]
    if not names or len({name.casefold() for name in names}) < len(names):
        raise InputError(f"Give each field of “{pattern}” a name of its own, as in {_EXAMPLE}.")
    if len(paths) and found.null_count == len(paths):
        raise InputError(f"The pattern “{pattern}” matches no path. They look like {paths[0]}.")
    return pd.DataFrame({name: values.to_pandas() for name, values in zip(names, found.flatten(), strict=True)})


def path_parts(paths: Sequence[str], pattern: str) -> tuple[list[str], pa.StructArray]:
    """Split each path into what lies before the match, the pattern's fields and stars in turn, and what lies after.

    Returns the parts' names, which are "*" for a star and "" at the ends, and the parts, null where there is no match.
    """
    expression, names = _compiled(pattern, stars_too=True)
    found = _extracted(paths, f"^(?P<before_match>.*?)(?:{expression})(?P<after_match>.*)$", pattern)
    return ["", *(names or [field.name for field in found.type][1:-1]), ""], found


def guess_pattern(path: str) -> str:
    """Return a template for paths like this one if it names a well, and otherwise "subfolder"."""
    parts = path.split("/")
    for depth, part in enumerate(parts):
        if match := _WELL.search(part):
            before = re.sub(r"[^_\-. ]+", "*", part[: match.start()])
            if before and not depth:
                before = before.replace("*", "{plate}", 1)
            after = part[match.end() : match.end() + 1]
            folders = [f"{{folder{level + 1}}}" for level in range(depth - 1)] + ["{plate}"] * bool(depth)
            return "/".join([*folders, f"{before}{{well}}{after and after + '*'}"])
    return SUBFOLDER


def _extracted(paths: Sequence[str] | pa.Array, expression: str, pattern: str) -> pa.StructArray:
    try:
        return pc.extract_regex(
            paths if isinstance(paths, pa.Array) else pa.array(paths, pa.large_string()), expression
        )
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise InputError(f"The pattern “{pattern}” cannot be used: {error}") from error


def _compiled(pattern: str, *, stars_too: bool = False) -> tuple[str, list[str]]:
    """Return the regular expression, and its fields' names unless it names them itself."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise InputError(f"A pattern has at most {MAX_PATTERN_LENGTH} characters.")
    if pattern.strip().casefold() == SUBFOLDER:
        return r"(?s)^(?:(?P<subfolder>.*)/)?[^/]*$", [SUBFOLDER]
    if "(?P<" in pattern:
        return pattern, []
    pieces: list[str] = []
    names: list[str] = []
    for name, stars, character in _TOKEN.findall(pattern.strip().replace("\\", "/").strip("/")):
        if character in ("{", "}") or not (name.strip() or stars or character):
            raise InputError(f"In “{pattern}”, each pair of braces must hold one name, as in {_EXAMPLE}.")
        if name:
            pieces.append(f"(?P<f{len(names)}>[^/]+?)")
            names.append(name.strip())
        elif stars and stars_too:  # Before the first field it takes all that it can: a channel stands late in a name.
            pieces.append(f"(?P<f{len(names)}>[^/]*{'?' if set(names) - {'*'} else ''})")
            names.append("*")
        else:
            pieces.append("[^/]*?" if stars else f"\\x{{{ord(character):x}}}")
    if not set(names) - {"*"}:
        raise InputError(f"The pattern “{pattern}” has no field. Put a name in braces, as in {_EXAMPLE}.")
    return rf"(?i)(?:^|/){''.join(pieces)}(?:/|\.[^./]+$|$)", names
