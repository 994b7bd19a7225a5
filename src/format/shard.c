#include "format/shard.h"

#include "format/tar.h"
#include "format/tfrecord.h"
#include "format/webdataset.h"

static const char *describe(emlio_span head)
{
    static const struct {
        const char *magic, *what;
    } known[] = {
        {"version https://git-lfs", "a Git LFS pointer, not the data: run `git lfs pull`"},
        {"\x1f\x8b", "gzip data: decompress it first"},
        {"\x78\x9c", "zlib data: decompress it first"},
        {"\x78\x01", "zlib data: decompress it first"},
        {"\x78\x5e", "zlib data: decompress it first"},
        {"\x78\xda", "zlib data: decompress it first"},
        {"\x28\xb5\x2f\xfd", "zstd data: decompress it first"},
        {"BZh", "bzip2 data: decompress it first"},
        {"\xfd\x37zXZ", "xz data: decompress it first"},
        {"PAR1", "a Parquet file"},
        {"PK\x03\x04", "a zip archive: unpack it first"},
        {"\xff\xd8\xff", "a JPEG image: name the folder above the class folders"},
        {"\x89PNG", "a PNG image: name the folder above the class folders"},
        {"<", "HTML or XML, perhaps from a failed download"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(known); i++) {
        size_t size = strlen(known[i].magic);
        if (head.size >= size && memcmp(head.data, known[i].magic, size) == 0)
            return known[i].what;
    }
    return head.size ? "in neither format, or damaged or cut short at offset 0" : "empty";
}

/* A tar with no members is nothing but its end marker. */
static bool is_empty_tar(emlio_span head, uint64_t file_size)
{
    static const uint8_t zeros[EMLIO_TAR_BLOCK];
    const uint64_t usual_padding = 20 * (uint64_t)EMLIO_TAR_BLOCK;
    return (file_size == 2 * sizeof zeros || file_size == usual_padding) &&
           emlio_span_equal(head, (emlio_span){zeros, sizeof zeros});
}

emlio_status emlio_shard_recognise(emlio_scanner *scanner, emlio_format *format, const char **what,
                                   emlio_error *err)
{
    emlio_span head = {.size = EMLIO_MIN(scanner->file_size, EMLIO_TAR_BLOCK)};
    emlio_status rc = emlio_scanner_peek(scanner, 0, head.size, &head.data, err);
    if (rc != EMLIO_OK)
        return rc;
    *format = EMLIO_FORMAT_UNKNOWN;
    /* TFRecord comes first: its length can look like any magic number, but has a CRC. */
    if (emlio_tfrecord_recognise(head))
        *format = EMLIO_FORMAT_TFRECORD;
    else if (emlio_tar_recognise(head) || is_empty_tar(head, scanner->file_size))
        *format = EMLIO_FORMAT_TAR;
    else
        *what = describe(head);
    return EMLIO_OK;
}

emlio_status emlio_shard_scan(emlio_scanner *scanner, emlio_format format, emlio_index *index,
                              emlio_error *err)
{
    index->format = format;
    return format == EMLIO_FORMAT_TAR ? emlio_webdataset_scan(scanner, index, err)
                                      : emlio_tfrecord_scan(scanner, index, err);
}
