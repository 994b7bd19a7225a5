/* tar archives as WebDataset shards, and the payloads that carry their members. */
#include "format/encoding.h"
#include "format/members.h"
#include "fuzz/fuzz.h"

enum {
    TAR_BLOCK = 512,
    SUM_AT = 148,
    SUM_SIZE = 8,
    SAMPLES_BUILT = 2
};

/* A block whose checksum still ends as Python's do is taken for a header. */
static void mend_checksums(uint8_t *file, size_t size)
{
    for (size_t at = 0; at + TAR_BLOCK <= size; at += TAR_BLOCK) {
        char *field = (char *)file + at + SUM_AT;
        if (field[SUM_SIZE - 2] != '\0' || field[SUM_SIZE - 1] != ' ')
            continue;
        memset(field, ' ', SUM_SIZE);
        unsigned sum = 0;
        for (size_t i = 0; i < TAR_BLOCK; i++)
            sum += file[at + i];
        snprintf(field, SUM_SIZE - 1, "%06o", sum);
    }
}

static bool index_archive(emlio_span bytes)
{
    uint8_t *copy = fuzz_copy(bytes);
    mend_checksums(copy, bytes.size);
    emlio_span file = {copy, bytes.size};
    emlio_index index;
    bool sound = fuzz_scan(file, &emlio_container_tar, EMLIO_NO_DTYPE, &index);
    REQUIRE(!sound || index.bytes <= file.size);
    for (uint64_t i = 0; sound && i < EMLIO_MIN(index.count, SAMPLES_BUILT); i++)
        fuzz_members(&index, emlio_index_record(&index, i), file);
    emlio_index_free(&index);
    free(copy);
    return sound;
}

static bool read_payload(emlio_span payload)
{
    emlio_value image, after;
    REQUIRE(fuzz_lies_in(emlio_payload_key(&emlio_encoding_members, payload), payload));
    if (emlio_encoding_members.find(payload, "image", &image, NULL) == EMLIO_OK) {
        REQUIRE(fuzz_lies_in(image.bytes, payload));
        emlio_bytes rest = {0};
        emlio_encoding_members.remove(payload, &image, &rest);
        REQUIRE(rest.size == payload.size - image.bytes.size &&
                emlio_encoding_members.find(emlio_bytes_span(&rest), "image", &after, NULL) !=
                    EMLIO_OK);
        emlio_bytes_free(&rest);
    }
    return fuzz_fields(&emlio_format_coco, payload);
}

const fuzz_parser fuzz_tar[] = {{'a', index_archive}, {'p', read_payload}, {0}};
