/* EMLIO: streams training data from near or distant storage into tensors.
 *
 * Conventions
 * - A call that can fail returns a status and, on failure, fills `err` (which may be NULL).
 * - `options` is NULL or a NULL-terminated list of "key=value" strings, so that new options keep
 *   the ABI. An unknown key is EMLIO_EINVAL. docs/reference/c-api.md lists them all.
 * - Structs that the library hands out by pointer may gain members at the end.
 * - The library never exits, prints or changes a signal handler. Its threads block all signals.
 */
#ifndef EMLIO_H
#define EMLIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef EMLIO_API
#define EMLIO_API __attribute__((visibility("default")))
#endif

#define EMLIO_VERSION "0.1.0"

/* The version of the library that is running. */
EMLIO_API const char *emlio_version(void);

/* Frees text that a call returned through a `char **`. */
EMLIO_API void emlio_free(char *text);

/* ---- Errors and events ---------------------------------------------------------------------- */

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

/* ---- Fields and batches --------------------------------------------------------------------- */

/* One column of every batch. */
typedef struct emlio_field {
    const char *kind; /* such as image, label or bytes; docs/reference/c-api.md lists them */
    const char *name; /* the feature, extension or JSON key; NULL for the kind's default */
    const char *const *options;
} emlio_field;

/* Checks a field's kind and options without a dataset. */
EMLIO_API emlio_status emlio_field_check(const emlio_field *field, emlio_error *err);

typedef enum emlio_dtype {
    EMLIO_UINT8 = 0,
    EMLIO_FLOAT16 = 1,
    EMLIO_FLOAT32 = 2,
    EMLIO_FLOAT64 = 3,
    EMLIO_INT64 = 4,
    EMLIO_BOOL = 5,
    EMLIO_BFLOAT16 = 6,
    EMLIO_INT8 = 7,
    EMLIO_INT16 = 8,
    EMLIO_INT32 = 9,
    EMLIO_UINT16 = 10,
    EMLIO_UINT32 = 11,
    EMLIO_UINT64 = 12,
} emlio_dtype;

/* Writable memory in C order. */
typedef struct emlio_array {
    void *data;
    emlio_dtype dtype;
    int ndim;
    const int64_t *shape;
} emlio_array;

typedef enum emlio_column_kind {
    EMLIO_COLUMN_DENSE = 0, /* one array, whose first axis is the sample */
    EMLIO_COLUMN_LIST = 1,  /* one array for each sample */
    EMLIO_COLUMN_TEXT = 2,  /* one uint8 array for each sample, holding a name */
    EMLIO_COLUMN_UTF8 = 3,  /* one uint8 array for each sample, holding text or JSON */
    EMLIO_COLUMN_GROUP = 4, /* several arrays for each sample: see emlio_column_part */
} emlio_column_kind;

typedef struct emlio_batch emlio_batch;
typedef struct emlio_column emlio_column;

/* A batch and its columns may outlive their loader, and may be released on any thread. */
EMLIO_API size_t emlio_batch_size(const emlio_batch *batch);
/* The column of field number `field`, valid until the batch is freed unless it is retained. */
EMLIO_API emlio_column *emlio_batch_column(const emlio_batch *batch, size_t field);
EMLIO_API void emlio_batch_free(emlio_batch *batch);

EMLIO_API emlio_column_kind emlio_column_kind_of(const emlio_column *column);
/* Array 0 of a dense column; otherwise the array of sample `i`. NULL past the end. */
EMLIO_API const emlio_array *emlio_column_array(const emlio_column *column, size_t i);
/* False if sample `i` lacks a field that was optional. */
EMLIO_API bool emlio_column_has(const emlio_column *column, size_t i);
/* In a group column, one of the arrays of sample `i`. NULL past the last. */
EMLIO_API const emlio_array *emlio_column_part(const emlio_column *column, size_t i, size_t part);
/* Keeps one column, and no other, alive after its batch. */
EMLIO_API void emlio_column_retain(emlio_column *column);
EMLIO_API void emlio_column_release(emlio_column *column);

/* ---- Datasets: safe to use from several threads --------------------------------------------- */

typedef struct emlio_dataset emlio_dataset;

typedef struct emlio_names {
    size_t count;
    const char *const *items;
} emlio_names;

