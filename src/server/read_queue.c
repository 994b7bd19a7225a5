#include "server/read_queue.h"

#include "energy/monitor.h"
#include "source/zero_copy.h"

enum {
    MAX_REQUESTS = 32,
    PIECES_PER_WRITE = 64
};
#define MAX_BYTES (8 * EMLIO_MIB)

/* One READ on its way through a daemon: parsed, answered by the source, then written out. */
typedef struct queued_read {
    emlio_link link;
    const emlio_session_ctx *ctx;
    emlio_request request;
    emlio_selection selection;
    emlio_strvec fields;
    emlio_bytes crops;
    uint32_t id;
    int64_t asked_at;
    uint64_t bytes;   /* of its payloads: estimated, then exact */
    uint64_t charged; /* to the budget */

    atomic_bool answered;
    bool measured, failed;
    emlio_error *failure; /* the source's, if it failed and there was memory to say why */

    emlio_bytes header;  /* empty until it begins to go out */
    uint32_t next_piece; /* the header is piece 0, and sample i is piece i + 1 */
    size_t piece_sent;
} queued_read;

static queued_read *read_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, queued_read, link);
}

static void charge(queued_read *read, uint64_t payloads)
{
    emlio_budget_charge(read->ctx->server->budget, &read->charged,
                        payloads + read->request.count * sizeof(emlio_sample));
}

static void free_read(emlio_read_queue *self, queued_read *read)
{
    emlio_list_remove(&read->link);
    self->count--;
    self->bytes -= read->bytes;
    emlio_budget_charge(self->ctx->server->budget, &read->charged, 0);
    emlio_samples_release(read->request.items, read->request.count);
    emlio_zero_copy_close(&read->request);
    free(read->request.items);
    free(read->failure);
    emlio_strvec_free(&read->fields);
    emlio_bytes_free(&read->crops);
    emlio_bytes_free(&read->header);
    free(read);
}

static void answered(emlio_request *request, const emlio_error *failure)
{
    queued_read *read = EMLIO_CONTAINER(request, queued_read, request);
    read->failed = failure != NULL;
    read->failure = failure ? malloc(sizeof *failure) : NULL;
    if (read->failure)
        *read->failure = *failure;
    emlio_clients_time_read(read->ctx->client, read->ctx->dataset, emlio_now() - read->asked_at);
    read->ctx->post(read->ctx->owner, &read->answered);
}

bool emlio_read_queue_has_room(const emlio_read_queue *self)
{
    return self->count == 0 || (self->count < MAX_REQUESTS && self->bytes < MAX_BYTES &&
                                emlio_budget_allows_pipelining(self->ctx->server->budget));
}

static emlio_status parse(queued_read *read, emlio_span body, const emlio_manifest *manifest,
                          emlio_error *err)
{
    emlio_read_head head;
    emlio_request *request = &read->request;
    emlio_status rc = emlio_read_read(body, manifest, &head, &read->fields, &request->items, err);
    if (rc != EMLIO_OK)
        return rc;
    read->id = head.id;
    emlio_bytes_add(&read->crops, head.crops.data, head.crops.size);
    if (read->crops.failed)
        return emlio_fail_memory(err);
    read->selection = (emlio_selection){.names = emlio_strvec_view(&read->fields),
                                        .whole = head.whole,
                                        .windows = head.windows,
                                        .crops = emlio_bytes_span(&read->crops)};
    request->selection = &read->selection;
    request->count = head.count;
    request->enough_bytes = emlio_budget_reply_size(read->ctx->server->budget);
    request->forwarding =
        !head.verify && emlio_transport_state_of(read->ctx->channel.transport).sends_files;
    request->complete = answered;
    /* The reply ends with the sample that makes it enough. */
    uint64_t all = emlio_expected_bytes(manifest, &read->selection, request->items, head.count);
    read->bytes = EMLIO_MIN(all, EMLIO_MAX(request->enough_bytes, all / head.count));
    return EMLIO_OK;
}

emlio_status emlio_read_queue_take(emlio_read_queue *self, emlio_source *source, emlio_span body,
                                   emlio_error *err)
{
    const emlio_session_ctx *ctx = self->ctx;
    queued_read *read = calloc(1, sizeof *read);
    if (!read)
        return emlio_fail_memory(err);
    read->ctx = ctx;
    emlio_status rc = parse(read, body, source->manifest, err);
    emlio_list_append(&self->reads, &read->link);
    self->count++;
    self->bytes += read->bytes;
    if (rc != EMLIO_OK) {
        free_read(self, read);
        return rc;
    }
    charge(read, read->bytes);
    read->asked_at = emlio_now();
    atomic_store_explicit(&ctx->server->read_at, read->asked_at, memory_order_relaxed);
    emlio_clients_add(ctx->client, ctx->dataset, EMLIO_COUNT_REQUESTS, 1);
    emlio_source_submit(source, &read->request);
    return EMLIO_OK;
}

/* Replaces the estimate of its size by the truth. */
static void measure(emlio_read_queue *self, queued_read *read)
{
    uint64_t in_memory = 0, estimate = read->bytes;
    read->bytes = 0;
    for (uint32_t i = 0; i < read->request.answered; i++) {
        const emlio_sample *sample = &read->request.items[i];
        read->bytes += sample->size;
        in_memory += sample->data ? sample->size : 0;
    }
    read->measured = true;
    self->bytes += read->bytes - estimate;
    /* Records that were cut down still lie in a buffer of their full size. */
    charge(read, read->selection.whole ? in_memory : EMLIO_MAX(in_memory, estimate));
}

