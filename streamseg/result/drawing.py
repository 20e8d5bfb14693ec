"""Drawing of labels (y, x) on uint8 RGB images (y, x, 3).

A color depends only on the id, and id 0 is the background.
"""

from collections.abc import Callable

import cv2
import numpy as np

type DrawFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from an image and its labels to a new image

COLOR_COUNT = 1024
HIGHLIGHT_COLOR = (255, 214, 10)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def _make_palette() -> np.ndarray:
    """Build a palette with irrational steps in hue, saturation and value, so that consecutive ids are distinct."""
    steps = np.arange(COLOR_COUNT)[:, np.newaxis] * (0.618034, 0.414214, 0.732051) % 1
    hsv = (0, 0.5, 0.7) + steps * (360, 0.45, 0.3)
    return np.rint(cv2.cvtColor(hsv[np.newaxis].astype(np.float32), cv2.COLOR_HSV2RGB)[0] * 255).astype(np.uint8)


def pack_colors(colors: np.ndarray) -> np.ndarray:
    """Pack RGB rows (n, 3) into uint32 (n,), which makes a lookup several times faster."""
    return np.pad(np.ascontiguousarray(colors, np.uint8), ((0, 0), (0, 1))).view(np.uint32)[:, 0]


PALETTE = _make_palette()
_PACKED_PALETTE = pack_colors(PALETTE)


def colorize_labels(labels: np.ndarray, packed_colors: np.ndarray | None = None) -> np.ndarray:
    """Fill each region with its entry of `packed_colors`, or else with its palette color."""
    if packed_colors is None:
        pixels = _PACKED_PALETTE.take(labels & np.uint32(COLOR_COUNT - 1))
    else:
        pixels = packed_colors.take(labels)
    return cv2.cvtColor(pixels.view(np.uint8).reshape(*labels.shape, 4), cv2.COLOR_RGBA2RGB)


def draw_boundaries(image: np.ndarray, labels: np.ndarray, color: tuple[int, int, int] = (255, 255, 255)) -> np.ndarray:
    """Return a copy of `image` with lines between the regions."""
    is_boundary = np.zeros(labels.shape, bool)
    np.not_equal(labels[:, :-1], labels[:, 1:], out=is_boundary[:, :-1])
    is_boundary[:-1] |= labels[:-1] != labels[1:]
    thickness = round(min(labels.shape) / 540)
    if thickness > 1:
        is_boundary = cv2.dilate(is_boundary.view(np.uint8), np.ones((thickness, thickness), np.uint8)).view(bool)
    output = image.copy()
    output.reshape(-1, 3)[np.flatnonzero(is_boundary)] = color
    return output


def draw_overlay(image: np.ndarray, labels: np.ndarray, opacity: float = 0.45) -> np.ndarray:
    """Return a copy of `image` with the regions tinted and outlined."""
    return draw_boundaries(cv2.addWeighted(image, 1 - opacity, colorize_labels(labels), opacity, 0), labels)


def draw_objects(image: np.ndarray, labels: np.ndarray, opacity: float = 0.55) -> np.ndarray:
    """Return a copy of `image` with the objects tinted and outlined, and the background unchanged."""
    output = cv2.addWeighted(image, 1 - opacity, colorize_labels(labels), opacity, 0)
    cv2.copyTo(image, (labels == 0).view(np.uint8), output)
    return draw_boundaries(output, labels)


def draw_highlight(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with `mask` outlined and the rest dimmed."""
    output = cv2.convertScaleAbs(image, alpha=0.45)
    cv2.copyTo(image, mask.astype(np.uint8), output)
    return draw_boundaries(output, mask, HIGHLIGHT_COLOR)


def draw_ids(image: np.ndarray, labels: np.ndarray) -> None:
    """Draw each id on `image` at the point farthest from its region's boundary, if the text fits."""
    font_scale = max(0.35, min(labels.shape) / 1100)
    step = max(1, min(labels.shape) // 180)
    padded = np.pad(labels[::step, ::step], 1)
    sampled = padded[1:-1, 1:-1]
    is_interior = (sampled == padded[2:, 1:-1]) & (sampled == padded[:-2, 1:-1])
    is_interior &= (sampled == padded[1:-1, 2:]) & (sampled == padded[1:-1, :-2]) & (sampled > 0)
    distances = cv2.distanceTransform(is_interior.view(np.uint8), cv2.DIST_L2, 3).ravel()
    candidates = np.flatnonzero((distances + 1) * step >= 12 * font_scale)
    candidates = candidates[np.argsort(-distances[candidates], kind="stable")]
    for region, best in zip(*np.unique(sampled.ravel()[candidates], return_index=True), strict=True):
        y, x = divmod(int(candidates[best]), sampled.shape[1])
        (width, height), _ = cv2.getTextSize(str(region), _FONT, font_scale, 1)
        left = max(0, min(x * step - width // 2, image.shape[1] - width))
        draw_caption(image, str(region), (left, y * step + height // 2), font_scale)


def draw_caption(image: np.ndarray, text: str, corner: tuple[int, int], font_scale: float) -> None:
    """Write white `text` on a black box, with its lower left at `corner` (x, y)."""
    (width, height), _ = cv2.getTextSize(text, _FONT, font_scale, 1)
    x, y = corner
    cv2.rectangle(image, (x - 2, y - height - 1), (x + width + 1, y + 3), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, corner, _FONT, font_scale, (255, 255, 255), 1, cv2.LINE_AA)


def resize_for_display(
    image: np.ndarray, labels: np.ndarray, max_side: int, sample_aspect_ratio: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Resize the image and its labels to square pixels and a longer side of at most `max_side`."""
    display_size = (labels.shape[0], labels.shape[1] * sample_aspect_ratio)
    scale = min(1, max_side / max(display_size))
    height, width = (max(1, round(side * scale)) for side in display_size)
    if (height, width) == labels.shape:
        return image, labels
    rows = ((np.arange(height) + 0.5) * labels.shape[0] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * labels.shape[1] / width).astype(int)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), labels[rows].take(columns, axis=1)


def tile_images(images: list[np.ndarray], column_count: int, gap: int = 4) -> np.ndarray:
    """Arrange images of one size in a grid, on white."""
    height, width = (side + gap for side in images[0].shape[:2])
    column_count = min(column_count, len(images))
    row_count = -(-len(images) // column_count)
    grid = np.full((row_count * height - gap, column_count * width - gap, 3), 255, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        grid[row * height : (row + 1) * height - gap, column * width : (column + 1) * width - gap] = image
    return grid


def make_placeholder(size: tuple[int, ...]) -> np.ndarray:
    """Return the gray image that replaces a frame when the video is unavailable."""
    return np.full((*size, 3), 128, np.uint8)
