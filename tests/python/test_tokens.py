"""Token files, against NumPy's sliding windows."""

import io

import numpy as np
import pytest

import emlio
from texts import MEGATRON_TYPES, tokens_of, windows_of, write_llmc, write_megatron
from writers import write_file


def write_npy(path, tokens):
    np.save(file := io.BytesIO(), tokens)
    return write_file(path.with_suffix(".npy"), file.getvalue())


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
    + [(write_megatron, dtype) for dtype in MEGATRON_TYPES],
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
