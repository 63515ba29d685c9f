"""A folder with one subfolder per class."""

import os
from pathlib import Path

from brinell.data.pictures import is_image_name, read_files
from brinell.data.source import Source
from brinell.errors import InputError, printable, some

_SPLITS = {"train", "val", "valid", "validation", "test"}
_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "__macosx", "icon\r", "@eadir"}


def open_folder(folder: Path, labelled: bool) -> Source:
    names = sorted(_walk(folder))
    files = [name for name in names if is_image_name(name)]
    if not files:
        raise InputError(f"{folder} holds no images: put them in one subfolder per class.")
    if labelled and (loose := [name for name in files if "/" not in name]):
        raise InputError(
            f"{folder} has images outside any class folder ({some(loose, 3)}): "
            "move each into its class's subfolder, or pass a CSV of file and label."
        )
    splits = {name.partition("/")[0].lower() for name in files}
    if labelled and "train" in splits and splits <= _SPLITS and all(name.count("/") > 1 for name in files):
        raise InputError(f"{folder} holds splits, not classes ({some(sorted(splits))}): pass the test split's folder.")
    others = [name for name in names if not is_image_name(name)]
    return Source(
        printable(str(folder)),
        len(files),
        lambda indices: read_files([folder / files[index] for index in indices]),
        [printable(name.partition("/")[0]) if "/" in name else "" for name in files],
        files=files,
        by_folder=True,
        notes=(printable(f"Left out of {folder}, as they are not images: {some(others)}."),) if others else (),
    )


def _walk(folder: Path) -> list[str]:
    def visible(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot open {error.filename} ({error.strerror}): check its permissions.")

    found = []
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link back to a folder above would list its images over and over.
        above = {step.resolve() for step in (Path(parent), *Path(parent).parents)}
        subfolders[:] = [name for name in subfolders if visible(name) and Path(parent, name).resolve() not in above]
        steps = Path(parent).relative_to(folder).parts
        found += ["/".join((*steps, name)) for name in names if visible(name)]
    return found
