/* Loaders. One thread at a time may use a loader, but any may call emlio_loader_stats. */
#ifndef EMLIO_LOADER_API_H
#define EMLIO_LOADER_API_H

#include "dataset.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emlio_loader emlio_loader;

/* Nothing is fetched before the first batch is asked for. */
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
 * or NULL, with rank 0 of 1. A loader that was given no ranks calls this when it first needs them.
 */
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
/* Leaves the running pass, if there is one. The next pass is of the following epoch. */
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
/* Skips up to `batches`, which may be 0, without fetching them. Like emlio_loader_next, it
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

#ifdef __cplusplus
}
#endif

#endif
