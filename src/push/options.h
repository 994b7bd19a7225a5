/* The options of emlio_push and emlio_receiver_open. */
#ifndef EMLIO_PUSH_OPTIONS_H
#define EMLIO_PUSH_OPTIONS_H

#include "loader/options.h"
#include "push/auth.h"

typedef struct emlio_push_options {
    emlio_pipeline_setup setup;
    emlio_push_auth auth;
    uint64_t epochs, threads;
    int64_t timeout;
    const char *sink;
} emlio_push_options;

typedef struct emlio_receiver_options {
    emlio_push_auth auth;
    unsigned senders, threads;
    uint64_t prefetch_bytes;
    int64_t timeout;
} emlio_receiver_options;

extern const emlio_option emlio_push_option_table[], emlio_receiver_option_table[];

#endif
