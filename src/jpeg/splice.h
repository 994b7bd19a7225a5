/* Cuts a smaller, valid JPEG out of another without decoding it. Its pixels are exactly those of
 * the whole image, apart from a margin. docs/internals/jpeg-crops.md explains the method. */
#ifndef EMLIO_JPEG_SPLICE_H
#define EMLIO_JPEG_SPLICE_H

#include "base/error.h"
#include "jpeg/huffman.h"
#include "plan/random_draws.h"

enum {
    EMLIO_JPEG_SLOTS = 4,
    EMLIO_JPEG_KEPT = 12
};

enum {
    EMLIO_SOF0 = 0xc0,
    EMLIO_SOF1 = 0xc1,
    EMLIO_DHT = 0xc4,
    EMLIO_RST0 = 0xd0,
    EMLIO_SOI = 0xd8,
    EMLIO_EOI = 0xd9,
    EMLIO_SOS = 0xda,
    EMLIO_DQT = 0xdb,
    EMLIO_DRI = 0xdd,
    EMLIO_APP0 = 0xe0,
    EMLIO_APP14 = 0xee,
    EMLIO_APP15 = 0xef,
    EMLIO_COM = 0xfe
};

typedef struct emlio_jpeg_segment {
    uint8_t marker;
    emlio_span body;
} emlio_jpeg_segment;

/* The headers of a JPEG that can be spliced: 8-bit, sequential and Huffman-coded, with its own
 * tables and all its components in one scan. It points into the file. */
typedef struct emlio_jpeg_layout {
    int32_t height, width;
    int32_t mcu_height, mcu_width; /* in pixels */
    int32_t rows, columns;         /* of MCUs */
    uint32_t restart;              /* MCUs between restart markers, or 0 */
    unsigned components;
    emlio_jpeg_segment frame, scan_header;
    /* Quantisation tables, and the marks that tell the colour space. */
    emlio_jpeg_segment kept[EMLIO_JPEG_KEPT];
    size_t kept_count;
    /* DC, then AC: counts and symbols. All that the file defines, and those that the scan uses. */
    emlio_span defined[2][EMLIO_JPEG_SLOTS], tables[2][EMLIO_JPEG_SLOTS];
    emlio_span data; /* from the scan's first byte to the file's end */

    emlio_scan scan; /* with no data yet */
    emlio_huffman codes[2][EMLIO_JPEG_SLOTS];
} emlio_jpeg_layout;

/* False for any other file, and for anything unusual or damaged in the headers. */
bool emlio_jpeg_layout_read(emlio_span file, emlio_jpeg_layout *layout);

/* A place between two MCUs from which a scan can be read. */
typedef struct emlio_seek_point {
    uint64_t position; /* in bits of the stuffed scan, where the MCU before it ends */
    int32_t dc[EMLIO_MAX_COMPONENTS];
} emlio_seek_point;

/* The open file and scratch memory, kept from one image to the next. All zeros is a new one. One
 * thread at a time. */
typedef struct emlio_splicer {
    emlio_bytes data, bits, points, out;
    emlio_jpeg_layout layout;
} emlio_splicer;

/* Borrows `file` until the next open. False if it cannot be spliced. */
static inline bool emlio_splicer_open(emlio_splicer *splicer, emlio_span file)
{
    return emlio_jpeg_layout_read(file, &splicer->layout);
}

/* These two give a span that is valid until the splicer is next used. They return EMLIO_END if the
 * image has to go whole, and otherwise fail only for lack of memory. */

/* Walks the open file, and gives a seek index of at most `budget` bytes. Only a file with no fault
 * or oddity in its scan gets one. */
emlio_status emlio_splicer_index(emlio_splicer *splicer, size_t budget, emlio_span *seek_index);

/* Gives a JPEG of `*window`, a part of the open file within which `region` decodes exactly. */
emlio_status emlio_splicer_cut(emlio_splicer *splicer, emlio_span seek_index, emlio_box region,
                               emlio_box *window, emlio_span *jpeg);

void emlio_splicer_free(emlio_splicer *splicer);

/* Whether the scan holds every block, in valid codes and between the right restart markers.
 * `scratch` has room for the layout's data and EMLIO_SCAN_SLACK more bytes. */
bool emlio_jpeg_scan_is_valid(const emlio_jpeg_layout *layout, uint8_t *scratch);

#endif
