/* Drives the streams to one daemon: it carries out what the flow decides, checks what arrives and
 * completes requests. It is used by one thread, except for emlio_client_wake. */
#ifndef EMLIO_SOURCE_DAEMON_CLIENT_H
#define EMLIO_SOURCE_DAEMON_CLIENT_H

#include "source/source.h"
#include "source/url.h"

typedef struct emlio_client emlio_client;

typedef struct emlio_client_state {
    emlio_source_health health;
    const emlio_manifest *manifest; /* NULL until the daemon has sent it; then constant */
    bool hopeless;                  /* there is no manifest, and retrying will not bring one */
    size_t requests;                /* that have not completed */
    uint64_t done, total;           /* of the daemon's indexing */
} emlio_client_state;

/* Given another client's `manifest`, it reads the same edition, and connects only on demand. */
emlio_status emlio_client_new(const emlio_url *url, emlio_credentials *credentials, int64_t timeout,
                              const emlio_manifest *manifest, emlio_client **client,
                              emlio_error *err);
void emlio_client_free(emlio_client *client);

void emlio_client_add(emlio_client *client, emlio_request *request);
void emlio_client_drop_canceled(emlio_client *client);

/* Sends what is due, sleeps until something happens, and deals with it. */
void emlio_client_turn(emlio_client *client);

/* Ends the sleep of the present turn, or of the next. */
void emlio_client_wake(emlio_client *client);

/* Brings `state` up to date. */
void emlio_client_report(const emlio_client *client, emlio_client_state *state);

#endif
