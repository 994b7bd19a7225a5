/* Within a JPEG's scan, a zero follows each data byte of 0xff, to tell it from a marker. */
#ifndef EMLIO_JPEG_STUFFING_H
#define EMLIO_JPEG_STUFFING_H

#include "base/bytes.h"

enum {
    /* One more block's bytes must be readable past a scan's data: only a block's end is checked. */
    EMLIO_SCAN_SLACK = 320
};

/* Takes a scan's bytes off `stuffed`, up to a marker, or past it if it is a restart and `restarts`
 * is set. Writes them without their stuffing, then the slack, and returns how many there are.
 * `data` has room for all of `stuffed` and the slack. */
size_t emlio_unstuff(emlio_span *stuffed, bool restarts, uint8_t *data);

/* `stuffed` has room for twice the data. Returns how much of it is used. */
size_t emlio_stuff(emlio_span data, uint8_t *stuffed);

#endif
