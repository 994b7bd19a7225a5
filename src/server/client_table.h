/* A server's books: who is connected, what each has been sent, and who was turned away. Any thread.
 */
#ifndef EMLIO_SERVER_CLIENT_TABLE_H
#define EMLIO_SERVER_CLIENT_TABLE_H

#include "base/error.h"
#include "base/jansson_io.h"

typedef struct emlio_guestbook emlio_guestbook;
/* All the connections from one address. */
typedef struct emlio_guest emlio_guest;

/* It borrows `log`. NULL if memory runs out. */
emlio_guestbook *emlio_guestbook_new(size_t dataset_count, int64_t most_connections,
                                     const emlio_watch *log);
/* Once every guest has been dismissed. Accepts NULL. */
void emlio_guestbook_free(emlio_guestbook *guestbook);

/* Counts a new connection from a numeric address, unless that would pass a limit. */
emlio_status emlio_guestbook_admit(emlio_guestbook *guestbook, const char *host,
                                   emlio_guest **guest, emlio_error *err);
void emlio_guestbook_dismiss(emlio_guest *guest);
int64_t emlio_guestbook_connections(emlio_guestbook *guestbook);

typedef enum emlio_count {
    EMLIO_COUNT_CONNECTIONS,
    EMLIO_COUNT_REQUESTS,
    EMLIO_COUNT_SAMPLES,
    EMLIO_COUNT_BYTES,
    EMLIO_COUNT_DAMAGED,
    EMLIO_COUNT_STORAGE_WAIT, /* nanoseconds for which a connection stood idle */
    EMLIO_COUNTS
} emlio_count;

void emlio_guestbook_add(emlio_guest *guest, size_t dataset, emlio_count count, int64_t amount);
/* How long a request's samples took to read. */
void emlio_guestbook_time_read(emlio_guest *guest, size_t dataset, int64_t duration);

typedef enum emlio_refusal {
    EMLIO_REFUSED_TOKEN,
    EMLIO_REFUSED_TLS,
    EMLIO_REFUSED_CONNECTIONS,
    EMLIO_REFUSED_REQUEST_SIZE,
    EMLIO_REFUSED_AUTH_TIMEOUT,
    EMLIO_REFUSED_STALLED,
    EMLIO_REFUSED_REQUEST, /* it made no sense */
    EMLIO_REFUSED_FAILURE, /* the daemon's own, or its storage's */
    EMLIO_REFUSALS
} emlio_refusal;

/* Counts it, and logs it unless there have been many of its kind lately. */
void emlio_guestbook_refusal(emlio_guestbook *guestbook, emlio_refusal kind, const char *peer,
                             const char *message);

/* These give members of the statistics (docs/reference/monitoring.md), or NULL if memory runs out.
 */
json_t *emlio_guestbook_totals_json(emlio_guestbook *guestbook);
json_t *emlio_guestbook_dataset_json(emlio_guestbook *guestbook, size_t dataset);
json_t *emlio_guestbook_clients_json(emlio_guestbook *guestbook, size_t dataset);

#endif
