/* Samples on their way into batches, as a loader's worker takes them. */
#include "base/dtype.h"
#include "base/hash.h"
#include "base/unicode.h"
#include "field/assemble.h"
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

typedef struct kitchen {
    emlio_manifest manifest;
    emlio_batch_schema *recipes[EMLIO_COUNT(rows) + 1];
    emlio_renderer *renderer;
} kitchen;

static void equip(kitchen *k, const emlio_format *format)
{
    const char *const *names =
        OPTIONS("label", "txt", "txt.gz", "json", "npy", "image", "objects", "mask",
                EMLIO_PACKED_KEY, EMLIO_PACKED_CLASS, EMLIO_PACKED_LINE);
    emlio_shard shard = {"root", "shard", format, .count = 1};
    REQUIRE(emlio_manifest_add(&k->manifest, &shard, NULL) == EMLIO_OK &&
            emlio_strvec_add_all(&k->manifest.fields, emlio_names_of(names)) &&
            emlio_manifest_finish(&k->manifest, NULL) == EMLIO_OK);
    for (size_t i = 0; i < EMLIO_COUNT(rows); i++)
        REQUIRE(emlio_batch_schema_new(rows[i], rows[i][1].kind ? 2 : 1, &k->manifest,
                                       &k->recipes[i], NULL) == EMLIO_OK);
    /* What `emlio verify --decode` does. */
    emlio_batch_schema **last = &k->recipes[EMLIO_COUNT(rows)];
    REQUIRE(emlio_batch_schema_of_everything(&k->manifest, last, NULL) == EMLIO_OK &&
            emlio_image_spec_new(OPTIONS("size=1", "crop=none"), &(*last)->whole_image, NULL) ==
                EMLIO_OK);
    (*last)->inspects = true;
    REQUIRE((k->renderer = emlio_renderer_new()));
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

static bool assemble(const emlio_batch_schema *schema, const emlio_sample *item,
                     emlio_renderer *renderer)
{
    emlio_error err = {0};
    emlio_batch_slot place = {item, .draw_key = item->size, .valid = true};
    emlio_batch *batch = emlio_assemble_begin(schema, 1, fuzz_pool());
    REQUIRE(batch);
    bool sound =
        fuzz_ok(emlio_assemble(schema, &place, batch, renderer, fuzz_pool(), &err), &err) &&
        fuzz_ok(emlio_assemble_end(schema, batch, fuzz_pool(), &err), &err);
    for (size_t i = 0; sound && i < schema->count; i++)
        check_column(emlio_batch_column(batch, i));
    emlio_batch_free(batch);
    return sound && schema->count > 0 && !schema->fields[0].optional;
}

bool fuzz_fields(const emlio_format *format, emlio_span payload)
{
    static kitchen kitchens[EMLIO_MAX_CONTAINERS];
    kitchen *k = &kitchens[format->number];
    if (!k->renderer)
        equip(k, format);
    /* A pool's buffers have slack, which would hide a read past the payload. */
    emlio_sample item = {.size = (uint32_t)payload.size,
                         .data = fuzz_copy(payload),
                         .buffer = emlio_buffer_pool_take(fuzz_pool(), 0)};
    bool any = false;
    for (size_t i = 0; i < EMLIO_COUNT(k->recipes); i++)
        any |= assemble(k->recipes[i], &item, k->renderer);
    emlio_buffer_release(item.buffer);
    free(item.data);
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
        emlio_place place;
        if (index->container == &emlio_container_tar) {
            REQUIRE(member.offset <= file.size && member.size <= file.size - member.offset);
            place.data = file.data + member.offset;
        } else {
            REQUIRE(emlio_members_next_place(&walk, &member, &place) && place.data);
        }
        emlio_bytes_add(&payload, place.data, member.size);
        size += member.size;
    }
    REQUIRE(count == walk.count && size == record->size);
    bool any = fuzz_fields(index->container->format, emlio_bytes_span(&payload));
    emlio_bytes_free(&payload);
    return any;
}
