#include "rpc/connection.h"

#include "base/clock.h"

#define LARGEST_MANIFEST (512 * EMLIO_MIB)
/* Little enough that it is still in the CPU's cache when its checksum is taken. */
#define RECEIVE_BYTES (256 * EMLIO_KIB)

emlio_status emlio_stream_open(emlio_stream *stream, int fd, const char *host, int epoll,
                               const emlio_stream_setup *setup, emlio_error *err)
{
    *stream = (emlio_stream){.setup = setup, .state = EMLIO_STREAM_GREETING};
    emlio_status rc =
        emlio_channel_open(&stream->channel, fd, epoll, stream, LARGEST_MANIFEST, err);
    return rc == EMLIO_OK
               ? emlio_credentials_secure(setup->credentials, &stream->channel, host, err)
               : rc;
}

void emlio_stream_close(emlio_stream *stream)
{
    emlio_channel_close(&stream->channel);
    emlio_buffer_release(stream->buffer);
    stream->buffer = NULL;
}

static emlio_status answer_hello(emlio_stream *stream, emlio_span body, emlio_error *err)
{
    emlio_hello hello;
    emlio_status rc = emlio_read_hello(body, &hello, err);
    if (rc != EMLIO_OK)
        return rc;
    stream->has_clock = hello.clock > 0 && hello.clock < INT64_MAX / 2;
    if (stream->has_clock)
        stream->clock_lead = (int64_t)hello.clock - emlio_read_clock(CLOCK_REALTIME);
    emlio_open open = stream->setup->open;
    rc = emlio_credentials_answer(stream->setup->credentials, &stream->channel, &hello, &open, err);
    if (rc != EMLIO_OK) {
        stream->refused = rc != EMLIO_ENOMEM;
        return rc;
    }
    emlio_write_open(&stream->channel.out, &open);
    stream->state = EMLIO_STREAM_OPENING;
    return EMLIO_OK;
}

/* The OPEN may have to wait for TLS, whose handshake is no part of the round trip. */
static emlio_status send_open(emlio_stream *stream, emlio_error *err)
{
    if (stream->state != EMLIO_STREAM_OPENING ||
        (stream->channel.out.size == 0 && !stream->channel.out.failed))
        return EMLIO_OK;
    stream->asked_at = emlio_now();
    return emlio_channel_flush(&stream->channel, err);
}

static emlio_status begin_reply(emlio_stream *stream, emlio_span body, emlio_error *err)
{
    emlio_status rc = emlio_read_data(body, &stream->reply, err);
    if (rc != EMLIO_OK)
        return rc;
    stream->buffer = emlio_buffer_pool_take(stream->setup->pool, stream->reply.bytes);
    if (!stream->buffer)
        return emlio_fail_memory(err);
    stream->state = EMLIO_STREAM_RECEIVING;
    stream->received = stream->consumed = stream->row = 0;
    return EMLIO_OK;
}

static emlio_status take_frame(emlio_stream *stream, const emlio_frame *frame,
                               emlio_stream_event *event, emlio_error *err)
{
    bool opening = stream->state == EMLIO_STREAM_OPENING;
    /* The daemon answers an OPEN at once, if only with progress, so this times the link. */
    if (opening && stream->rtt == 0)
        stream->rtt = emlio_now() - stream->asked_at + 1;
    stream->heard += EMLIO_FRAME_HEADER + frame->body.size;

    if (frame->type == EMLIO_FRAME_ERROR) {
        stream->refused = opening;
        return emlio_read_error(frame->body, err);
    }
    if (frame->type == EMLIO_FRAME_HELLO && stream->state == EMLIO_STREAM_GREETING)
        return answer_hello(stream, frame->body, err);
    if (frame->type == EMLIO_FRAME_PROGRESS && opening) {
        event->kind = EMLIO_STREAM_INDEXING;
        return emlio_read_progress(frame->body, &event->done, &event->total, err);
    }
    if (frame->type == EMLIO_FRAME_OPENED && opening) {
        event->kind = EMLIO_STREAM_OPENED;
        event->body = frame->body;
        stream->state = EMLIO_STREAM_READY;
        return EMLIO_OK;
    }
    if (frame->type == EMLIO_FRAME_DATA && stream->state == EMLIO_STREAM_READY) {
        event->kind = EMLIO_STREAM_REPLY;
        return begin_reply(stream, frame->body, err);
    }
    return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a frame of type %u out of turn",
                      frame->type);
}

static emlio_status next_item(emlio_stream *stream, emlio_stream_event *event, emlio_error *err)
{
    if (stream->row == stream->reply.count) {
        emlio_buffer_release(stream->buffer);
        stream->buffer = NULL;
        stream->state = EMLIO_STREAM_READY;
        event->kind = EMLIO_STREAM_LANDED;
        return EMLIO_OK;
    }
    uint8_t *data = emlio_buffer_data(stream->buffer);
    event->item =
        (emlio_sample){.data = data + stream->consumed, .buffer = stream->buffer, .fd = -1};
    emlio_data_row(&stream->reply, stream->row, &event->item);
    while (stream->received < stream->consumed + event->item.size) {
        size_t wanted = EMLIO_MIN(stream->reply.bytes - stream->received, RECEIVE_BYTES), got;
        if (!stream->channel.readable) {
            /* A long link delivers in small packets, and waking for each disturbs the decoders. */
            emlio_channel_wake_at(&stream->channel, stream->setup->fast ? 1 : (int)wanted);
            return EMLIO_OK;
        }
        emlio_status rc =
            emlio_channel_receive(&stream->channel, data + stream->received, wanted, &got, err);
        if (rc != EMLIO_OK)
            return rc;
        stream->received += got;
        stream->heard += got;
    }
    event->kind = EMLIO_STREAM_ITEM;
    event->row = stream->row++;
    stream->consumed += event->item.size;
    return EMLIO_OK;
}

/* Whether what has come in the place of a HELLO is none. */
static bool is_foreign(const emlio_channel *channel)
{
    return !emlio_frame_has_magic(&channel->reader) ||
           (emlio_channel_is_at(channel, EMLIO_TLS_FAILED) &&
            emlio_tls_session_follows_hello(channel->tunnel));
}

emlio_status emlio_stream_next(emlio_stream *stream, emlio_stream_event *event, emlio_error *err)
{
    event->kind = EMLIO_STREAM_IDLE;
    if (stream->state == EMLIO_STREAM_RECEIVING)
        return next_item(stream, event, err);
    emlio_frame frame;
    emlio_status rc = emlio_channel_next(&stream->channel, &frame, err);
    if (!stream->channel.readable)
        emlio_channel_wake_at(&stream->channel, 1);
    if (rc != EMLIO_OK)
        stream->foreign = stream->state == EMLIO_STREAM_GREETING && is_foreign(&stream->channel);
    else if (frame.type)
        rc = take_frame(stream, &frame, event, err);
    stream->refused |= rc == EMLIO_EAUTH && stream->state <= EMLIO_STREAM_OPENING;
    return rc == EMLIO_OK ? send_open(stream, err) : rc;
}
