"""A person's own copy of a project that they cannot write, which keeps up with the real one."""

from contextlib import closing
from pathlib import Path

import numpy as np

from napari_flock.annotation.project.actions import State
from napari_flock.annotation.project.location import MARKS_NAME, PROJECT_NAME
from napari_flock.annotation.project.store import ImageRow, Store

_FOLLOWED = "followed_revision"


def belongs(folder: Path, copy: Path, same_images: bool) -> bool:
    """Tell whether a private project is this folder's, and not that of another which once had its path."""
    if not (copy / MARKS_NAME).exists():
        return same_images
    with closing(Store(copy)) as store:
        followed, ours = store.setting(_FOLLOWED), store.history()
    if not (folder / PROJECT_NAME / MARKS_NAME).exists():
        return same_images or not followed
    with closing(Store(folder / PROJECT_NAME, read_only=True)) as real:
        theirs = real.history()
    return not ours.keys().isdisjoint(theirs) or (not followed and (same_images or not theirs))


def follow(copy: Store, project: Path) -> None:
    """Add to the copy what has been done, undone and redone in ``project`` since it last looked."""
    followed = int(copy.setting(_FOLLOWED) or 0)
    with closing(Store(project, read_only=True)) as real, real.transaction(write=False):
        theirs = real.history()
        if (latest := max((logged.revision for logged in theirs.values()), default=0)) == followed:
            return
        with copy.transaction(write=True):
            ours, image_ids = copy.history(), _take_images(copy, real)
            for key, logged in theirs.items():
                if key not in ours:
                    action = real.action(logged.number, len(image_ids))
                    for batches in (action.marks, action.predictions):
                        for label, entries in batches.items():
                            batches[label] = entries.copy()
                            batches[label]["image"] = image_ids[entries["image"]]
                    keys = {str(edit[2]) for edit in action.edits if edit[0] == "start" and edit[2]}
                    action.models = {model: real.model(model) for model in keys}
                    copy.set_state([copy.append(action, logged.time)], logged.state)
                # On a first look, an action that counts there and not here was undone here.
                elif logged.revision > followed and (followed or logged.state != State.DONE):
                    copy.set_state([ours[key].number], logged.state)
    copy.save_setting(_FOLLOWED, str(latest))


def _take_images(copy: Store, real: Store) -> np.ndarray:
    """Return the copy's id for each of the real project's images, adding those that it lacks."""
    (paths, _, digests), (their_paths, their_sizes, their_digests) = copy.images(0), real.images(0)
    by_path, kept = {path: image for image, path in enumerate(paths)}, set(their_paths)
    by_both = {pair: image for image, pair in enumerate(zip(paths, digests.tolist(), strict=True))}
    ids = np.empty(len(their_paths), np.int64)
    new: list[ImageRow] = []
    for image, (path, digest) in enumerate(zip(their_paths, their_digests.tolist(), strict=True)):
        if (path, digest) in by_both:
            ids[image] = by_both[path, digest]
        elif image < len(paths) and digests[image] == digest and paths[image] not in kept:  # It was renamed.
            ids[image] = image
        elif path in by_path:
            ids[image] = by_path[path]
        else:
            ids[image] = len(paths) + len(new)
            new.append((len(paths) + len(new), path, int(their_sizes[image]), digest))
    copy.put_images(new)
    return ids
