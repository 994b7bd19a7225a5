/* Drives the streams to one daemon: it carries out what the flow decides, checks what arrives and
 * completes requests. It is used by one thread, except for emlio_daemon_client_wake. */
#ifndef EMLIO_SOURCE_DAEMON_CLIENT_H
#define EMLIO_SOURCE_DAEMON_CLIENT_H

#include "rpc/url.h"
#include "source/source.h"
#include "wire/stream_scheduler.h"

typedef struct emlio_daemon_client emlio_daemon_client;

typedef struct emlio_daemon_client_state {
    emlio_source_health health;
    double rate;
    const emlio_manifest *manifest; /* NULL until the daemon has sent it; then constant */
    bool hopeless;                  /* there is no manifest, and retrying will not bring one */
    size_t requests;                /* that have not completed */
    uint64_t done, total;           /* of the daemon's indexing */
} emlio_daemon_client_state;

/* Given another client's `manifest`, it reads the same snapshot, and connects only on demand. */
emlio_status emlio_daemon_client_new(const emlio_url *url, emlio_credentials *credentials,
                                     int64_t timeout, const emlio_manifest *manifest,
                                     emlio_daemon_client **client, emlio_error *err);
void emlio_daemon_client_free(emlio_daemon_client *client);

void emlio_daemon_client_add(emlio_daemon_client *client, emlio_request *request);
void emlio_daemon_client_drop_canceled(emlio_daemon_client *client);

/* Sends what is due, sleeps until something happens, and deals with it. */
void emlio_daemon_client_turn(emlio_daemon_client *client);

/* Ends the sleep of the present turn, or of the next. */
void emlio_daemon_client_wake(emlio_daemon_client *client);

/* Brings `state` up to date. */
void emlio_daemon_client_report(const emlio_daemon_client *client,
                                emlio_daemon_client_state *state);

#endif
