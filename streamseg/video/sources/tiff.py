"""A TIFF stack, in one file or in the linked files of an OME-TIFF, read a page at a time."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
import tifffile
import xxhash

from streamseg.errors import InputError, StreamsegError
from streamseg.locations import get_file_info, is_url, open_binary, read_bytes
from streamseg.video.axes import AxisOptions
from streamseg.video.calibration import AxisCalibration, Calibration
from streamseg.video.file_listing import get_file_name, get_sibling, map_locations
from streamseg.video.formats import detect_format
from streamseg.video.ome import find_pixels, list_planes
from streamseg.video.sources.array import DECODE_ERRORS, StoredArraySource
from streamseg.video.sources.base import CorruptFrameError
from streamseg.video.sources.image_sequence import get_file_signatures
from streamseg.video.sources.tiff_color import convert_page, decode_page, has_alpha, needs_conversion
from streamseg.video.sources.tiff_metadata import read_pixel_size, read_timing

# A page's index in `PageArray.locations`, and its byte offset in that file.
PAGE_ADDRESS_DTYPE = np.dtype([("file", np.int32), ("offset", np.int64)])
MISSING_PAGE = -1
_TIFF_ERRORS = (*DECODE_ERRORS, ElementTree.ParseError)


@dataclass(frozen=True)
class PageArray:
    """An array whose leading axes select pages by byte offset, so that reads do not traverse the IFD chain."""

    locations: list[str]
    addresses: np.ndarray  # of `PAGE_ADDRESS_DTYPE`
    page_shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    is_raw: bool  # the offsets are those of uncompressed pixels, not of page headers
    is_converted: bool  # the pages' photometric and orientation tags are applied

    @property
    def shape(self) -> tuple[int, ...]:
        return self.addresses.shape + self.page_shape


class PageReader:
    """A reader of `PageArray` slices, which keeps the most recently used file open."""

    def __init__(self, pages: PageArray, exit_stack: ExitStack) -> None:
        self._pages = pages
        self._exit_stack = exit_stack
        self._file_index = MISSING_PAGE
        self._tiff: Any = None

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        addresses = self._pages.addresses[key[: self._pages.addresses.ndim]]
        page_key = key[addresses.ndim :]
        block = np.empty(
            addresses.shape + np.broadcast_to(0, self._pages.page_shape)[page_key].shape, self._pages.dtype
        )
        with _suppress_tifffile_logs():
            for index, address in np.ndenumerate(addresses):
                self._read_page(address, block[index], *page_key)
        return block

    def _seek_address(self, address: np.void) -> Any:
        if address["file"] != self._file_index:
            self._exit_stack.close()
            self._file_index = MISSING_PAGE
            file = self._exit_stack.enter_context(open_binary(self._pages.locations[address["file"]]))
            self._tiff = tifffile.TiffFile(file, is_lsm=False, is_scanimage=False)  # these would load every page
            self._file_index = address["file"]
        self._tiff.filehandle.seek(int(address["offset"]))
        return self._tiff

    def _read_page(self, address: np.void, output: np.ndarray, rows: slice, *columns: slice) -> None:
        pages = self._pages
        tiff = self._seek_address(address)
        if pages.is_raw and not pages.is_converted:
            first_row, last_row, _ = rows.indices(pages.page_shape[0])
            row_size = math.prod(pages.page_shape[1:])
            tiff.filehandle.seek(int(address["offset"]) + first_row * row_size * pages.dtype.itemsize)
            band_shape = (last_row - first_row, *pages.page_shape[1:])
            if output.shape == band_shape:  # without a copy
                tiff.filehandle.read_array(pages.dtype.newbyteorder(tiff.byteorder), output.size, out=output)
            else:
                output[:] = _read_values(tiff, pages.dtype, band_shape)[:, *columns]
            return
        if pages.is_raw:
            first = tiff.pages.first
            values = convert_page(first, _read_values(tiff, first.dtype, first.shape))
        else:
            page = tifffile.TiffPage(tiff, index=0)
            is_converted = pages.is_converted or (needs_conversion(page) and not needs_conversion(tiff.pages.first))
            values = decode_page(page) if is_converted else page.asarray(maxworkers=1)
        if (_squeeze_shape(values.shape), values.dtype) != (_squeeze_shape(pages.page_shape), pages.dtype):
            raise InputError(
                f"{pages.locations[address['file']]} has a page of {values.shape} {values.dtype} "
                f"among pages of {pages.page_shape} {pages.dtype}"
            )
        output[:] = values.reshape(pages.page_shape)[rows, *columns]

    def hash_pages(self, addresses: np.ndarray) -> int:
        """Hash the stored bytes of the given pages, and the tags that affect their decoding."""
        digest = xxhash.xxh3_64()
        for address in addresses.flat:
            with _suppress_tifffile_logs():
                tiff = self._seek_address(address)
                page = tiff.pages.first if self._pages.is_raw else tifffile.TiffPage(tiff, index=0)
            segments = zip(page.dataoffsets, page.databytecounts, strict=False)
            for offset, size in [(int(address["offset"]), page.nbytes)] if self._pages.is_raw else segments:
                tiff.filehandle.seek(offset)
                digest.update(tiff.filehandle.read(size))
            digest.update(np.array([page.photometric, page.tags.valueof("Orientation", 1)], "<i8").tobytes())
            if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
                digest.update(np.asarray(page.colormap, np.uint16).tobytes())
        return digest.intdigest()


def _read_values(tiff: Any, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    content = tiff.filehandle.read(math.prod(shape) * dtype.itemsize)
    return np.frombuffer(content, dtype.newbyteorder(tiff.byteorder)).reshape(shape)


def _squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


class TiffStack(StoredArraySource):
    def __init__(self, location: str, options: AxisOptions) -> None:
        self.name = self.location = location
        with open_binary(location) as file, _suppress_tifffile_logs():
            try:
                # tifffile would call pages uniform after comparing only a few.
                with tifffile.TiffFile(file, is_uniform=False) as tiff:
                    self._index_pages(tiff, options)
            except StreamsegError, FileNotFoundError:
                raise
            except _TIFF_ERRORS as error:
                raise InputError(f"{location} cannot be read as a TIFF stack ({error})") from None
        self._stop_at_missing_page()

    def _index_pages(self, tiff: Any, options: AxisOptions) -> None:
        root, root_location, images = _find_ome_images(tiff, self.location)
        pages = _index_linked_pages(tiff, self.location, root, root_location, images)
        series = None
        first = tiff.pages.first
        if pages is None:
            stacks = _select_stacks(tiff, self.location)
            series = stacks[0]
            first = series.keyframe
            pages, is_complete = _index_own_pages(tiff, self.location, stacks)
            self.corruption = None if is_complete else f"{self.location} is truncated or damaged"

        leading_axes = pages.axes[: pages.addresses.ndim]
        is_multichannel = dict(zip(leading_axes, pages.addresses.shape, strict=True)).get("C", 1) > 1
        # A palette over several channels is a display table for the first, and the indices are intensities.
        is_display_table = is_multichannel and first.photometric == tifffile.PHOTOMETRIC.PALETTE
        if options.is_raw and (tiff.is_imagej or images):  # ImageJ and Bio-Formats measure the stored values too
            is_display_table = first.photometric in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.MINISWHITE)
        axes = options.axes
        drops_alpha = has_alpha(first) and not (axes or options.channels or options.is_raw)
        if (needs_conversion(first) and not is_display_table) or drops_alpha:
            example = decode_page(first)
            page_axes = "YXS"[: example.ndim]
            if axes is not None and len(axes) == len(pages.shape):  # they describe the stored pages
                axes = axes[: len(leading_axes)] + "yxc"[: example.ndim]
            pages = replace(
                pages, page_shape=example.shape, dtype=example.dtype, axes=leading_axes + page_axes, is_converted=True
            )
        self.pages = pages
        self._set_layout(pages, replace(options, axes=axes), pages.axes)
        self._read_metadata(tiff, images[0] if images else None, series)

    def _read_metadata(self, tiff: Any, pixels: Any, series: Any) -> None:
        timestamps, time_axis = read_timing(tiff, pixels, series)
        if timestamps is not None and len(timestamps) < len(self):  # the frames are not the time points
            timestamps = None
            time_axis = AxisCalibration()
        y, x = read_pixel_size(tiff, pixels)
        is_transposed = self.axes.index("x") < self.axes.index("y")
        if playback_fps := (tiff.imagej_metadata or {}).get("fps"):
            self._set_interval(1 / playback_fps)
        self._set_calibration(Calibration(time_axis, x, y) if is_transposed else Calibration(time_axis, y, x))
        self._timestamps = timestamps

    def _get_frame_addresses(self) -> np.ndarray:
        """Return the addresses (t, page) of the pages that each frame needs."""
        addresses = self.pages.addresses
        for axis, indices in self._get_selected_indices().items():
            if axis < addresses.ndim:
                addresses = addresses.take(indices, axis)
        time_axis = self.axes.find("t")
        if not 0 <= time_axis < addresses.ndim:
            return np.broadcast_to(addresses.ravel(), (len(self), addresses.size))
        frames = np.moveaxis(addresses, time_axis, 0)[self.offset : self.offset + len(self)]
        return frames.reshape(len(self), addresses.size // addresses.shape[time_axis])

    def _stop_at_missing_page(self) -> None:
        missing = np.argwhere(self._get_frame_addresses()["offset"] == MISSING_PAGE)
        if len(missing):
            location = self.pages.locations[self._get_frame_addresses()[*missing[0]]["file"]]
            is_linked = location != self.location
            cause = f"links to {location}, which is missing or incomplete" if is_linked else "is truncated or damaged"
            self.corruption = f"{self.location} {cause}"
            self.frame_count = int(missing[0][0])

    @contextmanager
    def _open_array(self) -> Iterator[PageReader]:
        with ExitStack() as exit_stack:
            yield PageReader(self.pages, exit_stack)

    def subclip(self, start: int, stop: int) -> Self:
        subclip = super().subclip(start, stop)
        addresses = self.pages.addresses
        if "t" in self.axes[: addresses.ndim]:
            addresses = addresses[self._make_index(start, stop)[: addresses.ndim]].copy()
            file_indices, addresses["file"] = np.unique(addresses["file"], return_inverse=True)
            locations = [self.pages.locations[index] for index in file_indices]
            subclip.pages = replace(self.pages, locations=locations, addresses=addresses)
            subclip.offset = 0
        return subclip

    def get_signature(self) -> object:
        return get_file_signatures(self.pages.locations)

    def hash_frames(self) -> np.ndarray:
        if "t" in self.axes[self.pages.addresses.ndim :]:  # the frames share pages
            return super().hash_frames()
        hashes = np.empty(len(self), np.uint64)
        with self._open_array() as reader:
            for index, addresses in enumerate(self._get_frame_addresses()):
                try:
                    hashes[index] = reader.hash_pages(addresses)
                except FileNotFoundError:
                    raise
                except DECODE_ERRORS:
                    raise CorruptFrameError(index, f"{self.location} is damaged") from None
        return hashes


def decode_tiff_image(content: bytes) -> np.ndarray:
    """Decode a TIFF file that holds one frame to (y, x) or (y, x, channel)."""
    # One file of a linked OME-TIFF describes the whole set, so only its own pages count here.
    with _suppress_tifffile_logs(), tifffile.TiffFile(io.BytesIO(content), is_ome=False, is_mmstack=False) as tiff:
        stacks = _select_stacks(tiff, "it")
        page = stacks[0].keyframe
        page_count = _count_pages(stacks)
        if page_count == 1:
            return decode_page(page)
        if page_count <= 3 and stacks[0].sizes.get("C") == page_count and page.ndim == 2:
            return np.moveaxis(stacks[0].asarray().reshape(page_count, *page.shape), 0, -1)
        raise ValueError("it is a stack; to join stacks, list them and set `concat=True`")


def read_image_calibration(location: str) -> Calibration:
    """Return the pixel size of a TIFF file that holds one frame."""
    with open_binary(location) as file, _suppress_tifffile_logs(), tifffile.TiffFile(file) as tiff:
        try:
            images = _find_ome_images(tiff, location)[2]
            return Calibration(AxisCalibration(), *read_pixel_size(tiff, images[0] if images else None))
        except _TIFF_ERRORS:  # the pixels do not depend on this metadata
            return Calibration()


def _select_stacks(tiff: Any, name: str) -> list[Any]:
    """Return the series of full-size pages, without thumbnails, masks and pyramid levels."""
    levels = [level for series in tiff.series for level in series.levels]
    unflagged = [
        level
        for level in levels
        if not (level.keyframe.is_reduced or level.keyframe.is_subifd or level.keyframe.is_mask)
    ]
    levels = unflagged or levels
    largest = max((level.keyframe for level in levels), key=lambda page: page.imagewidth * page.imagelength)
    stacks = [level for level in levels if (level.keyframe.shape, level.dtype) == (largest.shape, largest.dtype)]
    others = [level for level in levels if not any(level is stack for stack in stacks)]
    for other in others:
        page = other.keyframe
        is_small = 2 * page.imagewidth <= largest.imagewidth + 1 and 2 * page.imagelength <= largest.imagelength + 1
        is_between_frames = stacks[0].keyframe.index < page.index < stacks[0].keyframe.index + _count_pages(stacks)
        is_unique = _count_pages([level for level in others if level.keyframe.shape == page.shape]) == 1
        is_thumbnail = is_small and is_unique and not is_between_frames
        # A vendor's format says what its other series are. In a plain file they may be frames.
        if other.kind in ("generic", "shaped", "ome") and not is_thumbnail:
            raise InputError(
                f"{name} has pages of different sizes or types, {largest.shape} {largest.dtype} and "
                f"{page.shape} {page.dtype}: save each kind as its own stack"
            )
    if len(stacks) > 1 and stacks[0].kind == "ome":
        raise InputError(f"{name} holds {len(stacks)} images: save one as its own stack")
    return stacks


def _count_pages(stacks: list[Any]) -> int:
    return sum(stack.size // stack.keyframe.size for stack in stacks)


def _index_own_pages(tiff: Any, location: str, stacks: list[Any]) -> tuple[PageArray, bool]:
    """Index a stack within one file, and return whether all its pages are present."""
    stack = stacks[0]
    first = stack.keyframe
    # A series' shape may have axes of length 1 that its pages lack.
    split = max(index for index in range(stack.ndim) if math.prod(stack.shape[index:]) == first.size)
    split = min(split, stack.ndim - first.ndim)
    shape = stack.shape[:split]
    axes = stack.axes[:split]
    imagej = tiff.imagej_metadata or {}
    if imagej.get("images", 1) > math.prod(shape):  # truncated: ImageJ stores all but the first header at the end
        shape = tuple(imagej.get(key, 1) for key in ("frames", "slices", "channels"))
        axes = "TZC"
    if axes == "C" and shape[0] > 4:  # what tifffile calls an unnamed axis in an ImageJ file
        axes = "T"

    is_complete = True
    is_raw = len(stacks) == 1 and shape != () and stack.dataoffset is not None
    if is_raw:
        offsets = first.dataoffsets[0] + first.nbytes * np.arange(math.prod(shape))
    else:
        pages = [page for stack in stacks for page in stack]
        if len(stacks) > 1:  # tifffile groups pages by their compression
            pages = sorted(filter(None, pages), key=lambda page: page.index)
        while pages[-1] is None:
            pages.pop()
        if max(np.add(pages[-1].dataoffsets, pages[-1].databytecounts)) > tiff.filehandle.size:
            pages.pop()
        # These formats index their pixels themselves, and their page headers are absent or wrong.
        is_raw = stack.kind in ("lsm", "mmstack", "ndtiff", "scanimage") and first.is_final
        offsets = np.array(
            [MISSING_PAGE if page is None else page.dataoffsets[0] if is_raw else page.offset for page in pages]
        )
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        is_complete = tiff.filehandle.read(4) == bytes(4) and (len(stacks) > 1 or len(offsets) == math.prod(shape))
        if len(offsets) != math.prod(shape) or not shape:
            shape = (len(offsets) // math.prod(shape[1:]), *shape[1:])
            axes = axes or "T"
    addresses = np.zeros(shape, PAGE_ADDRESS_DTYPE)
    addresses["offset"] = offsets[: addresses.size].reshape(shape)
    page_axes = stack.axes[split:] if len(stack.shape[split:]) > first.ndim else first.axes
    page_shape = stack.shape[split:] if len(page_axes) > first.ndim else first.shape
    return PageArray([location], addresses, page_shape, first.dtype, axes + page_axes, is_raw, False), is_complete


def _get_linked_location(location: str, name: str) -> str:
    # Only the name counts, so that a file cannot direct a read outside its directory.
    return get_sibling(location, PurePosixPath(name.replace("\\", "/")).name)


def _read_ome_xml(tiff: Any, location: str) -> tuple[Any, str]:
    """Return the root of the OME-XML that describes this file, or None, and the location that holds it."""
    try:
        root = ElementTree.fromstring(tiff.ome_metadata or "")
    except ElementTree.ParseError:
        return None, location
    link = root.find("{*}BinaryOnly")
    if link is None:
        return root, location
    root_location = _get_linked_location(location, link.attrib["MetadataFile"])
    if get_file_info(root_location) is None:
        return None, location
    if detect_format(root_location) != "tiff":  # a companion file
        return ElementTree.fromstring(read_bytes(root_location)), root_location
    with open_binary(root_location) as file, tifffile.TiffFile(file) as root_tiff:
        return ElementTree.fromstring(root_tiff.ome_metadata or ""), root_location


def _find_ome_images(tiff: Any, location: str) -> tuple[Any, str, list[Any]]:
    """Return the values of `_read_ome_xml`, and the Pixels element of each image that has planes in this file."""
    root, root_location = _read_ome_xml(tiff, location)
    images = [] if root is None else find_pixels(root, get_file_name(location), root_location == location)
    return root, root_location, images


def list_linked_files(location: str) -> set[str]:
    """Return the files of the OME-TIFF images that have planes in this file."""
    with open_binary(location) as file, _suppress_tifffile_logs():
        try:
            with tifffile.TiffFile(file) as tiff:
                root, root_location, images = _find_ome_images(tiff, location)
            names = {name for pixels in images for name, *_ in list_planes(root, pixels)[2]}
        except _TIFF_ERRORS:  # reading the file reports the cause
            return set()
    return {root_location if name is None else _get_linked_location(location, name) for name in names}


def _index_linked_pages(tiff: Any, location: str, root: Any, root_location: str, images: list[Any]) -> PageArray | None:
    """Index an OME-TIFF whose XML names other files or is in another file, or return None if it is self-contained."""
    if root is None:
        return None
    names = {uuid.get("FileName") for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(names) < 2 and root_location == location:
        return None
    if len(images) != 1:
        raise InputError(f"{location} is part of {len(images)} images of its OME metadata: save one as its own stack")
    axes, shape, runs = list_planes(root, images[0])
    run_locations = [root_location if name is None else _get_linked_location(location, name) for name, *_ in runs]
    locations = sorted(set(run_locations))
    file_offsets = list(map_locations(_list_page_offsets, locations, is_url(location)))
    file_indices = {location: index for index, location in enumerate(locations)}

    addresses = np.zeros(math.prod(shape), PAGE_ADDRESS_DTYPE)
    addresses["offset"] = MISSING_PAGE
    for run_location, (_, first_page, first_plane, plane_count) in zip(run_locations, runs, strict=True):
        file_index = file_indices[run_location]
        offsets = file_offsets[file_index][first_page:]
        run = addresses[first_plane : first_plane + max(1, plane_count or len(offsets))]
        run["file"] = file_index
        run["offset"][: len(offsets)] = offsets[: len(run)]
    first = tiff.pages.first
    kept_axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)
    addresses = addresses.reshape(_squeeze_shape(shape) or 1)
    return PageArray(locations, addresses, first.shape, first.dtype, (kept_axes or "T") + first.axes, False, False)


def _list_page_offsets(location: str) -> list[int]:
    try:
        with open_binary(location) as file, tifffile.TiffFile(file) as tiff:
            tiff.pages.useframes = True
            return [page.offset for page in tiff.pages]
    except DECODE_ERRORS:  # including a missing file
        return []


@contextmanager
def _suppress_tifffile_logs() -> Iterator[None]:
    """Drop tifffile's log records about malformed files, which are reported as one error."""

    def drop_record(record: logging.LogRecord) -> bool:
        return False

    tifffile.logger().addFilter(drop_record)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(drop_record)
