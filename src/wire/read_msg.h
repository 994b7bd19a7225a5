/* The two messages of the data path, READ and DATA: fixed binary rows, since there is one for each
 * sample (docs/internals/protocol.md). Writers append a whole frame; readers take a frame's body.
 * No I/O. */
#ifndef EMLIO_WIRE_READ_MSG_H
#define EMLIO_WIRE_READ_MSG_H

#include "dataset/manifest.h"
#include "dataset/sample.h"
#include "format/encoding.h"

enum {
    EMLIO_MAX_READ_SAMPLES = 4096
};
#define EMLIO_MAX_READ_FRAME (128 * EMLIO_KIB)

typedef struct emlio_read_head {
    uint32_t id;
    uint32_t count;
    bool whole;
    bool verify; /* a checksum failed at the client: the daemon is to check its own copy */
    emlio_windows windows; /* of token files; zeros for the daemon's own */
    emlio_span crops;      /* as in a selection; once read, it points into the frame */
} emlio_read_head;

void emlio_write_read(emlio_bytes *out, const emlio_read_head *head, emlio_names fields,
                      const emlio_sample *samples);

/* Checks the samples against the manifest. Free `fields`, on failure too, and `*samples`. */
emlio_status emlio_read_read(emlio_span body, const emlio_manifest *manifest, emlio_read_head *head,
                             emlio_strvec *fields, emlio_sample **samples, emlio_error *err);

/* The samples' payloads follow the frame, back to back. */
typedef struct emlio_data_head {
    uint32_t id;
    uint32_t count;           /* the first `count` of the samples asked for; at least one */
    uint32_t storage_wait_us; /* how long the connection stood idle for this reply's reads */
    uint32_t cpu_us;          /* of the daemon's, charged to this reply */
    uint32_t milliwatts;      /* what a busy CPU draws there */
    bool measured;            /* that is from counters */
    uint64_t bytes;           /* of all the payloads; set when reading */
    const uint8_t *rows;      /* within the body; set when reading */
    const uint8_t *checksums; /* likewise, or NULL */
} emlio_data_head;

void emlio_write_data(emlio_bytes *out, const emlio_data_head *head, const emlio_sample *samples);
emlio_status emlio_read_data(emlio_span body, emlio_data_head *head, emlio_error *err);

/* Sets a sample's offset, size, crc, flags and checksum. */
void emlio_data_row(const emlio_data_head *head, uint32_t row, emlio_sample *sample);

#endif
