#include "rpc/channel.h"

#include "wire/control.h"

void emlio_channel_close(emlio_channel *self)
{
    emlio_transport_free(self->transport);
    emlio_bytes_free(&self->reader.body);
    emlio_bytes_free(&self->out);
    *self = (emlio_channel){0};
}

/* Anyone could have sent a frame that came outside TLS, so it only explains a failure. The
 * exception is the HELLO, when a token is the key. Forging that gains nothing, since what answers
 * it goes inside TLS. */
static emlio_status take_cleartext(emlio_channel *self, const emlio_frame *frame, emlio_error *err)
{
    bool by_token = emlio_tls_expects_hello(self->transport);
    if (by_token && frame->type == EMLIO_FRAME_HELLO) {
        emlio_tls_pass_hello(self->transport);
        return EMLIO_OK;
    }
    if (frame->type != EMLIO_FRAME_ERROR && by_token)
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a frame outside TLS");
    if (frame->type != EMLIO_FRAME_ERROR)
        return emlio_fail(err, EMLIO_EAUTH,
                          "it does not use TLS: start it with --tls-cert, or write emlio://");
    emlio_error said;
    if (emlio_read_error(frame->body, &said) == EMLIO_EDATA)
        said.status = EMLIO_ESOURCE;
    if (by_token)
        return emlio_fail_as(err, &said);
    return emlio_fail(err, EMLIO_ESOURCE, "it said, before TLS had begun: %s", said.message);
}

emlio_status emlio_channel_next(emlio_channel *self, emlio_frame *frame, emlio_error *err)
{
    for (frame->type = 0; frame->type == 0 && emlio_channel_readable(self);) {
        size_t size, got;
        uint8_t *space = emlio_frame_space(&self->reader, &size);
        emlio_status rc = emlio_transport_receive(self->transport, space, size, &got, err);
        if (rc == EMLIO_OK && got > 0)
            rc = emlio_frame_filled(&self->reader, got, frame, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    if (frame->type && emlio_tls_stage_of(self->transport) == EMLIO_TLS_CLEARTEXT)
        return take_cleartext(self, frame, err);
    return EMLIO_OK;
}

emlio_status emlio_channel_flush(emlio_channel *self, emlio_error *err)
{
    emlio_bytes *out = &self->out;
    if (out->failed)
        return emlio_fail_memory(err);
    if (out->size == 0)
        return EMLIO_OK;
    emlio_tls_stage tls = emlio_tls_stage_of(self->transport);
    while (self->out_sent < out->size) {
        if (!emlio_channel_writable(self) || (tls != EMLIO_TLS_NONE && tls != EMLIO_TLS_UP))
            return EMLIO_OK;
        struct iovec rest = {out->data + self->out_sent, out->size - self->out_sent};
        size_t sent;
        emlio_status rc = emlio_transport_send(self->transport, &rest, 1, false, &sent, err);
        if (rc != EMLIO_OK)
            return rc;
        self->out_sent += sent;
    }
    self->out_sent = out->size = 0;
    return EMLIO_OK;
}
