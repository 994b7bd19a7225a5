/* A sample goes out taken apart, so that a reader needs no knowledge of its format, and with the
 * `parts` that put it together again, so that a receiver can treat it as a loader does. No large
 * value is sent twice. Each message is written twice: to find its size, and then into a buffer. */
#include "dataset/identity.h"
#include "field/label.h"
#include "format/members.h"
#include "format/packed.h"
#include "push/message.h"
#include "wire/findings.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/vec.h"
#include "wire/msgpack_map.h"

enum {
    MIN_CUT = 64, /* a shorter value is cheaper to repeat than to refer to */
    MAX_NAME = 1024
};

typedef struct field_entry {
    emlio_span name;
    emlio_value value;
    bool is_image;
} field_entry;

typedef EMLIO_VEC(field_entry) field_entries;

typedef struct encoder {
    const emlio_envelope *envelope;
    const emlio_manifest *manifest;
    const emlio_raw_batch *raw;
    const emlio_error *failure;
    bool has_labels, has_images, has_classes;

    emlio_map_writer map;
    uint8_t *out; /* NULL while measuring */
    size_t size, summed;
    uint32_t crc;          /* of the first `summed` bytes */
    field_entries entries; /* of the present sample */
} encoder;

static int append(void *context, const char *data, size_t size)
{
    encoder *p = context;
    if (p->out && size > 0)
        memcpy(p->out + p->size, data, size);
    p->size += size;
    return 0;
}

/* After each sample, while that is still in the CPU's cache. */
static void sum(encoder *p)
{
    if (!p->out)
        return;
    p->crc = emlio_crc32c(p->crc, p->out + p->summed, p->size - p->summed);
    p->summed = p->size;
}

static void pack_bytes(msgpack_packer *packer, emlio_span bytes)
{
    msgpack_pack_bin_with_body(packer, bytes.data, bytes.size);
}

