/* The packed form of an image's entry points: a varint of twice the `spacing`, plus 1 if bytes
 * follow the end marker; then a point for every `spacing` MCUs of each row, from its start, and one
 * for the scan's end. A point is varints of how it differs from the one before: its position, then
 * each component's DC value, zigzag-coded. */
#ifndef EMLIO_JPEG_SEEK_INDEX_H
#define EMLIO_JPEG_SEEK_INDEX_H

#include "jpeg/splice.h"

/* Whether the scan holds every block, in valid codes and between the right restart markers.
 * `scratch` has room for the layout's data and EMLIO_SCAN_SLACK more bytes. */
bool emlio_jpeg_scan_is_valid(const emlio_jpeg_layout *layout, uint8_t *scratch);

/* Nearly all have one byte or two. */
static inline bool emlio_seek_point_number(emlio_span *packed, uint64_t *number)
{
    if (packed->size < 2 || packed->data[0] & packed->data[1] & 0x80)
        return emlio_span_take_varint(packed, number);
    size_t more = packed->data[0] >> 7;
    *number = (packed->data[0] & 0x7fU) | ((uint64_t)packed->data[1] << 7 & -(uint64_t)more);
    *packed = (emlio_span){packed->data + 1 + more, packed->size - 1 - more};
    return true;
}

/* Moves `point` on to the next. False if they are malformed or at an end. */
static inline bool emlio_seek_point_next(emlio_span *packed, unsigned components,
                                         emlio_seek_point *point)
{
    uint64_t number;
    if (!emlio_seek_point_number(packed, &number) || number > UINT32_MAX)
        return false;
    point->position += number;
    for (unsigned c = 0; c < components; c++) {
        if (!emlio_seek_point_number(packed, &number) || number > UINT16_MAX)
            return false;
        point->dc[c] += number & 1 ? -(int32_t)(number >> 1) - 1 : (int32_t)(number >> 1);
        if (point->dc[c] < -1024 || point->dc[c] >= 1024)
            return false;
    }
    return true;
}

#endif
