/* Cuts the images of an answered request down to the parts that its reader will look at. Any
 * thread. */
#ifndef EMLIO_SOURCE_CROPPER_H
#define EMLIO_SOURCE_CROPPER_H

#include "dataset/catalog.h"
#include "source/source.h"

typedef struct emlio_cropper emlio_cropper;

/* Borrows the catalog, which must have a cache folder. NULL if memory runs out. */
emlio_cropper *emlio_cropper_new(const emlio_catalog *catalog);
void emlio_cropper_free(emlio_cropper *cropper);

/* The items must be in memory, and have been checked. Those with no entry points stay whole. */
emlio_status emlio_cropper_apply(emlio_cropper *cropper, emlio_buffer_pool *pool,
                                 emlio_request *request, emlio_error *err);

/* Finds the one byte string that a field of an item holds. */
bool emlio_sample_image(const emlio_catalog *catalog, const emlio_sample *item, const char *name,
                        emlio_value *image);

#endif
