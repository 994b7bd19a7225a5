#include "wire/calls.h"

enum {
    STAMP_SIZE = 8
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

void emlio_write_fetch(emlio_bytes *out, emlio_op op, emlio_block_range *const *ranges,
                       size_t count)
{
    size_t start = emlio_frame_begin(out);
    emlio_bytes_add_varint(out, op);
    for (size_t i = 0; i < count; i++) {
        uint8_t stamp[STAMP_SIZE];
        emlio_store64(stamp, ranges[i]->file->stat.stamp);
        emlio_bytes_add_sized(out, emlio_span_of(ranges[i]->file->name));
        emlio_bytes_add(out, stamp, STAMP_SIZE);
        emlio_bytes_add_varint(out, ranges[i]->offset);
        emlio_bytes_add_varint(out, ranges[i]->size);
    }
    emlio_frame_end(out, start, EMLIO_FRAME_CALL);
}

bool emlio_take_block_request(emlio_span *argument, emlio_block_request *request)
{
    emlio_span stamp;
    uint64_t size;
    if (!emlio_span_take_sized(argument, &request->name) || request->name.size > EMLIO_MAX_PATH ||
        memchr(request->name.data, '\0', request->name.size) ||
        !emlio_span_take(argument, STAMP_SIZE, &stamp) ||
        !emlio_span_take_varint(argument, &request->offset) ||
        !emlio_span_take_varint(argument, &size))
        return false;
    request->stamp = emlio_load64(stamp.data);
    request->size = (uint32_t)size;
    return size > 0 && size <= EMLIO_BLOCK_SIZE - request->offset % EMLIO_BLOCK_SIZE &&
           request->offset / EMLIO_BLOCK_SIZE <= UINT32_MAX;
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

emlio_status emlio_read_sources(emlio_span result, emlio_sources_answer *answer, emlio_error *err)
{
    bool valid = emlio_span_take_varint(&result, &answer->digest) &&
                 emlio_span_take_sized(&result, &answer->root_name) &&
                 answer->root_name.size <= EMLIO_MAX_PATH &&
                 emlio_span_take_sized(&result, &answer->sources) && answer->sources.size > 0;
    answer->links = result;
    emlio_span text;
    for (emlio_span rest = valid ? answer->sources : result; valid && rest.size > 0;)
        valid = emlio_span_take_sized(&rest, &text);
    while (valid && result.size > 0)
        valid = emlio_span_take_sized(&result, &text) &&
                emlio_span_take_varint(&result, &(uint64_t){0});
    return valid ? EMLIO_OK : emlio_fail(err, EMLIO_ESOURCE, "the daemon's answer is malformed");
}

emlio_status emlio_read_fetched(emlio_span result, emlio_block_range *const *ranges, size_t count,
                                emlio_error *err)
{
    emlio_span states, data;
    bool valid = emlio_span_take(&result, count, &states);
    for (size_t i = 0; i < count && valid; i++) {
        bool sent = states.data[i] == EMLIO_BLOCK_READ;
        valid = states.data[i] <= EMLIO_BLOCK_CHANGED &&
                emlio_span_take(&result, sent ? ranges[i]->size : 0, &data);
        if (!valid)
            break;
        if (sent)
            memcpy(ranges[i]->into, data.data, data.size);
        ranges[i]->state = (emlio_block_range_state)states.data[i];
    }
    return valid ? EMLIO_OK : emlio_fail(err, EMLIO_ESOURCE, "the daemon's answer is malformed");
}
