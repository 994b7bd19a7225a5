"""emlio.torch.Loader without transforms: tensors, dtypes, layouts and devices."""

import collections
import contextlib
import copy
import dataclasses
import gc
import pickle
import sys
import time
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
import torchvision
from torch.nn.utils import rnn
from torchvision import transforms

import emlio
from emlio.torch import _device
from tests.support.pictures import png
from tests.support.processes import run_python
from tests.support.writers import content_of, picture, write_folder, write_numbered, write_pictures

NORM = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def accelerator(request, monkeypatch):
    """A GPU, or the CPU treated as one: all but streams and pinning is then the same."""
    monkeypatch.setattr(_device.Device, "overlaps", True)
    return request.param


def epoch(source, fields, batch_size=5, kind=emlio.torch.Loader, **options):
    with kind(source, batch_size, fields, **options) as loader:
        return list(loader)


def assert_same(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, **options)


def test_an_imagenet_script_sees_what_its_dataloader_gave(route, pictures):
    steps = [transforms.Resize(48), transforms.CenterCrop(32), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(**NORM)])
    folder = torchvision.datasets.ImageFolder(pictures, transform)
    sampler = torch.utils.data.DistributedSampler(folder, 1, 0, shuffle=False)
    stock = torch.utils.data.DataLoader(folder, 5, sampler=sampler)
    fields = (emlio.Image(size=32, resize=48, **NORM), emlio.Label())

    def script(loader):
        loader.sampler.set_epoch(3)
        sizes = len(loader), len(loader.dataset), len(loader.sampler), loader.batch_size
        return sizes, [(x.to("cpu", non_blocking=True), y.to("cpu")) for x, y in loader]

    with emlio.torch.Loader(route(pictures), 5, fields, shuffle=False) as loader:
        torch.testing.assert_close(script(loader), script(stock), check_stride=True)


def test_every_field_is_the_numpy_loaders(pictures):
    image = emlio.Image(size=(9, 14), crop="random", flip=True)
    fields = [image, emlio.Crop(image), emlio.Size(image), emlio.Image(resize=8), emlio.Bytes()]
    fields += [emlio.Label(), emlio.Index(), emlio.Valid(), emlio.Seed(), emlio.Key()]
    expected = epoch(pictures, fields, kind=emlio.Loader)
    for (*tensors, keys), (*arrays, names) in zip(epoch(pictures, fields), expected, strict=True):
        assert keys == names
        for actual, array in zip(tensors, arrays, strict=True):
            listed = isinstance(array, list)
            assert_same(actual, list(map(torch.tensor, array)) if listed else torch.tensor(array))


@pytest.mark.parametrize("shape", [tuple, list, Pair._make, lambda f: dict(enumerate(f))])
def test_a_batch_has_the_shape_of_fields(pictures, shape):
    fields = shape([emlio.Label(), emlio.Index()])
    batch = epoch(pictures, fields, shuffle=False, device="cpu")[0]
    assert type(batch) is type(fields)
    assert_same(batch, shape([torch.tensor([0, 0, 0, 0, 1]), torch.arange(5)]))


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_tensors_are_the_librarys_own_memory(pictures, memory_format):
    addresses = []

    class Watched(emlio.torch.Loader):
        def _start(self, columns):
            addresses.extend(a.ctypes.data for a in (*columns[:2], *columns[2], *columns[3]))
            return super()._start(columns)

    fields = (
        emlio.Image(size=8),
        emlio.Image(size=8, dtype="bfloat16"),
        emlio.Image(),
        emlio.Bytes(),
    )
    (batch,) = epoch(pictures, fields, 12, Watched, memory_format=memory_format, device="cpu")
    assert [t.data_ptr() for t in (*batch[:2], *batch[2], *batch[3])] == addresses


def test_batches_outlive_the_loader(route, tmp_path):
    with emlio.torch.Loader(
        route(write_numbered(tmp_path, 40)), 8, (emlio.Label(), emlio.Bytes())
    ) as loader:
        kept = [(labels[1:], contents[1:]) for _ in range(20) for labels, contents in loader]
    del loader
    gc.collect()
    for labels, contents in kept:
        assert [bytes(c.numpy()) for c in contents] == [content_of(n) for n in labels.tolist()]


