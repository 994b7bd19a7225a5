/* The part of libcurl that we call, which is loaded at its first use. */
#ifndef EMLIO_HTTP_LIBCURL_H
#define EMLIO_HTTP_LIBCURL_H

#include <curl/curl.h>

#include "base/lazy_library.h"

/* clang-format off */
#define EMLIO_CURL_FUNCTIONS(F) \
    F(curl_, easy_cleanup) F(curl_, easy_getinfo) F(curl_, easy_init) F(curl_, easy_reset) \
    F(curl_, easy_setopt) F(curl_, easy_strerror) F(curl_, free) F(curl_, getdate) \
    F(curl_, global_init) F(curl_, multi_add_handle) F(curl_, multi_cleanup) \
    F(curl_, multi_info_read) F(curl_, multi_init) F(curl_, multi_perform) F(curl_, multi_poll) \
    F(curl_, multi_remove_handle) F(curl_, multi_setopt) F(curl_, slist_append) \
    F(curl_, slist_free_all) F(curl_, url) F(curl_, url_cleanup) F(curl_, url_get) \
    F(curl_, url_set) F(curl_, url_strerror)
/* clang-format on */

extern struct emlio_curl {
    EMLIO_CURL_FUNCTIONS(EMLIO_LIBRARY_POINTER)
} emlio_curl;

emlio_status emlio_curl_load(emlio_error *err);

#endif
