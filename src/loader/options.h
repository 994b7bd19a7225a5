/* The options of emlio_dataset_open and emlio_loader_open. */
#ifndef EMLIO_LOADER_OPTIONS_H
#define EMLIO_LOADER_OPTIONS_H

#include "loader/rank_cache.h"
#include "source/open.h"

typedef struct emlio_dataset_options {
    emlio_login login;
    emlio_strvec source_options;
    emlio_source_settings settings;
    const char *state;
} emlio_dataset_options;

typedef struct emlio_loader_options {
    emlio_pipeline_setup setup;
    int64_t rank, world_size, timeout;
    uint64_t prefetch_bytes;
    bool crops;
    emlio_cache_options cache;
    int cache_tls;
} emlio_loader_options;

extern const emlio_option emlio_dataset_option_table[], emlio_loader_option_table[];

/* Groups: of an emlio_login, and of the emlio_pipeline_setup of a loader or a push sender. */
extern const emlio_option emlio_login_option_table[], emlio_pipeline_option_table[];

#endif
