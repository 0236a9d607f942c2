"""Box and mask AP of the overfitted Mask R-CNN: through Triton, and in torchvision on the same canvas.

    python benchmarks/rcnn_ap.py COCO_DIR overfit.safetensors

On a GPU, Boxcar runs in FP16 and torchvision in FP32. The exit status says whether they agree.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from overfit_mask_rcnn import add_shared_options, read_photos, small_mask_rcnn
from pycocotools import mask as rle
from pycocotools.coco import COCO
from safetensors.torch import load_file
from torchvision.models.detection import MaskRCNN

from boxcar import Client
from boxcar_build import build, serve
from boxcar_cli.tools.evaluation.matching import Matches
from boxcar_server.arrays import Array

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rcnn import detect_on_canvas

TOLERANCE, LEAST_USEFUL_AP = 0.01, 0.05

Rows = Iterable[tuple[Array, float, int, Mapping[str, Any]]]


def torchvision_rows(model: MaskRCNN, photos: Sequence[Array], canvas: int) -> Iterator[Rows]:
    """For each photo, rows of box, score, class and mask."""
    for photo in photos:
        found = detect_on_canvas(model, photo, (canvas, canvas))
        masks = [rle.encode(np.asfortranarray(mask[0] > 0.5)) for mask in found["masks"]]
        yield zip(found["boxes"], found["scores"], found["labels"], masks, strict=True)


def boxcar_rows(model: MaskRCNN, photos: Sequence[Array]) -> Iterator[Rows]:
    with tempfile.TemporaryDirectory() as repository:
        spec = build(model, repository, limits={"max_batch": 1})
        print(f"Boxcar: {spec.device}, {spec.tensor_dtype}")
        with serve(repository) as server, Client(server.grpc_url, shrink=False) as client:
            for found in client.detect_batch(photos):
                yield zip(found.boxes_xyxy, found.scores, found.class_ids, found.rles(), strict=True)


def box_and_mask_ap(coco: COCO, rows_by_photo: Iterable[Rows]) -> tuple[Array, int]:
    categories = [None, *sorted(coco.cats)]
    results = [
        {
            "image_id": image_id,
            "category_id": categories[class_id],
            "score": float(score),
            "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()],
            "segmentation": mask,
        }
        for image_id, rows in zip(coco.imgs, rows_by_photo, strict=True)
        for box, score, class_id, mask in rows
    ]
    if not results:
        sys.exit("the model finds nothing: train it for longer")
    figures = [
        Matches(coco, results, kind, sorted(coco.cats)).average_precisions()[0] for kind in ("bbox", "segm")
    ]
    return np.array(figures), len(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("coco_dir", type=Path)
    parser.add_argument("weights", type=Path)
    add_shared_options(parser)
    args = parser.parse_args()

    torch.backends.cudnn.allow_tf32 = False
    coco, photos = read_photos(args.coco_dir, args.photos)
    model = small_mask_rcnn(len(coco.cats) + 1, args.canvas)
    model.load_state_dict(load_file(args.weights))
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    frames, figures = list(photos.values()), {}
    sides = {
        "torchvision": torchvision_rows(model, frames, args.canvas),
        "Boxcar": boxcar_rows(model, frames),
    }
    for side, rows in sides.items():
        figures[side], count = box_and_mask_ap(coco, rows)
        box_ap, mask_ap = figures[side]
        print(f"{side}: box AP {box_ap:.4f}, mask AP {mask_ap:.4f}, {count} detections", flush=True)
    if figures["torchvision"].min() < LEAST_USEFUL_AP:
        sys.exit(f"an AP under {LEAST_USEFUL_AP} shows nothing: train for longer")
    if np.abs(figures["Boxcar"] - figures["torchvision"]).max() > TOLERANCE:
        sys.exit(f"the two differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
