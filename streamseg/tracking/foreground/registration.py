"""Compare a frame with a reference view of a fixed camera: jitter, illumination, and whether the camera has moved."""

import cv2
import numpy as np

MAX_JITTER = 0.025  # of the frame's longer side
MIN_JITTER = 0.25  # pixels; a smaller shift is left to the noise model
MAX_ALIGNED_ERROR_RATIO = 0.85
MIN_TEXTURE = 1.5  # standard deviation of a cell after band-pass filtering, in gray levels
MIN_CORRELATION = 0.8
MIN_DISPLACED_FRACTION = 0.3  # of all cells
MAX_STATIC_RATIO = 0.35  # of static cells to displaced ones
MAX_UNCHANGED_FRACTION = 0.6  # of pixels that equal the reference

_THUMBNAIL_SIDE = 160
_CELL_SIDE = 12
_UNCHANGED_TOLERANCE = 2.5  # gray levels
_GAIN_GRID_SIDE = 64
_GAIN_OFFSET = 8  # keeps the ratio of dark pixels finite
_GAIN_TOLERANCE = 0.07  # log ratio
_GAIN_BIN_WIDTH = 0.02
_MAX_LOG_GAIN = 2.0


def estimate_shift(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the (x, y) translation of `frame` against `reference`, both (y, x, 3) uint8; zero if there is none."""
    gray, reference_gray = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (frame, reference))
    gray = cv2.convertScaleAbs(gray, alpha=float(reference_gray.mean() / max(gray.mean(), 1)))
    height, width = gray.shape
    grid = np.meshgrid(np.linspace(0.1, 0.9, 6) * width, np.linspace(0.1, 0.9, 5) * height)
    points = np.stack(grid, axis=-1).reshape(-1, 2).astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03)
    tracked, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        reference_gray, gray, points, points.copy(), winSize=(16, 16), maxLevel=2, criteria=criteria
    )
    shifts = (tracked - points)[is_tracked.ravel() > 0]
    if len(shifts) < len(points) // 4:
        return np.zeros(2)
    shift = np.median(shifts, axis=0).astype(np.float64)
    if not MIN_JITTER <= np.abs(shift).max() <= MAX_JITTER * max(height, width):
        return np.zeros(2)
    # The points may have followed a large object, so most cells must confirm the shift.
    errors, aligned_errors = (
        cv2.resize(cv2.absdiff(gray, image).astype(np.float32), (8, 6), interpolation=cv2.INTER_AREA)
        for image in (reference_gray, translate_image(reference_gray, shift))
    )
    is_improved = aligned_errors < MAX_ALIGNED_ERROR_RATIO * errors
    is_worsened = errors < MAX_ALIGNED_ERROR_RATIO * aligned_errors
    return shift if is_improved.sum() > 2 * is_worsened.sum() else np.zeros(2)


def translate_image(image: np.ndarray, shift: np.ndarray, border_mode: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    """Translate `image` by `shift` (x, y)."""
    if not shift.any():
        return image
    return cv2.warpAffine(image, np.column_stack([np.eye(2), shift]), image.shape[1::-1], borderMode=border_mode)


def match_illumination(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Multiply `image` by the smooth gain that makes most of it equal `target`. All are (y, x, 3) uint8."""
    stride = max(1, max(image.shape[:2]) // _GAIN_GRID_SIDE)
    coarse, coarse_target = (array[::stride, ::stride].astype(np.float32) + _GAIN_OFFSET for array in (image, target))
    log_ratios = np.log(coarse_target / coarse)
    luma_ratios = log_ratios @ np.full(3, 1 / 3, np.float32)

    # The mode, unlike the median, is robust to a foreground that covers most of the frame. Ties go to a gain of 1.
    centers = np.arange(-_MAX_LOG_GAIN, _MAX_LOG_GAIN, _GAIN_BIN_WIDTH)
    bins = np.clip((luma_ratios.ravel() + _MAX_LOG_GAIN) / _GAIN_BIN_WIDTH + 0.5, 0, len(centers) - 1).astype(int)
    density = np.convolve(np.bincount(bins, minlength=len(centers)), [1, 2, 3, 2, 1], "same")
    mode = centers[np.argmax(density / (1 + 4 * np.abs(centers)))]
    is_inlier = np.abs(luma_ratios - mode) < _GAIN_TOLERANCE
    if not is_inlier.any():
        return image
    log_gains = np.broadcast_to(np.median(log_ratios[is_inlier], axis=0), log_ratios.shape)

    for _ in range(2):
        residuals = log_ratios - log_gains
        weights = (np.square(residuals) @ np.ones(3, np.float32) < 3 * _GAIN_TOLERANCE**2).astype(np.float32)
        window = (_GAIN_GRID_SIDE // 5 | 1,) * 2
        total_weights = cv2.blur(weights, window)[..., None] + 0.05
        log_gains = log_gains + cv2.blur(residuals * weights[..., None], window) / total_weights
    gains = cv2.resize(np.exp(log_gains), image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return cv2.convertScaleAbs((image + np.float32(_GAIN_OFFSET)) * gains, beta=-_GAIN_OFFSET)


def is_view_displaced(frame: np.ndarray, reference: np.ndarray) -> bool:
    """Test whether the texture of the aligned `frame` is mostly uncorrelated with that of `reference`."""
    # Many small objects on a uniform background also have no texture in common with it.
    gray, reference_gray = (_make_thumbnail(image) for image in (frame, reference))
    if np.mean(np.abs(gray - reference_gray) < _UNCHANGED_TOLERANCE) > MAX_UNCHANGED_FRACTION:
        return False
    detail, reference_detail = (image - cv2.GaussianBlur(image, (0, 0), 3) for image in (gray, reference_gray))
    grid_size = [max(1, side // _CELL_SIDE) for side in detail.shape[::-1]]
    variances, reference_variances, covariances = (
        cv2.resize(product, grid_size, interpolation=cv2.INTER_AREA)
        for product in (detail * detail, reference_detail * reference_detail, detail * reference_detail)
    )
    is_textured = variances > MIN_TEXTURE**2
    is_correlated = covariances > MIN_CORRELATION * (variances + reference_variances) / 2
    displaced_fraction = np.mean(is_textured & ~is_correlated)
    static_fraction = np.mean(is_textured & is_correlated)
    return bool(displaced_fraction > MIN_DISPLACED_FRACTION and static_fraction < MAX_STATIC_RATIO * displaced_fraction)


def _make_thumbnail(image: np.ndarray) -> np.ndarray:
    scale = min(1, _THUMBNAIL_SIDE / max(image.shape[:2]))
    size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return cv2.GaussianBlur(gray, (0, 0), 0.8)
