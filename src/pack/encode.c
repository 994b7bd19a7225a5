#include "pack/encode.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "base/convert.h"
#include "base/limits.h"
#include "base/text.h"
#include "field/tensor.h"
#include "format/encoding.h"
#include "format/json.h"
#include "format/members.h"
#include "format/packed.h"

/* The size of a field of `size` bytes, with its tag and length. */
static uint64_t framed(uint64_t size)
{
    uint64_t total = size + 2;
    for (; size > 0x7f; size >>= 7)
        total++;
    return total;
}

static void begin_field(emlio_bytes *out, unsigned number, uint64_t size)
{
    const unsigned sized = 2;
    emlio_bytes_add_varint(out, number << 3 | sized);
    emlio_bytes_add_varint(out, size);
}

/* `values` is one byte string, or packed numbers. */
static void add_feature(emlio_pack_encoder *e, emlio_span name, emlio_value_kind kind,
                        emlio_span values)
{
    emlio_bytes *out = &e->features;
    uint64_t list = kind != EMLIO_VALUE_BYTES && values.size == 0 ? 0 : framed(values.size);
    begin_field(out, 1, framed(name.size) + framed(framed(list)));
    begin_field(out, 1, name.size);
    emlio_bytes_add(out, name.data, name.size);
    begin_field(out, 2, framed(list));
    begin_field(out, kind, list);
    if (list > 0)
        begin_field(out, 1, values.size);
    emlio_bytes_add(out, values.data, values.size);
}

/* Protobuf refuses a whole record for one name that is not UTF-8. */
static void add_named(emlio_pack_encoder *e, emlio_span name, emlio_value_kind kind,
                      emlio_span values)
{
    char stored[EMLIO_MAX_FIELD_NAME + 1], printable[4 * sizeof stored];
    snprintf(stored, sizeof stored, "%.*s", (int)name.size, (const char *)name.data);
    emlio_text_printable(printable, sizeof printable, stored);
    add_feature(e, emlio_span_of(printable), kind, values);
}

static void add_bytes(emlio_pack_encoder *e, const char *name, emlio_span bytes)
{
    add_feature(e, emlio_span_of(name), EMLIO_VALUE_BYTES, bytes);
}

static emlio_status add_numbers(emlio_pack_encoder *e, emlio_span name, const uint8_t *data,
                                emlio_dtype dtype, size_t count, emlio_error *err)
{
    bool floats = emlio_dtype_is_float(dtype);
    e->list.size = e->text.size = 0;
    void *wide = emlio_bytes_extend(floats ? &e->list : &e->text,
                                    count * (floats ? sizeof(float) : sizeof(int64_t)));
    emlio_status rc =
        wide ? emlio_convert(data, dtype, wide, floats ? EMLIO_FLOAT32 : EMLIO_INT64, count, err)
             : emlio_fail_memory(err);
    for (size_t i = 0; i < count && !floats && rc == EMLIO_OK; i++)
        emlio_bytes_add_varint(&e->list, ((const uint64_t *)wide)[i]);
    add_named(e, name, floats ? EMLIO_VALUE_FLOATS : EMLIO_VALUE_INTS, emlio_bytes_span(&e->list));
    return rc;
}

static emlio_status add_label(emlio_pack_encoder *e, const emlio_shard *shard, emlio_span payload,
                              emlio_error *err)
{
    int64_t label = shard->label;
    emlio_value stored;
    if (shard->format->is_class)
        add_bytes(e, EMLIO_PACKED_CLASS, emlio_span_of(shard->name));
    else if (shard->encoding->find(payload, "label", &stored, NULL) != EMLIO_OK ||
             emlio_label_of_value(&(emlio_label_spec){0}, &stored, &label, NULL) != EMLIO_OK)
        return EMLIO_OK;
    else
        add_bytes(e, EMLIO_PACKED_CLASS, stored.bytes);
    if (shard->format->is_class && e->unlabelled)
        return EMLIO_OK;
    return add_numbers(e, emlio_span_of("image/class/label"), (const uint8_t *)&label, EMLIO_INT64,
                       1, err);
}

