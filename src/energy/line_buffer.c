#include "energy/line_buffer.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/util.h"
#include "energy/line_protocol.h"

#define MEMORY_LIMIT (16 * EMLIO_MIB)
#define MANY_BYTES EMLIO_MIB
/* A writer that is silent for this long is stuck in a system call. */
#define STALL (3 * EMLIO_SECOND)

struct emlio_line_buffer {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    emlio_bytes incoming;
    emlio_bytes held;           /* the writer reads it without the lock */
    uint64_t lines, overflowed; /* in those two, and kept out of them */
    emlio_sink_stats ledger;
    int64_t heard_at, deadline;
    bool ended, frozen;
    emlio_sink_state last;
};

emlio_line_buffer *emlio_line_buffer_new(void)
{
    emlio_line_buffer *backlog = calloc(1, sizeof *backlog);
    if (!backlog)
        return NULL;
    pthread_mutex_init(&backlog->lock, NULL);
    emlio_cond_init(&backlog->changed);
    backlog->heard_at = emlio_now();
    backlog->deadline = INT64_MAX;
    return backlog;
}

void emlio_line_buffer_free(emlio_line_buffer *backlog)
{
    if (!backlog)
        return;
    emlio_bytes_free(&backlog->incoming);
    emlio_bytes_free(&backlog->held);
    pthread_cond_destroy(&backlog->changed);
    pthread_mutex_destroy(&backlog->lock);
    free(backlog);
}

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

uint64_t emlio_line_buffer_admit(emlio_bytes *kept, emlio_span lines, uint64_t used, uint64_t limit)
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

void emlio_line_buffer_add(emlio_line_buffer *backlog, emlio_span lines)
{
    uint64_t count = emlio_lp_count(lines);
    pthread_mutex_lock(&backlog->lock);
    if (backlog->deadline == INT64_MAX) {
        size_t before = backlog->incoming.size;
        uint64_t left_out = emlio_line_buffer_admit(&backlog->incoming, lines,
                                                    before + backlog->held.size, MEMORY_LIMIT);
        backlog->lines += count - left_out;
        backlog->overflowed += left_out;
        if (before < MANY_BYTES && backlog->incoming.size >= MANY_BYTES)
            pthread_cond_broadcast(&backlog->changed);
    }
    pthread_mutex_unlock(&backlog->lock);
}

static void describe(const emlio_line_buffer *backlog, bool stuck, emlio_sink_state *state)
{
    const emlio_sink_stats *ledger = &backlog->ledger;
    state->written = ledger->written;
    state->waiting = backlog->lines + ledger->spooled;
    state->dropped = backlog->overflowed + ledger->dropped;
    const char *const reasons[] = {
        stuck ? "writing has stalled" : NULL,
        ledger->delay.status ? ledger->delay.message : NULL,
        !ledger->delay.status && ledger->spooled ? "the spool is not yet empty" : NULL,
        ledger->spoiled.status ? ledger->spoiled.message : NULL,
        ledger->loss.status ? ledger->loss.message : NULL,
        backlog->overflowed ? "more lines had to wait than memory may hold" : NULL,
    };
    char text[2 * sizeof state->problem] = "";
    for (size_t i = 0, used = 0; i < EMLIO_COUNT(reasons) && used < sizeof text; i++)
        if (reasons[i])
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%s", used ? "; " : "",
                                     reasons[i]);
    emlio_text_printable(state->problem, sizeof state->problem, text);
}

void emlio_line_buffer_report(emlio_line_buffer *backlog, emlio_sink_state *state)
{
    pthread_mutex_lock(&backlog->lock);
    if (backlog->frozen)
        *state = backlog->last;
    else
        describe(backlog, emlio_now() - backlog->heard_at > STALL, state);
    pthread_mutex_unlock(&backlog->lock);
}

bool emlio_line_buffer_close(emlio_line_buffer *backlog, int64_t deadline, int64_t last_moment)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->deadline = deadline;
    pthread_cond_broadcast(&backlog->changed);
    while (!backlog->ended && emlio_cond_wait_until(&backlog->changed, &backlog->lock, last_moment))
        continue;
    bool ended = backlog->ended;
    describe(backlog, !ended, &backlog->last);
    backlog->last.waiting -= backlog->lines;
    backlog->last.dropped += backlog->lines;
    backlog->frozen = true;
    pthread_mutex_unlock(&backlog->lock);
    return ended;
}

bool emlio_line_buffer_wait(emlio_line_buffer *backlog, int64_t time)
{
    pthread_mutex_lock(&backlog->lock);
    while (backlog->deadline == INT64_MAX && backlog->incoming.size < MANY_BYTES &&
           emlio_cond_wait_until(&backlog->changed, &backlog->lock, time))
        continue;
    bool open = backlog->deadline == INT64_MAX;
    pthread_mutex_unlock(&backlog->lock);
    return open;
}

int64_t emlio_line_buffer_pulse(emlio_line_buffer *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->heard_at = emlio_now();
    int64_t deadline = backlog->deadline;
    pthread_mutex_unlock(&backlog->lock);
    return deadline;
}

/* A burst's memory is given back. */
static void clear(emlio_bytes *bytes)
{
    bytes->size = 0;
    if (bytes->capacity > 4 * MANY_BYTES)
        emlio_bytes_free(bytes);
}

void emlio_line_buffer_collect(emlio_line_buffer *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->heard_at = emlio_now();
    emlio_span fresh = emlio_bytes_span(&backlog->incoming);
    if (backlog->held.size == 0) {
        emlio_bytes spare = backlog->held;
        backlog->held = backlog->incoming;
        backlog->incoming = spare;
    } else if (!try_to_add(&backlog->held, fresh)) {
        uint64_t lost = emlio_lp_count(fresh);
        backlog->lines -= lost;
        backlog->overflowed += lost;
    }
    clear(&backlog->incoming);
    pthread_mutex_unlock(&backlog->lock);
}

emlio_span emlio_line_buffer_held(const emlio_line_buffer *backlog)
{
    return emlio_bytes_span(&backlog->held);
}

void emlio_line_buffer_settle(emlio_line_buffer *backlog, size_t size,
                              const emlio_sink_stats *ledger)
{
    emlio_bytes *held = &backlog->held;
    uint64_t count = emlio_lp_count((emlio_span){held->data, size});
    if (size > 0)
        memmove(held->data, held->data + size, held->size - size);
    pthread_mutex_lock(&backlog->lock);
    held->size -= size;
    if (held->size == 0)
        clear(held);
    backlog->lines -= count;
    backlog->ledger = *ledger;
    backlog->heard_at = emlio_now();
    pthread_mutex_unlock(&backlog->lock);
}

void emlio_line_buffer_end(emlio_line_buffer *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->ended = true;
    pthread_cond_broadcast(&backlog->changed);
    pthread_mutex_unlock(&backlog->lock);
}
