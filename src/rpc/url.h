/* emlio://HOST[:PORT][,HOST[:PORT]]...[/NAME], or emlios:// for TLS. */
#ifndef EMLIO_RPC_URL_H
#define EMLIO_RPC_URL_H

#include "rpc/credentials.h"

/* A dataset on one daemon. */
typedef struct emlio_url {
    emlio_address address;
    bool secure;
    char dataset[EMLIO_MAX_NAME + 1];
    emlio_windows windows;                               /* zeros for the daemon's own */
    char text[EMLIO_ADDRESS_TEXT + EMLIO_MAX_NAME + 16]; /* in full, with the defaults */
} emlio_url;

typedef struct emlio_urls {
    emlio_url *items;
    size_t count;
    bool partial;   /* the shards that the daemons have will do */
    bool named;     /* otherwise the dataset is the default */
    char text[512]; /* for messages; a long list is cut short */
} emlio_urls;

bool emlio_is_url(const char *source);
bool emlio_is_secure_url(const char *source);

/* Free the result on failure too. */
emlio_status emlio_urls_parse(const char *source, emlio_urls *urls, emlio_error *err);
void emlio_urls_free(emlio_urls *urls);

/* Adds each daemon's HOST:PORT. */
emlio_status emlio_urls_addresses(const emlio_urls *urls, emlio_strvec *addresses,
                                  emlio_error *err);

/* For its daemons, and for the rest of their cluster. `token` and `ca_file` may be NULL. */
emlio_status emlio_urls_credentials(const emlio_urls *urls, const char *token, const char *ca_file,
                                    const emlio_watch *log, emlio_credentials **credentials,
                                    emlio_error *err);

/* Makes it the same dataset on another daemon. */
emlio_status emlio_url_move(emlio_url *url, const char *address, emlio_error *err);

#endif
