"""Token files, against NumPy's sliding windows."""

import io
import struct

import numpy as np
import pytest

import emlio
from tests.support.texts import MEGATRON_TYPES, tokens_of, windows_of, write_llmc, write_megatron
from tests.support.writers import write_file


def write_npy(path, tokens):
    np.save(file := io.BytesIO(), tokens)
    return write_file(path.with_suffix(".npy"), file.getvalue())


def write_fairseq(path, tokens):
    code = (MEGATRON_TYPES | {"uint32": 9})[tokens.dtype.name]
    tables = struct.pack("<2i2q", 10, len(tokens) - 10, 0, 10 * tokens.itemsize)
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, 2)
    write_file(path.with_suffix(".idx"), head + tables)
    return write_file(path, tokens.tobytes())


def write_torchnet(path, tokens, documents=()):
    """fairseq's older format, which stores each token plus one; or with `documents`, Megatron's."""
    head = [1, MEGATRON_TYPES[tokens.dtype.name], tokens.itemsize, 2, 2]
    head += [len(documents)] if documents else []
    tables = [0, 1, 2, 0, 10, len(tokens), 10, len(tokens) - 10, *documents]
    write_file(path.with_suffix(".idx"), b"TNTIDX\0\0" + np.array(head + tables, "<i8").tobytes())
    return write_file(path, (tokens + (not documents)).tobytes())


def write_old_megatron(path, tokens):
    return write_torchnet(path, tokens, (0, 1, 2))


def write_datatrove(path, tokens, metadata="org/name|{size}\n{count}\n300 T"):
    path = path.with_suffix(".ds")
    write_file(path.with_suffix(".ds.index"), struct.pack("<2Q", 10, len(tokens)))
    write_file(path.with_suffix(".ds.loss"), b"\1" * len(tokens))
    if metadata:
        text = metadata.format(size=tokens.itemsize, count=len(tokens)).encode()
        write_file(path.with_suffix(".ds.metadata"), text)
        write_file(path.with_name("merged.ds.metadata"), text)
    return write_file(path, tokens.tobytes())


def write_early_datatrove(path, tokens):
    return write_datatrove(path, tokens, "gpt2\r\n{count}\r\n300 T")


def write_datatrove_with_no_metadata(path, tokens):
    return write_datatrove(path, tokens, None)


def read(source, **options):
    with emlio.Loader(source, 7, emlio.Tokens(), **{"shuffle": False} | options) as loader:
        batches = list(loader)
    assert all(batch.dtype == np.int64 for batch in batches)
    return np.concatenate(batches).tolist()


@pytest.mark.parametrize("dtype", [*MEGATRON_TYPES, "uint32", "uint64"])
@pytest.mark.parametrize("stride", [None, 1, 16, 40])
def test_bare_tokens(tmp_path, dtype, stride):
    tokens = tokens_of(500, dtype)
    path = write_file(tmp_path / "a.bin", tokens.tobytes())
    settings = f"#dtype={dtype}&length=17" + (f"&stride={stride}" if stride else "")
    assert read(f"{path}{settings}") == windows_of(tokens, 17, stride)


@pytest.mark.parametrize(
    ("write", "dtype"),
    [(write_llmc, "uint16"), (write_llmc, "uint32"), (write_npy, "uint16"), (write_npy, "int64")]
    + [(write_megatron, dtype) for dtype in MEGATRON_TYPES]
    + [(write_fairseq, "uint16"), (write_fairseq, "uint32"), (write_old_megatron, "int32")]
    + [(write_torchnet, dtype) for dtype in ("uint8", "int32", "int64")]
    + [(write_datatrove, "uint16"), (write_datatrove, "uint32"), (write_early_datatrove, "uint16")]
    + [(write_datatrove_with_no_metadata, "uint16")],
)
def test_files_that_say_their_type(tmp_path, write, dtype):
    tokens = tokens_of(300, dtype)
    path = write(tmp_path / "a.bin", tokens)
    assert read(f"{path}#length=32") == read(f"{tmp_path}#length=32") == windows_of(tokens, 32)
    with pytest.raises(ValueError, match=f"tokens are {dtype}, not uint64"):
        emlio.open(f"{path}#length=32&dtype=uint64")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(emlio.DataError, match=path.name):
        emlio.open(f"{path}#length=32")


def test_fairseqs_older_tokens_lose_their_one_on_every_route(tmp_path, route):
    tokens = np.arange(70_000, dtype=np.int32)
    path = write_torchnet(tmp_path / "a.bin", tokens)
    assert read(route(f"{path}#length=7000")) == windows_of(tokens, 7000)


@pytest.mark.parametrize("pattern", ["", "/*.ds", "/*"])
@pytest.mark.parametrize("write", [write_datatrove, write_datatrove_with_no_metadata])
def test_datatroves_folder(tmp_path, write, pattern):
    files = [tokens_of(40, "uint32", seed) for seed in range(2)]
    for number, tokens in enumerate(files):
        write(tmp_path / f"{number:03}_part", tokens)
    assert read(f"{tmp_path}{pattern}#length=8") == windows_of(np.concatenate(files), 8)