typedef struct emlio_dataset_info {
    const char *format; /* such as "tfrecord", "tar" or "jsonl"; "mixed" for several */
    uint64_t samples, shards, bytes;
    uint64_t ignored;        /* files that were passed over */
    uint64_t indexed;        /* shards whose index was built, not reused, when it was opened */
    const char *fingerprint; /* the same for every copy of the data, by every route */
    emlio_names fields, classes, shard_names;
    emlio_names warnings;
    emlio_names datasets; /* all that the daemon offers to this token; none for a path */
    emlio_names absent;   /* daemons that were left out, each with the reason */
    emlio_names broken;   /* with `salvage`, shards that were left out, each with the reason */
    /* With `build_crops`: the images that were given entry points now, and the size of all those.
     */
    uint64_t crop_images, crop_bytes;
    /* The files that were passed over, and the reason for each. A daemon names at most 1,000, and
     * no hidden ones. */
    emlio_names ignored_files, ignored_reasons;
    emlio_names refusals; /* with `explain`, why it would otherwise not have opened */
    const char
        *label_refusal; /* why its folders give no labels unless classes are named, or NULL */
} emlio_dataset_info;

/* Opens `sources`, a NULL-terminated list of paths, patterns and URLs, joined in order.
 * Options: token, ca_file, plaintext, timeout, index_dir, state, partial, salvage, import_indexes,
 * export_indexes, build_crops, build_checksums, explain, check_counts. Set the last to false for
 * sources that are one part of a dataset, as those of a push sender are. Each
 * "source_option=N:key=value" sets one of the first three for source N alone.
 *
 * Every daemon of a URL must answer, with two exceptions. Given a loader's saved `state`, those
 * suffice that hold the dataset which it describes. With `partial`, any that answer promptly do;
 * but while some are absent, nothing can be read until a loader has accepted a saved state. */
EMLIO_API emlio_status emlio_dataset_open(const char *const *sources, const char *const *options,
                                          const emlio_watch *watch, emlio_dataset **dataset,
                                          emlio_error *err);
/* Valid until the dataset is closed. */
EMLIO_API const emlio_dataset_info *emlio_dataset_describe(const emlio_dataset *dataset);
/* Reads one sample as a batch of one. Random draws are those of seed 0 and epoch 0. */
EMLIO_API emlio_status emlio_dataset_read(emlio_dataset *dataset, uint64_t sample,
                                          const emlio_field *fields, size_t field_count,
                                          const emlio_watch *watch, emlio_batch **batch,
                                          emlio_error *err);
/* Views: datasets of some of another's samples, numbered from 0. The index field keeps the
 * numbering of the dataset that was opened. Close each view; it may outlive what it was made from.
 */
EMLIO_API emlio_status emlio_dataset_slice(const emlio_dataset *dataset, uint64_t first,
                                           uint64_t count, emlio_dataset **slice, emlio_error *err);
/* In the order given, repeats included. */
EMLIO_API emlio_status emlio_dataset_subset(const emlio_dataset *dataset, const uint64_t *samples,
                                            size_t count, emlio_dataset **subset, emlio_error *err);
/* Part `which` of a random division by `fractions`, which add up to 1. */
EMLIO_API emlio_status emlio_dataset_split(const emlio_dataset *dataset, const double *fractions,
                                           size_t count, uint64_t seed, size_t which,
                                           emlio_dataset **part, emlio_error *err);
/* A mixture in the proportions of `weights` or, if that is NULL, the parts one after another. They
 * must be views of one opened dataset. */
EMLIO_API emlio_status emlio_dataset_combine(const emlio_dataset *const *parts,
                                             const double *weights, size_t count,
                                             emlio_dataset **combined, emlio_error *err);

/* Loaders made from the dataset keep working. */
EMLIO_API void emlio_dataset_close(emlio_dataset *dataset);

/* The datasets that the daemon at `url` offers to this token, one name on each line.
 * Options: token, ca_file, plaintext, timeout. */
EMLIO_API emlio_status emlio_daemon_datasets(const char *url, const char *const *options,
                                             const emlio_watch *watch, char **names,
                                             emlio_error *err);

/* ---- Loaders: one thread at a time, but emlio_loader_stats from any ------------------------- */

typedef struct emlio_loader emlio_loader;

