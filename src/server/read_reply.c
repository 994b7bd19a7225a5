#include "server/read_reply.h"

#include <stdlib.h>

#include "source/zero_copy.h"

enum {
    PIECES_A_WRITE = 64
};

emlio_status emlio_reply_parse(emlio_reply *reply, emlio_span body, const emlio_manifest *manifest,
                               uint64_t enough_bytes, emlio_error *err)
{
    emlio_read_head head;
    emlio_request *request = &reply->request;
    emlio_status rc = emlio_read_read(body, manifest, &head, &reply->fields, &request->items, err);
    if (rc != EMLIO_OK)
        return rc;
    reply->id = head.id;
    emlio_bytes_add(&reply->crops, head.crops.data, head.crops.size);
    if (reply->crops.failed)
        return emlio_fail_memory(err);
    reply->selection = (emlio_selection){emlio_strvec_view(&reply->fields), head.whole,
                                         head.windows, emlio_bytes_span(&reply->crops)};
    request->selection = &reply->selection;
    request->count = head.count;
    request->enough_bytes = enough_bytes;
    request->forwarding = !head.verify;
    for (uint32_t i = 0; i < head.count && reply->bytes < enough_bytes; i++) {
        emlio_shard shard = manifest->shards[request->items[i].shard];
        emlio_shard_cut(&shard, head.windows);
        reply->bytes += emlio_shard_mean_size(&shard);
    }
    return EMLIO_OK;
}

void emlio_reply_clear(emlio_reply *reply)
{
    emlio_samples_release(reply->request.items, reply->request.count);
    emlio_zero_copy_close(&reply->request);
    free(reply->request.items);
    free(reply->failure);
    emlio_strvec_free(&reply->fields);
    emlio_bytes_free(&reply->crops);
    emlio_bytes_free(&reply->header);
}

uint64_t emlio_reply_measure(emlio_reply *reply)
{
    uint64_t in_memory = 0, estimate = reply->bytes;
    reply->bytes = 0;
    for (uint32_t i = 0; i < reply->request.answered; i++) {
        const emlio_sample *item = &reply->request.items[i];
        reply->bytes += item->size;
        in_memory += item->data ? item->size : 0;
    }
    /* Records that were cut down still lie in a buffer of their full size. */
    return reply->selection.whole ? in_memory : EMLIO_MAX(in_memory, estimate);
}

emlio_status emlio_reply_begin(emlio_reply *reply, int64_t storage_wait, emlio_cpu_meter *cpu_meter,
                               emlio_error *err)
{
    emlio_data_head head = {.id = reply->id,
                            .count = reply->request.answered,
                            .storage_wait_us = (uint32_t)EMLIO_MIN(storage_wait / 1000, INT32_MAX)};
    emlio_cpu_meter_charge(cpu_meter, &head);
    emlio_write_data(&reply->header, &head, reply->request.items);
    return reply->header.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

/* `iov_base` is NULL for a file range. */
static struct iovec piece(const emlio_reply *reply, uint32_t number)
{
    if (number == 0)
        return (struct iovec){reply->header.data, reply->header.size};
    const emlio_sample *item = &reply->request.items[number - 1];
    return (struct iovec){item->data, item->size};
}

/* Sends the pieces in memory that come next, joining those that lie side by side. */
static emlio_status send_memory(const emlio_reply *reply, emlio_channel *channel, size_t *sent,
                                emlio_error *err)
{
    struct iovec pieces[PIECES_A_WRITE] = {piece(reply, reply->next_piece)}, *last = pieces;
    last->iov_base = (uint8_t *)last->iov_base + reply->piece_sent;
    last->iov_len -= reply->piece_sent;
    uint32_t number = reply->next_piece + 1;
    for (; number <= reply->request.answered; number++) {
        struct iovec next = piece(reply, number);
        if (next.iov_len == 0)
            continue;
        if (next.iov_base == (uint8_t *)last->iov_base + last->iov_len)
            last->iov_len += next.iov_len;
        else if (next.iov_base && last + 1 < pieces + PIECES_A_WRITE)
            *++last = next;
        else
            break;
    }
    return emlio_channel_send(channel, pieces, (size_t)(last - pieces) + 1,
                              number <= reply->request.answered, sent, err);
}

/* Sends a file range, or all that is left in a pipe. */
static emlio_status send_descriptor(const emlio_reply *reply, emlio_channel *channel, size_t *sent,
                                    emlio_error *err)
{
    const emlio_sample *item = &reply->request.items[reply->next_piece - 1];
    if (item->fd_offset == EMLIO_IN_PIPE)
        return emlio_channel_send_pipe(channel, item->fd, sent, err);
    return emlio_channel_send_file(channel, item->fd, item->fd_offset + reply->piece_sent,
                                   item->size - reply->piece_sent, sent, err);
}

emlio_status emlio_reply_send(emlio_reply *reply, emlio_channel *channel, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && channel->writable && !emlio_reply_sent(reply)) {
        size_t sent;
        bool in_memory = piece(reply, reply->next_piece).iov_base != NULL;
        rc = (in_memory ? send_memory : send_descriptor)(reply, channel, &sent, err);
        reply->piece_sent += sent;
        while (!emlio_reply_sent(reply) &&
               reply->piece_sent >= piece(reply, reply->next_piece).iov_len)
            reply->piece_sent -= piece(reply, reply->next_piece++).iov_len;
    }
    return rc;
}
