"""TIFF stacks give the frames and times that their tags describe."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from streamseg.errors import InputError
from streamseg.video import open_video
from tests.video.samples import CLIP, GRAY, read_frames, to_12_bit, to_rgb

COLORMAP = np.random.default_rng(0).integers(0, 256, (3, 256)).astype(np.uint16)
INKS = np.concatenate([255 - CLIP, np.zeros_like(CLIP[..., :1])], -1)
GRAY_ALPHA = np.stack([GRAY, np.full_like(GRAY, 255)], -1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.tif"


def save_with_pillow(path, images, **options):
    images[0].save(path, save_all=True, append_images=images[1:], **options)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (CLIP, {"compression": "lzw"}, CLIP),
        (CLIP, {"bigtiff": True, "byteorder": ">", "tile": (16, 16)}, CLIP),
        (CLIP.transpose(0, 3, 1, 2), {"imagej": True, "metadata": {"axes": "TCYX"}}, CLIP),
        (GRAY, {"imagej": True, "metadata": {"axes": "ZYX"}, "truncate": True}, to_rgb(GRAY)),
        (GRAY, {"imagej": True}, to_rgb(GRAY)),
        (GRAY, {"ome": True, "metadata": {"axes": "TYX"}}, to_rgb(GRAY)),
        (GRAY[..., np.newaxis], {"metadata": {"axes": "TYXS"}}, to_rgb(GRAY)),
        (to_12_bit(GRAY), {"metadata": None}, to_rgb(GRAY)),
        (GRAY, {"photometric": "palette", "colormap": COLORMAP * 257}, COLORMAP.T[GRAY]),
        (GRAY, {"photometric": "palette", "colormap": COLORMAP, "compression": "zlib"}, COLORMAP.T[GRAY]),
        (255 - GRAY, {"photometric": "miniswhite"}, to_rgb(GRAY)),
        (65535 - GRAY * np.uint16(257), {"photometric": "miniswhite"}, to_rgb(GRAY)),
        (GRAY // 17, {"bitspersample": 4}, to_rgb(GRAY // 17 * 17)),
        (INKS, {"photometric": "separated"}, CLIP),
        (INKS.transpose(0, 3, 1, 2), {"photometric": "separated", "planarconfig": "separate"}, CLIP),
        (GRAY_ALPHA, {"photometric": "minisblack", "extrasamples": ["unassalpha"]}, to_rgb(GRAY)),
        (CLIP.transpose(0, 3, 1, 2), {"imagej": True, "colormap": COLORMAP * 257, "metadata": {"axes": "TCYX"}}, CLIP),
    ],
)
def test_stack_layouts_and_photometric_tags(path, data, options, expected):
    tifffile.imwrite(path, data, **options)
    np.testing.assert_array_equal(read_frames(path), expected)


def test_axes_of_palette_stack_describe_stored_shape(path):
    tifffile.imwrite(path, GRAY, photometric="palette", colormap=COLORMAP * 257)
    np.testing.assert_array_equal(read_frames(path, axes="tyx"), COLORMAP.T[GRAY])


@pytest.mark.parametrize("name", ["stack.stk", "stack.btf", "stack", "stack.png", "stack.mp4"])
def test_stack_is_identified_by_content(tmp_path, name):
    tifffile.imwrite(tmp_path / name, CLIP)
    np.testing.assert_array_equal(read_frames(tmp_path / name), CLIP)


@pytest.mark.parametrize(
    ("mode", "compression", "tolerance"),
    [("P", None, 0), ("1", "group4", 0), ("CMYK", "tiff_lzw", 1), ("YCbCr", None, 2), ("LAB", None, 3)],
)
def test_color_models_match_pillow(tmp_path, path, mode, compression, tolerance):
    images = [Image.fromarray(frame >> t % 2) for t, frame in enumerate(CLIP)]
    images = [image.quantize(64) if mode == "P" else image.convert(mode) for image in images]  # a palette for each page
    expected = np.stack([image.convert("RGB") for image in images])
    save_with_pillow(path, images, compression=compression)
    np.testing.assert_allclose(read_frames(path), expected, atol=tolerance)
    (tmp_path / "frames").mkdir()
    images[0].save(tmp_path / "frames/0.tif", compression=compression)
    np.testing.assert_allclose(read_frames(tmp_path / "frames"), expected[:1], atol=tolerance)


def test_jpeg_ycbcr_is_converted_once(path):
    frames = np.broadcast_to(np.uint8([200, 40, 90]), (5, 32, 32, 3))
    tifffile.imwrite(path, frames, compression="jpeg")
    np.testing.assert_allclose(read_frames(path), frames, atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_subsampled_ycbcr(tmp_path, path, orientation):
    # Each 2x2 block is stored as four luma values, Cb and Cr. These are RGB (200, 40, 90), and a black corner.
    blocks = np.resize(np.uint8([94, 94, 94, 94, 126, 204]), (5, 16, 24, 3))
    blocks[:, 0, :2] = [[0, 0, 0], [0, 128, 128]]
    expected = np.full_like(blocks, (200, 40, 90))
    expected[:, :2, :2] = 0
    tags = [(274, "H", 1, orientation, False)]
    tifffile.imwrite(tmp_path / "rgb.tif", expected, extratags=tags)
    tifffile.imwrite(path, blocks, photometric="ycbcr", subsampling=(1, 1), metadata=None, extratags=tags)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            page.tags["YCbCrSubSampling"].overwrite((2, 2))
    np.testing.assert_allclose(read_frames(path), read_frames(tmp_path / "rgb.tif"), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(path, orientation):
    tifffile.imwrite(path, CLIP, extratags=[(274, "H", 1, orientation, False)])
    image = Image.fromarray(CLIP[7])
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read_frames(path, crop="3,5,20,30")[7], expected[5:35, 3:23])


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_appended_with_alternating_compression(path, metadata):
    for t, frame in enumerate(CLIP):
        tifffile.imwrite(path, frame, append=True, metadata=metadata, compression="zlib" if t % 2 else None)
    np.testing.assert_array_equal(read_frames(path), CLIP)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("layout", ["thumbnail first", "thumbnail last", "reduced pages", "subifds"])
def test_thumbnails_and_pyramid_levels_are_skipped(path, layout, metadata):
    with tifffile.TiffWriter(path) as writer:
        if layout == "thumbnail first":
            writer.write(CLIP[0, ::4, ::4], metadata=metadata)
        writer.write(CLIP, metadata=metadata, subifds=1 if layout == "subifds" else None)
        if layout == "thumbnail last":
            writer.write(CLIP[0, ::4, ::4], metadata=metadata)
        elif layout != "thumbnail first":
            writer.write(CLIP[:, ::2, ::2], metadata=metadata, subfiletype=1)
    np.testing.assert_array_equal(read_frames(path), CLIP)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(("indices", "step"), [(range(6, 12), 2), ([4], 2), ([11], None)])
def test_pages_of_two_sizes_are_refused(path, metadata, indices, step):
    for t, frame in enumerate(GRAY):
        other = frame[::step, ::step] if step else frame[:40]
        tifffile.imwrite(path, other if t in indices else frame, append=True, metadata=metadata)
    with pytest.raises(InputError, match="pages of different sizes"):
        open_video(path)


@pytest.mark.parametrize("writer", ["pillow", "tifffile", "imagej"])
def test_truncated_stack_reports_valid_frame_count(path, writer):
    if writer == "pillow":
        save_with_pillow(path, [Image.fromarray(frame) for frame in GRAY])
    else:
        tifffile.imwrite(path, GRAY, imagej=writer == "imagej", metadata={"axes": "TYX"})
    path.write_bytes(path.read_bytes()[: int(7.6 * GRAY[0].size)])
    with pytest.raises(InputError, match="the first 7 frames are good"):
        list(open_video(path).read())
    np.testing.assert_array_equal(read_frames(path, frames="0:7"), to_rgb(GRAY[:7]))


@pytest.mark.parametrize(
    ("kind", "metadata", "interval"),
    [
        ("ome", {"TimeIncrement": 300.0}, 300),
        ("ome", {"TimeIncrement": 2.0, "TimeIncrementUnit": "min"}, 120),
        ("ome", {"TimeIncrement": 50.0, "TimeIncrementUnit": "µs"}, 50e-6),
        ("ome", {"TimeIncrement": 7.0, "Plane": {"DeltaT": [0.0] * 12}}, 7),
        ("ome", {}, 0.04),
        ("imagej", {"finterval": 0.5}, 0.5),
        ("imagej", {"finterval": 3, "tunit": "s"}, 3),
        ("imagej", {"finterval": 3, "tunit": "msec"}, 0.003),
        ("imagej", {"finterval": 3, "tunit": "\\u00B5s"}, 3e-6),
        ("imagej", {"finterval": 3, "tunit": "Hours"}, 10_800),
        ("imagej", {"finterval": 2, "tunit": "day", "axes": "ZYX"}, 172_800),
        ("imagej", {"fps": 10}, 0.1),
    ],
)
def test_frame_interval(path, kind, metadata, interval):
    tifffile.imwrite(path, GRAY, metadata={"axes": "TYX", **metadata}, **{kind: True})
    np.testing.assert_allclose(open_video(path).timestamps, interval * np.arange(12))


def test_ome_plane_times(path):
    minutes = 5.0 + np.arange(12) ** 2
    planes = {"DeltaT": np.add.outer(minutes, [0, 0.1, 0.2]).ravel().tolist(), "DeltaTUnit": ["min"] * 36}
    tifffile.imwrite(
        path, CLIP.transpose(0, 3, 1, 2), photometric="minisblack", ome=True, metadata={"axes": "TCYX", "Plane": planes}
    )
    np.testing.assert_allclose(open_video(path, frames="2:").timestamps, 60 * (minutes[2:] - 5))


def write_linked_files(directory, planes_per_file, has_companion=False):
    """Write CLIP as an OME-TIFF with files for each channel, and return their paths."""
    files = {(t, c): directory / f"take_{c}_{t}.ome.tif" for t in range(0, 12, planes_per_file) for c in range(3)}
    elements = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="0" PlaneCount="{planes_per_file}">'
        f'<UUID FileName="{path.name}">urn:uuid:{t}-{c}</UUID></TiffData>'
        for (t, c), path in files.items()
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYTCZ" Type="uint8" TimeIncrement="60" '
        f'SizeX="64" SizeY="48" SizeZ="1" SizeC="3" SizeT="12">{elements}</Pixels></Image>'
    )
    template = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'
    if has_companion:
        (directory / "take.companion.ome").write_text(template.format("root", image))
        image = '<BinaryOnly MetadataFile="take.companion.ome" UUID="urn:uuid:root"/>'
    for (t, c), path in files.items():
        planes = CLIP[t : t + planes_per_file, ..., c]
        description = template.format(f"{t}-{c}", image)
        tifffile.imwrite(path, planes, photometric="minisblack", description=description, metadata=None)
    return list(files.values())


@pytest.mark.parametrize("has_companion", [False, True])
@pytest.mark.parametrize("planes_per_file", [1, 6])
def test_linked_ome_files_are_one_video(tmp_path, planes_per_file, has_companion):
    paths = write_linked_files(tmp_path, planes_per_file, has_companion)
    if not has_companion:  # tifffile confirms that the files are valid
        np.testing.assert_array_equal(tifffile.imread(paths[0]), CLIP.transpose(3, 0, 1, 2))
    for source in (paths[0], paths[-1], tmp_path, sorted(paths)):
        np.testing.assert_array_equal(read_frames(source), CLIP)
        assert open_video(source).timestamps[1] == 60


def test_glob_selects_one_channel_of_linked_planes(tmp_path):
    write_linked_files(tmp_path, 1)
    np.testing.assert_array_equal(read_frames(tmp_path / "take_1_*"), to_rgb(GRAY))


def test_missing_linked_file_is_named(tmp_path):
    paths = write_linked_files(tmp_path, 6)
    paths[4].unlink()
    with pytest.raises(InputError, match=rf"{paths[4].name}, which is missing.*first 6 frames"):
        open_video(paths[0])
    np.testing.assert_array_equal(read_frames(paths[0], frames="0:6"), CLIP[:6])
