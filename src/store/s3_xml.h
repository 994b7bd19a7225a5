/* The documents that S3 answers with: a page of a listing, or an error. No I/O. */
#ifndef EMLIO_STORE_S3_XML_H
#define EMLIO_STORE_S3_XML_H

#include "base/vec.h"
#include "store/http_store.h"

/* All zeros is empty. */
typedef struct emlio_s3_page {
    emlio_strvec keys;           /* decoded; a folder's ends in a slash */
    EMLIO_VEC(emlio_stat) stats; /* one for each key */
    bool truncated;
    char *token;                   /* asks for the next page */
    char *code, *message, *region; /* of an error */
} emlio_s3_page;

/* EMLIO_EDATA if it is neither. Free the page on failure too. */
emlio_status emlio_s3_page_parse(emlio_span document, emlio_s3_page *page, emlio_error *err);
void emlio_s3_page_free(emlio_s3_page *page);

#endif
