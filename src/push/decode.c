#include "push/message.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "wire/findings.h"

static emlio_status fail_malformed(const char *what, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "a message is malformed, in its '%s'", what);
}

/* Borrows from the reader that holds `value`, and so is not closed. */
static emlio_map_reader inner_map(const msgpack_object *value)
{
    return (emlio_map_reader){.unpacked.data = *value,
                              .malformed = value->type != MSGPACK_OBJECT_MAP};
}

static uint64_t get_number(emlio_map_reader *map, const char *key, uint64_t min, uint64_t max)
{
    uint64_t number = emlio_map_number(map, emlio_map_find(map, key));
    map->malformed |= number < min || number > max;
    return number;
}

static msgpack_object_array get_array(emlio_map_reader *map, const char *key)
{
    return emlio_map_array(map, emlio_map_find(map, key));
}

static emlio_status check_whole(emlio_map_reader *map, emlio_span bytes, emlio_error *err)
{
    uint64_t version = get_number(map, "emlio", 0, UINT64_MAX);
    if (map->malformed)
        return emlio_fail(err, EMLIO_EDATA,
                          "a message of %zu bytes is not from `emlio push`, or is damaged",
                          bytes.size);
    if (version != EMLIO_PUSH_VERSION)
        return emlio_fail(err, EMLIO_EDATA,
                          "a message is of version %" PRIu64 ", but this release reads version %d",
                          version, EMLIO_PUSH_VERSION);
    size_t covered = bytes.size - EMLIO_PUSH_CRC_BYTES;
    if (emlio_crc32c(0, bytes.data, covered) != emlio_load32(bytes.data + covered))
        return emlio_fail(err, EMLIO_EDATA, "a message was damaged on its way: it fails its CRC");
    return EMLIO_OK;
}

static emlio_status read_envelope(emlio_map_reader *map, emlio_envelope *envelope, emlio_error *err)
{
    for (size_t i = 0; i < EMLIO_ENVELOPE_KEYS; i++) {
        const emlio_envelope_key *key = &emlio_envelope_keys[i];
        uint64_t value = get_number(map, key->name, key->min, key->max);
        if (map->malformed)
            return fail_malformed(key->name, err);
        memcpy((char *)envelope + key->offset, &value, sizeof value);
    }
    if (envelope->rank >= envelope->world_size)
        return fail_malformed("rank", err);
    if (envelope->epoch >= envelope->epochs)
        return fail_malformed("epoch", err);
    return envelope->step >= envelope->steps ? fail_malformed("step", err) : EMLIO_OK;
}

static emlio_status read_failure(emlio_map_reader *map, const msgpack_object *text,
                                 emlio_error *failure, emlio_error *err)
{
    bool damage = get_number(map, "status", 0, UINT64_MAX) == EMLIO_EDATA;
    if (map->malformed || text->type != MSGPACK_OBJECT_STR)
        return fail_malformed("error", err);
    emlio_error_set(failure, damage ? EMLIO_EDATA : EMLIO_ESOURCE, "%.*s", (int)text->via.str.size,
                    text->via.str.ptr);
    return EMLIO_OK;
}