/* Options: shuffle, seed, rank, world_size, drop_last, ordered, threads, prefetch_bytes, on_error,
 * max_errors, timeout, samples_per_epoch, crops, partition, cache_ram, cache_dir, cache_disk,
 * cache_epochs, cache_peer, cache_secret, cache_tls. Nothing is fetched before the first batch is
 * asked for. */
EMLIO_API emlio_status emlio_loader_open(emlio_dataset *dataset, size_t batch_size,
                                         const emlio_field *fields, size_t field_count,
                                         const char *const *options, emlio_loader **loader,
                                         emlio_error *err);
EMLIO_API void emlio_loader_close(emlio_loader *loader);

/* Makes the loader draw with replacement, by a weight for each of the dataset's samples. Call it
 * before reading or loading state. The weights are copied. */
EMLIO_API emlio_status emlio_loader_set_weights(emlio_loader *loader, const double *weights,
                                                size_t count, emlio_error *err);

/* Reads torchrun's, an MPI's or Slurm's variables. `launcher` becomes the name of the one found,
 * or NULL, with rank 0 of 1. A loader without ranks calls this when it first needs them. */
EMLIO_API emlio_status emlio_launcher_ranks(uint32_t *rank, uint32_t *world_size,
                                            const char **launcher, emlio_error *err);
/* Gives ranks to a loader that was opened without them. To change them later is EMLIO_EINVAL. */
EMLIO_API emlio_status emlio_loader_set_ranks(emlio_loader *loader, uint32_t rank,
                                              uint32_t world_size, emlio_error *err);
/* This rank's batches and samples (padding included) in a whole epoch. Either may be NULL. */
EMLIO_API emlio_status emlio_loader_length(emlio_loader *loader, uint64_t *batches,
                                           uint64_t *samples, emlio_error *err);

/* The next batch of the running pass; if none is running, the next pass begins. After a pass's last
 * batch comes one EMLIO_END. A failure consumes nothing: the next call tries that batch again. */
EMLIO_API emlio_status emlio_loader_next(emlio_loader *loader, const emlio_watch *watch,
                                         emlio_batch **batch, emlio_error *err);
/* A copy of the batch that is next, in this pass or the one after. Consumes nothing. */
EMLIO_API emlio_status emlio_loader_peek(emlio_loader *loader, const emlio_watch *watch,
                                         emlio_batch **batch, emlio_error *err);
/* Leaves the running pass, if there is one. Its epoch is used up. */
EMLIO_API void emlio_loader_end_pass(emlio_loader *loader);
/* Makes the next pass `epoch` from its start, or from a loaded and unused position within it. */
EMLIO_API void emlio_loader_set_epoch(emlio_loader *loader, uint64_t epoch);
/* The epoch of the latest pass and the batches it has delivered; after EMLIO_END, set_epoch or
 * load_state, those of the coming pass. Either may be NULL. */
EMLIO_API void emlio_loader_position(const emlio_loader *loader, uint64_t *epoch, uint64_t *step);

/* For ranks that find each other's caches while they run, instead of listing them as cache_peer
 * options (docs/reference/job-cache.md). */

#define EMLIO_CACHE_NAME_SIZE 32

/* A name that is the same for the loaders that can be peers. */
EMLIO_API emlio_status emlio_loader_cache_name(emlio_loader *loader,
                                               char name[EMLIO_CACHE_NAME_SIZE], emlio_error *err);
/* Before the first batch: serves the cache on "HOST:PORT" to those who know the secret. `*address`
 * has the port that was bound, and is valid until the loader is closed. A cache that lists its
 * peers is served from the first batch on, or from this call with NULL for `listen` and `secret`.
 */
EMLIO_API emlio_status emlio_loader_serve_cache(emlio_loader *loader, const char *listen,
                                                const char *secret, const char **address,
                                                emlio_error *err);
/* After that: says where a rank serves. Any thread may call this, and so may a watch. */
EMLIO_API emlio_status emlio_loader_set_peer(emlio_loader *loader, uint32_t rank,
                                             const char *address, emlio_error *err);

/* For code that works on batches before a trainer asks for them: one loader runs ahead, and a
 * second, which never fetches, keeps the trainer's epochs and state. */

/* Whether the next batch is built, so that taking it will not wait. */
EMLIO_API bool emlio_loader_ready(emlio_loader *loader);
/* Passes over up to `batches`, which may be 0, without fetching them. Like emlio_loader_next, it
 * begins a pass if none is running, and gives EMLIO_END if the pass had none left. */
