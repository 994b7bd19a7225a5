#include "wire/calls.h"

enum {
    STAMP = 8
};

void emlio_write_call(emlio_bytes *out, emlio_op op, emlio_span argument)
{
    size_t start = emlio_frame_begin(out);
    emlio_bytes_add_varint(out, op);
    emlio_bytes_add(out, argument.data, argument.size);
    emlio_frame_end(out, start, EMLIO_FRAME_CALL);
}

unsigned emlio_take_op(emlio_span *body)
{
    uint64_t op;
    return emlio_span_take_varint(body, &op) && op <= UINT8_MAX ? (unsigned)op : 0;
}

void emlio_write_fetch(emlio_bytes *out, emlio_op op, emlio_block_range *const *slices,
                       size_t count)
{
    size_t start = emlio_frame_begin(out);
    emlio_bytes_add_varint(out, op);
    for (size_t i = 0; i < count; i++) {
        uint8_t stamp[STAMP];
        emlio_store64(stamp, slices[i]->file->stat.stamp);
        emlio_bytes_add_sized(out, emlio_span_of(slices[i]->file->name));
        emlio_bytes_add(out, stamp, STAMP);
        emlio_bytes_add_varint(out, slices[i]->offset);
        emlio_bytes_add_varint(out, slices[i]->size);
    }
    emlio_frame_end(out, start, EMLIO_FRAME_CALL);
}

bool emlio_take_block_request(emlio_span *argument, emlio_block_request *wish)
{
    emlio_span stamp;
    uint64_t size;
    if (!emlio_span_take_sized(argument, &wish->name) || wish->name.size > EMLIO_MAX_PATH ||
        memchr(wish->name.data, '\0', wish->name.size) ||
        !emlio_span_take(argument, STAMP, &stamp) ||
        !emlio_span_take_varint(argument, &wish->offset) ||
        !emlio_span_take_varint(argument, &size))
        return false;
    wish->stamp = emlio_load64(stamp.data);
    wish->size = (uint32_t)size;
    return size > 0 && size <= EMLIO_BLOCK_SIZE - wish->offset % EMLIO_BLOCK_SIZE &&
           wish->offset / EMLIO_BLOCK_SIZE <= UINT32_MAX;
}

void emlio_answer_begin(emlio_bytes *out)
{
    emlio_frame_begin(out);
    emlio_bytes_add_varint(out, EMLIO_OK);
}

void emlio_answer_end(emlio_bytes *out, const emlio_error *failure)
{
    static const emlio_error no_memory = {EMLIO_ENOMEM, "the daemon is out of memory"};
    static const emlio_error too_long = {EMLIO_ESOURCE, "the answer is over the limit of 2 GiB"};
    if (!failure && (out->failed || out->size > EMLIO_MAX_ANSWER))
        failure = out->failed ? &no_memory : &too_long;
    if (failure) {
        emlio_bytes_free(out);
        emlio_frame_begin(out);
        emlio_bytes_add_varint(out, failure->status);
        emlio_bytes_add(out, failure->message, strlen(failure->message));
    }
    emlio_frame_end(out, 0, EMLIO_FRAME_ANSWER);
}

emlio_status emlio_read_answer(emlio_span *body, emlio_error *err)
{
    uint64_t sent;
    if (!emlio_span_take_varint(body, &sent))
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon's answer is empty");
    if (sent == EMLIO_OK)
        return EMLIO_OK;
    emlio_status status =
        sent == EMLIO_EDATA || sent == EMLIO_EAUTH || sent == EMLIO_ESTATE ? sent : EMLIO_ESOURCE;
    return emlio_fail(err, status, "%.*s", (int)EMLIO_MIN(body->size, sizeof err->message),
                      (const char *)body->data);
}

emlio_status emlio_read_fetched(emlio_span result, emlio_block_range *const *slices, size_t count,
                                emlio_error *err)
{
    emlio_span states, data;
    bool whole = emlio_span_take(&result, count, &states);
    for (size_t i = 0; i < count && whole; i++) {
        bool sent = states.data[i] == EMLIO_BLOCK_READ;
        whole = states.data[i] <= EMLIO_BLOCK_CHANGED &&
                emlio_span_take(&result, sent ? slices[i]->size : 0, &data);
        if (!whole)
            break;
        if (sent)
            memcpy(slices[i]->into, data.data, data.size);
        slices[i]->state = (emlio_block_range_state)states.data[i];
    }
    return whole ? EMLIO_OK : emlio_fail(err, EMLIO_ESOURCE, "the daemon's answer is malformed");
}
