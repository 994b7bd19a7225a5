#include "energy/sink.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "energy/file_writer.h"
#include "energy/influx.h"
#include "energy/influx_writer.h"

/* At the finish: how long a database is tried, and how much longer a disk is waited for. */
#define LAST_TRIES (3 * EMLIO_SECOND)
#define LAST_WRITE (2 * EMLIO_SECOND)

struct emlio_sink {
    atomic_uint references; /* the caller's and the thread's, which a stalled disk can outlast */
    unsigned forks;
    char name[512];
    pthread_t thread;
    emlio_line_buffer *backlog;
    emlio_appender *appender; /* or else */
    emlio_courier *courier;
};

static void release(emlio_sink *sink)
{
    if (atomic_fetch_sub(&sink->references, 1) > 1)
        return;
    emlio_appender_close(sink->appender);
    emlio_courier_close(sink->courier);
    emlio_line_buffer_free(sink->backlog);
    free(sink);
}

static void *run(void *argument)
{
    emlio_sink *sink = argument;
    for (int64_t began = emlio_now();
         emlio_line_buffer_wait(sink->backlog, began + EMLIO_LINE_BUFFER_PERIOD);) {
        began = emlio_now();
        if (sink->courier)
            emlio_courier_deliver(sink->courier);
        else
            emlio_appender_deliver(sink->appender);
    }
    if (sink->courier)
        emlio_courier_finish(sink->courier);
    else
        emlio_appender_deliver(sink->appender);
    emlio_line_buffer_end(sink->backlog);
    release(sink);
    return NULL;
}

static emlio_status start(emlio_sink *sink, const emlio_sink_settings *settings, emlio_error *err)
{
    if (!(sink->backlog = emlio_line_buffer_new()))
        return emlio_fail_memory(err);
    emlio_status rc =
        emlio_influx_is_url(settings->where)
            ? emlio_courier_open(settings, sink->backlog, &sink->courier, err)
            : emlio_appender_open(settings->where, sink->backlog, &sink->appender, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_text_printable(sink->name, sizeof sink->name,
                         sink->courier ? emlio_courier_name(sink->courier) : settings->where);
    atomic_store(&sink->references, 2);
    if ((rc = emlio_thread_start(&sink->thread, "emlio-sink", run, sink, err)) != EMLIO_OK)
        atomic_store(&sink->references, 1);
    return rc;
}

emlio_status emlio_sink_open(const emlio_sink_settings *settings, emlio_sink **out,
                             emlio_error *err)
{
    emlio_sink *sink = calloc(1, sizeof *sink);
    if (!sink)
        return emlio_fail_memory(err);
    atomic_init(&sink->references, 1);
    sink->forks = emlio_fork_count();
    emlio_status rc = start(sink, settings, err);
    if (rc != EMLIO_OK) {
        release(sink);
        return rc;
    }
    *out = sink;
    return EMLIO_OK;
}

/* A forked child has no thread, a lock that may be held for ever, and its parent's connection. */
static bool is_ours(const emlio_sink *sink)
{
    return sink->forks == emlio_fork_count();
}

void emlio_sink_write(emlio_sink *sink, emlio_span lines)
{
    if (is_ours(sink))
        emlio_line_buffer_add(sink->backlog, lines);
}

void emlio_sink_report(emlio_sink *sink, emlio_sink_state *state)
{
    *state = (emlio_sink_state){0};
    if (is_ours(sink))
        emlio_line_buffer_report(sink->backlog, state);
    memcpy(state->name, sink->name, sizeof state->name);
}

void emlio_sink_finish(emlio_sink *sink)
{
    if (!is_ours(sink))
        return;
    int64_t deadline = emlio_now() + LAST_TRIES;
    if (emlio_line_buffer_close(sink->backlog, deadline, deadline + LAST_WRITE))
        pthread_join(sink->thread, NULL);
    else
        pthread_detach(sink->thread);
}

void emlio_sink_free(emlio_sink *sink)
{
    if (sink && is_ours(sink))
        release(sink);
}
