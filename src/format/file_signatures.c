#include "format/file_signatures.h"

#include "base/codec.h"
#include "base/text.h"
#include "base/unicode.h"
#include "base/util.h"
#include "format/filename.h"
#include "format/json.h"

typedef struct signature {
    size_t offset;
    const char *magic;
    size_t size;
    emlio_content content;
} signature;

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define NOT_DECODED " that is damaged, or is inside other compressed data"
#define ADVICE_FOR_IMAGES ": name its folder, or the one above the class folders"

static const signature signatures[] = {
    {0,
     MAGIC("version https://git-lfs"),
     {EMLIO_CONTENT_LFS_POINTER, "a Git LFS pointer, not the data: run `git lfs pull`"}},
    {0, MAGIC("\x28\xb5\x2f\xfd"), {EMLIO_CONTENT_COMPRESSED, "zstd data" NOT_DECODED}},
    {1, MAGIC("\x2a\x4d\x18"), {EMLIO_CONTENT_COMPRESSED, "zstd or LZ4 data: decompress it first"}},
    {0, MAGIC("BZh"), {EMLIO_CONTENT_COMPRESSED, "bzip2 data" NOT_DECODED}},
    {0, MAGIC("\xfd\x37zXZ"), {EMLIO_CONTENT_COMPRESSED, "xz data" NOT_DECODED}},
    {0, MAGIC("\x04\x22\x4d\x18"), {EMLIO_CONTENT_COMPRESSED, "LZ4 data: decompress it first"}},
    {0, MAGIC("LZIP\x01"), {EMLIO_CONTENT_COMPRESSED, "lzip data: decompress it first"}},
    {0,
     MAGIC("\xff\x06\0\0sNaPpY"),
     {EMLIO_CONTENT_COMPRESSED, "Snappy data: decompress it first"}},
    {0,
     MAGIC("PK\x03\x04"),
     {EMLIO_CONTENT_ARCHIVE,
      "a zip archive: unpack it first, or make it the source, by a name that ends in .zip"}},
    {0, MAGIC("7z\xbc\xaf\x27\x1c"), {EMLIO_CONTENT_ARCHIVE, "a 7z archive: unpack it first"}},
    {0, MAGIC("Rar!\x1a\x07"), {EMLIO_CONTENT_ARCHIVE, "a RAR archive: unpack it first"}},
    {0, MAGIC("PAR1"), {EMLIO_CONTENT_TABLE, "a Parquet file"}},
    {0, MAGIC("ARROW1\0\0"), {EMLIO_CONTENT_TABLE, "an Arrow file"}},
    {0, MAGIC("FEA1"), {EMLIO_CONTENT_TABLE, "a Feather file"}},
    {0, MAGIC("ORC"), {EMLIO_CONTENT_TABLE, "an ORC file"}},
    {0, MAGIC("Obj\x01"), {EMLIO_CONTENT_TABLE, "an Avro file"}},
    {0, MAGIC("SQLite format 3\0"), {EMLIO_CONTENT_TABLE, "an SQLite database"}},
    {16, MAGIC("\xde\xc0\xef\xbe\x01\0\0\0"), {EMLIO_CONTENT_TABLE, "an LMDB database"}},
    {0, MAGIC("\x89HDF\r\n\x1a\n"), {EMLIO_CONTENT_ARRAYS, "an HDF5 file"}},
    {512, MAGIC("\x89HDF\r\n\x1a\n"), {EMLIO_CONTENT_ARRAYS, "an HDF5 file"}},
    {0, MAGIC("MATLAB 5.0 MAT-file"), {EMLIO_CONTENT_ARRAYS, "a MATLAB file"}},
    {0,
     MAGIC("\x93NUMPY"),
     {EMLIO_CONTENT_ARRAYS, "a NumPy array: name its folder or, for tokens, add #length="}},
    {0, MAGIC("\xff\xd8\xff"), {EMLIO_CONTENT_IMAGE, "a JPEG image" ADVICE_FOR_IMAGES}},
    {0, MAGIC("\x89PNG"), {EMLIO_CONTENT_IMAGE, "a PNG image" ADVICE_FOR_IMAGES}},
    {0,
     MAGIC("MMIDIDX"),
     {EMLIO_CONTENT_INDEX, "a Megatron or fairseq index: name the .bin file beside it"}},
    {0,
     MAGIC("TNTIDX\0\0"),
     {EMLIO_CONTENT_INDEX, "a Megatron or fairseq index: name the .bin file beside it"}},
    {0, MAGIC("<"), {EMLIO_CONTENT_DOCUMENT, "HTML or XML, perhaps from a failed download"}},
};

