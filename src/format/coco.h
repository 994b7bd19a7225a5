/* COCO's annotation files. */
#ifndef EMLIO_FORMAT_COCO_H
#define EMLIO_FORMAT_COCO_H

#include "format/buffered_reader.h"
#include "format/index.h"

/* Reads the file once, holding little more than the boxes. The index gets a record for each image,
 * by rising id. Its key is the file name, and its one member (format/boxes.h) lies in the index.
 */
emlio_status emlio_coco_scan(emlio_reader *reader, emlio_index *index, emlio_error *err);

#endif
