"""Many photos as one large picture, and how much of what they give one by one is found in it."""

import json

import numpy as np
from PIL import Image

from support.scenes import ious

CELL = 640


def mosaic(paths, columns=5):
    """The picture, and each photo with its corner in it."""
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    picture = np.full((-(-len(photos) // columns) * CELL, columns * CELL, 3), 114, np.uint8)
    corners = [(number % columns * CELL, number // columns * CELL) for number in range(len(photos))]
    for photo, (x, y) in zip(photos, corners, strict=True):
        picture[y : y + photo.shape[0], x : x + photo.shape[1]] = photo
    return picture, photos, corners


def one_by_one(client, photos, corners):
    """Boxes in the mosaic's pixels, and their classes."""
    found = client.detect_batch(photos)
    boxes = [each.boxes_xyxy + np.tile(corner, 2) for each, corner in zip(found, corners, strict=True)]
    return np.concatenate(boxes), np.concatenate([each.class_ids for each in found])


def annotated(instances, paths, corners):
    """The true boxes in the mosaic's pixels, and their classes as a model of COCO's 80 numbers them."""
    coco = json.loads(instances.read_text())
    categories = sorted(category["id"] for category in coco["categories"])
    by_name = dict(zip((path.name for path in paths), corners, strict=True))
    by_id = {image["id"]: by_name.get(image["file_name"]) for image in coco["images"]}
    objects = [each for each in coco["annotations"] if by_id[each["image_id"]] and not each["iscrowd"]]
    boxes = np.array([np.add(each["bbox"], [*by_id[each["image_id"]], 0, 0]) for each in objects])
    boxes[:, 2:] += boxes[:, :2]
    return boxes, np.array([categories.index(each["category_id"]) for each in objects])


def count_found(boxes, class_ids, found_boxes, found_class_ids):
    """How many of the first have a box of their class, each its own, at an IoU of 0.5."""
    from scipy.optimize import linear_sum_assignment

    same = (ious(boxes, found_boxes) >= 0.5) & (class_ids[:, None] == found_class_ids)
    return int(same[linear_sum_assignment(same, maximize=True)].sum())