static bool has_bytes(emlio_span head, size_t offset, const char *bytes, size_t size)
{
    return head.size >= offset + size && memcmp(head.data + offset, bytes, size) == 0;
}

static bool has_extension(const char *name, const char *extension)
{
    return emlio_text_ends_any(name, (const char *const[]){extension, NULL});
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

bool emlio_is_lzma(emlio_span head)
{
    return has_bytes(head, 0, MAGIC("\x5d\0\0")) &&
           has_bytes(head, 5, MAGIC("\xff\xff\xff\xff\xff\xff\xff\xff\0"));
}

emlio_content emlio_content_by_signature(emlio_span head, const char *name)
{
    const char *arrays = describe_zip(head);
    if (arrays)
        return (emlio_content){EMLIO_CONTENT_ARRAYS, arrays};
    for (size_t i = 0; i < EMLIO_COUNT(signatures); i++)
        if (has_bytes(head, signatures[i].offset, signatures[i].magic, signatures[i].size))
            return signatures[i].content;
    if (is_arrow_stream(head))
        return (emlio_content){EMLIO_CONTENT_TABLE, "an Arrow stream"};
    if (is_pickle(head))
        return (emlio_content){EMLIO_CONTENT_ARRAYS, "a Python pickle"};
    if (is_safetensors(head))
        return (emlio_content){EMLIO_CONTENT_ARRAYS, "a safetensors file"};
    if (emlio_is_utf16(head))
        return (emlio_content){.text = "UTF-16 text"};
    const emlio_codec *codec = emlio_codec_detect(head);
    if (codec)
        return (emlio_content){.text = codec->description};
    /* These two have no signature. */
    if (head.size > 0 && has_extension(name, ".br"))
        return (emlio_content){EMLIO_CONTENT_COMPRESSED, "Brotli data: decompress it first"};
    if (emlio_is_lzma(head) || (head.size > 0 && has_extension(name, ".lzma")))
        return (emlio_content){EMLIO_CONTENT_COMPRESSED, "LZMA data: decompress it first"};
    return (emlio_content){0};
}

const emlio_content emlio_content_json_array = {
    EMLIO_CONTENT_TABLE,
    "a JSON array, not JSON Lines: write one value on each line, as `jq -c '.[]'` does"};

emlio_content emlio_content_of_json(emlio_span head)
{
    emlio_span_take_prefix(&head, EMLIO_UTF8_BOM);
    if (emlio_json_take_mark(&head, '['))
        return emlio_content_json_array;
    return (emlio_content){EMLIO_CONTENT_DOCUMENT,
                           "JSON, but not one value on each line; a COCO file goes after its "
                           "folder and #annotations="};
}

emlio_content emlio_content_guess(emlio_span head, const char *name)
{
    static const char *const csv[] = {".csv", NULL}, *const tsv[] = {".tsv", NULL};
    static const char *const pickles[] = {".pkl", ".pickle", NULL};
    if (head.size == 0)
        return (emlio_content){.text = "empty"};
    if (emlio_filename_is_tokens(name))
        return (emlio_content){.text = "perhaps bare tokens, which do not say their type: add it, "
                                       "as in #dtype=uint16&length=1025"};
    if (emlio_text_ends_any(name, csv) || emlio_filename_is_compressed(name, csv))
        return (emlio_content){EMLIO_CONTENT_TABLE, "a CSV file"};
    if (emlio_text_ends_any(name, tsv) || emlio_filename_is_compressed(name, tsv))
        return (emlio_content){EMLIO_CONTENT_TABLE, "a TSV file"};
    if (emlio_text_ends_any(name, pickles))
        return (emlio_content){EMLIO_CONTENT_ARRAYS, "a Python pickle"};
    emlio_span text = head;
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    if (emlio_json_take_mark(&text, '{') || emlio_json_take_mark(&text, '['))
        return emlio_content_of_json(head);
    return (emlio_content){.text = "in no known format, or damaged or cut short at offset 0"};
}
