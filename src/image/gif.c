/* GIF, through giflib. An animation gives its first frame, and transparency is dropped, as by
 * Pillow's convert("RGB"). */
#include <gif_lib.h>

#include "image/decoder.h"

typedef struct gif_reader {
    GifFileType *gif;
    emlio_span rest;
    int32_t height, width; /* of the canvas, which holds the frame */
    uint8_t background;    /* the index of the pixels around the frame */
    bool ran_out;
} gif_reader;

static int read_bytes(GifFileType *gif, GifByteType *out, int size)
{
    gif_reader *reader = gif->UserData;
    emlio_span taken;
    if (!emlio_span_take(&reader->rest, (uint64_t)size, &taken)) {
        reader->ran_out = true;
        return 0;
    }
    memcpy(out, taken.data, taken.size);
    return size;
}

static emlio_status refuse(const gif_reader *reader, int code, emlio_error *err)
{
    if (reader->ran_out)
        return emlio_fail(err, EMLIO_EDATA, "the GIF is cut short");
    /* Any bytes are a screen descriptor, so only its palette's allocation can have failed. */
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM || code == D_GIF_ERR_NO_SCRN_DSCR)
        return emlio_fail_memory(err);
    return emlio_fail(err, EMLIO_EDATA, "the GIF is damaged: its pixels cannot be decoded");
}

static bool read_extension(gif_reader *reader)
{
    int code;
    GifByteType *block; /* its first byte is the number of those that follow */
    GraphicsControlBlock control;
    if (!DGifGetExtension(reader->gif, &code, &block))
        return false;
    if (code == GRAPHICS_EXT_FUNC_CODE && block &&
        DGifExtensionToGCB(block[0], block + 1, &control) &&
        control.TransparentColor != NO_TRANSPARENT_COLOR)
        reader->background = (uint8_t)control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(reader->gif, &block))
            return false;
    return true;
}

/* Stray bytes between blocks are skipped. */
static emlio_status find_frame(gif_reader *reader, emlio_error *err)
{
    GifFileType *gif = reader->gif;
    for (GifRecordType type = UNDEFINED_RECORD_TYPE; type != IMAGE_DESC_RECORD_TYPE;) {
        DGifGetRecordType(gif, &type);
        if (reader->ran_out || (type == EXTENSION_RECORD_TYPE && !read_extension(reader)))
            return refuse(reader, gif->Error, err);
        if (type == TERMINATE_RECORD_TYPE)
            return emlio_fail(err, EMLIO_EDATA, "the GIF is damaged: it has no frame");
    }
    if (!DGifGetImageDesc(gif))
        return refuse(reader, gif->Error, err);
    if (gif->Image.Width == 0 || gif->Image.Height == 0)
        return emlio_fail(err, EMLIO_EDATA, "the GIF is damaged: it has no pixels");
    return EMLIO_OK;
}

static emlio_status open_gif(void *state, emlio_span encoded, bool exif, emlio_image_header *header,
                             emlio_error *err)
{
    (void)exif;
    gif_reader *reader = state;
    int code = 0;
    reader->rest = encoded;
    reader->gif = DGifOpen(reader, read_bytes, &code);
    emlio_status rc = reader->gif ? find_frame(reader, err) : refuse(reader, code, err);
    if (rc != EMLIO_OK)
        return rc;
    const GifImageDesc *frame = &reader->gif->Image;
    reader->height = EMLIO_MAX(reader->gif->SHeight, frame->Top + frame->Height);
    reader->width = EMLIO_MAX(reader->gif->SWidth, frame->Left + frame->Width);
    *header = (emlio_image_header){reader->height, reader->width, .content = EMLIO_VALUES};
    return EMLIO_OK;
}

static bool read_frame(const gif_reader *reader, uint8_t *canvas)
{
    static const struct pass {
        int first, step;
    } plain[] = {{0, 1}, {0}}, interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0}};
    const GifImageDesc *frame = &reader->gif->Image;
    for (const struct pass *pass = frame->Interlace ? interlaced : plain; pass->step; pass++) {
        for (int y = pass->first; y < frame->Height; y += pass->step) {
            uint8_t *row = canvas + (size_t)(frame->Top + y) * (size_t)reader->width;
            if (!DGifGetLine(reader->gif, row + frame->Left, frame->Width))
                return false;
        }
    }
    return true;
}

/* A file with no palette is grey. */
static emlio_pixel colour_of(const GifFileType *gif, uint8_t index)
{
    const ColorMapObject *palette = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    if (!palette)
        return (emlio_pixel){{index, index, index}};
    if (index >= palette->ColorCount)
        return (emlio_pixel){{0}};
    GifColorType colour = palette->Colors[index];
    return (emlio_pixel){{colour.Red, colour.Green, colour.Blue}};
}

static emlio_status decode_gif(void *state, const emlio_decode_request *request, emlio_error *err)
{
    gif_reader *reader = state;
    emlio_box region = request->region;
    size_t height = (size_t)reader->height, width = (size_t)reader->width;
    uint8_t *canvas = emlio_arena_take(request->arena, height, width);
    emlio_rows out;
    if (!canvas || !emlio_rows_new(request->arena, 1, region.width, &out))
        return emlio_fail_memory(err);
    if (!read_frame(reader, memset(canvas, reader->background, height * width)))
        return refuse(reader, reader->gif->Error, err);
    emlio_pixel pixels[UINT8_MAX + 1];
    for (uint32_t i = 0; i < EMLIO_COUNT(pixels); i++)
        pixels[i] = request->values ? emlio_pixel_of_value(i) : colour_of(reader->gif, (uint8_t)i);
    for (int32_t y = region.top; y < region.top + region.height; y++) {
        const uint8_t *row = canvas + (size_t)y * width + region.left;
        for (int32_t x = 0; x < region.width; x++)
            out.pixels[x] = pixels[row[x]];
        request->next->take(request->next, out);
    }
    return EMLIO_OK;
}

static void close_gif(void *state)
{
    gif_reader *reader = state;
    if (reader->gif)
        DGifCloseFile(reader->gif, NULL);
}

const emlio_decoder emlio_decoder_gif = {
    .state_size = sizeof(gif_reader), .open = open_gif, .decode = decode_gif, .close = close_gif};
