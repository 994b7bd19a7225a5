/* The codecs that files come in besides gzip. */
#include <bzlib.h>
#include <lzma.h>
#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/codec.h"
#include "base/util.h"

/* Frames that are to be skipped may come first, as pzstd's do, or last. LZ4 has the same ones. */
static bool is_zstd(emlio_span head)
{
    emlio_span frame;
    while (head.size >= 8 &&
           (emlio_load32(head.data) & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        if (!emlio_span_take(&head, 8 + (uint64_t)emlio_load32(head.data + 4), &frame) ||
            head.size == 0)
            return true;
    return head.size >= 4 && emlio_load32(head.data) == ZSTD_MAGICNUMBER;
}

static void *open_zstd(uint64_t max_window)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    int bits = 63 - __builtin_clzll(max_window);
    int max_bits = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    if (context)
        ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, EMLIO_MIN(bits, max_bits));
    return context;
}

static emlio_codec_result step_zstd(void *context, emlio_codec_io *io)
{
    ZSTD_inBuffer input = {.src = io->input.data, .size = io->input.size};
    ZSTD_outBuffer output = {.dst = io->output, .size = io->room};
    size_t result = ZSTD_decompressStream(context, &output, &input);
    io->used = (ptrdiff_t)input.pos;
    io->made = output.pos;
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error:
        return result == 0 ? EMLIO_CODEC_END : EMLIO_CODEC_MORE;
    case ZSTD_error_checksum_wrong:
        return EMLIO_CODEC_BAD_CHECKSUM;
    case ZSTD_error_frameParameter_windowTooLarge:
        return EMLIO_CODEC_LARGE_WINDOW;
    case ZSTD_error_memory_allocation:
        return EMLIO_CODEC_NO_MEMORY;
    default:
        return EMLIO_CODEC_DAMAGED;
    }
}

static void close_zstd(void *context)
{
    ZSTD_freeDCtx(context);
}

const emlio_codec emlio_codec_zstd = {.description = "zstd data",
                                      .extensions = (const char *const[]){".zst", ".zstd", NULL},
                                      .detect = is_zstd,
                                      .open = open_zstd,
                                      .step = step_zstd,
                                      .close = close_zstd};

static bool is_xz(emlio_span head)
{
    return emlio_span_take_prefix(&head, "\xfd\x37zXZ");
}

static void *open_xz(uint64_t max_window)
{
    lzma_stream *stream = calloc(1, sizeof *stream);
    if (stream && lzma_stream_decoder(stream, max_window, 0) == LZMA_OK)
        return stream;
    free(stream);
    return NULL;
}

static emlio_codec_result step_xz(void *state, emlio_codec_io *io)
{
    lzma_stream *stream = state;
    stream->next_in = io->input.data;
    stream->avail_in = io->input.size;
    stream->next_out = io->output;
    stream->avail_out = io->room;
    lzma_ret result = lzma_code(stream, LZMA_RUN);
    io->used = (ptrdiff_t)(io->input.size - stream->avail_in);
    io->made = io->room - stream->avail_out;
    switch (result) {
    case LZMA_OK:
        return EMLIO_CODEC_MORE;
    case LZMA_STREAM_END:
        return EMLIO_CODEC_END;
    case LZMA_MEMLIMIT_ERROR:
        return EMLIO_CODEC_LARGE_WINDOW;
    case LZMA_MEM_ERROR:
        return EMLIO_CODEC_NO_MEMORY;
    default:
        return EMLIO_CODEC_DAMAGED;
    }
}

static void close_xz(void *stream)
{
    lzma_end(stream);
    free(stream);
}

const emlio_codec emlio_codec_xz = {.description = "xz data",
                                    .extensions = (const char *const[]){".xz", NULL},
                                    .detect = is_xz,
                                    .open = open_xz,
                                    .step = step_xz,
                                    .close = close_xz};

/* The block size, and then the mark of a block or of the end. */
static bool is_bzip2(emlio_span head)
{
    emlio_span level;
    return emlio_span_take_prefix(&head, "BZh") && emlio_span_take(&head, 1, &level) &&
           (emlio_span_take_prefix(&head, "1AY&SY") ||
            emlio_span_take_prefix(&head, "\x17rE8P\x90"));
}

static void *open_bzip2(uint64_t max_window)
{
    (void)max_window;
    bz_stream *stream = calloc(1, sizeof *stream);
    if (stream && BZ2_bzDecompressInit(stream, 0, 0) == BZ_OK)
        return stream;
    free(stream);
    return NULL;
}

static emlio_codec_result step_bzip2(void *state, emlio_codec_io *io)
{
    bz_stream *stream = state;
    stream->next_in = (char *)io->input.data;
    stream->avail_in = (unsigned)io->input.size;
    stream->next_out = (char *)io->output;
    stream->avail_out = (unsigned)io->room;
    int result = BZ2_bzDecompress(stream);
    io->used = (ptrdiff_t)(io->input.size - stream->avail_in);
    io->made = io->room - stream->avail_out;
    if (result == BZ_OK || result == BZ_STREAM_END)
        return result == BZ_OK ? EMLIO_CODEC_MORE : EMLIO_CODEC_END;
    return result == BZ_MEM_ERROR ? EMLIO_CODEC_NO_MEMORY : EMLIO_CODEC_DAMAGED;
}

static void close_bzip2(void *stream)
{
    BZ2_bzDecompressEnd(stream);
    free(stream);
}

const emlio_codec emlio_codec_bzip2 = {.description = "bzip2 data",
                                       .extensions = (const char *const[]){".bz2", NULL},
                                       .detect = is_bzip2,
                                       .open = open_bzip2,
                                       .step = step_bzip2,
                                       .close = close_bzip2};