EMLIO_API emlio_status emlio_loader_skip(emlio_loader *loader, uint64_t batches, emlio_error *err);
/* Where the next batch begins. A position counts the samples of all ranks, as in saved state. */
EMLIO_API emlio_status emlio_loader_tell(emlio_loader *loader, uint64_t *epoch, uint64_t *position,
                                         emlio_error *err);
/* Ends the running pass, and makes the next one begin there. */
EMLIO_API emlio_status emlio_loader_seek(emlio_loader *loader, uint64_t epoch, uint64_t position,
                                         emlio_error *err);

/* State is a small JSON object, the same on every rank. Loading it ends the running pass. */
EMLIO_API emlio_status emlio_loader_save_state(const emlio_loader *loader, char **json,
                                               emlio_error *err);
EMLIO_API emlio_status emlio_loader_load_state(emlio_loader *loader, const char *json,
                                               emlio_error *err);
/* A JSON object of counters since the loader was opened. */
EMLIO_API emlio_status emlio_loader_stats(emlio_loader *loader, char **json, emlio_error *err);

/* ---- Push mode: batches over ZeroMQ (docs/reference/push.md)
 * ------------------------------------------ */

/* Sends rank i's batches to `receivers`[i], a NULL-terminated list of "tcp://HOST:PORT". Returns
 * once each receiver's host has acknowledged them all. `json`, unless NULL, becomes an object of
 * totals. Progress events count batches.
 * Options: epochs, threads, shuffle, seed, drop_last, on_error, max_errors, timeout, energy; and
 * token, allow_anonymous and plaintext, for who may receive (docs/reference/push.md). */
EMLIO_API emlio_status emlio_push(emlio_dataset *dataset, const char *const *receivers,
                                  size_t batch_size, const char *const *options,
                                  const emlio_watch *watch, char **json, emlio_error *err);

/* One thread at a time. */
typedef struct emlio_receiver emlio_receiver;

typedef struct emlio_receiver_info {
    uint64_t epochs, steps; /* the latter in each epoch, from all senders */
    uint64_t batch_size;    /* the largest of the senders' */
    uint32_t rank, world_size;
    emlio_names classes; /* of all senders, in the order of their labels */
} emlio_receiver_info;

/* Listens at once, on "tcp://HOST:PORT". The host may be *; port 0 or * picks one.
 * Beyond loopback it needs token (by default $EMLIO_TOKEN) or allow_anonymous. With neither, only
 * this user and root may send.
 * Options: senders, threads, prefetch_bytes, timeout, token, allow_anonymous, plaintext. */
EMLIO_API emlio_status emlio_receiver_open(const char *endpoint, const emlio_field *fields,
                                           size_t field_count, const char *const *options,
                                           emlio_receiver **receiver, emlio_error *err);
EMLIO_API void emlio_receiver_close(emlio_receiver *receiver);
/* With the port that was bound. */
EMLIO_API const char *emlio_receiver_endpoint(const emlio_receiver *receiver);
/* Waits until every sender has begun. `*info` is valid until the receiver is closed. */
EMLIO_API emlio_status emlio_receiver_describe(emlio_receiver *receiver, const emlio_watch *watch,
                                               const emlio_receiver_info **info, emlio_error *err);
/* After each epoch's last batch comes one EMLIO_END; after the last epoch's, EMLIO_ESTATE. A
 * failure consumes nothing. */
EMLIO_API emlio_status emlio_receiver_next(emlio_receiver *receiver, const emlio_watch *watch,
                                           emlio_batch **batch, emlio_error *err);
/* Discards the rest of the epoch, if a batch of it has been delivered or found damaged. */
EMLIO_API void emlio_receiver_end_pass(emlio_receiver *receiver);
/* The present epoch, and the batches that it has delivered. Either may be NULL. */
EMLIO_API void emlio_receiver_position(const emlio_receiver *receiver, uint64_t *epoch,
                                       uint64_t *step);

/* ---- Energy: safe to use from several threads ----------------------------------------------- */

typedef struct emlio_monitor emlio_monitor;
typedef struct emlio_mark emlio_mark;

/* Starts sampling this node. Options: sink, interval, node, process, program, model, spool_dir,
 * spool_bytes.
 */
EMLIO_API emlio_status emlio_monitor_start(const char *const *options, emlio_monitor **monitor,
                                           emlio_error *err);
