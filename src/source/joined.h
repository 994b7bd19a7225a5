/* The source that is several others, end to end. */
#ifndef EMLIO_SOURCE_JOINED_H
#define EMLIO_SOURCE_JOINED_H

#include "source/source.h"

/* Takes the members on success, but not the array. */
emlio_status emlio_joined_new(emlio_source *const *members, size_t count, emlio_source **source,
                              emlio_error *err);

#endif
