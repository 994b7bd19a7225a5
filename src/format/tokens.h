/* Token files: bare integers, which an index may describe; llm.c's; and .npy arrays. */
#ifndef EMLIO_FORMAT_TOKENS_H
#define EMLIO_FORMAT_TOKENS_H

#include "format/buffered_reader.h"
#include "format/index.h"

/* Whether it begins with llm.c's header. */
bool emlio_tokens_recognise(emlio_span head);

/* Sets the index's `tokens` and `first_token`. `dtype` may be EMLIO_NO_DTYPE if there is a header,
 * and otherwise has to agree with that. */
emlio_status emlio_tokens_scan(emlio_reader *reader, int dtype, emlio_index *index,
                               emlio_error *err);

#endif
