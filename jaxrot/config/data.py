"""The `data` and `augment` sections."""

import os
from pathlib import Path

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def data_defaults() -> ConfigDict:
    """Which scenes are read, and how they become network inputs."""
    c = ConfigDict()
    c.name = "dota-v1.5"  # --data defaults to data/NAME
    c.generated_scenes = 0  # above 0: draw this many scenes into the data folder, if it does not exist
    c.train_splits = ("train",)
    c.eval_split = "val"
    c.classes = ()  # empty: from the data
    c.protocol = ""  # empty: from the data
    c.aoi = ""  # a file of the areas where labels are complete, in place of those named `aoi`; "all": guess none
    c.min_label_score = placeholder(float)  # objects that have a score are labels from this score up
    c.class_property = ""  # a layer's column of classes, "layer" for its name, or "none"; empty: the usual column
    c.coco_boxes = ""  # what COCO's five numbers are, such as "centre-degrees-anticlockwise"; empty: as the file shows
    c.rename_classes = ()  # "OLD=NEW": classes with one new name are merged
    c.drop_classes = ()  # their objects are background
    c.ignore_classes = ()  # their objects are regions to ignore, as `DontCare` is unless `classes` has it
    c.heading = False  # the edge from a label's first corner to its second is the object's front: learn it
    c.heading_classes = ()  # those that have a front; empty: those whose labels face all ways

    c.tile = (1024, 1024)  # the network's input, height and width: multiples of 32; empty: from the data
    c.gap = 200  # overlap of neighbouring tiles, in input pixels
    c.scales = (1.0,)  # input pixels per scene pixel; empty: that of `object_size`, and coarser ones for long objects
    c.long_scales = ()  # those of `scales` that serve only long objects; derived with the scale
    c.resolution = placeholder(float)  # metres per scene pixel, to which georeferenced images are resampled; 0: never
    c.object_size = 16.0  # the median √area of an object in input pixels, when `scales` or a fitting `tile` is empty
    c.fit = False  # resize each image to fit one tile, and do not cut it
    c.scale_range = ()  # from the data when `fit` is on: the smallest and largest scale trained at

    c.bands = ()  # the raster bands used as red, green and blue, counted from 1; empty: from the data
    c.stretch = ()  # per band, the (low, high) values that become 0 and 255; empty: from the data, unless 8-bit

    c.empty_share = 0.0  # the share of tiles without objects that are trained on
    c.oversample = 0.0  # repeat tiles whose rarest class is in less than this share of the tiles
    c.by_objects = 0.0  # repeat tiles by this power of their number of objects, in which rare classes count more
    c.memory_gb = 0.0  # tiles that take up to this much stay in memory, and not in the tile store
    return c


def augment_defaults() -> ConfigDict:
    """Random changes to each training tile. Values are probabilities unless they say otherwise."""
    c = ConfigDict()
    c.flips = (0.25, 0.25, 0.25)  # left-right, up-down, both
    c.rotate = 0.0  # turn by any angle
    c.upright_classes = ("storage-tank", "roundabout")  # their tiles turn by right angles only
    c.zoom = 0.0  # scale by a factor between 1 / (1 + zoom) and 1 + zoom
    c.shift = 0.0  # move by up to this share of the tile
    c.crop = 0  # above 0: train on a square of this side, cut from each tile; -1: a side from the data
    c.focus = 0.8  # take the crop around an object, and not anywhere
    c.inside = False  # move a crop that would overhang its tile back onto it
    c.balance = 0.0  # from 0, a crop's object is any alike, to 1, each of the tile's classes alike
    c.grey = 0.0
    c.swap_channels = 0.0
    c.colour = 0.0  # the largest relative change of brightness, contrast and saturation
    c.mosaic = 0.0  # lay four tiles of the batch side by side, before all the above
    c.mixup = 0.0  # average two images of the batch, after it
    c.mix_until = 0.9  # the share of the run after which both stop
    c.min_side = 2.0  # in input pixels: thinner objects are not trained on
    return c


def data_folder(given: str | os.PathLike | None, config: ConfigDict) -> Path:
    """The dataset that is `given`, or else the config's usual one."""
    own_labels = config.data.generated_scenes and config.data.heading  # Those drawn without headings would not do.
    return Path(given or Path("data", config.data.name + "-headings" * bool(own_labels))).expanduser()
