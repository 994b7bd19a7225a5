/* msgpack maps with string keys, as the bodies of frames. */
#ifndef EMLIO_WIRE_MSGPACK_MAP_H
#define EMLIO_WIRE_MSGPACK_MAP_H

#include <msgpack.h>

#include "base/strvec.h"
#include "wire/frame.h"

typedef struct emlio_map_writer {
    msgpack_packer packer;
    size_t start;
} emlio_map_writer;

/* Begins a frame that will have `keys` entries. Failures show in `out->failed`. */
emlio_map_writer emlio_map_begin(emlio_bytes *out, size_t keys);
void emlio_map_end(emlio_map_writer *map, emlio_frame_type type);

/* Writes a key, for the caller to follow with a value. */
msgpack_packer *emlio_map_key(emlio_map_writer *map, const char *key);
void emlio_map_put_number(emlio_map_writer *map, const char *key, uint64_t value);
void emlio_map_put_bytes(emlio_map_writer *map, const char *key, emlio_span value);
void emlio_map_put_names(emlio_map_writer *map, const char *key, emlio_names names);

/* The getters note a value that is missing or of the wrong type, and the close reports it. */
typedef struct emlio_map_reader {
    msgpack_unpacked unpacked;
    bool malformed;
    bool starved; /* it only seems malformed, because memory ran out */
} emlio_map_reader;

emlio_map_reader emlio_map_open(emlio_span body);
emlio_status emlio_map_close(emlio_map_reader *map, emlio_error *err);

/* NULL if the key is absent, which is no fault by itself. */
const msgpack_object *emlio_map_find(const emlio_map_reader *map, const char *key);
uint64_t emlio_map_number(emlio_map_reader *map, const msgpack_object *value);
emlio_span emlio_map_bytes(emlio_map_reader *map, const msgpack_object *value);
msgpack_object_array emlio_map_array(emlio_map_reader *map, const msgpack_object *value);
void emlio_map_get_exactly(emlio_map_reader *map, const char *key, uint8_t *out, size_t size);
void emlio_map_get_names(emlio_map_reader *map, const char *key, emlio_strvec *names);

#endif
