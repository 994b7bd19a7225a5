#include "format/file_signatures.h"

#include <isa-l/crc.h>
#include <xxhash.h>

#include "base/codec.h"
#include "base/unicode.h"
#include "format/filename.h"
#include "format/json.h"

enum {
    CONVINCING_BYTES = 6, /* tokens do not begin with so long a signature by chance */
    ZSTD_MAX_BLOCK = 128 << 10,
    ZSTD_BLOCKS_CHECKED = 4
};

static bool has_bytes(emlio_span head, size_t offset, const char *bytes, size_t size)
{
    return head.size >= offset + size && memcmp(head.data + offset, bytes, size) == 0;
}

static uint32_t number_at(emlio_file_view *f, uint64_t offset)
{
    uint8_t bytes[4];
    emlio_file_view_read(f, offset, sizeof bytes, bytes);
    return emlio_load32(bytes);
}

static bool holds(const emlio_file_view *f, size_t offset, const char *bytes)
{
    return has_bytes(f->head, offset, bytes, strlen(bytes));
}

/* Follows the chain of blocks, to the frame's end or for long enough. */
static bool is_zstd(emlio_file_view *f)
{
    static const uint8_t dictionary_sizes[] = {0, 1, 2, 4}, content_sizes[] = {0, 2, 4, 8};
    const uint32_t magic = 0xfd2fb528;
    /* Parallel compressors begin with a frame that is to be skipped. */
    uint64_t at = number_at(f, 0) == magic ? 0 : 8 + (uint64_t)number_at(f, 4);
    uint8_t flags = (uint8_t)number_at(f, at + 4);
    bool single_segment = flags & 0x20, checksum = flags & 4;
    if (number_at(f, at) != magic || flags & 0x18)
        return false;
    at += 5U + !single_segment + dictionary_sizes[flags & 3] +
          (flags >> 6 ? content_sizes[flags >> 6] : single_segment);
    for (int i = 0; i < ZSTD_BLOCKS_CHECKED; i++) {
        uint32_t header = number_at(f, at) & 0xffffff, size = header >> 3, type = header >> 1 & 3;
        if (type == 3 || size > ZSTD_MAX_BLOCK || header == 0)
            return false;
        at += 3 + (type == 1 ? 1 : size);
        if (at > f->size)
            return true; /* it is cut short */
        if (header & 1) {
            at += checksum ? 4 : 0;
            return at == f->size || number_at(f, at) == magic || number_at(f, at) >> 8 == 0x184d2a;
        }
    }
    return true;
}

static bool is_lz4(emlio_file_view *f)
{
    const uint8_t *flags = f->head.data + 4;
    size_t size = 2U + (*flags & 8 ? 8 : 0) + (*flags & 1 ? 4 : 0);
    return *flags >> 6 == 1 && flags[size] == (uint8_t)(XXH32(flags, size, 0) >> 8);
}

/* The first member's name is text. */
static bool is_zip(emlio_file_view *f)
{
    size_t length = emlio_load32(f->head.data + 26) & UINT16_MAX;
    if (length < 3 || 30 + length > f->head.size || f->head.data[5] != 0)
        return false;
    for (size_t i = 0; i < length; i++)
        if (f->head.data[30 + i] < ' ')
            return false;
    return true;
}

/* Another marker follows the first segment. */
static bool is_jpeg(emlio_file_view *f)
{
    const uint8_t *marker = f->head.data + 2;
    return marker[1] >= 0xc0 &&
           (number_at(f, 4U + (marker[2] << 8 | marker[3])) & 0xc0ff) == 0xc0ff;
}

static bool is_xz(emlio_file_view *f)
{
    return crc32_gzip_refl(0, f->head.data + 6, 2) == emlio_load32(f->head.data + 8);
}

/* It ends in the size of its last member. */
static bool is_lzip(emlio_file_view *f)
{
    uint8_t size[8];
    emlio_file_view_tail(f, sizeof size, size);
    return emlio_load64(size) <= f->size;
}

static bool is_avro(emlio_file_view *f)
{
    return memmem(f->head.data, f->head.size, "avro.", 5) != NULL;
}

