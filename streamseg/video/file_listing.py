"""File listing for a directory or glob, and grouping of the files into frames and channels by name."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import PurePosixPath
from urllib.parse import unquote

from natsort import natsorted, ns

from streamseg.errors import InputError
from streamseg.locations import call_storage, get_file_info, get_filesystem, get_location_path, is_url, join_location
from streamseg.video.formats import IMAGE_FORMATS, IMAGE_SUFFIXES, detect_format, get_suffix

MAX_CONCURRENT_REQUESTS = 32

_DATE = r"(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?[0-3]\d"
_CLOCK_TIME = r"[0-2]\d[-.:h][0-5]\d[-.:m][0-5]\d"
# A date, a time of day, a duration such as 01d12h30m and a decimal fraction each count as one number.
_NUMBER = re.compile(
    rf"((?<!\d)(?:{_DATE}(?:[-_.T ]+\d+)*|{_CLOCK_TIME}(?:[-_.]\d+)?)(?!\d)|(?:\d+[ymdh]_?)+\d+[dhms]|\d+(?:\.\d+)?)"
)
_CHANNEL_LABEL = re.compile(r"(?<![a-z])(channel|chan|ch|c|w)[-_ ]?$", re.IGNORECASE)


def map_locations[Value](
    function: Callable[[str], Value], locations: Iterable[str], is_remote: bool
) -> Iterator[Value]:
    """Apply `function` to each location and keep the order. Calls on remote locations run concurrently."""
    if not is_remote:
        yield from map(function, locations)
        return
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        yield from executor.map(function, locations, buffersize=MAX_CONCURRENT_REQUESTS)


def get_file_name(location: str) -> str:
    name = PurePosixPath(get_location_path(location)).name
    return unquote(name) if location.startswith("http") else name


def get_sibling(location: str, name: str) -> str:
    """Return the location of `name` in the directory of `location`, with the same query and "::" chain."""
    if not is_url(location):
        return str(PurePosixPath(location).with_name(name))
    head, chain_separator, chain = location.partition("::")
    path, query_separator, query = head.partition("?") if head.startswith("http") else (head, "", "")
    return f"{path.rpartition('/')[0]}/{name}{query_separator}{query}{chain_separator}{chain}"


def is_glob(location: str) -> bool:
    if location.startswith("http"):  # a "?" starts the query, and servers differ in how they refuse a pattern
        return glob.has_magic(PurePosixPath(get_location_path(location)).name)
    return glob.has_magic(location.partition("::")[0]) and get_file_info(location) is None


def list_files(location: str) -> list[str]:
    """List the files of a directory or glob in natural order (f2 before f10), without hidden ones."""
    files = _list_http_files(location) if location.startswith("http") else _list_filesystem_files(location)
    return _sort_in_natural_order([file for file in files if not get_file_name(file).startswith(".")])


def _list_filesystem_files(location: str) -> list[str]:
    filesystem, path = get_filesystem(location)
    pattern = ""
    if is_glob(location):
        entries = call_storage(location, filesystem.glob, path, detail=True).values()
        pattern = "/".join(dropwhile(lambda segment: not glob.has_magic(segment), path.split("/")))
    else:
        entries = call_storage(location, filesystem.ls, path, detail=True)
    names = [entry["name"] for entry in entries if entry["type"] != "directory"]
    if not is_url(location):
        return names
    # The file system's paths omit the protocol, and any host, credentials and "::" chain.
    head, chain_separator, chain = location.partition("::")
    directory = f"{head.removesuffix(pattern)}{chain_separator}{chain}"
    return [join_location(directory, name.removeprefix(path.removesuffix(pattern)).lstrip("/")) for name in names]


def _list_http_files(location: str) -> list[str]:
    """List the links of a server's index page."""
    pattern = get_file_name(location) if is_glob(location) else "*"
    directory = get_sibling(location, "") if is_glob(location) else join_location(location, "")
    filesystem, path = get_filesystem(directory)
    try:
        links = call_storage(directory, filesystem.ls, path, detail=False)
    except FileNotFoundError:
        raise InputError(
            f"{directory} does not exist, or its server lists no files: pass a list of their URLs"
        ) from None
    names = {link.removeprefix(path.rstrip("/") + "/").removeprefix("./").partition("?")[0] for link in links}
    names = {name for name in names if name and "/" not in name and not name.startswith("#")}
    return [join_location(directory, name) for name in names if fnmatchcase(unquote(name), pattern)]


