"""A video among labelled images stands for some of its frames, which form one group."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers import cache
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.video import UnreadableVideoError, Video, as_jpeg, has_video_suffix, pyav
from elastic_keras.errors import ElasticError, some, warn

_ONE_IN = 10
_FEWEST = 12
_MOST = 60


def with_frames(listing: Listing) -> Listing:
    """Frames are image files in the cache, so all that follows treats them as it does any others."""
    clips = [entry for entry in listing.entries if has_video_suffix(entry.path.name)]
    if not clips:
        return listing
    entries = [entry for entry in listing.entries if not has_video_suffix(entry.path.name)]
    notes = list(listing.notes)
    passed_over = live_photo_clips([entry.path for entry in listing.entries])
    videos = [clip for clip in clips if clip.path not in passed_over]
    if passed_over:
        notes.append(f"Passed over {len(passed_over)} video(s) that belong to a photo of their name.")
    frames, problems = _frames_of(videos)
    if frames:
        notes.append(f"Took {len(frames)} frames from videos. Those of one video are a group.")
    entries += frames
    if lost := sorted(set(listing.class_names) - {entry.label for entry in entries}):
        raise ElasticError(" ".join([f"There is nothing readable for {some(lost)}.", *problems[:1]]))
    for problem in problems:
        warn(problem)
    return replace(listing, entries=entries, notes=notes)


def live_photo_clips(files: Collection[Path]) -> set[Path]:
    """The videos that lie beside a photo of their name, as an iPhone saves a Live Photo."""
    clips = [file for file in files if has_video_suffix(file.name)]
    if not clips:
        return set()
    photos = {file.with_suffix("") for file in files if has_image_suffix(file.name)}
    return {clip for clip in clips if clip.with_suffix("") in photos}


def sampled(video: Path) -> Path:
    """The folder with its frames."""
    return cache.copy_of(video, _write_frames)


def _frames_of(videos: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Their entries, and sentences about the videos that gave none."""
    try:
        pyav()
    except ElasticError as error:
        names = some([str(video.path) for video in videos])
        return [], [f"Left out {names}. {error}"] if videos else []
    cache.remove_frames_of_lost_videos()
    frames = []
    problems = []
    for video in videos:
        try:
            files = sorted(sampled(video.path).iterdir())
        except (FileNotFoundError, UnreadableVideoError) as error:
            cause = "there is no such file" if isinstance(error, OSError) else error
            problems.append(f"Left out {video.path}: {cause}. Repair or remove it.")
            continue
        # Runs compare groups by name, and a camera gives the same names to its videos again and again.
        digest = hashlib.sha256(files[0].read_bytes() + files[-1].read_bytes()).hexdigest()
        group = video.group or f"{video.path.name} {digest[:8]}"
        frames += [video._replace(path=file, group=group) for file in files]
    return frames, problems


def _write_frames(video: Path, folder: Path, room: cache.Room) -> None:
    for number, frame in _spread_frames(video):
        content = as_jpeg(frame)
        room.take(len(content))
        (folder / f"{video.stem[:50].lstrip('.')}-{number:06d}.jpg").write_bytes(content)
    if not any(folder.iterdir()):
        raise UnreadableVideoError("it has no frame that can be decoded")


def _spread_frames(path: Path) -> Iterator[tuple[int, Any]]:
    """Evenly over the video, each with its number. Of a long one, only key frames have to be decoded."""
    with Video(path) as video:
        is_key = np.array([packet.is_keyframe for packet in video.packets() if packet.size], bool)
    wanted = np.clip(len(is_key) // _ONE_IN, _FEWEST, _MOST)
    keys_suffice = is_key.sum() >= wanted
    numbers = np.flatnonzero(is_key) if keys_suffice else np.arange(len(is_key))
    chosen = {int(part[len(part) // 2]) for part in np.array_split(numbers, wanted) if len(part)}
    with Video(path) as video:
        if keys_suffice:
            packets = enumerate(packet for packet in video.packets() if packet.size)
            found = ((number, video.decoded_alone(packet)) for number, packet in packets if number in chosen)
            yield from ((number, frames[0]) for number, frames in found if frames)
        else:
            yield from ((number, frame) for number, frame in enumerate(video.frames()) if number in chosen)
        if video.is_damaged:
            warn(f"{path} is damaged or cut short. Its frames are taken from what is left.")
