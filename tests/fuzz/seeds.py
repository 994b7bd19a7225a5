"""Writes the seeds of each fuzz target into a folder of its name. Usage: seeds.py FOLDER

A seed begins with the letter that chooses a parser in fuzz_TARGET.c.
"""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.image_files import FILES
from tests.support.other_formats import COMPRESSED, OTHER_FORMATS, WITH_NO_SIGNATURE
from tests.support.protocol import DATA, OPEN, framed, pack, request
from tests.support.writers import (
    crc32c,
    delimited,
    example,
    feature,
    frame,
    picture,
    varint,
    write_file,
)

ROOT = Path(__file__).resolve().parents[2]
PIXEL = b"P6 2 1 255 abcdef"
MASK = b"P5 2 1 255 \1\2"
LINE = {"label": 1, "txt": ["é\n", "😀"], "npy": [[1, 2.5e3, -3], [4, 5, 6]], "json": True}


def sized(content):
    return varint(len(content)) + content


def lettered(letter, *contents):
    return [letter.encode() + (c.encode() if isinstance(c, str) else c) for c in contents]


def npy(dtype, order="C"):
    out = io.BytesIO()
    np.save(out, np.arange(6).reshape(2, 3).astype(dtype, order=order))
    return out.getvalue()


def table(key, members):
    """A table of members, as in src/format/members.h."""
    rows = (sized(name.encode()) + b"\0" + varint(len(data)) for name, data in members.items())
    return sized(sized(key) + varint(len(members)) + b"".join(rows))


def caches():
    rows = table(b"key", {"jpg": b"abc", "cls": b"1"})
    places = sized(b"a.jpg") + bytes(4) + sized(b"") + b"1"
    record = struct.pack("<QII", 0, 4, 0)
    landmark = struct.pack("<QQ", 1, 5)
    for kind, tables in [(0, b""), (1, rows), (3, landmark), (6, rows + places)]:
        yield b"i" + varint(kind) + sized(2 * record) + sized(tables) + sized(b"jpg") + b"\x40\0"

    yield b"kEMLISUM\1" + struct.pack("<8QIIQ", *range(6), 2, 2, 1, 0, 0) + bytes(range(24))

    points, start = b"entry points", int.from_bytes(b"CRP\1", "little")
    entry = struct.pack("<I", crc32c(bytes(200) + points, start)) + points
    yield b"cEMLICRP\1" + struct.pack("<QII", 7, 24, 24 + len(entry)) + entry

    row = struct.pack("<QQQIIII", 1, 9, 0, 0, 4, crc32c(b"data"), 1)
    seal = struct.pack("<QQQIIII", 0, 0, 0, 2**32 - 1, 0, 0, 1)
    yield from lettered("s", b"data" + bytes(160) + row + row, b"data" + seal + b"\xfe" * 40 + row)
    policies = json.loads((ROOT / "tests/fixtures/policies-v1.json").read_text())["policies"]
    yield from lettered("p", json.dumps(policies))


def energy():
    lines = (ROOT / "tests/fixtures/energy-v1.lp").read_text().splitlines()[1:]
    series = {}
    for line in lines:
        series.setdefault(line.split()[0], []).append(line)
    yield from lettered("l", *(found[0] for found in series.values()))
    yield from lettered("w", 'a b,c=d\\"\n')
    for monitors in [("r0",), ("r1", "d")]:
        wanted = [key for key in series if any(f"monitor={m}" in key for m in monitors)]
        yield from lettered("r", "\n".join(line for key in wanted for line in series[key][:2]))