static void pack_text(msgpack_packer *packer, const char *text)
{
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* Readers refuse a string that is not UTF-8. */
static void pack_name(msgpack_packer *packer, emlio_span name)
{
    char stored[MAX_NAME + 1], printable[4 * sizeof stored];
    *(char *)mempcpy(stored, name.data, EMLIO_MIN(name.size, MAX_NAME)) = '\0';
    emlio_text_printable(printable, sizeof printable, stored);
    pack_text(packer, printable);
}

static bool is_one(const emlio_value *value, emlio_value_kind kind)
{
    return value->kind == kind && value->count == 1;
}

static void list_entries(field_entries *entries, const emlio_encoding *encoding, emlio_span payload)
{
    emlio_members members;
    entries->count = 0;
    if (encoding->has_features && emlio_example_valid(payload)) {
        emlio_example walk = emlio_example_begin(payload);
        for (emlio_feature feature; emlio_example_next(&walk, &feature);) {
            field_entry e = {.name = feature.name};
            if (emlio_feature_value(&feature, &e.value))
                EMLIO_VEC_PUSH(entries, e);
        }
    } else if (encoding->has_members && emlio_members_of_payload(payload, &members)) {
        for (emlio_member member; emlio_members_next(&members, &member);) {
            field_entry e = {member.name,
                             .value = {EMLIO_VALUE_BYTES, 1, .bytes = {member.data, member.size}}};
            if (member.data)
                EMLIO_VEC_PUSH(entries, e);
        }
    }
}

static const field_entry *mark_image(field_entries *entries, const emlio_encoding *encoding,
                                     emlio_span payload)
{
    emlio_value image;
    if (encoding->find(payload, "image", &image, NULL) != EMLIO_OK ||
        !is_one(&image, EMLIO_VALUE_BYTES))
        return NULL;
    EMLIO_VEC_EACH (e, entries) {
        e->is_image =
            e->value.bytes.data == image.bytes.data && e->value.bytes.size == image.bytes.size;
        if (e->is_image)
            return e;
    }
    return NULL;
}

static bool find_label(const encoder *p, const emlio_shard *shard, emlio_span payload,
                       int64_t *label)
{
    *label = shard->label;
    if (shard->format->is_class)
        return p->has_classes;
    emlio_value value;
    bool by_class = p->manifest->findings.stated_classes.count > 0 &&
                    shard->encoding->find(payload, EMLIO_PACKED_CLASS, &value, NULL) == EMLIO_OK &&
                    emlio_label_number_class(p->manifest, &value);
    return p->has_labels &&
           (by_class || shard->encoding->find(payload, "label", &value, NULL) == EMLIO_OK) &&
           emlio_label_of_value(&(emlio_label_spec){0}, &value, label, NULL) == EMLIO_OK;
}

static void pack_label(encoder *p, const emlio_shard *shard, emlio_span payload)
{
    msgpack_packer *packer = emlio_map_key(&p->map, "label");
    int64_t label;
    if (find_label(p, shard, payload, &label))
        msgpack_pack_int64(packer, label);
    else
        msgpack_pack_nil(packer);
}

static void pack_fields(encoder *p, bool has_image)
{
    msgpack_packer *packer = emlio_map_key(&p->map, "fields");
    msgpack_pack_map(packer, p->entries.count - has_image);
    EMLIO_VEC_EACH (e, &p->entries) {
        if (e->is_image)
            continue;
        pack_name(packer, e->name);
        if (is_one(&e->value, EMLIO_VALUE_BYTES))
            pack_bytes(packer, e->value.bytes);
        else if (is_one(&e->value, EMLIO_VALUE_INTS))
            msgpack_pack_int64(packer, e->value.number);
        else
            msgpack_pack_nil(packer);
    }
}

static bool is_cut(const field_entry *e)
{
    return is_one(&e->value, EMLIO_VALUE_BYTES) && e->value.bytes.size >= MIN_CUT;
}

/* Entries are in the order of their bytes. */
static void pack_parts(encoder *p, emlio_span payload)
{
    size_t cuts = 0, field = 0;
    EMLIO_VEC_EACH (e, &p->entries)
        cuts += is_cut(e);
    msgpack_packer *packer = emlio_map_key(&p->map, "parts");
    msgpack_pack_array(packer, 2 * cuts + 1);
    EMLIO_VEC_EACH (e, &p->entries) {
        field += !e->is_image;
        if (!is_cut(e))
            continue;
        size_t before = (size_t)(e->value.bytes.data - payload.data);
        size_t used = before + e->value.bytes.size;
        pack_bytes(packer, (emlio_span){payload.data, before});
        if (e->is_image)
            msgpack_pack_nil(packer);
        else
            msgpack_pack_uint64(packer, field - 1);
        payload = (emlio_span){payload.data + used, payload.size - used};
    }
    pack_bytes(packer, payload);
}

static void pack_sample(encoder *p, const emlio_raw_sample *sample)
{
    const emlio_sample *item = &sample->item;
    const emlio_shard *shard = &p->manifest->shards[item->shard];
    emlio_span payload = emlio_sample_payload(item);
    list_entries(&p->entries, shard->encoding, payload);
    const field_entry *image =
        p->has_images ? mark_image(&p->entries, shard->encoding, payload) : NULL;

    msgpack_packer *packer = &p->map.packer;
    msgpack_pack_map(packer, 10);
    emlio_map_put_number(&p->map, "index", shard->first + item->record);
    emlio_map_put_bytes(&p->map, "key", emlio_payload_key(shard->encoding, payload));
    emlio_map_key(&p->map, "valid");
    emlio_repeat_is_valid(sample->repeat) ? msgpack_pack_true(packer) : msgpack_pack_false(packer);
    pack_label(p, shard, payload);
    if (image)
        emlio_map_put_bytes(&p->map, "image", image->value.bytes);
    else
        msgpack_pack_nil(emlio_map_key(&p->map, "image"));
    pack_fields(p, image != NULL);
    pack_parts(p, payload);
    emlio_map_put_number(&p->map, "crc", item->crc);
    emlio_map_put_number(&p->map, "offset", item->offset);
    emlio_map_put_number(&p->map, "repeat", sample->repeat);
    sum(p);
}

static void pack_dataset(encoder *p)
{
    const emlio_manifest *manifest = p->manifest;
    emlio_map_put_names(&p->map, "stored_fields", emlio_strvec_view(&manifest->fields));
    emlio_map_put_names(&p->map, "classes", emlio_strvec_view(&manifest->classes));
    emlio_map_put_findings(&p->map, &manifest->findings);
    msgpack_packer *packer = emlio_map_key(&p->map, "shards");
    msgpack_pack_array(packer, manifest->shard_count);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        bool tokens = shard->encoding->is_window;
        msgpack_pack_map(packer, tokens ? 10 : 6);
        emlio_map_put_bytes(&p->map, "root", emlio_span_of(shard->root));
        emlio_map_put_bytes(&p->map, "name", emlio_span_of(shard->name));
        emlio_map_put_number(&p->map, "format", shard->format->number);
        emlio_map_put_number(&p->map, "samples", shard->count);
        emlio_map_put_number(&p->map, "fingerprint", shard->fingerprint);
        emlio_map_put_number(&p->map, "sampled", emlio_shard_identity(shard).sampled);
        if (tokens) {
            emlio_map_put_number(&p->map, "tokens", shard->tokens.count);
            emlio_map_put_number(&p->map, "dtype", shard->tokens.dtype);
            emlio_map_put_number(&p->map, "length", shard->tokens.windows.length);
            emlio_map_put_number(&p->map, "stride", shard->tokens.windows.stride);
        }
    }
}

