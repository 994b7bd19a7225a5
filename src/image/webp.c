/* WebP, through libwebp. The image is decoded whole, because the library's cropping changes the
 * pixels at the crop's edges. An animation gives its first frame, as in Pillow. */
#include <errno.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "image/decoder.h"

enum {
    LOSSY_FORMAT = 1 /* in WebPBitstreamFeatures */
};

typedef struct webp_reader {
    WebPDemuxer *demuxer;
    WebPIterator frame;
    int32_t height, width; /* of the canvas, which holds the frame */
} webp_reader;

static emlio_span find_exif(const WebPDemuxer *demuxer)
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(demuxer, "EXIF", 1, &found))
        return (emlio_span){0};
    emlio_span exif = {found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return exif;
}

static emlio_status open_webp(void *state, emlio_span encoded, bool exif,
                              emlio_image_header *header, emlio_error *err)
{
    webp_reader *reader = state;
    if (emlio_load32(encoded.data + 4) > encoded.size - 8)
        return emlio_fail(err, EMLIO_EDATA, "the WebP is cut short");
    errno = 0;
    reader->demuxer = WebPDemux(&(WebPData){encoded.data, encoded.size});
    /* The library gives no cause. Damage that WebPGetInfo sees is damage, whatever errno holds. */
    if (!reader->demuxer && errno == ENOMEM && WebPGetInfo(encoded.data, encoded.size, NULL, NULL))
        return emlio_fail_memory(err);
    if (!reader->demuxer || !WebPDemuxGetFrame(reader->demuxer, 1, &reader->frame))
        return emlio_fail(err, EMLIO_EDATA, "the WebP is damaged: its chunks make no image");
    header->height = reader->height =
        (int32_t)WebPDemuxGetI(reader->demuxer, WEBP_FF_CANVAS_HEIGHT);
    header->width = reader->width = (int32_t)WebPDemuxGetI(reader->demuxer, WEBP_FF_CANVAS_WIDTH);
    header->exif = exif ? find_exif(reader->demuxer) : (emlio_span){0};
    WebPBitstreamFeatures features = {0};
    WebPGetFeatures(reader->frame.fragment.bytes, reader->frame.fragment.size, &features);
    header->lossy = features.format == LOSSY_FORMAT;
    header->alpha = reader->frame.has_alpha;
    return EMLIO_OK;
}

static VP8StatusCode draw_frame(const WebPIterator *frame, emlio_rows canvas)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return VP8_STATUS_INVALID_PARAM;
    size_t stride = canvas.stride * sizeof(emlio_pixel);
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){
        .rgba = (uint8_t *)(emlio_rows_at(canvas, frame->y_offset) + frame->x_offset),
        .stride = (int)stride,
        .size = (size_t)(frame->height - 1) * stride + (size_t)frame->width * sizeof(emlio_pixel),
    };
    return WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
}

static emlio_status decode_webp(void *state, const emlio_decode_request *request, emlio_error *err)
{
    const webp_reader *reader = state;
    emlio_box region = request->region;
    emlio_rows canvas;
    if (!emlio_rows_new(request->arena, reader->height, reader->width, &canvas))
        return emlio_fail_memory(err);
    if (reader->frame.height < reader->height || reader->frame.width < reader->width)
        memset(canvas.pixels, 0, (size_t)canvas.count * canvas.stride * sizeof(emlio_pixel));
    errno = 0;
    VP8StatusCode status = draw_frame(&reader->frame, canvas);
    /* Some of the library's allocations fail with the status of damage. */
    if (status == VP8_STATUS_OUT_OF_MEMORY || (status != VP8_STATUS_OK && errno == ENOMEM))
        return emlio_fail_memory(err);
    if (status != VP8_STATUS_OK)
        return emlio_fail(err, EMLIO_EDATA, "the WebP is damaged: its pixels cannot be decoded");
    request->next->take(request->next,
                        emlio_rows_part(canvas, region.top, region.left, region.height));
    return EMLIO_OK;
}

static void close_webp(void *state)
{
    webp_reader *reader = state;
    WebPDemuxReleaseIterator(&reader->frame);
    WebPDemuxDelete(reader->demuxer);
}

const emlio_decoder emlio_decoder_webp = {.state_size = sizeof(webp_reader),
                                          .open = open_webp,
                                          .decode = decode_webp,
                                          .close = close_webp};