def image():
    source = Image.open(io.BytesIO(picture(0, 9, 11, "PNG")))
    exif = Image.Exif()
    exif[0x0112] = 6
    for format, modes, options in [
        ("JPEG", "RGB L CMYK", {"exif": exif}),
        ("JPEG", "RGB", {"progressive": True}),
        ("PNG", "RGB RGBA P LA 1 I;16", {"exif": exif}),
        ("WEBP", "RGB", {"exif": exif}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("BMP", "RGB RGBA P 1", {}),
        ("GIF", "P", {"transparency": 1}),
        ("GIF", "L", {"include_color_table": True, "comment": b"a"}),
        ("PPM", "RGB L 1 I;16", {}),
        ("TIFF", "RGB RGBA P LA 1 CMYK YCbCr I;16 I", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
    ]:
        for mode in modes.split():
            out = io.BytesIO()
            (source.convert("L") if "I" in mode else source).convert(mode).save(
                out, format, **options
            )
            yield b"i" + out.getvalue()
    # What Pillow cannot write: runs, bit fields, tiles, planes and plain Netpbm.
    yield from lettered("i", *(FILES[name] for name in FILES if len(FILES[name]) < 2000))


def json_():
    line = json.dumps(LINE)
    yield from lettered("v", line, '[null, -0.5E-3, "\\u00e9\\/", {}, []]', "[NaN, -Infinity]")
    yield from lettered("s", line, '{"label": "cat", "txt": "a", "npy": 1, "json": [1.0]}')
    yield from lettered("l", f"\ufeff{line}\r\n\n[1]\r2\r\r\n{{}}\x1a")
    box = {"image_id": 1, "category_id": "2", "bbox": [0, 0, 1.5, 1], "area": 1, "iscrowd": 0}
    images = [{"id": 1, "file_name": "a.jpg", "width": 2, "height": 1}, {"id": 0, "coco_url": "b"}]
    yield from lettered(
        "c",
        json.dumps(
            {"info": {}, "images": images, "annotations": [box, {}, {"image_id": 0, "bbox": [1]}]}
        ),
    )


def settings():
    dataset = {"samples": 100, "shards": 2, "bytes": 1000, "fingerprint": f"{0xF:016x}"}
    dataset |= {"sampled": "1", "checksum": "3"}
    state = {"epoch": 1, "position": 8, "seed": "7", "shuffle": "false", "dataset": dataset}
    yield from lettered("s", *(json.dumps(state | {"version": v, "choice": {}}) for v in (1, 2)))
    for path in sorted(ROOT.glob("examples/scenarios/*.txt"))[:3]:
        text = "\n".join(line for line in path.read_text().splitlines() if line[:1] != "#")
        yield from lettered("c", text, text.encode("utf-16"))
    yield from lettered(
        "f",
        "image\nsize=8,6\ncrop=random\nscale=0.1,1\nratio=0.5,2\nmean=0.5\nstd=0.2\nlayout=HWC",
        "encoded\nresize=8\nmax_size=9\nmode=L\ninterpolation=nearest\nexif=true",
        "array\ndtype=int8\nshape=2,3\ndefault=-1",
        "label\nclass=a\nclass=b\ndefault=0",
        "mask\nof=0\nfill=1\ncolor=1,2,3",
    )
    yield from lettered(
        "a",
        "RandAugment(num_ops=3 magnitude=4 interpolation=bilinear fill=1,2,3)",
        "AutoAugment(policy=svhn) RandomAdjustSharpness(sharpness_factor=2) RandomGrayscale()",
        "TrivialAugmentWide(num_magnitude_bins=5) timm(config=rand-m9-n3-p1-mstd0.5-mmax12-inc1)",
        "RandomApply(p=0.9 ColorJitter(brightness=0.4 hue=-0.1,0.2) GaussianBlur(kernel_size=3,1))",
        "RandomChoice(p=1,2 RandomPosterize(bits=2) RandomSolarize(threshold=99)) RandomInvert()",
        "RandomAffine(degrees=9 translate=0.1,1 scale=0.5,2 shear=1,2,3,4 center=1,2)",
        "RandomRotation(degrees=1,90 expand=true) RandomVerticalFlip() RandomEqualize(p=1)",
        "RandomCrop(size=4,7 padding=1,2 pad_if_needed=true padding_mode=reflect)",
        "RandomErasing(p=1 value=random scale=0.1,1) timm_erasing(mode=rand max_count=3)",
    )
    yield from lettered("t", "2026-03-01T14:00:00.5+01:30", "2026-03-01", "1772373600.25", "-12h")
    config = 'token_file = "a #b" # c\r\nno-files = true\n[datasets]\ntrain = /data#format=tar\n'
    yield from lettered("d", config, config.encode("utf-16"))
    yield from lettered("k", "\ufeff# tokens\nabc\ndef val,train admin # both\r\n")


def splice():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "build/release/tests/test_splice", folder], check=True)
        files = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    for letter in "dj":
        yield from lettered(letter, *(file for file in files if len(file) < 4000))
    jpeg = picture(0, 16, 16)
    yield b"p" + struct.pack("<HHHHII", 16, 16, 0, 0, 1, len(jpeg)) + jpeg + b"rest"