@pytest.mark.parametrize("kernels", ["plain", ""], ids=["plain", "fastest"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, "bfloat16"])
@pytest.mark.parametrize(
    "options", [{}, NORM, {"mean": -256 / 255, "std": 1 / 255, "layout": "HWC"}]
)
def test_16_bit_floats_are_torchs_rounding_of_float32(
    pictures, monkeypatch, kernels, dtype, options
):
    monkeypatch.setenv("EMLIO_KERNELS", kernels)
    fields = [
        emlio.Image(size=s, dtype=d, **options) for s in (43, None) for d in (dtype, "float32")
    ]
    ((dense, exact, listed, exact_list),) = epoch(pictures, fields, 12)
    dtype = torch.bfloat16 if dtype == "bfloat16" else dtype
    assert_same(dense, exact.to(dtype))
    assert_same(listed, [tensor.to(dtype) for tensor in exact_list])


def test_numpy_gets_bfloat16_from_ml_dtypes(pictures):
    dtypes = (ml_dtypes.bfloat16, np.float32)
    fields = [emlio.Image(size=s, dtype=d, **NORM) for s in (16, None) for d in dtypes]
    with emlio.Loader(pictures, 4, fields) as loader:
        for batch in (loader.peek(), next(iter(loader)), loader.dataset.read(0, fields)):
            for actual, exact in (batch[:2], (batch[2][0], batch[3][0])):
                np.testing.assert_array_equal(actual, exact.astype(dtypes[0]), strict=True)


def test_only_numpy_needs_ml_dtypes(pictures, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    image = emlio.Image(size=8, dtype="bfloat16")
    with pytest.raises(ValueError, match="ml_dtypes"):
        emlio.Loader(pictures, 4, image)
    with emlio.open(pictures) as dataset, pytest.raises(ValueError, match="ml_dtypes"):
        dataset.read(0, image)
    assert epoch(pictures, image)[0].dtype == torch.bfloat16


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_channels_last_changes_only_strides(pictures, mode):
    image = emlio.Image(size=(6, 10), crop="random", flip=True, mode=mode, mean=0.5)
    fields = (image, emlio.Crop(image), emlio.Image(size=(6, 10), layout="HWC"), emlio.Image())
    actual = epoch(pictures, fields, memory_format=torch.channels_last)[0]
    expected = epoch(pictures, fields)[0]
    assert_same(actual[0], expected[0].to(memory_format=torch.channels_last), check_stride=True)
    assert_same(actual[1:], expected[1:], check_stride=True)
    assert actual[2].shape == (5, 6, 10, 3)


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16", "float32", "float64"])
def test_a_device_normalises_to_the_cpus_bits(pictures, accelerator, memory_format, dtype):
    image = emlio.Image(size=40, crop="random", flip=True, dtype=dtype, **NORM)
    fields = {
        "image": image,
        "crop": emlio.Crop(image),
        "plain": emlio.Image(size=9, dtype=dtype),
        "padded": emlio.Image(size=20, resize=12, dtype=dtype, layout="HWC", std=(1, 2, 3)),
        "list": emlio.Image(dtype=dtype, mode="L", mean=0.3),
        "label": emlio.Label(),
    }
    actual = epoch(pictures, fields, memory_format=memory_format, device=accelerator)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_device.Device, "overlaps", False)
        expected = epoch(pictures, fields, memory_format=memory_format)
    assert_same(actual, expected, check_device=False, check_stride=True)
    assert actual[0]["list"][0].device.type == actual[0]["label"].device.type == accelerator


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_a_device_gets_all_the_bits_of_deeper_images(tmp_path, accelerator, memory_format):
    levels = np.arange(4096, dtype=">u2").reshape(64, 64)
    files = {f"cat/{i}.png": png(64, 64, 16, 0, False, levels + i) for i in (1, 2, 7)}
    write_folder(tmp_path, {f"dog/{i}.png": picture(i) for i in range(6)} | files)
    fields = emlio.Image(size=(40, 50), crop="random", **NORM), emlio.Label()
    fields += emlio.Image(dtype="bfloat16", layout="HWC"), emlio.Image(mode="L", dtype="float32")
    actual = epoch(tmp_path, fields, memory_format=memory_format, device=accelerator)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_device.Device, "overlaps", False)
        expected = epoch(tmp_path, fields, memory_format=memory_format)
    assert_same(actual, expected, check_device=False, check_stride=True)
    assert sum(len(image.unique()) == 4096 for batch in actual for image in batch[3]) == 3


