/* Writes a file's path for a request. A reserved character and its escape differ to a server, as in
 * refs%2Fpr%2F1, so each is sent as the source's URL has it. No I/O. */
#ifndef EMLIO_STORE_URL_PATH_H
#define EMLIO_STORE_URL_PATH_H

#include "base/bytes.h"

/* Adds `path`, which has no escapes. `typed` is the source's path, and `pattern` the same with its
 * escapes undone. What came from braces, wildcards or a listing is encoded in full. A NUL follows.
 */
void emlio_url_path_add(emlio_bytes *url, const char *path, const char *typed, const char *pattern);

#endif