static emlio_status read_shard(const msgpack_object *value, emlio_manifest *manifest,
                               emlio_error *err)
{
    emlio_map_reader map = inner_map(value);
    char *root = emlio_span_to_text(emlio_map_bytes(&map, emlio_map_find(&map, "root")));
    char *name = emlio_span_to_text(emlio_map_bytes(&map, emlio_map_find(&map, "name")));
    emlio_shard shard = {.root = root, .name = name};
    shard.format = emlio_format_of(get_number(&map, "format", 0, UINT64_MAX));
    map.malformed |= !shard.format;
    shard.count = (uint32_t)get_number(&map, "samples", 0, UINT32_MAX);
    shard.fingerprint = get_number(&map, "fingerprint", 0, UINT64_MAX);
    if (emlio_map_find(&map, "sampled"))
        shard.identity.sampled = get_number(&map, "sampled", 0, UINT64_MAX);
    if (shard.format && shard.format->encoding->is_window) {
        shard.tokens.count = get_number(&map, "tokens", 0, UINT64_MAX);
        shard.tokens.dtype = (emlio_dtype)get_number(&map, "dtype", 0, EMLIO_UINT64);
        shard.tokens.windows.length = (uint32_t)get_number(&map, "length", 1, EMLIO_MAX_WINDOW);
        shard.tokens.windows.stride = (uint32_t)get_number(&map, "stride", 1, UINT32_MAX);
    }
    emlio_status rc = map.malformed ? fail_malformed("shards", err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = root && name ? emlio_manifest_add(manifest, &shard, err) : emlio_fail_memory(err);
    free(name);
    free(root);
    return rc;
}

static emlio_status read_dataset(emlio_map_reader *map, emlio_manifest *manifest, emlio_error *err)
{
    emlio_map_get_names(map, "stored_fields", &manifest->fields);
    if (map->malformed)
        return fail_malformed("stored_fields", err);
    emlio_map_get_findings(map, &manifest->findings);
    if (map->malformed || manifest->findings.failed)
        return map->malformed ? fail_malformed("findings", err) : emlio_fail_memory(err);
    msgpack_object_array shards = get_array(map, "shards");
    emlio_status rc = shards.size > 0 ? EMLIO_OK : fail_malformed("shards", err);
    for (uint32_t i = 0; i < shards.size && rc == EMLIO_OK; i++)
        rc = read_shard(&shards.ptr[i], manifest, err);
    return rc;
}

static emlio_span read_part(emlio_map_reader *sample, const msgpack_object *part)
{
    if (part->type == MSGPACK_OBJECT_NIL) {
        part = emlio_map_find(sample, "image");
    } else if (part->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        const msgpack_object *fields = emlio_map_find(sample, "fields");
        bool there =
            fields && fields->type == MSGPACK_OBJECT_MAP && part->via.u64 < fields->via.map.size;
        part = there ? &fields->via.map.ptr[part->via.u64].val : NULL;
    }
    return emlio_map_bytes(sample, part);
}

/* `room` is what the message can honestly hold: parts that repeat must not multiply it. */
static emlio_status read_sample(const msgpack_object *value, emlio_buffer_pool *pool, uint64_t room,
                                emlio_raw_sample *sample, uint64_t *index, emlio_error *err)
{
    emlio_map_reader map = inner_map(value);
    emlio_sample *item = &sample->item;
    *index = get_number(&map, "index", 0, UINT64_MAX);
    sample->repeat = get_number(&map, "repeat", 0, UINT64_MAX);
    item->offset = get_number(&map, "offset", 0, UINT64_MAX);
    item->crc = (uint32_t)get_number(&map, "crc", 0, UINT32_MAX);
    msgpack_object_array parts = get_array(&map, "parts");
    uint64_t size = 0;
    for (uint32_t i = 0; i < parts.size; i++)
        size += read_part(&map, &parts.ptr[i]).size;
    if (map.malformed || size > room)
        return fail_malformed("samples", err);

    if (!(item->buffer = emlio_buffer_pool_take(pool, size)))
        return emlio_fail_memory(err);
    item->size = (uint32_t)size;
    uint8_t *next = item->data = emlio_buffer_data(item->buffer);
    for (uint32_t i = 0; i < parts.size; i++) {
        emlio_span part = read_part(&map, &parts.ptr[i]);
        next = mempcpy(next, part.data, part.size);
    }
    if (emlio_crc32c(0, item->data, item->size) != item->crc)
        return emlio_fail(err, EMLIO_EDATA,
                          "sample %" PRIu64 " was damaged on its way: it fails its CRC", *index);
    return EMLIO_OK;
}

static emlio_status read_samples(emlio_map_reader *map, uint64_t room, emlio_buffer_pool *pool,
                                 emlio_message *message, emlio_error *err)
{
    msgpack_object_array samples = get_array(map, "samples");
    if (samples.size == 0 || samples.size > message->envelope.batch_size)
        return fail_malformed("samples", err);
    message->raw = emlio_raw_batch_new(samples.size);
    message->indexes = calloc(samples.size, sizeof *message->indexes);
    emlio_status rc = message->raw && message->indexes ? EMLIO_OK : emlio_fail_memory(err);
    for (uint32_t i = 0; i < samples.size && rc == EMLIO_OK; i++) {
        emlio_raw_sample *sample = &message->raw->samples[i];
        rc = read_sample(&samples.ptr[i], pool, room, sample, &message->indexes[i], err);
        room -= sample->item.size;
        message->bytes += sample->item.size + EMLIO_SAMPLE_OVERHEAD;
    }
    return rc;
}

static emlio_status read_message(emlio_map_reader *map, emlio_span bytes, emlio_buffer_pool *pool,
                                 emlio_message *message, emlio_error *err)
{
    emlio_status rc = check_whole(map, bytes, err);
    if (rc != EMLIO_OK || (rc = read_envelope(map, &message->envelope, err)) != EMLIO_OK)
        return rc;
    const msgpack_object *error = emlio_map_find(map, "error");
    if (error)
        return read_failure(map, error, &message->failure, err);
    if (emlio_envelope_number(&message->envelope) == 0)
        rc = read_dataset(map, &message->manifest, err);
    return rc == EMLIO_OK ? read_samples(map, bytes.size, pool, message, err) : rc;
}

emlio_status emlio_message_decode(emlio_span bytes, emlio_buffer_pool *pool, emlio_message *message,
                                  emlio_error *err)
{
    *message = (emlio_message){0};
    emlio_map_reader map = emlio_map_open(bytes);
    emlio_status rc = read_message(&map, bytes, pool, message, err);
    emlio_map_close(&map, NULL);
    return rc;
}

void emlio_message_clear(emlio_message *message)
{
    emlio_raw_batch_free(message->raw);
    free(message->indexes);
    emlio_manifest_free(&message->manifest);
}
