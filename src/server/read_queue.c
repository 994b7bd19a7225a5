#include "server/read_queue.h"

#include <stdlib.h>

#include "energy/monitor.h"
#include "server/read_reply.h"

enum {
    QUEUE_REQUESTS = 32,
    SHARES = 32 /* a reply takes at most one part in so many of the room below the ceiling */
};
#define QUEUE_BYTES (8 * EMLIO_MIB)
/* Past this, in all sessions together, each has only one request at a time. */
#define SERVICE_BYTES (48 * EMLIO_MIB)
/* A reply stops after the sample that brings it to its size. The client asks again for the rest. */
#define USUAL_REPLY (4 * EMLIO_MIB)
#define SMALLEST_REPLY (32 * EMLIO_KIB)

typedef struct job {
    emlio_reply reply;
    emlio_link link;
    const emlio_session_ctx *patron;
    int64_t asked_at;
    atomic_bool answered;
    bool measured;
    uint64_t held;
} job;

static job *first_job(const emlio_read_queue *queue)
{
    return EMLIO_CONTAINER(queue->jobs.next, job, link);
}

static void hold(job *j, uint64_t bytes)
{
    bytes += bytes ? j->reply.request.count * sizeof(emlio_sample) : 0;
    atomic_fetch_add(&j->patron->service->held_bytes, bytes - j->held);
    j->held = bytes;
}

static void free_job(emlio_read_queue *queue, job *j)
{
    emlio_list_remove(&j->link);
    queue->count--;
    queue->bytes -= j->reply.bytes;
    hold(j, 0);
    emlio_reply_clear(&j->reply);
    free(j);
}

static void answered(emlio_request *request, const emlio_error *failure)
{
    job *j = EMLIO_CONTAINER(request, job, reply.request);
    j->reply.failed = failure != NULL;
    if (failure && (j->reply.failure = malloc(sizeof *failure)))
        *j->reply.failure = *failure;
    emlio_clients_time_read(j->patron->client, j->patron->dataset, emlio_now() - j->asked_at);
    j->patron->host->post(j->patron->host->owner, &j->answered);
}

bool emlio_read_queue_has_room(const emlio_read_queue *queue)
{
    return queue->count == 0 || (queue->count < QUEUE_REQUESTS && queue->bytes < QUEUE_BYTES &&
                                 atomic_load(&queue->patron.service->held_bytes) < SERVICE_BYTES);
}

static uint64_t reply_size(const emlio_server_state *service)
{
    uint64_t held = atomic_load(&service->held_bytes);
    uint64_t share =
        (EMLIO_SERVER_STATE_CEILING - EMLIO_MIN(held, EMLIO_SERVER_STATE_CEILING)) / SHARES;
    return EMLIO_CLAMP(share, SMALLEST_REPLY, USUAL_REPLY);
}

emlio_status emlio_read_queue_take(emlio_read_queue *queue, emlio_source *source, emlio_span body,
                                   emlio_error *err)
{
    const emlio_session_ctx *patron = &queue->patron;
    job *j = calloc(1, sizeof *j);
    if (!j)
        return emlio_fail_memory(err);
    emlio_status rc =
        emlio_reply_parse(&j->reply, body, source->manifest, reply_size(patron->service), err);
    j->patron = patron;
    emlio_list_append(&queue->jobs, &j->link);
    queue->count++;
    queue->bytes += j->reply.bytes;
    if (rc != EMLIO_OK) {
        free_job(queue, j);
        return rc;
    }
    hold(j, j->reply.bytes + 1);
    j->asked_at = emlio_now();
    atomic_store_explicit(&patron->service->read_at, j->asked_at, memory_order_relaxed);
    emlio_clients_add(patron->client, patron->dataset, EMLIO_COUNT_REQUESTS, 1);
    j->reply.request.forwarding &= !patron->channel->tunnel;
    j->reply.request.complete = answered;
    emlio_source_submit(source, &j->reply.request);
    return EMLIO_OK;
}

bool emlio_read_queue_review(emlio_read_queue *queue)
{
    EMLIO_LIST_EACH (link, &queue->jobs) {
        job *j = EMLIO_CONTAINER(link, job, link);
        if (j->measured || !atomic_load(&j->answered))
            continue;
        j->measured = true;
        queue->bytes -= j->reply.bytes;
        hold(j, emlio_reply_measure(&j->reply) + 1);
        queue->bytes += j->reply.bytes;
    }
    if (queue->count == 0)
        return false;
    if (!first_job(queue)->measured && queue->patron.channel->writable && !queue->idle_since)
        queue->idle_since = emlio_now();
    return first_job(queue)->measured;
}

bool emlio_read_queue_is_sending(const emlio_read_queue *queue)
{
    return queue->count > 0 && first_job(queue)->reply.header.size > 0;
}

const emlio_error *emlio_read_queue_failure(const emlio_read_queue *queue)
{
    static const emlio_error no_memory = {EMLIO_ENOMEM, "the daemon is out of memory"};
    const emlio_reply *reply = &first_job(queue)->reply;
    return !reply->failed ? NULL : reply->failure ? reply->failure : &no_memory;
}

/* A daemon knows no epochs, and a batch only as the replies that make it up. */
static void record(const emlio_session_ctx *patron, const emlio_reply *reply)
{
    const emlio_request *request = &reply->request;
    int64_t damaged = 0;
    for (uint32_t i = 0; i < request->answered; i++)
        damaged += request->items[i].damaged;
    emlio_clients_add(patron->client, patron->dataset, EMLIO_COUNT_SAMPLES, request->answered);
    emlio_clients_add(patron->client, patron->dataset, EMLIO_COUNT_DAMAGED, damaged);
    emlio_log_event happening = emlio_log_event_of("daemon", "batch_sent", patron->peer);
    happening.samples = request->answered;
    happening.bytes = (int64_t)reply->bytes;
    emlio_monitor_log(patron->service->monitor, &happening);
}

bool emlio_read_queue_send(emlio_read_queue *queue)
{
    const emlio_session_ctx *patron = &queue->patron;
    job *j = first_job(queue);
    if (j->reply.header.size == 0) {
        int64_t waited = queue->idle_since ? emlio_now() - queue->idle_since : 0;
        queue->idle_since = 0;
        emlio_clients_add(patron->client, patron->dataset, EMLIO_COUNT_STORAGE_WAIT, waited);
        if (emlio_reply_begin(&j->reply, waited, &patron->service->cpu_meter, NULL) != EMLIO_OK)
            return false;
    }
    if (emlio_reply_send(&j->reply, patron->channel, NULL) != EMLIO_OK)
        return false;
    if (emlio_reply_sent(&j->reply)) {
        record(patron, &j->reply);
        free_job(queue, j);
    }
    return true;
}

void emlio_read_queue_cancel(emlio_read_queue *queue)
{
    EMLIO_LIST_EACH (link, &queue->jobs) {
        emlio_request *request = &EMLIO_CONTAINER(link, job, link)->reply.request;
        emlio_source_cancel(request->source, request);
    }
}

void emlio_read_queue_sweep(emlio_read_queue *queue)
{
    EMLIO_LIST_EACH (link, &queue->jobs)
        if (atomic_load(&EMLIO_CONTAINER(link, job, link)->answered))
            free_job(queue, EMLIO_CONTAINER(link, job, link));
}