def list_images(location: str) -> list[str]:
    """List the image files of a directory or glob, in natural order."""
    files = list_files(location)
    images = [file for file in files if get_suffix(file) in IMAGE_SUFFIXES]
    suffixes = sorted({get_suffix(image).replace("jpeg", "jpg").replace("tiff", "tif") for image in images})
    if len(suffixes) > 1:  # most likely frames beside their masks or thumbnails
        raise InputError(
            f"{location} mixes {' and '.join(suffixes)} files: select one kind with a glob, such as '*{suffixes[0]}'"
        )
    # Another file is a frame if its content is an image, and its name fills a gap between the frames' names.
    stems = {get_stem(image) for image in images}
    templates = {_NUMBER.sub("0", stem) for stem in stems}
    candidates = [
        file
        for file in files
        if not images or (get_stem(file) not in stems and _NUMBER.sub("0", get_stem(file)) in templates)
    ]
    formats = map_locations(detect_format, candidates, is_url(location))
    images += [file for file, name in zip(candidates, formats, strict=True) if name in IMAGE_FORMATS]
    if not images:
        hint = "; to join video files, list them and set `concat=True`" if files else ""
        raise InputError(f"found no images in {location}{hint}")
    return _sort_in_natural_order(images) if candidates else images


def get_stem(location: str) -> str:
    """Return the file name without its suffix. A numeric ending, as in `frame.0001`, is not a suffix."""
    return re.sub(r"\.\d*[a-zA-Z]\w*$", "", get_file_name(location))


def restore_natural_order(locations: list[str]) -> list[str]:
    """Sort `locations` in natural order (f2 before f10) if they are in lexicographic order, else keep them."""
    paths = [get_location_path(location) for location in locations]
    is_series = len(paths) > 2 and len({re.sub(r"\d+", "0", path) for path in paths}) == 1
    shell_orders = [sorted(paths), sorted(paths, key=lambda path: re.sub(r"[\W_]", "", path))]  # C and other locales
    return _sort_in_natural_order(locations) if is_series and paths in shell_orders else locations


def _sort_in_natural_order(locations: list[str]) -> list[str]:
    def get_key(location: str) -> str:
        return unquote(get_location_path(location)) if is_url(location) else location

    return natsorted(sorted(locations), key=get_key, alg=ns.PATH | ns.IGNORECASE)


def group_channels(locations: list[str]) -> list[tuple[str, ...]]:
    """Group files into the channels of each frame, if their names number a channel, as in `t003_ch1.tif`."""
    splits = [_NUMBER.split(get_stem(location)) for location in locations]
    labels = splits[0][::2]
    if any(split[::2] != labels for split in splits):
        return [(location,) for location in locations]
    for index, label in enumerate(labels[:-1]):
        match = _CHANNEL_LABEL.search(label)
        channels = {split[2 * index + 1] for split in splits}
        if not match or len(channels) == 1:
            continue
        groups = defaultdict(list)
        for location, split in zip(locations, splits, strict=True):
            directory = get_location_path(location).rpartition("/")[0]
            groups[directory, *split[: 2 * index + 1], *split[2 * index + 2 :]].append(location)
        if len(groups) == 1 and match[1].lower() != "channel":  # c1.png, c2.png and so on are frames
            continue
        for group in groups.values():
            if len(group) != len(channels):
                raise InputError(f"the frame of {group[0]} has files for {len(group)} of {len(channels)} channels")
        if len(channels) > 3:
            raise InputError(
                f"the names of {locations[0]} and its neighbors number {len(channels)} channels: "
                "select up to three with a glob"
            )
        return [tuple(_sort_in_natural_order(group)) for group in groups.values()]
    return [(location,) for location in locations]


def check_single_series(locations: list[str], directory: str) -> None:
    """Raise `InputError` if the file names form several sequences, such as positions or z slices by times."""
    series = defaultdict(list)
    for location in locations:
        split = _NUMBER.split(get_stem(location))
        series[tuple(split[::2])].append((tuple(split[1::2]), location))
    first_locations: dict[tuple[str, ...], str] = {}
    for members in series.values():
        first_numbers, first_location = members[0]
        if len(members) == 1:
            continue
        # Series that differ in a word, such as a channel's name, start at the same number.
        other = first_locations.setdefault(first_numbers, first_location)
        distinct_counts = [len(set(column)) for column in zip(*(numbers for numbers, _ in members), strict=True)]
        # Several numbers vary, and none of them counts the frames by itself.
        if sum(count > 1 for count in distinct_counts) > 1 and max(distinct_counts) < len(members):
            index = next(index for index, count in enumerate(distinct_counts) if count > 1)
            other = next(location for numbers, location in members if numbers[index] != first_numbers[index])
        if other != first_location:
            raise InputError(
                f"{directory} holds several series of images, since more than one part of their names varies "
                f"({get_file_name(first_location)}, {get_file_name(other)}, {get_file_name(members[1][1])}): "
                "select one series with a glob, or list the files in order and set `concat=True`"
            )
