#include "base/inflate.h"

#include <inttypes.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/util.h"

/* An output that grows past this is measured before it is held. */
#define LARGE_OUTPUT (32 * EMLIO_MIB)

typedef struct inflater {
    uint64_t made;
    struct inflate_state state;
    uint8_t output[256 * EMLIO_KIB];
} inflater;

bool emlio_is_gzip(emlio_span head)
{
    return head.size >= 3 && memcmp(head.data, "\x1f\x8b\x08", 3) == 0;
}

/* Deflate, any window size, no preset dictionary, and the header's own check. */
bool emlio_is_zlib(emlio_span head)
{
    return head.size >= 2 && (head.data[0] & 0x8f) == 8 && !(head.data[1] & 0x20) &&
           (head.data[0] << 8 | head.data[1]) % 31 == 0;
}

static emlio_status fail_at(uint64_t offset, const char *what, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "the compressed data %s at offset %" PRIu64, what, offset);
}

/* `input` is what lies at `*offset`. The whole header is in it, as the library needs. */
static emlio_status inflate_member(const emlio_inflation *work, inflater *self, emlio_span input,
                                   uint64_t *offset, emlio_error *err)
{
    struct inflate_state *state = &self->state;
    isal_inflate_init(state);
    state->crc_flag = emlio_is_gzip(input) ? ISAL_GZIP : ISAL_ZLIB;
    for (;;) {
        uint32_t offered = (uint32_t)EMLIO_MIN(input.size, EMLIO_GIB);
        state->next_in = (uint8_t *)input.data;
        state->avail_in = offered;
        state->next_out = self->output;
        state->avail_out = sizeof self->output;
        int result = isal_inflate(state);
        emlio_span used = {0}, made = {self->output, sizeof self->output - state->avail_out};
        emlio_span_take(&input, offered - state->avail_in, &used);
        *offset += used.size;
        if (result != ISAL_DECOMP_OK)
            return fail_at(*offset,
                           result == ISAL_INCORRECT_CHECKSUM ? "fails its checksum" : "is damaged",
                           err);
        emlio_status rc = made.size > 0 ? work->store(work->context, made, err) : EMLIO_OK;
        if (rc != EMLIO_OK)
            return rc;
        self->made += made.size;
        if (self->made > emlio_limit(EMLIO_LIMIT_INFLATED) &&
            self->made / emlio_limit(EMLIO_LIMIT_INFLATION_RATIO) > *offset)
            return emlio_fail_limit(err, EMLIO_LIMIT_INFLATION_RATIO,
                                    "its first %" PRIu64 " bytes inflate to %" PRIu64 ", a ratio",
                                    *offset, self->made);
        if (state->block_state == ISAL_BLOCK_FINISH) {
            /* It reads a word at a time, and may hold bytes that belong to what follows. */
            *offset -= (uint64_t)EMLIO_MAX(state->read_in_length, 0) / 8;
            return EMLIO_OK;
        }
        if (used.size == 0 && made.size == 0)
            return fail_at(*offset, *offset == work->input_size ? "is cut short" : "is damaged",
                           err);
        if (input.size == 0 && *offset < work->input_size &&
            (rc = work->fetch(work->context, *offset, &input, err)) != EMLIO_OK)
            return rc;
    }
}

static size_t leading_zeros(emlio_span input)
{
    size_t count = 0;
    while (count < input.size && input.data[count] == 0)
        count++;
    return count;
}

emlio_status emlio_inflate(const emlio_inflation *work, emlio_error *err)
{
    inflater *self = malloc(sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    self->made = 0;
    emlio_status rc = EMLIO_OK;
    for (uint64_t offset = 0; rc == EMLIO_OK && (offset < work->input_size || offset == 0);) {
        emlio_span input;
        if ((rc = work->fetch(work->context, offset, &input, err)) != EMLIO_OK)
            break;
        /* Tape blocking pads a file with zeros. */
        if (offset > 0 && input.data[0] == 0)
            offset += leading_zeros(input);
        else if (emlio_is_gzip(input) || emlio_is_zlib(input))
            rc = inflate_member(work, self, input, &offset, err);
        else
            rc = fail_at(offset, offset ? "is followed by something else" : "has no header", err);
    }
    free(self);
    return rc;
}

typedef struct in_memory {
    emlio_span input;
    emlio_bytes *output;
    uint64_t limit, made;
    uint64_t held; /* beyond this much, output is only counted */
} in_memory;

static emlio_status fetch_span(void *context, uint64_t offset, emlio_span *input, emlio_error *err)
{
    (void)err;
    emlio_span skipped;
    *input = ((const in_memory *)context)->input;
    emlio_span_take(input, offset, &skipped);
    return EMLIO_OK;
}

static emlio_status store_bytes(void *context, emlio_span output, emlio_error *err)
{
    in_memory *self = context;
    self->made += output.size;
    if (self->made > emlio_limit(EMLIO_LIMIT_INFLATED))
        return emlio_fail_limit(err, EMLIO_LIMIT_INFLATED, "it inflates to");
    if (self->made > self->limit)
        return emlio_fail(err, EMLIO_EDATA, "it inflates to over the limit of %" PRIu64 " bytes",
                          self->limit);
    if (self->made <= self->held)
        emlio_bytes_add(self->output, output.data, output.size);
    return self->output->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_inflate_span(emlio_span input, uint64_t limit, emlio_bytes *output,
                                emlio_error *err)
{
    in_memory self = {input, output, limit, .held = LARGE_OUTPUT};
    const emlio_inflation work = {fetch_span, store_bytes, &self, input.size};
    size_t before = output->size;
    emlio_status rc = emlio_inflate(&work, err);
    if (rc != EMLIO_OK || self.made <= self.held)
        return rc;
    output->size = before;
    self = (in_memory){input, output, limit, .held = self.made};
    return emlio_inflate(&work, err);
}
