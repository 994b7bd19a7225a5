/* Cuts a smaller, valid JPEG out of another without decoding it. Its pixels are exactly those of
 * the whole image, apart from a margin. docs/internals/jpeg-crops.md explains the method. */
#ifndef EMLIO_JPEG_SPLICE_H
#define EMLIO_JPEG_SPLICE_H

#include "base/error.h"
#include "jpeg/layout.h"
#include "plan/random_draws.h"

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
bool emlio_jpeg_scan_is_valid(emlio_jpeg_layout *layout, uint8_t *scratch);

#endif