typedef struct file_signature {
    size_t offset;
    const char *magic;
    size_t size;
    emlio_content content;
    /* What confirms a short signature: a check, the bytes at offset 4, or itself at the end. */
    bool (*confirm)(emlio_file_view *file);
    const char *next;
    bool repeats;
} file_signature;

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
/* clang-format off */
#define ROW(offset, magic, KIND, ...) \
    {offset, MAGIC(magic), .content.kind = EMLIO_CONTENT_##KIND, .content.text = __VA_ARGS__}
/* clang-format on */
#define NOT_DECODED " that is damaged, or is inside other compressed data"
#define ADVICE_FOR_IMAGES ": name its folder, or the one above the class folders"

static const file_signature signatures[] = {
    ROW(0, "version https://git-lfs", LFS_POINTER,
        "a Git LFS pointer, not the data: run `git lfs pull`"),
    ROW(0, "\x28\xb5\x2f\xfd", COMPRESSED, "zstd data" NOT_DECODED, .confirm = is_zstd),
    ROW(1, "\x2a\x4d\x18", COMPRESSED, "zstd or LZ4 data: decompress it first", .confirm = is_zstd),
    ROW(0, "BZh", COMPRESSED, "bzip2 data" NOT_DECODED, .next = "1AY&SY"),
    ROW(0, "\xfd\x37zXZ", COMPRESSED, "xz data" NOT_DECODED, .confirm = is_xz),
    ROW(0, "\x04\x22\x4d\x18", COMPRESSED, "LZ4 data: decompress it first", .confirm = is_lz4),
    ROW(0, "LZIP\x01", COMPRESSED, "lzip data: decompress it first", .confirm = is_lzip),
    ROW(0, "\xff\x06\0\0sNaPpY", COMPRESSED, "Snappy data: decompress it first"),
    ROW(0, "PK\x03\x04", DATA,
        "a zip archive: unpack it, or name it as the source if it ends in .zip and is in no other",
        .confirm = is_zip),
    ROW(0, "7z\xbc\xaf\x27\x1c", DATA, "a 7z archive: unpack it first"),
    ROW(0, "Rar!\x1a\x07", DATA, "a RAR archive: unpack it first"),
    ROW(0, "PAR1", DATA, "a Parquet file", .repeats = true),
    ROW(0, "ARROW1\0\0", DATA, "an Arrow file"),
    ROW(0, "FEA1", DATA, "a Feather file", .repeats = true),
    ROW(0, "ORC", DATA, "an ORC file", .repeats = true),
    ROW(0, "Obj\x01", DATA, "an Avro file", .confirm = is_avro),
    ROW(0, "SQLite format 3\0", DATA, "an SQLite database"),
    ROW(16, "\xde\xc0\xef\xbe\x01\0\0\0", DATA, "an LMDB database"),
    ROW(0, "\x89HDF\r\n\x1a\n", DATA, "an HDF5 file"),
    ROW(512, "\x89HDF\r\n\x1a\n", DATA, "an HDF5 file"),
    ROW(0, "MATLAB 5.0 MAT-file", DATA, "a MATLAB file"),
    ROW(0, "\x93NUMPY", DATA, "a NumPy array: name its folder or, for tokens, add #length="),
    ROW(0, "\xff\xd8\xff", IMAGE, "a JPEG image" ADVICE_FOR_IMAGES, .confirm = is_jpeg),
    ROW(0, "\x89PNG", IMAGE, "a PNG image" ADVICE_FOR_IMAGES, .next = "\r\n\x1a\n"),
    ROW(0, "MMIDIDX", INDEX, "a Megatron or fairseq index: name the .bin file beside it"),
    ROW(0, "TNTIDX\0\0", INDEX, "a Megatron or fairseq index: name the .bin file beside it"),
    ROW(0, "<", DOCUMENT, "HTML or XML, perhaps from a failed download"),
};

static const file_signature *find_signature(emlio_span head)
{
    for (const file_signature *s = signatures; s < signatures + EMLIO_COUNT(signatures); s++)
        if (has_bytes(head, s->offset, s->magic, s->size))
            return s;
    return NULL;
}

/* NumPy and PyTorch write zip archives, which their first member's name gives away. */
static const char *describe_zip(emlio_span head)
{
    const size_t name_size_at = 26, name_at = 30;
    if (!has_bytes(head, 0, MAGIC("PK\x03\x04")) || head.size < name_at)
        return NULL;
    size_t size = head.data[name_size_at] | (size_t)head.data[name_size_at + 1] << 8;
    if (size >= 4 && has_bytes(head, name_at + size - 4, MAGIC(".npy")))
        return "a NumPy .npz archive";
    if (size >= 9 && has_bytes(head, name_at + size - 9, MAGIC("/data.pkl")))
        return "a PyTorch file";
    return NULL;
}

/* A marker, the size of the schema, and within that the offset of its root. */
static bool is_arrow_stream(emlio_span head)
{
    return head.size >= 16 && emlio_load32(head.data) == UINT32_MAX &&
           emlio_load32(head.data + 4) % 8 == 0 && emlio_load32(head.data + 4) < (1 << 24) &&
           emlio_load32(head.data + 8) < emlio_load32(head.data + 4);
}

/* The protocol's number, and then a frame or the opcode of a container or class. */
static bool is_pickle(emlio_span head)
{
    static const char opcodes[] = "\x95\x8a}](c";
    return head.size > 2 && head.data[0] == 0x80 && head.data[1] >= 2 && head.data[1] <= 5 &&
           memchr(opcodes, head.data[2], sizeof opcodes - 1);
}

/* The size of a header, and that header in JSON. */
static bool is_safetensors(emlio_span head)
{
    return has_bytes(head, 4, MAGIC("\0\0\0\0{\""));
}

/* LZMA has no signature, but xz and Python always write the same properties and no size. */
static bool is_lzma(emlio_span head)
{
    return has_bytes(head, 0, MAGIC("\x5d\0\0")) &&
           has_bytes(head, 5, MAGIC("\xff\xff\xff\xff\xff\xff\xff\xff\0"));
}

emlio_content emlio_content_by_signature(emlio_span head, const char *name)
{
    const char *arrays = describe_zip(head);
    if (arrays)
        return (emlio_content){EMLIO_CONTENT_DATA, arrays};
    const file_signature *signature = find_signature(head);
    if (signature)
        return signature->content;
    if (is_arrow_stream(head))
        return (emlio_content){EMLIO_CONTENT_DATA, "an Arrow stream"};
    if (is_pickle(head))
        return (emlio_content){EMLIO_CONTENT_DATA, "a Python pickle"};
    if (is_safetensors(head))
        return (emlio_content){EMLIO_CONTENT_DATA, "a safetensors file"};
    if (emlio_is_utf16(head))
        return (emlio_content){.text = "UTF-16 text"};
    const emlio_codec *codec = emlio_codec_detect(head);
    if (codec)
        return (emlio_content){.text = codec->description};
    /* These two have no signature. */
    if (head.size > 0 && emlio_filename_has_extension(name, ".br"))
        return (emlio_content){EMLIO_CONTENT_COMPRESSED, "Brotli data: decompress it first"};
    if (is_lzma(head) || (head.size > 0 && emlio_filename_has_extension(name, ".lzma")))
        return (emlio_content){EMLIO_CONTENT_COMPRESSED, "LZMA data: decompress it first"};
    return (emlio_content){0};
}

const emlio_content emlio_content_json_array = {
    EMLIO_CONTENT_DATA,
    "a JSON array, not JSON Lines: write one value on each line, as `jq -c '.[]'` does"};

emlio_content emlio_content_guess(emlio_span head, const char *name)
{
    if (head.size == 0)
        return (emlio_content){.text = "empty"};
    if (emlio_filename_is_tokens(name))
        return (emlio_content){.text = "perhaps bare tokens, which do not say their type: add it, "
                                       "as in #dtype=uint16&length=1025"};
    if (emlio_filename_has_extension(name, ".csv") || emlio_filename_is_compressed(name, ".csv"))
        return (emlio_content){EMLIO_CONTENT_DATA, "a CSV file"};
    if (emlio_filename_has_extension(name, ".tsv") || emlio_filename_is_compressed(name, ".tsv"))
        return (emlio_content){EMLIO_CONTENT_DATA, "a TSV file"};
    if (emlio_filename_has_extension(name, ".pkl .pickle"))
        return (emlio_content){EMLIO_CONTENT_DATA, "a Python pickle"};
    emlio_span_take_prefix(&head, EMLIO_UTF8_BOM);
    if (emlio_json_take_mark(&head, '['))
        return emlio_content_json_array;
    if (emlio_json_take_mark(&head, '{'))
        return (emlio_content){EMLIO_CONTENT_DOCUMENT,
                               "JSON, but not one value on each line; a COCO file goes after its "
                               "folder and #annotations="};
    return (emlio_content){.text = "in no known format, or damaged or cut short at offset 0"};
}

/* Whether more than a short signature, or than none, is as its format has it. */
static bool has_structure(emlio_file_view *f, const file_signature *s)
{
    uint8_t first = f->head.data[0], tail[8];
    emlio_file_view_tail(f, sizeof tail, tail);
    if (s && ((s->confirm && s->confirm(f)) || (s->next && holds(f, 4, s->next)) ||
              (s->repeats && memcmp(tail + 4, s->magic, s->size) == 0)))
        return true;
    return is_lzma(f->head) || holds(f, 0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46") /* PyTorch */ ||
           (first == 0xff && emlio_load64(tail) == UINT32_MAX) /* Arrow */ ||
           (first == 0x80 && tail[sizeof tail - 1] == '.') /* a pickle */ ||
           (holds(f, 8, "{\"") && memmem(f->head.data, f->head.size, "\"data_offsets\"", 14));
}

const char *emlio_content_confirm(emlio_file_view *file)
{
    const char *extensions =
        ".lz4 .lz .lzma .br .sz .snappy .zip .7z .rar .parquet .arrow .arrows .feather .orc "
        ".avro .db .sqlite .mdb .h5 .hdf5 .mat .npz .pt .pth .pkl .pickle .safetensors";
    const file_signature *signature = find_signature(file->head);
    emlio_content content = emlio_content_by_signature(file->head, file->name);
    if (content.kind != EMLIO_CONTENT_UNKNOWN &&
        ((signature && signature->size >= CONVINCING_BYTES) ||
         emlio_filename_has_extension(file->name, extensions) || has_structure(file, signature)))
        return content.text;
    if (emlio_filename_has_extension(file->name, ".Z") && holds(file, 0, "\x1f\x9d"))
        return "the output of compress: decompress it first";
    return NULL;
}
