/* emlio://HOST[:PORT][/NAME] */
#ifndef EMLIO_SOURCE_URL_H
#define EMLIO_SOURCE_URL_H

#include "wire/control.h"
#include "wire/socket.h"

typedef struct emlio_url {
    emlio_address address;
    char dataset[EMLIO_MAX_NAME + 1];
    bool named;                                          /* otherwise `dataset` is the default */
    char text[EMLIO_ADDRESS_TEXT + EMLIO_MAX_NAME + 16]; /* in full, with the defaults */
} emlio_url;

bool emlio_is_url(const char *source);
emlio_status emlio_url_parse(const char *source, emlio_url *url, emlio_error *err);

#endif
