/* Reads the headers of a baseline JPEG. */
#ifndef EMLIO_JPEG_LAYOUT_H
#define EMLIO_JPEG_LAYOUT_H

#include "jpeg/huffman.h"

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

/* The headers of a JPEG that can be spliced or decoded here: 8-bit, sequential and Huffman-coded,
 * with its own tables and all its components in one scan. It points into the file. All zeros is a
 * new one. It keeps its Huffman tables for the next file, which often has the same. */
typedef struct emlio_jpeg_layout {
    int32_t height, width;
    int32_t mcu_height, mcu_width; /* in pixels */
    int32_t band_height;           /* of an MCU by the sampling, which a lone component ignores */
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
    emlio_pairs pairs[EMLIO_JPEG_SLOTS];
} emlio_jpeg_layout;

/* False for any other file, and for anything unusual or damaged in the headers. */
bool emlio_jpeg_layout_read(emlio_span file, emlio_jpeg_layout *layout);

/* Gives the layout's scan the tables that emlio_mcu_reader needs. Splicing does without them. */
void emlio_jpeg_layout_add_pairs(emlio_jpeg_layout *layout);

#endif
