"""The DALI operators that stand for an Image field."""

from typing import Any

import numpy as np
from nvidia.dali import backend, fn, types

from .._fields import Image

_DTYPES = {"uint8": types.UINT8, "float16": types.FLOAT16, "float32": types.FLOAT}
_FILTERS = {
    "bilinear": types.INTERP_LINEAR,
    "bicubic": types.INTERP_CUBIC,
    "nearest": types.INTERP_NN,
}


def check(image: Image) -> None:
    if image.augment:
        raise ValueError(
            "emlio.dali.Loader cannot apply augment, because DALI makes its pixels: use "
            "emlio.torch.Loader, or emlio.dali.external_source"
        )
    if image._output_dtype not in _DTYPES:
        raise ValueError(f"DALI gives images as {', '.join(_DTYPES)}, not {image._output_dtype}")


def render(image: Image, file: Any, geometry: Any, on_gpu: bool) -> Any:
    """`geometry` is the library's emlio_geometry, which is relative to `file`."""
    corner, extent, start, end, size = (geometry[i : i + 2] for i in range(0, 10, 2))
    region = {"axis_names": "HW", "normalized_anchor": False, "normalized_shape": False}
    if on_gpu:
        # nvImageCodec 0.9 is reported to crash when it decodes a region on a GPU.
        pixels = fn.slice(
            fn.decoders.image(file, **_decoder_options(True)), corner, extent, **region
        )
    else:
        pixels = fn.decoders.image_slice(file, corner, extent, **region, **_decoder_options(False))
    if image.mode == "L":
        # A JPEG's own luma differs from this wherever a colour is out of range.
        pixels = fn.color_space_conversion(pixels, image_type=types.RGB, output_type=types.GRAY)
    pixels = fn.resize(
        pixels, roi_start=start, roi_end=end, size=size, interp_type=_FILTERS[image.interpolation]
    )
    return fn.crop_mirror_normalize(
        pixels,
        mirror=fn.cast(geometry[10], dtype=types.INT32),
        dtype=_DTYPES[image._output_dtype],
        output_layout=image.layout,
        **_normalisation(image),
    )


def _decoder_options(on_gpu: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"device": "mixed" if on_gpu else "cpu"}
    if on_gpu:
        # Chroma as libjpeg upsamples it, and threads that are not pinned to other ranks' cores.
        options |= {"jpeg_fancy_upsampling": True, "affine": False}
    # Newer decoders apply the EXIF orientation unless they are told not to.
    schema = backend.GetSchema("decoders__Image" if on_gpu else "decoders__ImageSlice")
    if schema.HasArgument("adjust_orientation"):
        options["adjust_orientation"] = False
    return options


def _normalisation(image: Image) -> dict[str, list[float]]:
    if image._output_dtype == "uint8":
        return {}
    channels = 1 if image.mode == "L" else 3
    mean = 0 if image.mean is None else image.mean
    std = 1 if image.std is None else image.std
    return {
        "mean": (255 * np.full(channels, mean, float)).tolist(),
        "std": (255 * np.full(channels, std, float)).tolist(),
    }
