"""Faster R-CNN and Mask R-CNN (ResNet-50 FPN), from frames on the GPU to results on the host.

    python benchmarks/rcnn.py WORK_DIR --prepare    export and build; may share the GPU with other work
    python benchmarks/rcnn.py WORK_DIR              time Boxcar and torchvision; wants the GPU to itself

The weights are seeded and random, scaled so that both sides have their full load of proposals and
detections. torchvision's model has frozen norms, as it does with pretrained weights. It pastes each mask
into a frame-sized float image: those are left on the GPU, and the `unpasted` rows skip the pasting and
fetch 28x28 masks, as Boxcar does.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from boxcar.contract import wire
from boxcar_build import build
from boxcar_build.repository.folders import detectors_in, network_folder
from boxcar_cli.tools.bench.local import median_ms
from boxcar_server.arrays import Array
from boxcar_server.detector import Detector
from boxcar_server.spec import Spec

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rcnn import sample_photo, spread_scores

MODELS = {"faster": FasterRCNN, "mask": MaskRCNN}
BATCHES = (1, 4)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def resnet50_rcnn(name: str, args: argparse.Namespace) -> FasterRCNN:
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    sizes = {"min_size": args.size, "max_size": args.size, "rpn_post_nms_top_n_test": args.proposals}
    return MODELS[name](backbone, num_classes=91, **sizes).eval()


def prepare(name: str, folder: Path, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = spread_scores(resnet50_rcnn(name, args))
    device = "gpu" if DEVICE == "cuda" else "cpu"
    build(model, folder / "repository", device=device, limits={"max_batch": max(BATCHES)})
    save_file(model.state_dict(), folder / "weights.safetensors")


def load_detector(folder: Path) -> tuple[Spec, Detector]:
    (spec,) = detectors_in(folder / "repository")
    return spec, Detector(spec, network_folder(folder / "repository", spec))


def photos(size: int) -> Array:
    names = ("astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg")
    return np.stack([sample_photo(name).resize((size, size)) for name in names])


@torch.inference_mode()
def run_torchvision(
    model: FasterRCNN, frames: torch.Tensor, *, autocast: bool, fetch_masks: bool
) -> list[dict[str, torch.Tensor]]:
    with torch.autocast("cuda", torch.float16, enabled=autocast and DEVICE == "cuda"):
        found = model(list(frames.permute(0, 3, 1, 2) / 255))
    return [{key: each[key].cpu() for key in each if fetch_masks or key != "masks"} for each in found]


def time_torchvision(
    model: FasterRCNN, frames: torch.Tensor, seconds: float
) -> Iterator[tuple[str, float, str]]:
    """Rows of name, milliseconds, and the work that was done."""
    proposals: list[list[int]] = []
    model.rpn.register_forward_hook(lambda _, __, out: proposals.append([len(each) for each in out[0]]))
    for pasted in (True, False) if model.roi_heads.has_mask() else (True,):
        postprocess = model.transform.postprocess if pasted else lambda found, *_: found
        for autocast in (False, True):
            call = partial(run_torchvision, model, frames, autocast=autocast, fetch_masks=not pasted)
            with mock.patch.object(model.transform, "postprocess", postprocess):
                counts, ms = [len(each["scores"]) for each in call()], median_ms(call, seconds=seconds)
            name = "torchvision" + ", autocast" * autocast + ", unpasted" * (not pasted)
            yield name, ms, f"proposals {proposals[-1]}, detections {counts}"


def print_stages(spec: Spec, detector: Detector, frames: Sequence[Array]) -> None:
    stages = {stage: 1000 * seconds for stage, seconds in detector.stage_times(frames).items()}
    ours = sum(ms for stage, ms in stages.items() if stage not in spec.networks)
    print("  stages, ms:", ", ".join(f"{stage} {ms:.3f}" for stage, ms in stages.items()))
    print(f"  all but the engines: {ours / sum(stages.values()):.1%} of their sum")


def compare(name: str, folder: Path, args: argparse.Namespace) -> None:
    spec, detector = load_detector(folder)
    model = resnet50_rcnn(name, args)
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    model.to(DEVICE)
    for batch in BATCHES:
        pixels = photos(args.size)[:batch]
        frames = list(on_device(pixels))
        counts = detector.detect(frames)[wire.COUNT].ravel().tolist()
        ours = median_ms(partial(detector.detect, frames), seconds=args.seconds)
        print(f"\n{MODELS[name].__name__}, {args.size}x{args.size}, batch {batch}")
        work = f"proposals {[spec.rcnn.proposals] * batch}, detections {counts}"
        print(f"  {'Boxcar, ' + spec.tensor_dtype:32}{ours:8.2f} ms{'':9}  {work}")
        for peer, ms, work in time_torchvision(model, torch.tensor(pixels, device=DEVICE), args.seconds):
            print(f"  {peer:32}{ms:8.2f} ms{ms / ours:8.1f}x  {work}", flush=True)
        print_stages(spec, detector, frames)


def on_device(pixels: Array) -> Array:
    if DEVICE == "cpu":
        return pixels
    import cupy

    frames = cupy.asarray(pixels)
    cupy.cuda.Device().synchronize()  # the detector reads them on a stream of its own
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--proposals", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each row")
    args = parser.parse_args()

    machine = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
    print(f"{machine}, torch {torch.__version__}, torchvision {torchvision.__version__}; medians")
    for name in args.models:
        folder = args.work_dir / f"{name}-{args.size}-{args.proposals}"
        if args.prepare or not (folder / "weights.safetensors").exists():
            prepare(name, folder, args)
        if args.prepare:
            load_detector(folder)  # which compiles and caches the kernels
        else:
            compare(name, folder, args)


if __name__ == "__main__":
    main()
