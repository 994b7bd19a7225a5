"""The library's `encoded` and `geometry` fields, with Pillow as the decoder that they are for."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image, ImageOps

import emlio
from tests.support.pictures import KINDS, dataset_of

AS_STORED = {"4:4:4", "4:2:2", "4:2:0", "4:4:0", "grey JPEG", "restarts"}


@dataclass(frozen=True, repr=False)
class Native(emlio.Field):
    kind: str
    options: tuple = ()

    def _spec(self, fields):
        return self.kind, None, self.options


def finish(file, geometry, mode):
    corner, extent, start, end, size = geometry[:10].reshape(5, 2)[:, ::-1]
    image = Image.open(io.BytesIO(file)).convert(mode).crop((*corner, *(corner + extent)))
    image = image.resize(tuple(map(int, size)), Image.BILINEAR, box=(*start, *end))
    return np.atleast_3d(ImageOps.mirror(image) if geometry[10] else image)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_and_its_geometry_make_the_image_fields_view(tmp_path, kind):
    file = KINDS[kind]()
    views = [{}, {"size": 24, "resize": 30}, {"size": (9, 20), "mode": "L"}]
    views += [{"size": 16, "crop": "random"}] * 3 + [{"size": 35, "resize": 30}]
    images = [emlio.Image(**view, flip=True, layout="HWC") for view in views]
    fields = [Native("encoded", image._spec(())[2]) for image in images]
    fields += [Native("geometry", (b"of=%d" % i,)) for i in range(len(images))]
    dataset = dataset_of(tmp_path, file)
    sample = dataset.read(0, fields)
    for i, expected in enumerate(dataset.read(0, images)):
        encoded, padded = sample[i].tobytes(), images[i].size == 35
        assert (encoded == file) == (kind in AS_STORED and not padded)
        assert not any(np.shares_memory(sample[i], earlier) for earlier in sample[:i])
        made = finish(encoded, sample[len(images) + i], images[i].mode)
        np.testing.assert_allclose(made, expected, rtol=0, atol=int(encoded == file), strict=True)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_geometry_must_be_of_an_encoded_field(tmp_path, place):
    fields = emlio.Image(), Native("geometry", (b"of=%d" % place,))
    with pytest.raises(ValueError, match="must be a field of the right kind"):
        dataset_of(tmp_path, KINDS["PNG"]()).read(0, fields)
