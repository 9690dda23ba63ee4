"""Writes `{image name: boxes}` as labelling tools and GIS programs do, from their formats' own definitions."""

import json
import math

import numpy as np
import shapely
from pyogrio import raw

from tests.data_pipeline import writers as w

CLASSES = ["car", "storage tank"]


def unturned(box):
    """Left, top, width, height, and degrees clockwise about the centre."""
    cx, cy, width, height, angle = box
    return cx - width / 2, cy - height / 2, width, height, math.degrees(angle) % 360


def hull(box):
    low, high = w.corners(box).min(0), w.corners(box).max(0)
    return [*low, *(high - low)]


COCO_SHAPES = {
    "polygon": lambda box: {"bbox": hull(box), "segmentation": [w.corners(box).ravel().tolist()]},
    "cvat": lambda box: {"bbox": unturned(box)[:4], "segmentation": [], "attributes": {"rotation": unturned(box)[4]}},
    "detectron2": lambda box: {"bbox": [*box[:4], -math.degrees(box[4])], "bbox_mode": 4},
    "eight": lambda box: {"bbox": w.corners(box).ravel().tolist()},
    "beside": lambda box: {"bbox": hull(box), "obb": w.corners(box).tolist(), "visible_box": [0, 0, 1, 1]},
}


def coco(images, shape=COCO_SHAPES["polygon"], key="file_name", classes=CLASSES):
    listed = [{"id": 7 + k, key: name, "width": w.WIDTH, "height": w.HEIGHT} for k, name in enumerate(images)]
    rows = [(7 + k, name, box) for k, boxes in enumerate(images.values()) for name, box in boxes]
    annotations = [
        {"id": k, "image_id": image, "category_id": 3 + classes.index(name), **shape(box)}
        for k, (image, name, box) in enumerate(rows)
    ]
    categories = [{"id": 3 + k, "name": name} for k, name in enumerate(classes)]
    return json.dumps({"images": listed, "annotations": annotations, "categories": categories}, indent=1)


def cvat_box(name, box, more=""):
    left, top, width, height, degrees = unturned(box)
    sides = f'xtl="{left}" ytl="{top}" xbr="{left + width}" ybr="{top + height}"'
    return f'<box label="{name}" {sides} rotation="{degrees}" {more}/>\n'


def cvat(images, subsets=None):
    size = f'width="{w.WIDTH}" height="{w.HEIGHT}"'
    parts = [
        f'<image name="{image}" subset="{(subsets or {}).get(image, "default")}" {size}>\n'
        + "".join(cvat_box(*each) for each in boxes)
        + "</image>\n"
        for image, boxes in images.items()
    ]
    return f"<annotations>\n<version>1.1</version>\n{''.join(parts)}</annotations>\n"


def labelme(boxes, kind="rotation", shapes=()):
    own = [{"label": name, "points": w.corners(box).tolist(), "shape_type": kind, "score": 0.4} for name, box in boxes]
    size = {"imageHeight": w.HEIGHT, "imageWidth": w.WIDTH}
    return json.dumps({"shapes": [*own, *shapes], "imagePath": "..\\elsewhere.png", **size}, indent=1)


def studio_result(value, kind="rectanglelabels", **more):
    return {"type": kind, "original_width": w.WIDTH, "original_height": w.HEIGHT, "value": value, **more}


def studio_value(name, box):
    (x, y), (width, height) = np.array([w.corners(box)[0], box[2:4]]) * 100 / (w.WIDTH, w.HEIGHT)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": unturned(box)[4], "rectanglelabels": [name]}


def studio_task(image, boxes):
    results = [studio_result(studio_value(*each)) for each in boxes]
    return {"data": {"image": f"/data/upload/3/0a1b2c3d-{image}"}, "annotations": [{"result": results}]}


def label_studio(images):
    return json.dumps([studio_task(*each) for each in images.items()], indent=1)


def label_studio_min(images):
    size = {"original_width": w.WIDTH, "original_height": w.HEIGHT}
    rows = [
        {
            "img": f"/data/local-files/?d=set/{image}",
            "annotation_id": 1,
            "label": [studio_value(*b) | size for b in own],
        }
        for image, own in images.items()
    ]
    return json.dumps(rows)


def on_ground(shape):
    """From the pixels of GRID."""
    return shapely.affinity.affine_transform(shape, w.GRID.to_shapely())


def layer(path, shapes, name=None, crs=w.UTM, **columns):
    """A Shapefile, or one more layer of a GeoPackage. `shapes` are in the pixels of GRID."""
    path.parent.mkdir(parents=True, exist_ok=True)
    values = [np.array(column, object if isinstance(column[0], str) else None) for column in columns.values()]
    geometry = shapely.to_wkb([on_ground(shape) for shape in shapes])
    raw.write(path, geometry, values, list(columns), layer=name, crs=crs, geometry_type=shapes[0].geom_type)
    return path


def box_layer(path, boxes, column="class", **options):
    shapes = [shapely.Polygon(w.corners(box)) for _, box in boxes]
    return layer(path, shapes, **options, **({column: [name for name, _ in boxes]} if column else {}))


def geotiff(path, seed=0):
    return w.raster(path, w.noise(w.HEIGHT, w.WIDTH, seed).transpose(2, 0, 1))
