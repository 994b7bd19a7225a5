/* Builds the checksums of shards that store none: at once, or in a daemon's background. Those that
 * exist are kept. It works on the shards of a manifest that have files. */
#ifndef EMLIO_SOURCE_CHECKSUM_BUILDER_H
#define EMLIO_SOURCE_CHECKSUM_BUILDER_H

#include "base/background.h"
#include "dataset/manifest.h"

/* Reads everything, on many threads. It fails if the checksums cannot be stored. */
emlio_status emlio_checksums_build(const emlio_manifest *manifest, const emlio_watch *watch,
                                   emlio_error *err);

/* The same for a dataset that takes only a moment to read, so that all who open it know the same of
 * it; nothing for any other, nor for remote stores. With `store`, it tries to store them. */
emlio_status emlio_checksums_build_if_small(const emlio_manifest *manifest, bool store,
                                            const emlio_watch *watch, emlio_error *err);

/* The same for the remote shards of a dataset that is no larger than a sample of it would be. */
emlio_status emlio_checksums_fetch_if_tiny(const emlio_manifest *manifest, const emlio_watch *watch,
                                           emlio_error *err);

/* Starts one thread of the lowest priority, which leaves remote stores and caches alone. It borrows
 * the manifest, and the log's context. NULL if there is nothing to do or no thread to do it. */
emlio_background_task *emlio_checksum_builder_start(const emlio_manifest *manifest,
                                                    emlio_watch log);

#endif
