#include "format/shard.h"

#include "base/inflate.h"
#include "base/unicode.h"
#include "format/coco.h"
#include "format/filename.h"
#include "format/lines.h"
#include "format/tar.h"
#include "format/tfrecord.h"
#include "format/tokens.h"
#include "format/webdataset.h"

/* NULL if its start says nothing. */
static const char *describe(emlio_span head)
{
    static const struct {
        const char *magic, *what;
    } known[] = {
        {"version https://git-lfs", "a Git LFS pointer, not the data: run `git lfs pull`"},
        {"\x28\xb5\x2f\xfd", "zstd data: decompress it first"},
        {"BZh", "bzip2 data: decompress it first"},
        {"\xfd\x37zXZ", "xz data: decompress it first"},
        {"PAR1", "a Parquet file"},
        {"PK\x03\x04", "a zip archive: unpack it first"},
        {"\xff\xd8\xff", "a JPEG image: name its folder, or the one above the class folders"},
        {"\x89PNG", "a PNG image: name its folder, or the one above the class folders"},
        {"\x93NUMPY", "a NumPy array: name its folder or, for tokens, add #length="},
        {"MMIDIDX", "a Megatron index: name the .bin file beside it"},
        {"<", "HTML or XML, perhaps from a failed download"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(known); i++)
        if (emlio_span_take_prefix(&head, known[i].magic))
            return known[i].what;
    if (emlio_is_utf16(head))
        return "UTF-16 text";
    return emlio_is_gzip(head) ? "gzip data" : emlio_is_zlib(head) ? "zlib data" : NULL;
}

static const char *guess(emlio_span head, const char *name)
{
    if (head.size == 0)
        return "empty";
    if (emlio_filename_is_tokens(name))
        return "perhaps bare tokens, which do not say their type: add it, as in "
               "#dtype=uint16&length=1025";
    if (head.data[0] == '{' || head.data[0] == '[')
        return "JSON, but not one value on each line; a COCO file goes after its folder and "
               "#annotations=";
    return "in no known format, or damaged or cut short at offset 0";
}

/* A tar with no members is nothing but its end marker. */
static bool is_empty_tar(emlio_span head, uint64_t file_size)
{
    static const uint8_t zeros[EMLIO_TAR_BLOCK];
    const uint64_t usual_padding = 20 * (uint64_t)EMLIO_TAR_BLOCK;
    return (file_size == 2 * sizeof zeros || file_size == usual_padding) &&
           head.size >= sizeof zeros && memcmp(head.data, zeros, sizeof zeros) == 0;
}

emlio_format emlio_shard_recognise(emlio_span head, uint64_t file_size, const char *name,
                                   const char **what)
{
    *what = "a shard";
    /* TFRecord comes first: its length can look like any magic number, but has a CRC. */
    if (emlio_tfrecord_recognise(head))
        return EMLIO_FORMAT_TFRECORD;
    if (emlio_tar_recognise(head) || is_empty_tar(head, file_size))
        return EMLIO_FORMAT_TAR;
    *what = "a token file, among shards of another kind";
    if (emlio_tokens_recognise(head))
        return EMLIO_FORMAT_TOKENS;
    *what = describe(head);
    if (!*what && head.size > 0 && (emlio_filename_is_lines(name) || emlio_lines_recognise(head))) {
        *what = "JSON, among shards of another kind";
        return EMLIO_FORMAT_LINES;
    }
    /* Bare tokens can begin with any two bytes. */
    if (!*what || (emlio_filename_is_tokens(name) && !emlio_shard_is_lfs_pointer(*what)))
        *what = guess(head, name);
    return EMLIO_FORMAT_UNKNOWN;
}

emlio_status emlio_shard_scan(emlio_scanner *scanner, emlio_format format, int dtype,
                              emlio_index *index, emlio_error *err)
{
    index->format = format;
    switch (format) {
    case EMLIO_FORMAT_TAR:
        return emlio_webdataset_scan(scanner, index, err);
    case EMLIO_FORMAT_LINES:
        return emlio_lines_scan(scanner, index, err);
    case EMLIO_FORMAT_TOKENS:
        return emlio_tokens_scan(scanner, dtype, index, err);
    case EMLIO_FORMAT_COCO:
        return emlio_coco_scan(scanner, index, err);
    default:
        return emlio_tfrecord_scan(scanner, index, err);
    }
}