def tar():
    members = {"ppm": PIXEL, "cls": b"1", "txt.gz": gzip.compress(b"a", mtime=0), "json": b"[1]"}
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for names in (["a.ppm", "a.cls"], ["b" * 90 + "/" + "c" * 20 + ".txt.gz"]):
            blocks = b""
            for name in names:
                header, data = tarfile.TarInfo(name), members[name.partition(".")[2]]
                header.size, header.pax_headers = len(data), {"size": str(len(data))}
                blocks += header.tobuf(format) + data.ljust(512, b"\0")
            yield b"a" + blocks + bytes(1024)
    objects = struct.pack("<3q5d2q", 1, 2, 1, 0, 0, 1, 1, 1, 1, 0)
    for sample in (members, {"ppm": PIXEL, "mask": MASK, "objects": objects, "npy": npy("u1")}):
        yield b"p" + table(b"key", sample) + b"\1" * len(sample) + b"".join(sample.values())


def tfrecord():
    def steps(name, values):
        entry = delimited(2, b"".join(delimited(1, feature(value)) for value in values))
        return delimited(2, delimited(1, delimited(1, name) + entry))

    sides = {f"image/object/bbox/{side}": [0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    classes = {"image/object/class/label": [1], "image/object/class/text": ["cat"]}
    shape = b"".join(delimited(2, b"\x08" + varint(side)) for side in (2, 3))
    examples = [
        example({"image": PIXEL, "label": 1, "txt": ["a", "b"], "npy": list(range(6))}),
        example({"image/encoded": PIXEL, "image/source_id": "4", "mask": MASK} | sides | classes),
        example({"image": PIXEL, "objects/bbox": [0.0, 0.0, 1.0, 1.0], "objects/label": [1]}),
        example({"npy": b"\x08\x04" + delimited(2, shape) + delimited(4, bytes(6))}),
        example({"emlio/line": json.dumps(LINE), "emlio/key": "k", "emlio/class": "cat"}),
        example({"label": "dog"}) + steps(b"npy", [[1.0, 2.0], [3.0, 4.0]]) + b"\x1b\x08\x01\x1c",
        steps(b"npy", [b"ab", b"cdef"]),
    ]
    yield from lettered("e", *examples)
    for letter in "fm":
        yield from lettered(letter, frame(examples[0]) + frame(b"") + frame(b"no Example"))


def tokens():
    for magic, version, width in [(20240520, 1, 2), (20240801, 7, 4)]:
        yield b"t" + struct.pack("<III", magic, version, 3).ljust(1024, b"\0") + bytes(3 * width)
    yield from lettered("t", npy("<u4"), bytes(8))
    yield b"m\x0aMMIDIDX\0\0" + struct.pack("<QBQQ2I2Q", 1, 8, 2, 1, 2, 3, 0, 4)
    yield b"m\x0aMMIDIDX\0\0" + struct.pack("<QBQ2I2Q", 1, 8, 2, 2, 3, 0, 4)
    yield b"m\x0aTNTIDX\0\0" + struct.pack("<10Q", 1, 8, 2, 1, 1, 0, 1, 0, 5, 5)
    yield b"m\x0aTNTIDX\0\0" + struct.pack("<13Q", 1, 8, 2, 1, 1, 2, 0, 1, 0, 5, 5, 0, 1)
    yield from lettered("m", "\x0agpt2|2\n5\n5.00 T", b"\x0a" + struct.pack("<2Q", 2, 5))
    signed = sorted(OTHER_FORMATS.keys() - WITH_NO_SIGNATURE)
    yield from lettered("n", '[{"a":\n1}]', *(OTHER_FORMATS[name][0] for name in signed))
    yield from lettered("a", npy("u1"), npy("?"), npy("<f2"), npy(">f8"), npy("<i8", "F"))
    text = json.dumps(LINE).encode() * 3
    named = io.BytesIO()
    with gzip.GzipFile("name", "w", 0, named, mtime=0) as file:
        file.write(text)
    yield from lettered("z", zlib.compress(text), named.getvalue() + bytes(3) + zlib.compress(b""))
    yield from lettered("z", *(content for content, _ in COMPRESSED.values()))
    yield from lettered("n", *(content for content, _ in COMPRESSED.values()))
    yield from lettered("u", *("\ufeffaé€😀".encode(code) for code in ("utf-16-le", "utf-16-be")))


def folders():
    lines = '{"a": 1}\n{"a": 2}\n'
    job = json.dumps({"samples": 0, "name": "shard", "classes": ["a", "b\\xff"]})
    tfds = json.dumps({"name": "d", "splits": [{"name": "train", "shardLengths": ["2"]}]})
    layouts = {
        "": {"cat/a.jpg": "", "dog/x/b.png": "", "dog/x/b.txt": "", "t.csv": "a.jpg,dog\r\nb;1"},
        "#split=train": {"i/train/0/a.jpg": "", "i/train/1/a.jpg": "", "i/val/0/a.jpg": ""},
        "#split=all": {"train/a/0.wav": "", "test1/a/0.wav": "", "Makefile": "all:"},
        "/i#masks=d/m": {"i/a_leftImg8bit.png": "", "m/a_gtFine_labelIds.png": ""},
        "/*": {"p-0-of-1.jsonl": lines, "p-0-of-1 (1).jsonl.bak": lines, "emlio-pack.json": job},
        "#partial=false": {"d-train.tfrecord-0-of-1": lines, "dataset_info.json": tfds},
        "#format=files": {"x.npy": "", "y.npy": "", "masks/a_mask.png": "", "images/a.jpg": ""},
    }
    for settings, files in layouts.items():
        yield from lettered("f", "\0".join([settings, *(w for f in files.items() for w in f), ""]))


def urls():
    yield from lettered("e", "emlio://a:1,[::1]:2,b/name/#length=8&stride=4", "emlio://host")
    yield from lettered(
        "l",
        "data/{00..3..2}-{a,{b,c}}.bin#dtype=uint16&length=9",
        "s3://bucket/prefix/{0..1}.tar#format=tar",
        "https://user:word@host.invalid:8/a%20b/{0..1}.tar?key=1",
        "*/[0-9].t?r",
        "images#annotations=a&b.json&masks=m&unmasked=skip",
    )
    yield from lettered(
        "i",
        "http://user:p%40@host.invalid:8086/proxy/write?db=a+b&rp=c&consistency=one",
        "https://[::1]/api/v2/write?org=o&bucket=a/b&token=t",
        "http://host.invalid/name?u=a&p=b",
    )
    profile = "[default]\naws_access_key_id = k\naws_secret_access_key=s\n; note\nregion = r\n"
    yield from lettered("a", profile + "[profile other]\nrole_arn = x\n")
    services = "[services x]\r\ns3 =\r\n  endpoint_url = http://h\r\n[DEFAULT]\nregion: r\n"
    yield from lettered("c", services + "[profile 'my lab']\nservices = x\n")
    yield from lettered("p", "/a%2Fb/{x=1,y}/[ab]*+.tar\n/a/b/x=1/a c+.tar")
    yield from lettered("r", "see htp://user:word@host/a?X-Amz-Signature=s&token=t: no word")
    yield from lettered(
        "h",
        'HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Range: bytes 0-4/9\r\nETag: "e"\r\n'
        "Last-Modified: Sun, 01 Mar 2026 12:00:00 GMT\r\nContent-Type: text/html\r\n"
        "x-amz-bucket-region: r\r\n\r\n",
    )
    yield from lettered(
        "x",
        "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
        "<NextContinuationToken>t</NextContinuationToken><Contents><Key>a%20b</Key><Size>1</Size>"
        "<ETag>e</ETag><LastModified>2026-03-01T12:00:00.000Z</LastModified></Contents>"
        "<CommonPrefixes><Prefix>c/</Prefix></CommonPrefixes></ListBucketResult>",
        "<Error><Code>c</Code><Message>m</Message><Region>r</Region></Error>",
    )


def pushed():
    envelope = dict.fromkeys(["emlio", "world_size", "batch_size", "epochs", "steps", "streams"], 1)
    envelope |= dict.fromkeys(["sender", "rank", "seed", "epoch", "step"], 0)
    shard = {"root": b"r", "name": b"n", "format": 4, "samples": 2, "fingerprint": 1}
    shard |= {"tokens": 9, "dtype": 4, "length": 4, "stride": 4}
    sample = {"index": 0, "repeat": 0, "offset": 0, "crc": crc32c(b"abc"), "image": b"b"}
    sample |= {"fields": {"x": b"c"}, "parts": [b"a", "nil", 0]}
    batch = {"stored_fields": [b"x"], "shards": [shard], "samples": [sample]}
    for rest in (batch, {"error": "why", "status": 3}):
        yield pack(envelope | rest | {"crc": bytes(4)}).replace(pack("nil"), b"\xc0")


PUSH_PASSWORD = b"uFeT/hSEva7#a31Uf5tXmBzQ-lkt*-bZ!8Kc2hY("  # of the token "token"


def greeting(mechanism):
    return b"\xff" + bytes(8) + b"\x7f\3\1" + mechanism.ljust(52, b"\0")


def push():
    yield from lettered("g", greeting(b"NULL"), greeting(b"")[:10] + b"\1\x08")
    frames = b"1.0", b"1", b"", b"127.0.0.1", b"", b"PLAIN", b"emlio", PUSH_PASSWORD
    yield from lettered("z", b"".join(map(sized, frames)))


def wire():
    opening = {"protocol": 1, "dataset": b"d", "proof": bytes(32), "edition": 1, "calls": 1}
    for letter in "fm":
        yield from lettered(letter, framed(OPEN, opening) + framed(DATA, b"") + request([(0, 1)]))
    hello = {"oldest": 1, "newest": 1, "needs_token": 1, "nonce": bytes(32), "clock": 1}
    yield from lettered("h", pack(hello))
    yield from lettered("o", pack(opening))
    yield from lettered("n", pack({"done": 1, "total": 2}), pack({"status": 5, "message": b"no"}))
    shards = [[b"a", 0, 2, 9, 1], [b"cat", 2, 1, 1, 2], [b"t", 4, 2, 9, 3, 20, 4, 8, 8]]
    opened = {"edition": 1, "crops": 1, "ignored": 0, "stamp": 1, "shards": shards, "member": 0}
    opened |= {key: [b"x"] for key in ("datasets", "fields", "warnings", "members")}
    yield from lettered("O", pack(opened | {"extents": b"\2\1\0\x15\2\0"}))
    wish = sized(b"image") + b"\0" + sized(b"size=8\0crop=random\0") + b"\1" + sized(b"size=9\0")
    yield from lettered("w", wish)
    windows = struct.pack("<7I", 0, 1, 12, 1, 3, 4, 2) + sized(wish) + bytes(8)
    yield from lettered("r", request([(0, 1), (1, 2)], [b"label"])[20:], windows)
    yield from lettered("d", struct.pack("<III QIII III", 0, 1, 0, 0, 5, 0, 2, 1, 1, 1))
    yield from lettered("c", b"\2" + sized(b"name") + bytes(8) + varint(9) + varint(100))
    yield from lettered("a", b"\0\1\2abc")
    yield from lettered("s", b"\7" + sized(b"data") + sized(sized(b"\0a*")) + sized(b"a") + b"\1")
    files = [(0, b"a", 1), (1, b"/b", 0), (2, b"c/d", 0)]
    rows = (
        bytes([same]) + sized(rest) + bytes([kind, 1, 1]) + bytes(16) for same, rest, kind in files
    )
    yield from lettered("l", b"".join(rows))
    yield from lettered("p", *pushed())


def zip_():
    link = zipfile.ZipInfo("d/link")
    link.external_attr = 0o120777 << 16
    windows = zipfile.ZipInfo("e\\é")
    windows.create_system = 0
    members = [("d/", b""), ("d/a", b"abc" * 99), (link, b"../d/a"), (windows, b"1")]
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            archive.comment = b"comment"
            for name, content in members:
                archive.writestr(
                    name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name),
                    content,
                    method,
                )
        yield from lettered("z", file.getvalue(), b"before" + file.getvalue())
    with tempfile.TemporaryDirectory() as folder:
        write_file(Path(folder, "a"), b"abc" * 99)
        subprocess.run(["zip", "-qX", "-fz", "a.zip", "a"], cwd=folder, check=True)
        yield b"z" + Path(folder, "a.zip").read_bytes()


def findings(target, seeds):
    """Inputs of the kinds that have failed, where only clang's sanitizers show it."""
    yield from sorted({seed[:1] for seed in seeds})  # nothing, for each parser
    if target is push:  # handshakes that race with the hang-up, and so are not always admitted
        hello = b"\4" + sized(b"\5HELLO" + sized(b"emlio") + sized(PUSH_PASSWORD))
        initiate = b"\4" + sized(b"\x08INITIATE" + sized(b"Socket-Type") + b"\0\0\0\4PUSH")
        curve = b"\4\xc8\5HELLO\1" + bytes(193)
        yield from lettered("g", greeting(b"PLAIN") + hello + initiate, greeting(b"CURVE") + curve)
    if target is tfrecord:
        for name in ("emlio/line", "emlio/key", "emlio/class", "label", "txt", "json", "npy"):
            yield from lettered("e", *(example({name: value}) for value in ([], 1, 1.0, b"")))


def write(folder, *targets):
    for target in targets:
        seeds = list(target())
        for kind, inputs in [("valid", seeds), ("odd", findings(target, seeds))]:
            for number, content in enumerate(inputs):
                write_file(folder / target.__name__.rstrip("_") / f"{kind}-{number:02}", content)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    write(out, caches, energy, folders, image, json_, settings, splice)
    write(out, push, tar, tfrecord, tokens, urls, wire, zip_)
