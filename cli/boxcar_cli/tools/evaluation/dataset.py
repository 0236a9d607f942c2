"""A labelled data set of either format, indexed for pycocotools."""

import contextlib
import io
import logging
from collections import Counter
from pathlib import Path

from pycocotools.coco import COCO

from boxcar.contract.errors import InvalidInputError
from boxcar_cli.tools.evaluation.coco_file import read_coco
from boxcar_cli.tools.evaluation.labelled import LabelledPicture, Record
from boxcar_cli.tools.evaluation.yolo_file import DEFAULT_SPLIT, read_yolo

log = logging.getLogger("boxcar")


class Dataset:
    """A COCO file with the folder of its images, or a YOLO data set's YAML file alone."""

    def __init__(self, file: Path, folder: Path | None = None, *, split: str = DEFAULT_SPLIT) -> None:
        labelled = read_coco(file, folder) if folder else read_yolo(file, split)
        # Tied scores rank by image, so the order must not depend on the format.
        pictures = dict(enumerate(sorted(labelled.pictures, key=lambda each: (each.path.name, each.path))))
        self.names = labelled.names
        self.paths = {image: picture.path for image, picture in pictures.items()}
        self.files = [*labelled.files, *self.paths.values()]
        objects = [{**each, "image_id": image} for image in pictures for each in _findable(pictures[image])]
        if not objects:
            raise InvalidInputError(f"{file} labels no object in any of its pictures")
        if left_out := sum(len(picture.objects) for picture in pictures.values()) - len(objects):
            log.warning("left out %d boxes that repeat another or cover none of their picture", left_out)
        self.truth = _index(pictures, self.names, objects)
        self.has_masks = all(each["segmentation"] for each in objects)
        self.used = {each["category_id"] for each in objects if not each["iscrowd"]}
        self.most_objects = max(Counter(each["image_id"] for each in objects).values())
        """In one picture."""

    def check_size(self, image: int, size_hw: tuple[int, int]) -> None:
        entry, (height, width) = self.truth.imgs[image], size_hw
        if (entry["height"], entry["width"]) != size_hw:
            raise InvalidInputError(
                f"{self.paths[image]} is {width}x{height} when upright, but was annotated as "
                f"{entry['width']}x{entry['height']}; annotate the upright photo at this size, "
                "or remove its EXIF orientation"
            )


def _findable(picture: LabelledPicture) -> list[Record]:
    """Detections end at the picture's edge, and none can match a stray click or a box's second copy."""
    (height, width), objects = picture.size_hw, {}
    for each in picture.objects:
        x, y, across, down = each["bbox"]
        left, top = max(x, 0), max(y, 0)
        box = [left, top, min(x + across, width) - left, min(y + down, height) - top]
        if min(box[2:]) > 0:
            key = each["category_id"], each["iscrowd"], *box, str(each["segmentation"])
            objects[key] = {**each, "bbox": box, "area": box[2] * box[3]}
    return list(objects.values())


def _index(pictures: dict[int, LabelledPicture], names: dict[int, str], objects: list[Record]) -> COCO:
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [
            {"id": n, "height": each.size_hw[0], "width": each.size_hw[1]} for n, each in pictures.items()
        ],
        "categories": [{"id": category, "name": name} for category, name in names.items()],
        # pycocotools takes an annotation with the id 0 for a miss.
        "annotations": [{**each, "id": number} for number, each in enumerate(objects, start=1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
    return truth
