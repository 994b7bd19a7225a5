#include "format/container.h"

#include "format/coco.h"
#include "format/filename.h"
#include "format/jsonl.h"
#include "format/tar.h"
#include "format/tfrecord.h"
#include "format/tokens.h"
#include "format/webdataset.h"

/* A tar with no members is nothing but its end marker. */
static bool is_empty_tar(emlio_span head, uint64_t file_size)
{
    static const uint8_t zeros[EMLIO_TAR_BLOCK];
    const uint64_t usual_padding = 20 * (uint64_t)EMLIO_TAR_BLOCK;
    return (file_size == 2 * sizeof zeros || file_size == usual_padding) &&
           head.size >= sizeof zeros && memcmp(head.data, zeros, sizeof zeros) == 0;
}

emlio_format emlio_shard_recognise(emlio_span head, uint64_t file_size, const char *name,
                                   emlio_content *what)
{
    *what = (emlio_content){EMLIO_CONTENT_SHARD, "a shard"};
    /* TFRecord comes first: its length can look like any magic number, but has a CRC. */
    if (emlio_tfrecord_recognise(head))
        return EMLIO_FORMAT_TFRECORD;
    if (emlio_tar_recognise(head) || is_empty_tar(head, file_size))
        return EMLIO_FORMAT_TAR;
    what->text = "a token file, among shards of another kind";
    if (emlio_tokens_recognise(head))
        return EMLIO_FORMAT_TOKENS;
    *what = emlio_content_by_signature(head, name);
    if (!what->text && emlio_filename_is_jsonl(name) && emlio_jsonl_are_spanned(head))
        *what = emlio_content_of_json(head);
    if (!what->text && head.size > 0 &&
        (emlio_filename_is_jsonl(name) || emlio_jsonl_recognise(head))) {
        *what = (emlio_content){EMLIO_CONTENT_SHARD, "JSON, among shards of another kind"};
        return EMLIO_FORMAT_LINES;
    }
    /* Bare tokens can begin with any two bytes. */
    if (!what->text || (emlio_filename_is_tokens(name) && !emlio_content_is_lfs_pointer(*what)))
        *what = emlio_content_guess(head, name);
    return EMLIO_FORMAT_UNKNOWN;
}

emlio_status emlio_shard_scan(emlio_reader *reader, emlio_format format, int dtype,
                              emlio_index *index, emlio_error *err)
{
    index->format = format;
    switch (format) {
    case EMLIO_FORMAT_TAR:
        return emlio_webdataset_scan(reader, index, err);
    case EMLIO_FORMAT_LINES:
        return emlio_jsonl_scan(reader, index, err);
    case EMLIO_FORMAT_TOKENS:
        return emlio_tokens_scan(reader, dtype, index, err);
    case EMLIO_FORMAT_COCO:
        return emlio_coco_scan(reader, index, err);
    default:
        return emlio_tfrecord_scan(reader, index, err);
    }
}
