/* A source that wraps another, and cuts each JPEG that it answers down to the part that the reader
 * will look at. The cut is made on the thread that read the sample, while that is in its cache. An
 * image with no seek index stays whole, and a request for no crops passes straight through. */
#ifndef EMLIO_SOURCE_CROPPING_H
#define EMLIO_SOURCE_CROPPING_H

#include "source/source.h"

/* Puts one in place of `*source`, which it then owns; on failure nothing changes. It borrows
 * `index_dir` and the pool. Without the former it does nothing, and without the latter it makes its
 * own. */
emlio_status emlio_cropping_source_wrap(emlio_source **source, const char *index_dir,
                                        emlio_buffer_pool *pool, emlio_error *err);

/* Finds the one byte string that a field of a sample holds. */
bool emlio_sample_image(const emlio_manifest *manifest, const emlio_sample *sample,
                        const char *name, emlio_value *image);

#endif
