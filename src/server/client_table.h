/* Who is connected, within the limit on connections, what each has been sent, and who was refused.
 * Any thread. */
#ifndef EMLIO_SERVER_CLIENT_TABLE_H
#define EMLIO_SERVER_CLIENT_TABLE_H

#include "base/error.h"
#include "base/jansson_io.h"

typedef struct emlio_clients emlio_clients;
/* All the connections from one address. */
typedef struct emlio_client emlio_client;

/* It borrows `log`. NULL if memory runs out. */
emlio_clients *emlio_clients_new(size_t dataset_count, int64_t max_connections,
                                 const emlio_watch *log);
/* Once every client has been released. Accepts NULL. */
void emlio_clients_free(emlio_clients *self);

/* Counts a new connection from a numeric address, unless that would pass a limit. */
emlio_status emlio_clients_admit(emlio_clients *self, const char *host, emlio_client **client,
                                 emlio_error *err);
void emlio_clients_release(emlio_client *client);
int64_t emlio_clients_connections(emlio_clients *self);

typedef enum emlio_client_counter {
    EMLIO_COUNT_CONNECTIONS,
    EMLIO_COUNT_REQUESTS,
    EMLIO_COUNT_SAMPLES,
    EMLIO_COUNT_BYTES,
    EMLIO_COUNT_DAMAGED,
    EMLIO_COUNT_STORAGE_WAIT, /* nanoseconds for which a connection stood idle */
    EMLIO_COUNTS
} emlio_client_counter;

void emlio_clients_add(emlio_client *client, size_t dataset, emlio_client_counter count,
                       int64_t amount);
/* How long a request's samples took to read. */
void emlio_clients_time_read(emlio_client *client, size_t dataset, int64_t duration);

typedef enum emlio_refusal_reason {
    EMLIO_REFUSED_TOKEN,
    EMLIO_REFUSED_TLS,
    EMLIO_REFUSED_CONNECTIONS,
    EMLIO_REFUSED_REQUEST_SIZE,
    EMLIO_REFUSED_AUTH_TIMEOUT,
    EMLIO_REFUSED_STALLED,
    EMLIO_REFUSED_REQUEST, /* it made no sense */
    EMLIO_REFUSED_FAILURE, /* the daemon's own, or its storage's */
    EMLIO_REFUSALS
} emlio_refusal_reason;

static inline emlio_refusal_reason emlio_refusal_for(emlio_status status,
                                                     emlio_refusal_reason other)
{
    if (status == EMLIO_EAUTH)
        return EMLIO_REFUSED_TOKEN;
    return status == EMLIO_ENOMEM ? EMLIO_REFUSED_FAILURE : other;
}

/* Counts it, and logs it unless there have been many of its reason lately. */
void emlio_clients_refusal(emlio_clients *self, emlio_refusal_reason reason, const char *peer,
                           const char *message);

/* Members of the statistics (docs/reference/monitoring.md), or NULL if memory runs out. */
json_t *emlio_clients_totals_json(emlio_clients *self);
json_t *emlio_clients_dataset_json(emlio_clients *self, size_t dataset);
json_t *emlio_clients_rows_json(emlio_clients *self, size_t dataset);

#endif