@pytest.mark.parametrize("shape", [(5, 8), (2, 3, 8), (5, 8, 1)])
def test_windows_do_not_cross_rows(tmp_path, serve, shape):
    tokens = tokens_of(np.prod(shape))
    path = write_npy(tmp_path / "a", tokens.reshape(shape))
    for source in path, serve(f"{path}#format=tokens").url:
        for length, stride in (8, 8), (4, 4), (5, 8), (8, 16), (1, 3):
            found = read(f"{source}#length={length}&stride={stride}")
            assert found == windows_of(tokens, length, stride)
        for length, stride in (9, 9), (9, 8), (16, 16), (8, 4), (3, 3), (5, 12):
            with pytest.raises(ValueError, match=r"rows of 8 tokens.*#length=8"):
                read(f"{source}#length={length}&stride={stride}")
    write_npy(path, np.asfortranarray(tokens.reshape(shape)))
    with pytest.raises(emlio.DataError, match="C order"):
        read(f"{path}#length=8")


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (1, 40, 1)])
def test_one_row_or_column_is_one_run(tmp_path, shape):
    path = write_npy(tmp_path / "a", (tokens := tokens_of(40)).reshape(shape))
    assert read(f"{path}#length=9") == windows_of(tokens, 9)


def test_a_megatron_corpus_by_its_prefix(tmp_path):
    write_megatron(tmp_path / "corpus_text_document.bin", tokens := tokens_of(100))
    assert read(f"{tmp_path}/corpus_text_document#length=8") == windows_of(tokens, 8)


@pytest.mark.parametrize(
    "start", [b"\x1f\x8b\x08\x00", b"\x78\x9c", b"\xff\xfe", b"<h", b"[]\n\0", b"BZh0"]
)
def test_tokens_that_begin_like_something_else(tmp_path, start):
    data = start + tokens_of(64).tobytes()
    path = write_file(tmp_path / "a.bin", data)
    assert read(f"{path}#dtype=uint16&length=8") == windows_of(np.frombuffer(data, np.uint16), 8)


def test_windows_do_not_cross_files(tmp_path, route):
    files = [tokens_of(count, seed=count) for count in (100, 7, 0, 8, 33)]
    for number, tokens in enumerate(files):
        write_file(tmp_path / f"{number}.bin", tokens.tobytes())
    write_file(tmp_path / "meta.pkl", b"odd")
    source = route(f"{tmp_path}#dtype=uint16&length=8")
    expected = [window for tokens in files for window in windows_of(tokens, 8)]
    assert read(source) == expected
    shuffled = read(source, shuffle=True)
    assert shuffled != expected and sorted(shuffled) == sorted(expected)


def test_a_client_chooses_its_own_windows(tmp_path, serve):
    path = write_llmc(tmp_path / "a.bin", tokens := tokens_of(1000))
    bare, cut = serve(path), serve(f"{path}#length=10&stride=3")
    for url in bare.url, cut.url:
        assert read(f"{url}#length=65&stride=64") == windows_of(tokens, 65, 64)
        assert read(f"{url}#length=4") == windows_of(tokens, 4)
    assert read(f"{cut.url}#stride=5") == windows_of(tokens, 10, 5)
    with pytest.raises(ValueError, match=r"1000 uint16 tokens.*#length="):
        emlio.open(bare.url)
    with pytest.raises(ValueError, match="except length and stride"):
        emlio.open(f"{bare.url}#dtype=uint8&length=4")


def test_state_follows_the_windows_and_not_the_route(tmp_path, serve):
    path = write_llmc(tmp_path / "a.bin", tokens_of(1000))
    with emlio.Loader(f"{path}#length=9&stride=8", 4, emlio.Tokens()) as loader:
        batches = iter(loader)
        next(batches)
        state, second = loader.state_dict(), next(batches)
    url = serve(path).url
    with emlio.Loader(f"{url}#length=9&stride=8", 4, emlio.Tokens()) as loader:
        loader.load_state_dict(state)
        assert (next(iter(loader)) == second).all()
    write_llmc(path, tokens_of(1000, seed=1))
    for other in f"{url}#length=10&stride=8", f"{path}#length=9&stride=8":
        with pytest.raises(ValueError, match="another dataset"):
            emlio.Loader(other, 4, emlio.Tokens()).load_state_dict(state)


def test_a_file_of_over_4_gb(tmp_path, route):
    with (tmp_path / "a.bin").open("wb") as file:
        file.seek(10 << 30)
        file.write((tokens := tokens_of(1024)).tobytes())
    dataset = emlio.open(route(f"{tmp_path}/a.bin#dtype=uint16&length=1024"))
    assert len(dataset) == (5 << 20) + 1
    assert (dataset.read(-1, emlio.Tokens()) == tokens).all()
    with pytest.raises(ValueError, match="longer stride"):
        emlio.open(f"{tmp_path}/a.bin#dtype=uint16&length=8&stride=1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "#dtype="),
        ("#length=8", "#dtype="),
        ("#dtype=uint16", "#length="),
        ("#dtype=float32&length=8", "integers"),
        ("#dtype=uint32&length=8", "no whole number of uint32"),
        ("#dtype=uint16&length=0", "length"),
        ("#dtype=uint16&length=100", "no windows of 100"),
        ("#dtype=uint16&length=8&format=tar", "does not go with"),
    ],
)
def test_what_is_missing_is_asked_for(tmp_path, settings, message):
    path = write_file(tmp_path / "a.bin", tokens_of(51).tobytes())
    with pytest.raises((ValueError, emlio.Error), match=message):
        emlio.open(f"{path}{settings}")


def test_a_rewritten_file_is_noticed(tmp_path):
    dataset = emlio.open(f"{write_llmc(tmp_path / 'a.bin', tokens_of(100))}#length=8")
    write_llmc(tmp_path / "a.bin", tokens_of(100, seed=1))
    with pytest.raises(
        emlio.DataError, match=r"a\.bin: sample 1 \(window 1\) at offset 1040.*changed"
    ):
        dataset.read(1, emlio.Tokens())
