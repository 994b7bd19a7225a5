/* What the fuzz targets share (docs/internals/fuzzing.md). */
#ifndef EMLIO_TESTS_FUZZ_FUZZ_H
#define EMLIO_TESTS_FUZZ_FUZZ_H

#include "base/buffer_pool.h"
#include "base/dtype.h"
#include "base/util.h"
#include "format/buffered_reader.h"
#include "format/members.h"
#include "fuzz/require.h"

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* An input is a letter, which chooses one of its target's parsers, and the bytes for that. */
typedef struct fuzz_parser {
    char letter;
    /* Returns whether the product accepted the bytes. */
    bool (*run)(emlio_span bytes);
} fuzz_parser;

/* Each ends in zeros. */
extern const fuzz_parser fuzz_caches[], fuzz_folders[], fuzz_image[], fuzz_json[], fuzz_settings[],
    fuzz_splice[], fuzz_tar[], fuzz_tfrecord[], fuzz_tokens[], fuzz_urls[], fuzz_wire[],
    fuzz_energy[], fuzz_push[], fuzz_zip[];

emlio_buffer_pool *fuzz_pool(void);

/* Exactly as large as the bytes, so that the sanitizer sees any access past them. For free(). */
uint8_t *fuzz_copy(emlio_span bytes);

/* Reads every byte, for the sanitizer to check. */
void fuzz_touch(emlio_span bytes);

bool fuzz_lies_in(emlio_span part, emlio_span whole);

/* Whether it is EMLIO_OK. Requires of a failure one printable line, and that it is not for lack of
 * memory. */
bool fuzz_ok(emlio_status status, const emlio_error *err);

/* A file in memory with this content, until the next call. `path` may be NULL. */
int fuzz_file(emlio_span content, const char **path);

/* It requires that every read lies within the file. */
emlio_reader fuzz_scanner(const emlio_span *file, bool streaming);

/* Indexes a file twice, with a disk's read sizes and an object store's, and requires one result.
 * Free the index on failure too. */
bool fuzz_scan(emlio_span file, const emlio_container *container, int dtype, emlio_index *index);

/* Puts a sample through every kind of field. Returns whether any gave a value. */
bool fuzz_fields(const emlio_format *format, emlio_span payload);

/* The same for a record with members, which lie in `file` or in the index. */
bool fuzz_members(const emlio_index *index, const emlio_record *record, emlio_span file);

#endif
