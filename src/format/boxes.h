/* The member that holds a COCO image's annotations: a header, then a row for each object, in the
 * order of the file. It is sent and packed, so the layout is fixed. All are 8 bytes, little-endian:
 *
 *   header  integers: image id, stated width, stated height (0 if not stated)
 *   row     doubles: x, y, width, height, area; integers: category id, crowd flag
 *
 * If one of the annotations cannot be read, a fault stands in place of all the rows. It is shorter
 * than a row, so that a reader that does not know it refuses the member too.
 *
 *   fault   integers: its kind, the annotation's id (-1 if it has none) */
#ifndef EMLIO_FORMAT_BOXES_H
#define EMLIO_FORMAT_BOXES_H

#include "base/bytes.h"

#define EMLIO_BOXES_MEMBER "objects"

typedef struct emlio_boxes_header {
    int64_t image_id, width, height;
} emlio_boxes_header;

typedef struct emlio_boxes_row {
    double box[4], area;
    int64_t category, crowd;
} emlio_boxes_row;

/* The numbers are stored and sent. */
typedef enum emlio_boxes_fault_kind {
    EMLIO_BOXES_BAD_BOX = 1,
    EMLIO_BOXES_BAD_CATEGORY = 2,
    EMLIO_BOXES_BAD_CROWD = 3,
} emlio_boxes_fault_kind;

typedef struct emlio_boxes_fault {
    int64_t kind, annotation_id;
} emlio_boxes_fault;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structs are stored as they are");

#endif
