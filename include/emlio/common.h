/* Errors, events and whatever else every part of the library uses. */
#ifndef EMLIO_COMMON_API_H
#define EMLIO_COMMON_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef EMLIO_API
#define EMLIO_API __attribute__((visibility("default")))
#endif

/* The version of the library that is running. */
EMLIO_API const char *emlio_version(void);

/* Frees text that a call returned through a `char **`. */
EMLIO_API void emlio_free(char *text);

typedef struct emlio_names {
    size_t count;
    const char *const *items;
} emlio_names;

typedef enum emlio_status {
    EMLIO_OK = 0,
    EMLIO_END = 1,       /* not a failure: the pass has no more batches */
    EMLIO_EINVAL = 2,    /* a wrong argument, field or saved state */
    EMLIO_EDATA = 3,     /* damaged or changed data */
    EMLIO_ESOURCE = 4,   /* a path or daemon that cannot be reached */
    EMLIO_EAUTH = 5,     /* a token or a certificate was refused */
    EMLIO_ENOMEM = 6,    /* no memory, thread or descriptor is left */
    EMLIO_ESTATE = 7,    /* a call that cannot be answered at this point */
    EMLIO_ECANCELED = 8, /* the watch asked to stop */
} emlio_status;

typedef struct emlio_error {
    emlio_status status;
    char message[2044]; /* one line of UTF-8; unprintable bytes in names appear as \xNN */
} emlio_error;

typedef enum emlio_event_kind {
    EMLIO_EVENT_WAITING = 0,  /* sent about ten times a second while a call blocks */
    EMLIO_EVENT_PROGRESS = 1, /* the same, with `done` of `total` shards or batches */
    EMLIO_EVENT_INFO = 2,
    EMLIO_EVENT_WARNING = 3,
} emlio_event_kind;

typedef struct emlio_event {
    emlio_event_kind kind;
    const char *text; /* one printable line; empty for EMLIO_EVENT_WAITING */
    uint64_t done, total;
    /* For structured logs: NULL, or a NULL-terminated list of keys and printable values in turn. */
    const char *const *fields;
} emlio_event;

/* Receives a call's log lines and progress, on the calling thread. Returning false from a waiting
 * or progress event ends the call with EMLIO_ECANCELED. Of the object that it watches,
 * `notify` may call only what reads: length, position, save_state and stats. A watch may be NULL.
 */
typedef struct emlio_watch {
    bool (*notify)(void *context, const emlio_event *event);
    void *context;
} emlio_watch;

#ifdef __cplusplus
}
#endif

#endif
