/* Any thread adds lines to a buffer in memory, and never waits for I/O. The sink's own thread hands
 * them to its writer, which can be stuck in a system call for good. */
#include "energy/sink.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/util.h"
#include "energy/influx_client.h"
#include "energy/line_protocol.h"

#define MEMORY_LIMIT (16 * EMLIO_MIB)
#define WAKEUP_BYTES EMLIO_MIB /* so many do not wait for the period's end */
/* A writer that is silent for this long is stuck. */
#define STALL (3 * EMLIO_SECOND)
/* At the finish: how long a database is tried, and how much longer a disk is waited for. */
#define LAST_TRIES (3 * EMLIO_SECOND)
#define LAST_WRITE (2 * EMLIO_SECOND)

struct emlio_sink {
    atomic_uint references; /* the caller's and the thread's, which a stalled disk can outlast */
    unsigned forks;
    char name[512];
    pthread_t thread;
    emlio_sink_writer *writer;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    emlio_bytes incoming;
    emlio_bytes held;           /* the writer reads it without the lock */
    uint64_t lines, overflowed; /* in those two, and kept out of them */
    emlio_sink_stats stats;
    int64_t heard_at, deadline;
    bool ended, finished;
    emlio_sink_state last; /* what is reported once it has finished */
};

/* When memory runs out, `to` stays as it was and can be used again. */
static bool try_to_add(emlio_bytes *to, emlio_span lines)
{
    emlio_bytes_add(to, lines.data, lines.size);
    bool added = !to->failed;
    to->failed = false;
    return added;
}

static bool is_batch_event(emlio_span line)
{
    static const char tag[] = ",kind=batch_";
    return memmem(line.data, line.size, tag, strlen(tag)) != NULL;
}

uint64_t emlio_sink_admit(emlio_bytes *kept, emlio_span lines, uint64_t used, uint64_t limit)
{
    uint64_t left_out = 0, reserve_at = limit - limit / 4;
    while (lines.size > 0) {
        emlio_span line = emlio_lp_front(lines, 0);
        emlio_span_take(&lines, line.size, &line);
        uint64_t after = used + line.size;
        bool fits = after <= reserve_at || (after <= limit && !is_batch_event(line));
        if (fits && try_to_add(kept, line))
            used = after;
        else
            left_out++;
    }
    return left_out;
}

/* A forked child has no thread, a lock that may be held for ever, and its parent's connection. */
static bool is_ours(const emlio_sink *sink)
{
    return sink->forks == emlio_fork_count();
}

void emlio_sink_write(emlio_sink *sink, emlio_span lines)
{
    if (!is_ours(sink))
        return;
    uint64_t count = emlio_lp_count(lines);
    pthread_mutex_lock(&sink->lock);
    if (sink->deadline == INT64_MAX) {
        size_t before = sink->incoming.size;
        uint64_t left_out =
            emlio_sink_admit(&sink->incoming, lines, before + sink->held.size, MEMORY_LIMIT);
        sink->lines += count - left_out;
        sink->overflowed += left_out;
        if (before < WAKEUP_BYTES && sink->incoming.size >= WAKEUP_BYTES)
            pthread_cond_broadcast(&sink->changed);
    }
    pthread_mutex_unlock(&sink->lock);
}

static void describe(const emlio_sink *sink, bool stuck, emlio_sink_state *state)
{
    const emlio_sink_stats *stats = &sink->stats;
    state->written = stats->written;
    state->waiting = sink->lines + stats->spooled;
    state->dropped = sink->overflowed + stats->dropped;
    const char *const reasons[] = {
        stuck ? "writing has stalled" : NULL,
        stats->delay.status ? stats->delay.message : NULL,
        !stats->delay.status && stats->spooled ? "the spool is not yet empty" : NULL,
        stats->spool_error.status ? stats->spool_error.message : NULL,
        stats->loss.status ? stats->loss.message : NULL,
        sink->overflowed ? "more lines had to wait than memory may hold" : NULL,
    };
    char text[2 * sizeof state->problem] = "";
    for (size_t i = 0, used = 0; i < EMLIO_COUNT(reasons) && used < sizeof text; i++)
        if (reasons[i])
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%s", used ? "; " : "",
                                     reasons[i]);
    emlio_text_printable(state->problem, sizeof state->problem, text);
}

void emlio_sink_report(emlio_sink *sink, emlio_sink_state *state)
{
    *state = (emlio_sink_state){0};
    if (is_ours(sink)) {
        pthread_mutex_lock(&sink->lock);
        if (sink->finished)
            *state = sink->last;
        else
            describe(sink, emlio_now() - sink->heard_at > STALL, state);
        pthread_mutex_unlock(&sink->lock);
    }
    memcpy(state->name, sink->name, sizeof state->name);
}

int64_t emlio_sink_heartbeat(emlio_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    sink->heard_at = emlio_now();
    int64_t deadline = sink->deadline;
    pthread_mutex_unlock(&sink->lock);
    return deadline;
}

