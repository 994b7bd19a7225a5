#include "base/codec.h"

#include <inttypes.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/text.h"
#include "base/util.h"

#define CHUNK_BYTES (256 * EMLIO_KIB)

/* The tools' own levels keep no more than this of their output in memory. */
#define ORDINARY_WINDOW (128 * EMLIO_MIB)

/* An output that grows past this is measured before it is held. */
#define LARGE_OUTPUT (32 * EMLIO_MIB)

static bool is_gzip(emlio_span head)
{
    return emlio_span_take_prefix(&head, "\x1f\x8b\x08");
}

/* Deflate, any window size, no preset dictionary, and the header's own check. */
static bool is_zlib(emlio_span head)
{
    return head.size >= 2 && (head.data[0] & 0x8f) == 8 && !(head.data[1] & 0x20) &&
           (head.data[0] << 8 | head.data[1]) % 31 == 0;
}

static void *open_isal(uint64_t max_window)
{
    (void)max_window;
    struct inflate_state *state = malloc(sizeof *state);
    if (state)
        isal_inflate_init(state);
    return state;
}

static void *copy_isal(const void *state)
{
    void *copy = malloc(sizeof(struct inflate_state));
    return copy ? memcpy(copy, state, sizeof(struct inflate_state)) : NULL;
}

/* The library needs the whole header in the first input. */
static emlio_codec_result step_isal(struct inflate_state *state, emlio_codec_io *io, int wrapper)
{
    state->crc_flag = (uint32_t)wrapper;
    state->next_in = (uint8_t *)io->input.data;
    state->avail_in = (uint32_t)io->input.size;
    state->next_out = io->output;
    state->avail_out = (uint32_t)io->room;
    int result = isal_inflate(state);
    io->used = (ptrdiff_t)(io->input.size - state->avail_in);
    io->made = io->room - state->avail_out;
    if (result != ISAL_DECOMP_OK)
        return result == ISAL_INCORRECT_CHECKSUM ? EMLIO_CODEC_BAD_CHECKSUM : EMLIO_CODEC_DAMAGED;
    if (state->block_state != ISAL_BLOCK_FINISH)
        return EMLIO_CODEC_MORE;
    /* It reads a word at a time, and may hold bytes that belong to what follows. */
    io->used -= EMLIO_MAX(state->read_in_length, 0) / 8;
    return EMLIO_CODEC_END;
}

static emlio_codec_result step_gzip(void *state, emlio_codec_io *io)
{
    return step_isal(state, io, ISAL_GZIP);
}

static emlio_codec_result step_zlib(void *state, emlio_codec_io *io)
{
    return step_isal(state, io, ISAL_ZLIB);
}

static emlio_codec_result step_deflate(void *state, emlio_codec_io *io)
{
    return step_isal(state, io, ISAL_DEFLATE);
}

const emlio_codec emlio_codec_gzip = {.description = "gzip data",
                                      .extensions = (const char *const[]){".gz", NULL},
                                      .detect = is_gzip,
                                      .open = open_isal,
                                      .step = step_gzip,
                                      .close = free};
const emlio_codec emlio_codec_zlib = {.description = "zlib data",
                                      .extensions = (const char *const[]){".zz", NULL},
                                      .detect = is_zlib,
                                      .open = open_isal,
                                      .step = step_zlib,
                                      .close = free};
const emlio_codec emlio_codec_deflate = {.description = "deflate data",
                                         .open = open_isal,
                                         .step = step_deflate,
                                         .copy = copy_isal,
                                         .close = free};

static const emlio_codec *const codecs[] = {&emlio_codec_gzip, &emlio_codec_zlib, &emlio_codec_zstd,
                                            &emlio_codec_xz, &emlio_codec_bzip2};

const emlio_codec *emlio_codec_detect(emlio_span head)
{
    for (size_t i = 0; i < EMLIO_COUNT(codecs); i++)
        if (codecs[i]->detect(head))
            return codecs[i];
    return NULL;
}

size_t emlio_codec_extension_length(const char *name)
{
    for (size_t i = 0; i < EMLIO_COUNT(codecs); i++)
        if (emlio_text_ends_any(name, codecs[i]->extensions))
            return strlen(strrchr(name, '.'));
    return 0;
}

typedef struct decompressor {
    const emlio_decompression *work;
    uint64_t offset, made;
    uint8_t chunk[CHUNK_BYTES];
} decompressor;

static emlio_status fail_at(const decompressor *d, const char *what, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "the compressed data %s at offset %" PRIu64, what,
                      d->offset);
}

static emlio_status deliver(decompressor *d, size_t size, emlio_error *err)
{
    emlio_status rc = d->work->store(d->work->context, (emlio_span){d->chunk, size}, err);
    d->made += size;
    if (rc == EMLIO_OK && d->made > emlio_limit(EMLIO_LIMIT_INFLATED) &&
        d->made / emlio_limit(EMLIO_LIMIT_INFLATION_RATIO) > d->offset)
        return emlio_fail_limit(err, EMLIO_LIMIT_INFLATION_RATIO,
                                "its first %" PRIu64 " bytes inflate to %" PRIu64 ", a ratio",
                                d->offset, d->made);
    return rc;
}

