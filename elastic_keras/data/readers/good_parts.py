"""Data for inspection: whether a listing is such data, and the layouts that only it has."""

from dataclasses import replace

from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.names import is_generic, split_in, tidy, words
from elastic_keras.data.readers.source import Source
from elastic_keras.tasks import INSPECTION_TASK
from elastic_keras.tasks.anomaly.names import GOOD, sounds_faulty, sounds_good

_ANOMALIB_FOLDERS = {"normal", "abnormal"}


def loose_entries(source: Source) -> list[Entry]:
    """A folder of images that nothing labels has one class, which is named after it."""
    folder = source.folders.top
    name = tidy(folder.resolve().name)
    label = GOOD if is_generic(name) or not name else name
    photos = [file for file in source.files if file.parent == folder and source.folders.is_photo(file)]
    return [Entry(photo, label) for photo in photos]


def with_subfolders_joined(listing: Listing, source: Source) -> Listing:
    """In inspection, those of a folder of good parts are such things as days, unless their names say more."""
    label = tidy(source.folders.top.resolve().name)
    normal = (source.columns.normal or "").casefold()
    has_telling_name = any(
        sounds_good(name) or sounds_faulty(name) or name.casefold() == normal for name in listing.class_names
    )
    has_splits = any(entry.split != "train" for entry in listing.entries)
    if source.columns.task != INSPECTION_TASK or not sounds_good(label) or has_telling_name or has_splits:
        return listing
    entries = [entry._replace(label=label) for entry in listing.entries]
    return Listing.of(entries, [*listing.notes, f"They all lie in '{label}', so they are all good parts."])


def recognised(listing: Listing, source: Source) -> Listing:
    """With the task set, if it is that of inspection."""
    stated = source.columns.task
    if stated == INSPECTION_TASK or (not stated and _is_for_inspection(listing, source)):
        return replace(_with_normal_test(listing), task=INSPECTION_TASK)
    return listing


def _is_for_inspection(listing: Listing, source: Source) -> bool:
    """Whether training has one class, or the layout is anomalib's."""
    if listing.form != "name":
        return False
    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    is_named_so = {name.lower() for name in trained if not split_in(name).split} == _ANOMALIB_FOLDERS
    if len(trained) == 1 or is_named_so:
        return True
    faults = sum(not sounds_good(entry.label) for entry in listing.entries)
    return sum(map(sounds_good, trained)) == 1 and 0 < len(source.masks) <= faults


def _with_normal_test(listing: Listing) -> Listing:
    """anomalib keeps good test images in a folder such as normal_test, and tests on all the faults."""
    good = {" ".join(words(name)): name for name in listing.class_names if sounds_good(name)}
    owners = {
        name: good.get(split_in(name).rest) for name in listing.class_names if split_in(name).split == "test"
    }
    if not any(owners.values()) or any(entry.split != "train" for entry in listing.entries):
        return listing
    entries = [
        entry
        if entry.label in good.values()
        else entry._replace(label=owners.get(entry.label) or entry.label, split="test")
        for entry in listing.entries
    ]
    return replace(listing, class_names=sorted({entry.label for entry in entries}), entries=sorted(entries))
