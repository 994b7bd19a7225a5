#include "wire/msgpack_map.h"

#include <errno.h>

static int append(void *out, const char *data, size_t size)
{
    emlio_bytes_add(out, data, size);
    return 0;
}

emlio_map_writer emlio_map_begin(emlio_bytes *out, size_t keys)
{
    emlio_map_writer map = {.start = emlio_frame_begin(out)};
    msgpack_packer_init(&map.packer, out, append);
    msgpack_pack_map(&map.packer, keys);
    return map;
}

void emlio_map_end(emlio_map_writer *map, emlio_frame_type type)
{
    emlio_frame_end(map->packer.data, map->start, type);
}

msgpack_packer *emlio_map_key(emlio_map_writer *map, const char *key)
{
    msgpack_pack_str_with_body(&map->packer, key, strlen(key));
    return &map->packer;
}

void emlio_map_put_number(emlio_map_writer *map, const char *key, uint64_t value)
{
    msgpack_pack_uint64(emlio_map_key(map, key), value);
}

void emlio_map_put_bytes(emlio_map_writer *map, const char *key, emlio_span value)
{
    msgpack_pack_bin_with_body(emlio_map_key(map, key), value.data, value.size);
}

void emlio_map_put_names(emlio_map_writer *map, const char *key, emlio_names names)
{
    msgpack_pack_array(emlio_map_key(map, key), names.count);
    for (size_t i = 0; i < names.count; i++)
        msgpack_pack_bin_with_body(&map->packer, names.items[i], strlen(names.items[i]));
}

/* msgpack-c allocates for as many elements as a header claims, before it has seen them. This walks
 * the body first, to check that they are there. Only the types that the protocol allows pass. */
static bool is_complete(emlio_span body)
{
    for (uint64_t owed = 1; owed > 0; owed--) {
        emlio_span head, digits, skipped;
        if (!emlio_span_take(&body, 1, &head))
            return false;
        unsigned tag = *head.data, width = 0;
        uint64_t count = 0;
        bool text = (tag >= 0xc4 && tag <= 0xc6) || (tag >= 0xd9 && tag <= 0xdb);
        if (tag >= 0x80 && tag <= 0xbf)
            count = tag & (tag >= 0xa0 ? 0x1f : 0x0f);
        else if (text)
            width = 1U << (tag - (tag >= 0xd9 ? 0xd9 : 0xc4));
        else if (tag >= 0xca && tag <= 0xd3)
            width = 1U << (tag & 3);
        else if (tag >= 0xdc && tag <= 0xdf)
            width = 2U << (tag & 1);
        else if (tag >= 0xc7 && tag <= 0xd8)
            return false;
        if (!emlio_span_take(&body, width, &digits))
            return false;
        for (size_t i = 0; i < width; i++)
            count = count << 8 | digits.data[i];
        if ((text || tag >> 5 == 5) && !emlio_span_take(&body, count, &skipped))
            return false;
        if (tag >> 4 == 9 || tag >> 1 == 0xdc >> 1)
            owed += count;
        else if (tag >> 4 == 8 || tag >> 1 == 0xde >> 1)
            owed += 2 * count;
    }
    return true;
}

emlio_map_reader emlio_map_open(emlio_span body)
{
    emlio_map_reader map;
    msgpack_unpacked_init(&map.unpacked);
    errno = 0; /* msgpack's own verdict is "no memory" for deep nesting too */
    map.malformed = !is_complete(body) ||
                    msgpack_unpack_next(&map.unpacked, (const char *)body.data, body.size, NULL) !=
                        MSGPACK_UNPACK_SUCCESS ||
                    map.unpacked.data.type != MSGPACK_OBJECT_MAP;
    map.starved = map.malformed && errno == ENOMEM;
    return map;
}

emlio_status emlio_map_close(emlio_map_reader *map, emlio_error *err)
{
    msgpack_unpacked_destroy(&map->unpacked);
    if (map->starved)
        return emlio_fail_memory(err);
    return map->malformed ? emlio_fail(err, EMLIO_ESOURCE, "a control message is malformed")
                          : EMLIO_OK;
}

const msgpack_object *emlio_map_find(const emlio_map_reader *map, const char *key)
{
    for (uint32_t i = 0; !map->malformed && i < map->unpacked.data.via.map.size; i++) {
        const msgpack_object_kv *entry = &map->unpacked.data.via.map.ptr[i];
        if (entry->key.type == MSGPACK_OBJECT_STR && entry->key.via.str.size == strlen(key) &&
            memcmp(entry->key.via.str.ptr, key, strlen(key)) == 0)
            return &entry->val;
    }
    return NULL;
}

static bool expect(emlio_map_reader *map, const msgpack_object *value, msgpack_object_type type)
{
    bool right = value && value->type == type;
    map->malformed |= !right;
    return right;
}

uint64_t emlio_map_number(emlio_map_reader *map, const msgpack_object *value)
{
    return expect(map, value, MSGPACK_OBJECT_POSITIVE_INTEGER) ? value->via.u64 : 0;
}

emlio_span emlio_map_bytes(emlio_map_reader *map, const msgpack_object *value)
{
    if (!expect(map, value, MSGPACK_OBJECT_BIN) || value->via.bin.size == 0)
        return emlio_span_of("");
    return (emlio_span){(const uint8_t *)value->via.bin.ptr, value->via.bin.size};
}

msgpack_object_array emlio_map_array(emlio_map_reader *map, const msgpack_object *value)
{
    return expect(map, value, MSGPACK_OBJECT_ARRAY) ? value->via.array : (msgpack_object_array){0};
}

void emlio_map_get_exactly(emlio_map_reader *map, const char *key, uint8_t *out, size_t size)
{
    emlio_span value = emlio_map_bytes(map, emlio_map_find(map, key));
    if (value.size == size)
        memcpy(out, value.data, size);
    else
        map->malformed = true;
}

void emlio_map_get_names(emlio_map_reader *map, const char *key, emlio_strvec *names)
{
    msgpack_object_array array = emlio_map_array(map, emlio_map_find(map, key));
    for (uint32_t i = 0; i < array.size && !map->malformed; i++)
        if (!emlio_strvec_take(names, emlio_span_to_text(emlio_map_bytes(map, &array.ptr[i]))))
            map->malformed = map->starved = true;
}