/* `input` is what lies at the decompressor's offset. */
static emlio_status decode_stream(decompressor *d, const emlio_codec *codec, void *state,
                                  emlio_span input, emlio_error *err)
{
    const emlio_decompression *work = d->work;
    for (;;) {
        emlio_codec_io io = {.input = {input.data, EMLIO_MIN(input.size, EMLIO_GIB)},
                             .output = d->chunk,
                             .room = sizeof d->chunk};
        emlio_codec_result result = codec->step(state, &io);
        d->offset += (uint64_t)io.used;
        if (result == EMLIO_CODEC_NO_MEMORY)
            return emlio_fail_memory(err);
        if (result == EMLIO_CODEC_LARGE_WINDOW)
            return emlio_fail_limit(err, EMLIO_LIMIT_INFLATED, "it was compressed with a window");
        if (result == EMLIO_CODEC_DAMAGED)
            return fail_at(d, "is damaged", err);
        if (result == EMLIO_CODEC_BAD_CHECKSUM)
            return fail_at(d, "fails its checksum", err);
        emlio_status rc = deliver(d, io.made, err);
        if (rc != EMLIO_OK || result == EMLIO_CODEC_END)
            return rc;
        if (io.used == 0 && io.made == 0)
            return fail_at(d, d->offset == work->input_size ? "is cut short" : "is damaged", err);
        emlio_span_take(&input, (uint64_t)io.used, &io.input);
        if (input.size == 0 && d->offset < work->input_size)
            rc = work->fetch(work->context, d->offset, &input, err);
        if (rc != EMLIO_OK)
            return rc;
    }
}

static emlio_status decode_next(decompressor *d, emlio_error *err)
{
    emlio_span input;
    emlio_status rc = d->work->fetch(d->work->context, d->offset, &input, err);
    if (rc != EMLIO_OK)
        return rc;
    const emlio_codec *codec = d->work->codec;
    if (d->offset > 0) {
        /* Tape blocking pads a file with zeros. */
        size_t zeros = 0;
        while (zeros < input.size && input.data[zeros] == 0)
            zeros++;
        d->offset += zeros;
        if (zeros > 0)
            return EMLIO_OK;
        codec = emlio_codec_detect(input);
    }
    if (!codec)
        return fail_at(d, d->offset ? "is followed by something else" : "has no header", err);
    uint64_t max_window = EMLIO_MAX(emlio_limit(EMLIO_LIMIT_INFLATED), ORDINARY_WINDOW);
    void *state = codec->open(d->work->head_only ? UINT64_MAX : max_window);
    if (!state)
        return emlio_fail_memory(err);
    rc = decode_stream(d, codec, state, input, err);
    codec->close(state);
    return rc;
}

emlio_status emlio_decompress(const emlio_decompression *work, emlio_error *err)
{
    decompressor *d = malloc(sizeof *d);
    if (!d)
        return emlio_fail_memory(err);
    d->work = work;
    d->offset = d->made = 0;
    emlio_status rc = decode_next(d, err);
    while (rc == EMLIO_OK && d->offset < work->input_size)
        rc = decode_next(d, err);
    free(d);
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
    *input = ((const in_memory *)context)->input;
    emlio_span_take(input, offset, &(emlio_span){0});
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

static emlio_status run_in_memory(const emlio_codec *codec, in_memory *self, emlio_error *err)
{
    const emlio_decompression work = {.codec = codec,
                                      .fetch = fetch_span,
                                      .store = store_bytes,
                                      .context = self,
                                      .input_size = self->input.size};
    return emlio_decompress(&work, err);
}

emlio_status emlio_decompress_span(const emlio_codec *codec, emlio_span input, uint64_t limit,
                                   emlio_bytes *output, emlio_error *err)
{
    in_memory self = {.input = input, .output = output, .limit = limit, .held = LARGE_OUTPUT};
    size_t before = output->size;
    emlio_status rc = run_in_memory(codec, &self, err);
    if (rc != EMLIO_OK || self.made <= self.held)
        return rc;
    output->size = before;
    self.held = self.made;
    self.made = 0;
    return run_in_memory(codec, &self, err);
}

emlio_status emlio_decompress_into(const emlio_codec *codec, emlio_span input, uint8_t *output,
                                   size_t size, emlio_error *err)
{
    /* The limit keeps it from ever having to grow. */
    emlio_bytes fixed = {.data = output, .capacity = size};
    in_memory self = {.input = input, .output = &fixed, .limit = size, .held = size};
    emlio_status rc = run_in_memory(codec, &self, err);
    if (self.made > size || (rc == EMLIO_OK && self.made < size))
        return emlio_fail(err, EMLIO_EDATA, "it does not inflate to the %zu bytes that it states",
                          size);
    return rc;
}
