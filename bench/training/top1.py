"""Does a pretrained ResNet-50 give the same answers through EMLIO as through torchvision?"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.process import served
from tests.support.children import RunError

MODEL = "timm/resnet50.a1_in1k"
RECIPES = ("bilinear", "bicubic")  # the usual one, and the model's own
COUNTS = ("resize", "images", "same answer", "same pixels", "largest difference")
BATCH_SIZE = 8


def measure(photos: Path, work: Path) -> dict[str, float]:
    """Each of COUNTS for each of RECIPES."""
    if not any(photos.rglob("n*_*.JPEG")):
        raise RunError(f"{photos} holds no file with a name like n01440764_10026.JPEG")

    import timm
    import torch
    from torchvision import datasets, transforms

    import emlio

    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True)
    model = model.eval().to(memory_format=torch.channels_last)
    config = timm.data.resolve_model_data_config(model)
    norm = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
    usual = transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()
    recipes = {
        "bilinear": (256, transforms.Compose([*usual, transforms.Normalize(**norm)])),
        "bicubic": (int(224 / config["crop_pct"]), timm.data.create_transform(**config)),
    }
    found = {}
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        tree = _link_as_classes(photos, Path(folder))
        with served(tree, work) as url:
            for recipe, (resize, transform) in recipes.items():
                image = emlio.Image(size=224, resize=resize, interpolation=recipe, **norm)
                dataset = datasets.ImageFolder(tree, transform)
                counts = resize, len(dataset), *_compare(model, dataset, url, image)
                found |= {f"{recipe} {key}": n for key, n in zip(COUNTS, counts, strict=True)}
    return found


def _link_as_classes(photos: Path, tree: Path) -> Path:
    """ImageNet's files are named after their classes: n01440764_10026.JPEG."""
    for photo in photos.resolve().rglob("n*_*.JPEG"):
        folder = tree / photo.name.partition("_")[0]
        folder.mkdir(exist_ok=True)
        (folder / photo.name).symlink_to(photo)
    return tree


def _compare(model: Any, dataset: Any, url: str, image: Any) -> tuple[int, int, int]:
    """The images with the same answer and with the same pixels, and the largest difference."""
    import torch

    import emlio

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
                    note = f"  {key}: pixels up to {gap:.0f} apart, logits {lead:.3f} from a tie"
                    print(note, file=sys.stderr)
    return same, equal_pixels, largest