static emlio_status add_members(emlio_pack_encoder *e, const emlio_shard *shard, emlio_span payload,
                                emlio_error *err)
{
    emlio_members walk;
    emlio_value image;
    if (!emlio_members_of_payload(payload, &walk))
        return emlio_fail(err, EMLIO_ESOURCE, "%s: the source sent a malformed sample",
                          shard->name);
    bool has_image = shard->encoding->find(payload, "image", &image, NULL) == EMLIO_OK;
    add_bytes(e, EMLIO_PACKED_KEY, walk.key);
    for (emlio_member member; emlio_members_next(&walk, &member);) {
        emlio_span bytes = {member.data, member.size};
        if (!member.data)
            return emlio_fail(err, EMLIO_ESOURCE, "%s: the source left out the field '%.*s'",
                              shard->name, (int)member.name.size, (const char *)member.name.data);
        bool is_image =
            has_image && bytes.data == image.bytes.data && bytes.size == image.bytes.size;
        add_named(e, is_image ? emlio_span_of("image/encoded") : member.name, EMLIO_VALUE_BYTES,
                  bytes);
        has_image &= !is_image;
    }
    return add_label(e, shard, payload, err);
}

static emlio_status add_line(emlio_pack_encoder *e, emlio_span line, emlio_error *err)
{
    emlio_span walk, key, value;
    emlio_tensor tensor = {0};
    emlio_status rc = EMLIO_OK;
    bool object = emlio_json_enter(line, '{', &walk);
    while (object && rc == EMLIO_OK && emlio_json_next_member(&walk, &key, &value)) {
        key = emlio_json_text(key, &e->name);
        if (emlio_json_is_string(value)) {
            add_named(e, key, EMLIO_VALUE_BYTES, emlio_json_text(value, &e->text));
            continue;
        }
        emlio_status as_numbers = emlio_tensor_of_json(value, EMLIO_NO_DTYPE, &tensor, NULL);
        /* An Example's floats have 32 bits. */
        if (as_numbers == EMLIO_OK &&
            !(tensor.layout.dtype == EMLIO_FLOAT64 && tensor.over_float32))
            rc = add_numbers(e, key, tensor.data, tensor.layout.dtype, tensor.layout.count, err);
        else if (as_numbers == EMLIO_ENOMEM)
            rc = emlio_fail_memory(err);
        else if (value.data[0] != 'n')
            add_named(e, key, EMLIO_VALUE_BYTES, value);
    }
    emlio_feature_values_free(&tensor.contents);
    add_bytes(e, EMLIO_PACKED_LINE, line);
    return rc;
}

static emlio_status add_window(emlio_pack_encoder *e, emlio_dtype dtype, emlio_span window,
                               emlio_error *err)
{
    size_t count = window.size / emlio_dtype_width(dtype);
    char name[sizeof EMLIO_PACKED_WINDOW + 20];
    snprintf(name, sizeof name, EMLIO_PACKED_WINDOW "%zu", count);
    add_bytes(e, name, emlio_span_of(""));
    return add_numbers(e, emlio_span_of(EMLIO_TOKENS_FIELD), window.data, dtype, count, err);
}

emlio_status emlio_pack_encode(emlio_pack_encoder *e, const emlio_shard *shard,
                               const emlio_sample *item, emlio_span *record, emlio_error *err)
{
    emlio_span payload = *record = emlio_sample_payload(item);
    if (shard->encoding->has_features)
        return EMLIO_OK;
    e->features.size = e->record.size = 0;
    if (!shard->encoding->has_members) {
        char key[PATH_MAX + 16];
        snprintf(key, sizeof key, "%s:%" PRIu32, shard->name, item->record);
        add_bytes(e, EMLIO_PACKED_KEY, emlio_span_of(key));
    }
    emlio_status rc = shard->encoding->is_json ? add_line(e, payload, err)
                      : shard->encoding->is_window
                          ? add_window(e, shard->tokens.dtype, payload, err)
                          : add_members(e, shard, payload, err);
    begin_field(&e->record, 1, e->features.size);
    emlio_bytes_add(&e->record, e->features.data, e->features.size);
    *record = emlio_bytes_span(&e->record);
    if (e->features.failed || e->record.failed || e->list.failed || e->name.failed ||
        e->text.failed)
        return emlio_fail_memory(err);
    if (rc == EMLIO_OK && record->size > emlio_limit(EMLIO_LIMIT_RECORD))
        return emlio_fail_limit(err, EMLIO_LIMIT_RECORD,
                                "%s: once packed, sample %" PRIu64 " would be", shard->name,
                                shard->first + item->record);
    return rc;
}

void emlio_pack_encoder_free(emlio_pack_encoder *e)
{
    emlio_bytes *buffers[] = {&e->features, &e->record, &e->list, &e->name, &e->text};
    for (size_t i = 0; i < EMLIO_COUNT(buffers); i++)
        emlio_bytes_free(buffers[i]);
}