static void pack_message(encoder *p)
{
    bool first = !p->failure && emlio_envelope_number(p->envelope) == 0;
    msgpack_packer *packer = &p->map.packer;
    msgpack_packer_init(packer, p, append);
    p->size = 0;
    msgpack_pack_map(packer, 2 + EMLIO_ENVELOPE_KEYS + (p->failure ? 2 : first ? 5 : 1));
    emlio_map_put_number(&p->map, "emlio", EMLIO_PUSH_VERSION);
    for (size_t i = 0; i < EMLIO_ENVELOPE_KEYS; i++) {
        const emlio_envelope_key *key = &emlio_envelope_keys[i];
        uint64_t value;
        memcpy(&value, (const char *)p->envelope + key->offset, sizeof value);
        emlio_map_put_number(&p->map, key->name, value);
    }
    if (first)
        pack_dataset(p);
    if (p->failure) {
        pack_text(emlio_map_key(&p->map, "error"), p->failure->message);
        emlio_map_put_number(&p->map, "status", p->failure->status);
    } else {
        msgpack_pack_array(emlio_map_key(&p->map, "samples"), p->raw->count);
        for (uint32_t i = 0; i < p->raw->count; i++)
            pack_sample(p, &p->raw->samples[i]);
    }
    msgpack_pack_bin(emlio_map_key(&p->map, "crc"), EMLIO_PUSH_CRC_BYTES);
    sum(p);
    if (p->out)
        emlio_store32(p->out + p->size, p->crc);
    p->size += EMLIO_PUSH_CRC_BYTES;
}

static emlio_status measure_and_pack(encoder *p, emlio_buffer_pool *pool,
                                     emlio_encoded_message *packed, emlio_error *err)
{
    pack_message(p);
    if (p->size > EMLIO_PUSH_MAX_MESSAGE)
        return emlio_fail(err, EMLIO_EINVAL,
                          "step %" PRIu64 " of epoch %" PRIu64 " takes %zu bytes, but a message "
                          "holds at most 1 GiB: use a smaller batch size",
                          p->envelope->step, p->envelope->epoch, p->size);
    *packed = (emlio_encoded_message){
        p->entries.failed ? NULL : emlio_buffer_pool_take(pool, p->size), p->size};
    if (!packed->buffer)
        return emlio_fail_memory(err);
    p->out = emlio_buffer_data(packed->buffer);
    pack_message(p);
    return EMLIO_OK;
}

emlio_status emlio_message_encode(const emlio_envelope *envelope, const emlio_manifest *manifest,
                                  bool has_classes, const emlio_raw_batch *raw,
                                  emlio_buffer_pool *pool, emlio_encoded_message *packed,
                                  emlio_error *err)
{
    emlio_names stored = emlio_strvec_view(&manifest->fields);
    encoder p = {envelope,
                 manifest,
                 raw,
                 .has_images = emlio_field_exists("image", stored),
                 .has_labels = emlio_field_exists("label", stored),
                 .has_classes = has_classes};
    emlio_status rc = measure_and_pack(&p, pool, packed, err);
    free(p.entries.items);
    return rc;
}

emlio_status emlio_message_encode_failure(const emlio_envelope *envelope,
                                          const emlio_error *failure, emlio_buffer_pool *pool,
                                          emlio_encoded_message *packed, emlio_error *err)
{
    return measure_and_pack(&(encoder){envelope, .failure = failure}, pool, packed, err);
}