def test_images_cross_the_bus_as_uint8(pictures, accelerator, monkeypatch):
    crossed = []

    def watch(send):
        return lambda self, batch, finish: (
            crossed.append(batch[0].dtype) or send(self, batch, finish)
        )

    for kind in (_device.Device, _device.Cuda):
        monkeypatch.setattr(kind, "send", watch(kind.send))
    batches = epoch(pictures, emlio.Image(size=8, **NORM), device=accelerator)
    assert set(crossed) == {torch.uint8}
    assert batches[0].dtype == torch.float32


def test_a_batch_made_during_inference_can_be_trained_on(pictures, accelerator):
    with torch.inference_mode():
        batches = epoch(pictures, emlio.Image(size=8, **NORM), device=accelerator)
    assert not any(batch.is_inference() for batch in batches)


def test_other_devices_get_every_tensor(pictures):
    @dataclasses.dataclass(frozen=True)
    class Batch:
        parts: object

    def collate(samples):
        return Batch({"a": Pair([torch.ones(2)], (torch.ones(1), "name")), "b": len(samples)})

    images, contents, keys = epoch(
        pictures, (emlio.Image(size=8), emlio.Bytes(), emlio.Key()), device="meta"
    )[0]
    assert images.is_meta and contents[0].is_meta and isinstance(keys[0], str)
    parts = epoch(pictures, emlio.Label(), device="meta", collate=collate, workers=0)[0].parts
    assert parts["a"].first[0].is_meta and parts["a"].second[0].is_meta
    assert (parts["a"].second[1], parts["b"]) == ("name", 5)


