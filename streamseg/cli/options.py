"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

ResultPath = Annotated[str, Argument(metavar="RESULT", help="A directory that `streamseg segment` or `track` wrote.")]
Level = Annotated[int | None, Option(metavar="L", help="This level; 0 is the finest. `streamseg info` lists them.")]
NRegions = Annotated[int | None, Option(metavar="N", help="The cut with N regions in the whole video.")]
Ids = Annotated[list[str] | None, Option(metavar="A,B,…", help="Select these regions; L:A names one of level L.")]
Frame = Annotated[int | None, Option(metavar="T", help="The frame of --point, --box or --mask [default: the first].")]
Points = Annotated[list[str] | None, Option("--point", metavar="X,Y", help="Select the object here; may be repeated.")]
Exclude = Annotated[list[str] | None, Option(metavar="X,Y", help="But not the object here; may be repeated.")]
Box = Annotated[str | None, Option(metavar="X,Y,W,H", help="Select the object in this box.")]
Mask = Annotated[str | None, Option(metavar="FILE", help="Select the object that this image marks.")]
Source = Annotated[str | None, Option("--video", metavar="INPUT", help="The segmented video, if it has moved.")]
IntensityRange = Annotated[
    list[str] | None,
    Option(metavar="LOW:HIGH", help="The values that become black and white; once, or once for each channel."),
]
Workers = Annotated[int | None, Option(metavar="N", help="Threads to use [default: one for each core].")]
Append = Annotated[bool, Option("--append", help="Add the frames to the output, whose frames keep their ids.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Progress = Annotated[bool, Option(help="Show progress.")]
Frames = Annotated[str | None, Option(metavar="A:B", help="Only the frames from A up to B.")]
Crop = Annotated[str | None, Option(metavar="X,Y,W,H", help="Only this part of each frame.")]
Axes = Annotated[str | None, Option(help="The order of an array's axes, such as tcyx.")]
Channels = Annotated[str | None, Option(metavar="A,B", help="Only these channels, up to three; 0 is the first.")]
Z = Annotated[int | None, Option("--z", metavar="N", help="Only this z plane of a hyperstack; 0 is the first.")]
Scale = Annotated[float | None, Option(help="Analyse at this fraction of the size [default: about 0.1 Mpx].")]
VolumeFrames = Annotated[int | None, Option(metavar="N", help="Frames in one task; the labels do not depend on it.")]
MemoryLimit = Annotated[str | None, Option(metavar="SIZE", help="For each worker, such as 2GB.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask cluster.")]