/* A JSON object of all that was used from the start until now, or until the stop. */
EMLIO_API emlio_status emlio_monitor_summary(emlio_monitor *monitor, char **json, emlio_error *err);
/* Begins a named window. Windows may overlap, and those of one name are added up. */
EMLIO_API emlio_status emlio_monitor_begin(emlio_monitor *monitor, const char *name,
                                           emlio_mark **mark, emlio_error *err);
/* Ends it, and frees the mark on failure too. `json` may be NULL, or gets this window's figures. */
EMLIO_API emlio_status emlio_monitor_end(emlio_monitor *monitor, emlio_mark *mark, char **json,
                                         emlio_error *err);
/* Keeps the mean power so far as this node's idle baseline, for all that is started later.
 * EMLIO_ESTATE if the node was busy, or has no counters. */
EMLIO_API emlio_status emlio_monitor_save_idle(emlio_monitor *monitor, emlio_error *err);
/* Ends the sampling and empties the sink, which can take a few seconds if a database is down. The
 * watch is warned of lines that have not arrived. */
EMLIO_API void emlio_monitor_stop(emlio_monitor *monitor, const emlio_watch *watch);
/* It stops, if it has not, once no loader or receiver uses it. */
EMLIO_API void emlio_monitor_free(emlio_monitor *monitor);

/* These log epochs and batches to the monitor's sink, from the next pass on. NULL ends that. */
EMLIO_API void emlio_loader_set_monitor(emlio_loader *loader, emlio_monitor *monitor);
EMLIO_API void emlio_receiver_set_monitor(emlio_receiver *receiver, emlio_monitor *monitor);

/* Reports on the logs in `sinks`, a NULL-terminated list of files and InfluxDB URLs
 * (docs/reference/energy-report.md). The watch is given its warnings. EMLIO_ESTATE if the range has
 * no data, or a log is of a later version. Options: start, end, intensity, format (json by default;
 * table, csv or html). */
EMLIO_API emlio_status emlio_energy_report(const char *const *sinks, const char *const *options,
                                           const emlio_watch *watch, char **text, emlio_error *err);

/* ---- Servers -------------------------------------------------------------------------------- */

typedef struct emlio_server emlio_server;

typedef struct emlio_export {
    const char *name;
    const char *const *sources; /* NULL-terminated paths and patterns */
} emlio_export;

/* Listens at once and indexes in the background. `log` is copied, and receives info and warning
 * events from any of the server's threads until it stops.
 * Options: listen, token_file, allow_anonymous, plaintext, tls_cert, tls_key, threads, index_dir,
 * energy, crops, crops_limit, checksums, files, all_files, follow_links, secret_file; the limits
 * max_connections, max_request, auth_timeout, stall_timeout and drain_timeout; and for a shared
 * cache (docs/reference/shared-cache.md) cache_ram, cache_dir, cache_disk, peers, ca_file, eviction
 * and sync_interval. */
EMLIO_API emlio_status emlio_server_start(const emlio_export *exports, size_t export_count,
                                          const char *const *options, const emlio_watch *log,
                                          emlio_server **server, emlio_error *err);
/* Waits until every dataset is indexed, or with a cache listed, or one of them has failed. */
EMLIO_API emlio_status emlio_server_wait_ready(emlio_server *server, const emlio_watch *watch,
                                               emlio_error *err);
/* "HOST:PORT", with the port that was bound. */
EMLIO_API const char *emlio_server_address(const emlio_server *server);
/* Reads the token file and the certificate again, and hangs up on those whose token has gone. On
 * failure the earlier ones stay in force. Any thread. */
EMLIO_API emlio_status emlio_server_reload(emlio_server *server, emlio_error *err);
/* A JSON object of its state, counters and clients (docs/reference/monitoring.md). Any thread. */
EMLIO_API emlio_status emlio_server_stats(emlio_server *server, char **json, emlio_error *err);
/* Stops listening and taking requests, and waits until those that it has taken are answered.
 * EMLIO_ESTATE if drain_timeout passes first. Stop it afterwards in any case. */
EMLIO_API emlio_status emlio_server_drain(emlio_server *server, const emlio_watch *watch,
                                          emlio_error *err);
/* Closes every connection, joins the threads and frees the server. */
EMLIO_API void emlio_server_stop(emlio_server *server);

#ifdef __cplusplus
}
#endif

#endif
