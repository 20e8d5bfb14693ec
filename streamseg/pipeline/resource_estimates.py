"""Estimates of a method's memory and disk use. benchmarks/memory.py compares them with measured peaks."""

from dataclasses import dataclass
from math import inf, prod

from streamseg.chunking import Halo, Size, Volume, get_cell_size, get_downsampled_size, needs_cells
from streamseg.settings import WORKING_AREA
from streamseg.video import Video

MB = 10**6
BASE_MEMORY = 450 * MB  # the libraries and the kernels, with room to compile them

# Bytes for each pixel.
_DECODER_BYTES = 30  # of the source: the decoder's reference frames and its most recent outputs
_IDLE_DECODER_BYTES = 21  # of a video file whose decoder waits for the next task
_WRITER_BYTES = 20  # of the result: the image, its labels, and their copy on the way to the store
_SUPERPIXEL_BYTES = 36  # of the working size: a few frames' images and labels, and one frame's flow
_DOWNSAMPLED_BYTES = 125  # of a downsampled frame: a few frames' flow, or one frame's feature maps
_JOINING_BYTES = 10  # of the working size: two frames' labels, and the cells of one
_DOWNSAMPLED_DISK_BYTES = 8
_CELL_DISK_BYTES = 0.5  # of the working size
_SUPERPIXEL_DISK_BYTES = 100  # along the side of a square with the working area

_DECODER_FRAMES = 8  # the retained frames that `_DECODER_BYTES` covers
_BLOCK_BYTES = 4096  # the minimum that a file occupies on a disk
_FILES_PER_RESULT = 100
_FILES_PER_VOLUME = 16
_RESIDUAL_FRAMES = 22  # the residual graph of a longer volume is about as large as that of one this long


@dataclass(frozen=True, kw_only=True)
class ResourceEstimate:
    """A method's coefficients, in bytes at the default working size. All but the first grow with the working area."""

    memory_per_pixel: float  # of those that are analyzed at once
    graph_memory: float  # the regions that are frozen at the boundaries of a volume or a stitch
    memory_per_volume_frame: float
    root_memory_per_frame: float
    scratch_per_frame: float
    residual_per_frame: float  # in scratch, for each of a volume's first frames
    min_disk_scale: float  # small frames have more regions for each pixel
    max_root_frames: float = inf  # that the root holds at once
    model_memory: float = 0  # of a pretrained model, at any size
    supports_cells: bool = False  # and has about as many regions in a frame of any size

    def uses_cells(self, size: Size) -> bool:
        return self.supports_cells and needs_cells(size)

    def estimate_task_memory(
        self, video: Video, size: Size, halo: Halo, volume_frames: int, tile_size: Size | None
    ) -> int:
        """Return the estimated memory in bytes of one volume, tile or stitch task."""
        area = prod(size)
        full_area = video.height * video.width
        graph = self._get_scale(size) * (self.graph_memory + self.memory_per_volume_frame * volume_frames)
        graph += max(sum(halo) - _DECODER_FRAMES, 0) * video.source.retained_frame_bytes  # for the next volume
        graph += self.model_memory
        reading = _estimate_read_memory(video)
        if not tile_size:
            analysis = (_SUPERPIXEL_BYTES + self.memory_per_pixel) * area
            return round(reading + max(analysis, _WRITER_BYTES * full_area) + graph)
        source = video.source
        tile_fraction = prod(tile_size) / area
        written_fraction = tile_fraction if area == full_area else 1
        tile = _estimate_read_memory(video, tile_fraction) + self.memory_per_pixel * prod(get_cell_size(size))
        idle_decoder = 0 if source.block_frames else _IDLE_DECODER_BYTES * source.height * source.width
        joining = idle_decoder + _JOINING_BYTES * area + graph
        writing = _estimate_read_memory(video, written_fraction) + _WRITER_BYTES * written_fraction * full_area
        # Writing needs no downsampled frame, but the allocator retains about as much from the earlier steps.
        return round(_DOWNSAMPLED_BYTES * prod(get_downsampled_size(size)) + max(reading, tile, joining, writing))

    def estimate_root_memory(self, video: Video, size: Size) -> int:
        """Return the estimated memory in bytes of the root stitch and the hierarchy."""
        frame_count = min(video.n_frames, self.max_root_frames)
        return round(self._get_scale(size) * (self.graph_memory + self.root_memory_per_frame * frame_count))

    def estimate_disk(self, video: Video, size: Size, volumes: list[Volume], batch_frames: int) -> int:
        """Return the estimated total size in bytes of scratch storage and the result, for typical video."""
        # Compressed labels grow with the length of their boundaries.
        labels = _BLOCK_BYTES + 30 * (video.height * video.width * min(prod(size) / WORKING_AREA, 2)) ** 0.5
        # Every volume's residual graph waits in scratch for the stitching, and a short volume merges little.
        residuals = sum(min(len(volume), _RESIDUAL_FRAMES) for volume in volumes) * self.residual_per_frame
        scale = max(self._get_scale(size), self.min_disk_scale)
        disk = video.n_frames * labels + scale * (video.n_frames * self.scratch_per_frame + residuals)
        disk += _BLOCK_BYTES * (_FILES_PER_RESULT + _FILES_PER_VOLUME * len(volumes))
        if self.uses_cells(size):
            disk += batch_frames * _DOWNSAMPLED_DISK_BYTES * prod(get_downsampled_size(size))
            disk += batch_frames * _CELL_DISK_BYTES * prod(size)
            disk += video.n_frames * _SUPERPIXEL_DISK_BYTES * prod(size) ** 0.5
        return round(disk)

    def _get_scale(self, size: Size) -> float:
        scale = prod(size) / WORKING_AREA
        return min(scale**0.5, 1.5) if self.supports_cells else scale


def _estimate_read_memory(video: Video, fraction: float = 1) -> float:
    """Return the memory in bytes to read `fraction` of each frame. Only arrays support partial reads."""
    source = video.source
    if not source.block_frames:
        return _DECODER_BYTES * source.height * source.width
    block = source.block_frames * 3 * source.dtype.itemsize
    conversion = 3 if source.dtype == "uint8" else _DECODER_BYTES
    return (3 * block + conversion) * source.height * source.width * fraction
