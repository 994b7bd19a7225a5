"""Does a pretrained ResNet-50 give the same answers through EMLIO as through torchvision?"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import PIL
import timm
import torch
from torchvision import datasets, transforms

import emlio
from bench.process import served

MODEL = "timm/resnet50.a1_in1k"
TARGET = 0.995
BATCH_SIZE = 8


def link_as_classes(photos: Path, tree: Path) -> Path:
    """ImageNet's files are named after their classes: n01440764_10026.JPEG."""
    for photo in photos.resolve().rglob("n*_*.JPEG"):
        folder = tree / photo.name.partition("_")[0]
        folder.mkdir(exist_ok=True)
        (folder / photo.name).symlink_to(photo)
    return tree


@torch.inference_mode()
def compare(
    model: torch.nn.Module, tree: Path, transform: Callable, url: str, image: emlio.Image
) -> float:
    """Prints how the two routes differ, and returns the share of equal answers."""
    dataset = datasets.ImageFolder(tree, transform)
    stock = torch.utils.data.DataLoader(dataset, BATCH_SIZE)
    level = torch.tensor(emlio.IMAGENET_STD).view(3, 1, 1) * 255
    same = equal_pixels = largest = 0
    with emlio.torch.Loader(url, BATCH_SIZE, (image, emlio.Key()), shuffle=False) as loader:
        for (expected, _), (got, keys) in zip(stock, loader, strict=True):
            levels = ((expected - got) * level).abs().round().amax((1, 2, 3))
            equal_pixels += int((levels == 0).sum())
            largest = max(largest, int(levels.max()))
            for key, gap, theirs, ours in zip(
                keys, levels, model(expected), model(got), strict=True
            ):
                if theirs.argmax() == ours.argmax():
                    same += 1
                else:
                    lead = theirs.max() - theirs[ours.argmax()]
                    print(f"  {key}: pixels up to {gap:.0f} apart, logits {lead:.3f} from a tie")
    print(f"  {same} of {len(dataset)} answers are the same")
    print(f"  {equal_pixels} images have equal pixels; the rest differ by up to {largest} of 255")
    return same / len(dataset)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet's files, flat or not")
    photos = parser.parse_args().photos
    if not any(photos.rglob("n*_*.JPEG")):
        parser.error(f"{photos} holds no file with a name like n01440764_10026.JPEG")

    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True)
    model = model.eval().to(memory_format=torch.channels_last)
    config = timm.data.resolve_model_data_config(model)
    norm = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
    usual = transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()
    recipes = {
        (256, "bilinear"): transforms.Compose([*usual, transforms.Normalize(**norm)]),
        (int(224 / config["crop_pct"]), "bicubic"): timm.data.create_transform(**config),
    }
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        tree = link_as_classes(photos, Path(folder))
        with served(tree) as url:
            for (resize, interpolation), transform in recipes.items():
                print(f"{interpolation} to {resize}, against Pillow {PIL.__version__}", flush=True)
                image = emlio.Image(size=224, resize=resize, interpolation=interpolation, **norm)
                shares.append(compare(model, tree, transform, url, image))
    return int(min(shares) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