bool emlio_read_queue_poll(emlio_read_queue *self)
{
    EMLIO_LIST_EACH (link, &self->reads)
        if (!read_at(link)->measured && atomic_load(&read_at(link)->answered))
            measure(self, read_at(link));
    if (self->count == 0)
        return false;
    bool ready = read_at(self->reads.next)->measured;
    if (!ready && !self->idle_since && emlio_channel_writable(&self->ctx->channel))
        self->idle_since = emlio_now();
    return ready;
}

bool emlio_read_queue_is_sending(const emlio_read_queue *self)
{
    return self->count > 0 && read_at(self->reads.next)->header.size > 0;
}

const emlio_error *emlio_read_queue_failure(const emlio_read_queue *self)
{
    static const emlio_error no_memory = {EMLIO_ENOMEM, "the daemon is out of memory"};
    const queued_read *read = read_at(self->reads.next);
    return read->failed && !read->failure ? &no_memory : read->failure;
}

/* `iov_base` is NULL for a file range. */
static struct iovec piece(const queued_read *read, uint32_t number)
{
    if (number == 0)
        return (struct iovec){read->header.data, read->header.size};
    const emlio_sample *sample = &read->request.items[number - 1];
    return (struct iovec){sample->data, sample->size};
}

/* Sends a file range, all that is left in a pipe, or the pieces in memory that come next. */
static emlio_status send_next(const queued_read *read, emlio_transport *transport, size_t *sent)
{
    struct iovec pieces[PIECES_PER_WRITE], *last = pieces;
    *last = piece(read, read->next_piece);
    last->iov_len -= read->piece_sent;
    if (!last->iov_base) {
        const emlio_sample *sample = &read->request.items[read->next_piece - 1];
        if (sample->fd_offset == EMLIO_IN_PIPE)
            return emlio_transport_send_file(transport, sample->fd, UINT64_MAX, 0, sent, NULL);
        return emlio_transport_send_file(
            transport, sample->fd, sample->fd_offset + read->piece_sent, last->iov_len, sent, NULL);
    }
    last->iov_base = (uint8_t *)last->iov_base + read->piece_sent;
    uint32_t number = read->next_piece + 1;
    for (; number <= read->request.answered; number++) {
        struct iovec next = piece(read, number);
        if (next.iov_len == 0)
            continue;
        if (next.iov_base == (uint8_t *)last->iov_base + last->iov_len)
            last->iov_len += next.iov_len;
        else if (next.iov_base && last + 1 < pieces + PIECES_PER_WRITE)
            *++last = next;
        else
            break;
    }
    return emlio_transport_send(transport, pieces, (size_t)(last - pieces) + 1,
                                number <= read->request.answered, sent, NULL);
}

static void write_header(emlio_read_queue *self, queued_read *read)
{
    const emlio_session_ctx *ctx = self->ctx;
    int64_t waited = self->idle_since ? emlio_now() - self->idle_since : 0;
    self->idle_since = 0;
    emlio_clients_add(ctx->client, ctx->dataset, EMLIO_COUNT_STORAGE_WAIT, waited);
    emlio_data_head head = {.id = read->id,
                            .count = read->request.answered,
                            .storage_wait_us = (uint32_t)EMLIO_MIN(waited / 1000, INT32_MAX)};
    emlio_cpu_meter_charge(&ctx->server->cpu_meter, &head);
    emlio_write_data(&read->header, &head, read->request.items);
}

/* A daemon knows no epochs, and a batch only as the replies that make it up. */
static void count_sent(const queued_read *read)
{
    const emlio_session_ctx *ctx = read->ctx;
    int64_t damaged = 0;
    for (uint32_t i = 0; i < read->request.answered; i++)
        damaged += read->request.items[i].damaged;
    emlio_clients_add(ctx->client, ctx->dataset, EMLIO_COUNT_SAMPLES, read->request.answered);
    emlio_clients_add(ctx->client, ctx->dataset, EMLIO_COUNT_DAMAGED, damaged);
    emlio_log_event event = emlio_log_event_of("daemon", "batch_sent", ctx->peer);
    event.samples = read->request.answered;
    event.bytes = (int64_t)read->bytes;
    emlio_monitor_log(ctx->server->monitor, &event);
}

bool emlio_read_queue_send(emlio_read_queue *self)
{
    const emlio_channel *channel = &self->ctx->channel;
    queued_read *read = read_at(self->reads.next);
    if (read->header.size == 0)
        write_header(self, read);
    if (read->header.failed)
        return false;
    for (uint32_t last = read->request.answered; read->next_piece <= last;) {
        if (!emlio_channel_writable(channel))
            return true;
        size_t sent;
        if (send_next(read, channel->transport, &sent) != EMLIO_OK)
            return false;
        read->piece_sent += sent;
        while (read->next_piece <= last &&
               read->piece_sent >= piece(read, read->next_piece).iov_len)
            read->piece_sent -= piece(read, read->next_piece++).iov_len;
    }
    count_sent(read);
    free_read(self, read);
    return true;
}

void emlio_read_queue_cancel(emlio_read_queue *self)
{
    EMLIO_LIST_EACH (link, &self->reads)
        emlio_source_cancel(read_at(link)->request.source, &read_at(link)->request);
}

void emlio_read_queue_sweep(emlio_read_queue *self)
{
    EMLIO_LIST_EACH (link, &self->reads)
        if (atomic_load(&read_at(link)->answered))
            free_read(self, read_at(link));
}
