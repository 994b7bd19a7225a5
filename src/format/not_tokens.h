/* Tells bare tokens from a file in another format. Tokens can begin with any bytes, so a signature
 * is not enough: the file's name or more of its structure has to agree. */
#ifndef EMLIO_FORMAT_NOT_TOKENS_H
#define EMLIO_FORMAT_NOT_TOKENS_H

#include "format/buffered_reader.h"
#include "format/file_signatures.h"

/* EMLIO_EDATA, saying what the file is, if it is surely no bare tokens of `dtype`, which may be
 * EMLIO_NO_DTYPE. */
emlio_status emlio_check_bare_tokens(emlio_reader *reader, const char *name, int dtype,
                                     emlio_error *err);

#endif
