/* Samples on their way into batches, as a loader's worker takes them. */
#include "base/dtype.h"
#include "base/hash.h"
#include "base/unicode.h"
#include "field/assembler.h"
#include "format/members.h"
#include "format/packed.h"
#include "fuzz/fuzz.h"

/* A schema for each row, since the first field that fails ends its sample. */
static const emlio_field rows[][2] = {
    {{"label", NULL, NULL}, {"key", NULL, NULL}},
    {{"label", NULL, OPTIONS("class=cat", "class=dog")}},
    {{"label", NULL, OPTIONS("classes=10", "offset=-1", "default=0")}},
    {{"bytes", "txt", NULL}, {"text", "txt", NULL}},
    {{"text", "txt", OPTIONS("many=true")}},
    {{"text", "txt.gz", NULL}},
    {{"json", NULL, NULL}},
    {{"json", "npy", NULL}},
    {{"array", "json", NULL}},
    {{"array", "npy", NULL}},
    {{"array", "npy", OPTIONS("dtype=uint8", "many=true")}},
    {{"array", "npy", OPTIONS("dtype=float16", "shape=-1,2")}},
    {{"array", "npy", OPTIONS("dtype=int32", "shape=2,3", "default=1")}},
    {{"array", "npy", OPTIONS("shape=6")}},
    {{"image", NULL, OPTIONS("size=4", "crop=random", "flip=true")},
     {"objects", NULL, OPTIONS("of=0")}},
    {{"image", NULL, OPTIONS("size=4")},
     {"objects", NULL, OPTIONS("of=0", "class=cat", "class=dog")}},
    {{"image", NULL, OPTIONS("size=4")}, {"mask", NULL, OPTIONS("of=0")}},
};

typedef struct harness {
    emlio_manifest manifest;
    emlio_batch_schema *schemas[EMLIO_COUNT(rows) + 1];
    emlio_assembler *assemblers[EMLIO_COUNT(rows) + 1];
} harness;

static void prepare(harness *h, const emlio_format *format)
{
    const char *const *names =
        OPTIONS("label", "txt", "txt.gz", "json", "npy", "image", "objects", "mask",
                EMLIO_PACKED_KEY, EMLIO_PACKED_CLASS, EMLIO_PACKED_LINE);
    emlio_shard shard = {"root", "shard", format, .count = 1};
    REQUIRE(emlio_manifest_add(&h->manifest, &shard, NULL) == EMLIO_OK &&
            emlio_strvec_add_all(&h->manifest.fields, emlio_names_of(names)) &&
            emlio_manifest_finish(&h->manifest, NULL) == EMLIO_OK);
    for (size_t i = 0; i < EMLIO_COUNT(rows); i++)
        REQUIRE(emlio_batch_schema_new(rows[i], rows[i][1].kind ? 2 : 1, &h->manifest, false,
                                       &h->schemas[i], NULL) == EMLIO_OK);
    /* What `emlio verify --decode` does. */
    REQUIRE(emlio_batch_schema_of_everything(&h->manifest, EMLIO_VERIFY_CONTENTS,
                                             &h->schemas[EMLIO_COUNT(rows)], NULL) == EMLIO_OK);
    for (size_t i = 0; i < EMLIO_COUNT(h->schemas); i++)
        REQUIRE((h->assemblers[i] = emlio_assembler_new(h->schemas[i], fuzz_pool())));
}

static void check_column(const emlio_column *column)
{
    emlio_column_kind kind = emlio_column_kind_of(column);
    if (kind == EMLIO_COLUMN_GROUP || !emlio_column_has(column, 0))
        return;
    const emlio_array *array = emlio_column_array(column, 0);
    emlio_span bytes = {array->data, emlio_dtype_width(array->dtype)};
    for (int axis = 0; axis < array->ndim; axis++) {
        REQUIRE(array->shape[axis] >= 0);
        bytes.size *= (size_t)array->shape[axis];
    }
    fuzz_touch(bytes);
    REQUIRE(kind != EMLIO_COLUMN_UTF8 || emlio_utf8_valid_length(bytes) == bytes.size);
}

static bool assemble(const emlio_batch_schema *schema, const emlio_sample *sample,
                     emlio_assembler *assembler)
{
    emlio_error err = {0};
    emlio_batch_slot place = {.draw_key = sample->size, .valid = true};
    emlio_batch *batch = emlio_batch_schema_allocate(schema, 1, fuzz_pool());
    REQUIRE(batch);
    bool valid = fuzz_ok(emlio_assembler_fill(assembler, sample, place, batch, &err), &err) &&
                 fuzz_ok(emlio_assembler_finish(assembler, batch, &err), &err);
    for (size_t i = 0; valid && i < schema->count; i++)
        check_column(emlio_batch_column(batch, i));
    emlio_batch_free(batch);
    return valid && strcmp(schema->fields[0]->type->kind, "verify") != 0 &&
           !schema->fields[0]->optional;
}

bool fuzz_fields(const emlio_format *format, emlio_span payload)
{
    static harness harnesses[EMLIO_MAX_CONTAINERS];
    harness *h = &harnesses[format->number];
    if (!h->assemblers[0])
        prepare(h, format);
    /* A pool's buffers have slack, which would hide a read past the payload. */
    emlio_sample sample = {.size = (uint32_t)payload.size,
                           .data = fuzz_copy(payload),
                           .buffer = emlio_buffer_pool_take(fuzz_pool(), 0)};
    bool any = false;
    for (size_t i = 0; i < EMLIO_COUNT(h->schemas); i++)
        any |= assemble(h->schemas[i], &sample, h->assemblers[i]);
    emlio_buffer_release(sample.buffer);
    free(sample.data);
    return any;
}

bool fuzz_members(const emlio_index *index, const emlio_record *record, emlio_span file)
{
    emlio_members walk = emlio_members_of_record(index, record);
    REQUIRE(fuzz_lies_in(walk.table, emlio_bytes_span(&index->tables)));
    emlio_bytes payload = {0};
    emlio_bytes_add(&payload, walk.table.data, walk.table.size);
    for (uint64_t i = 0; i < walk.count; i++)
        emlio_bytes_add_varint(&payload, 1);
    uint64_t count = 0, size = 0;
    for (emlio_member member; emlio_members_next(&walk, &member); count++) {
        if (index->container == &emlio_container_tar) {
            REQUIRE(member.offset <= file.size && member.size <= file.size - member.offset);
            member.data = file.data + member.offset;
        }
        REQUIRE(member.data);
        emlio_bytes_add(&payload, member.data, member.size);
        size += member.size;
    }
    REQUIRE(count == walk.count && size == record->size);
    bool any = fuzz_fields(index->container->format, emlio_bytes_span(&payload));
    emlio_bytes_free(&payload);
    return any;
}