/* A burst's memory is given back. */
static void clear(emlio_bytes *bytes)
{
    bytes->size = 0;
    if (bytes->capacity > 4 * WAKEUP_BYTES)
        emlio_bytes_free(bytes);
}

void emlio_sink_collect(emlio_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    sink->heard_at = emlio_now();
    emlio_span fresh = emlio_bytes_span(&sink->incoming);
    if (sink->held.size == 0) {
        emlio_bytes spare = sink->held;
        sink->held = sink->incoming;
        sink->incoming = spare;
    } else if (!try_to_add(&sink->held, fresh)) {
        uint64_t lost = emlio_lp_count(fresh);
        sink->lines -= lost;
        sink->overflowed += lost;
    }
    clear(&sink->incoming);
    pthread_mutex_unlock(&sink->lock);
}

emlio_span emlio_sink_held(const emlio_sink *sink)
{
    return emlio_bytes_span(&sink->held);
}

void emlio_sink_consume(emlio_sink *sink, size_t size)
{
    emlio_bytes *held = &sink->held;
    uint64_t count = emlio_lp_count((emlio_span){held->data, size});
    if (size > 0)
        memmove(held->data, held->data + size, held->size - size);
    pthread_mutex_lock(&sink->lock);
    held->size -= size;
    if (held->size == 0)
        clear(held);
    sink->lines -= count;
    sink->stats = sink->writer->stats;
    sink->heard_at = emlio_now();
    pthread_mutex_unlock(&sink->lock);
}

static void release(emlio_sink *sink)
{
    if (atomic_fetch_sub(&sink->references, 1) > 1)
        return;
    if (sink->writer)
        sink->writer->close(sink->writer);
    emlio_bytes_free(&sink->incoming);
    emlio_bytes_free(&sink->held);
    pthread_cond_destroy(&sink->changed);
    pthread_mutex_destroy(&sink->lock);
    free(sink);
}

static void *run(void *argument)
{
    emlio_sink *sink = argument;
    pthread_mutex_lock(&sink->lock);
    for (int64_t began = emlio_now(); !sink->ended;) {
        while (sink->deadline == INT64_MAX && sink->incoming.size < WAKEUP_BYTES &&
               emlio_cond_wait_until(&sink->changed, &sink->lock, began + EMLIO_SINK_PERIOD))
            continue;
        bool last = sink->deadline != INT64_MAX;
        pthread_mutex_unlock(&sink->lock);
        began = emlio_now();
        sink->writer->deliver(sink->writer, last);
        pthread_mutex_lock(&sink->lock);
        sink->ended = last;
    }
    pthread_cond_broadcast(&sink->changed);
    pthread_mutex_unlock(&sink->lock);
    release(sink);
    return NULL;
}

emlio_status emlio_sink_open(const emlio_sink_settings *settings, emlio_sink **out,
                             emlio_error *err)
{
    emlio_sink *sink = malloc(sizeof *sink);
    if (!sink)
        return emlio_fail_memory(err);
    *sink = (emlio_sink){.references = 2,
                         .forks = emlio_fork_count(),
                         .heard_at = emlio_now(),
                         .deadline = INT64_MAX};
    pthread_mutex_init(&sink->lock, NULL);
    emlio_cond_init(&sink->changed);
    emlio_status rc = emlio_influx_is_url(settings->where)
                          ? emlio_influx_writer_open(settings, &sink->writer, err)
                          : emlio_file_writer_open(settings->where, &sink->writer, err);
    if (rc == EMLIO_OK) {
        sink->writer->sink = sink;
        emlio_text_printable(sink->name, sizeof sink->name, sink->writer->name);
        rc = emlio_thread_start(&sink->thread, "emlio-sink", run, sink, err);
    }
    if (rc != EMLIO_OK) {
        sink->references = 1;
        release(sink);
        return rc;
    }
    *out = sink;
    return EMLIO_OK;
}

void emlio_sink_finish(emlio_sink *sink)
{
    if (!is_ours(sink))
        return;
    pthread_mutex_lock(&sink->lock);
    sink->deadline = emlio_now() + LAST_TRIES;
    pthread_cond_broadcast(&sink->changed);
    while (!sink->ended &&
           emlio_cond_wait_until(&sink->changed, &sink->lock, sink->deadline + LAST_WRITE))
        continue;
    bool ended = sink->ended;
    describe(sink, !ended, &sink->last);
    sink->last.waiting -= sink->lines;
    sink->last.dropped += sink->lines;
    sink->finished = true;
    pthread_mutex_unlock(&sink->lock);
    if (ended)
        pthread_join(sink->thread, NULL);
    else
        pthread_detach(sink->thread);
}

void emlio_sink_free(emlio_sink *sink)
{
    if (sink && is_ours(sink))
        release(sink);
}