def packed():
    return rnn.pack_sequence([torch.ones(2, 3), torch.ones(4, 3)], enforce_sorted=False)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_packed_sequence_is_moved_as_torch_moves_it(pictures, device):
    batch = epoch(pictures, emlio.Label(), device=device, collate=lambda _: packed(), workers=0)[0]
    assert type(batch) is rnn.PackedSequence
    assert [part.device.type for part in batch] == [device, "cpu", device, device]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda_path(request, monkeypatch):
    """A GPU, or its code on the CPU with streams that do nothing and a pinning that only copies."""
    if request.param == "cuda":
        return "cuda"

    def pin_memory(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)

    def record_stream(tensor, _):
        assert tensor.layout == torch.strided and not tensor.is_nested

    stream = mock.Mock(device=torch.device("cpu"))
    monkeypatch.setattr(emlio.torch._loader, "open_device", lambda _: _device.Cuda(None))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "record_stream", record_stream)
    for name in "Stream", "current_stream":
        monkeypatch.setattr(torch.cuda, name, lambda _: stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    return "cpu"


@pytest.mark.filterwarnings("ignore:.*(nested tensors|Sparse CSR)")
def test_any_kind_of_tensor_takes_the_cuda_path(pictures, cuda_path):
    grid = torch.arange(24.0).reshape(2, 3, 4)
    plain = [grid[:1].expand(5, -1, -1), grid.unfold(2, 2, 1), grid.mT, grid[..., ::2]]
    plain += [grid.to_sparse(), grid[0].to_sparse_csr()]
    nested = torch.nested.nested_tensor([grid[0], grid[1, :2]])
    options = {"device": cuda_path, "collate": lambda _: (plain, nested), "workers": 0}
    moved, moved_nested = epoch(pictures, emlio.Label(), **options)[0]
    assert {tensor.device.type for tensor in (*moved, moved_nested)} == {cuda_path}
    assert_same([moved, moved_nested.unbind()], [plain, nested.unbind()], check_device=False)
    assert moved[2].stride() == grid.mT.stride()


@pytest.mark.gpu
def test_a_graph_can_be_captured_while_workers_deliver(pictures):
    def slowly(samples):
        time.sleep(0.05)
        return torch.ones(1 << 20) * len(samples)

    options = {"device": "cuda", "collate": slowly, "workers": 2}
    with emlio.torch.Loader(pictures, 1, emlio.Label(), **options) as loader:
        batches, graph = iter(loader), torch.cuda.CUDAGraph()
        batch = next(batches)
        with torch.cuda.graph(graph):
            doubled = batch * 2
            time.sleep(0.3)
        graph.replay()
        assert doubled.unique().tolist() == [2]


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"collate": torch.utils.data.default_collate}])
def test_a_busy_gpu_reads_each_batch_intact(pictures, options):
    """The trainer's stream lags far behind the loader's, and each batch is dropped at once."""
    image = emlio.Image(size=256, crop="random", **NORM)
    with (
        emlio.torch.Loader(pictures, 4, image, device="cuda", **options) as loader,
        emlio.torch.Loader(pictures, 4, image) as witness,
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        copies = []
        for _ in range(10):
            for batch in loader:
                torch.cuda._sleep(50_000_000)
                copies.append(batch.clone())
        assert_same([c.cpu() for c in copies], [batch for _ in range(10) for batch in witness])


@pytest.mark.gpu
def test_the_device_is_the_current_one_at_the_first_batch(pictures):
    last = torch.cuda.device_count() - 1
    with emlio.torch.Loader(pictures, 4, emlio.Label(), device="cuda") as loader:
        with torch.cuda.device(last):
            assert loader.peek().device.index == last
        assert {labels.device.index for labels in loader} == {last}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "not a device"),
        ({"device": 1.5}, "not a device"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"memory_format": "channels_last"}, "memory_format"),
        ({"memory_format": torch.channels_last}, "Image with a size"),
        ({"group": "world"}, "process group"),
        ({"group": object(), "rank": 0, "world_size": 1}, "not both"),
        ({"transform": "flip"}, "transform"),
        ({"collate": []}, "collate"),
        ({"workers": -1}, "workers"),
        ({"workers": 1.5}, "workers"),
        ({"shuffle": "maybe"}, "shuffle"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused(pictures, options, message):
    with pytest.raises(ValueError, match=message):
        emlio.torch.Loader(pictures, 4, emlio.Image(), **options)


def test_without_torch_the_import_says_so():
    code = "import sys, emlio; sys.modules['torch'] = None; emlio.torch"
    assert "emlio.torch needs PyTorch" in run_python(code, status=1).stderr


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_pickling_says_why_not(pictures, duplicate):
    with emlio.torch.Loader(pictures, 4, emlio.Label()) as loader:
        with pytest.raises(TypeError, match="make one in each process"):
            duplicate(loader)
        assert len(list(loader)) == 3


@pytest.mark.parametrize(
    "options", [{}, {"transform": abs, "workers": 2}], ids=["plain", "workers"]
)
def test_a_dataloaders_worker_is_refused_and_does_no_harm(route, tmp_path, options):
    source = route(write_numbered(tmp_path, 400))
    with emlio.torch.Loader(source, 4, emlio.Label(), shuffle=False, **options) as loader:

        class Inherited(torch.utils.data.IterableDataset):
            def __iter__(self):
                try:
                    yield from loader
                except emlio.Error as error:
                    yield str(error)
                loader.close()

        running = iter(loader)
        first = next(running)
        (refusal,) = torch.utils.data.DataLoader(Inherited(), batch_size=None, num_workers=1)
        assert "after fork: make one in this process" in refusal
        assert torch.cat([first, *running]).tolist() == list(range(400))
        assert loader.stats()["reconnects"] == 0
