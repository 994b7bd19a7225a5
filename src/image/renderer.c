/* Joins a decoder to the stages that a view needs: orient, grey, resize, output. */
#include <stdlib.h>

#include "base/hash.h"
#include "image/decoder.h"
#include "image/grey.h"
#include "image/high_bit_depth.h"
#include "image/jpeg.h"
#include "image/mask.h"
#include "image/orient.h"
#include "image/output.h"
#include "image/resize.h"
#include "image/spec.h"

struct emlio_renderer {
    const emlio_kernels *kernels;
    emlio_arena arena;
    emlio_validated_jpegs *sound_files; /* or NULL */
    /* The open image, if there is a decoder. */
    emlio_span file;
    const emlio_decoder *decoder;
    void *state;
    emlio_image_header header;
    emlio_orientation orientation;
    emlio_image_part part; /* the image, upright, and where the file lies in it */
    bool spliced;          /* and so its scan was checked when it was indexed */
};

emlio_renderer *emlio_renderer_new(void)
{
    emlio_renderer *renderer = calloc(1, sizeof *renderer);
    if (renderer)
        renderer->kernels = emlio_kernels_choose();
    return renderer;
}

void emlio_renderer_use_validated(emlio_renderer *renderer, emlio_validated_jpegs *set)
{
    renderer->sound_files = set;
}

static void close_image(emlio_renderer *renderer)
{
    if (renderer->decoder && renderer->decoder->close)
        renderer->decoder->close(renderer->state);
    renderer->decoder = NULL;
    emlio_arena_reset(&renderer->arena);
}

void emlio_renderer_free(emlio_renderer *renderer)
{
    if (!renderer)
        return;
    close_image(renderer);
    emlio_arena_free(&renderer->arena);
    free(renderer);
}

static emlio_status read_header(emlio_renderer *renderer, emlio_span encoded, bool exif,
                                emlio_error *err)
{
    const emlio_decoder *decoder;
    emlio_status rc = emlio_decoder_sniff(encoded, &decoder, err);
    if (rc != EMLIO_OK)
        return rc;
    renderer->state = emlio_arena_take(&renderer->arena, 1, decoder->state_size);
    if (!renderer->state)
        return emlio_fail_memory(err);
    memset(renderer->state, 0, decoder->state_size);
    renderer->decoder = decoder;

    emlio_image_header *header = &renderer->header;
    *header = (emlio_image_header){0};
    rc = decoder->open(renderer->state, encoded, exif, header, err);
    return rc == EMLIO_OK ? emlio_image_check_size("the image claims to be", header->height,
                                                   header->width, err)
                          : rc;
}

static int32_t upright_height(const emlio_renderer *renderer)
{
    return renderer->orientation.transpose ? renderer->header.width : renderer->header.height;
}

static int32_t upright_width(const emlio_renderer *renderer)
{
    return renderer->orientation.transpose ? renderer->header.height : renderer->header.width;
}

emlio_status emlio_renderer_open(emlio_renderer *renderer, emlio_span encoded, bool exif,
                                 int32_t *height, int32_t *width, emlio_error *err)
{
    close_image(renderer);
    emlio_status rc = read_header(renderer, encoded, exif, err);
    if (rc != EMLIO_OK) {
        close_image(renderer);
        return rc;
    }
    renderer->orientation = emlio_orientation_read(renderer->header.exif);
    *height = upright_height(renderer);
    *width = upright_width(renderer);
    renderer->part = (emlio_image_part){*height, *width, 0, 0};
    renderer->file = encoded;
    renderer->spliced = false;
    return EMLIO_OK;
}

emlio_status emlio_renderer_open_part(emlio_renderer *renderer, emlio_span encoded,
                                      emlio_image_part part, emlio_error *err)
{
    int32_t height, width;
    emlio_status rc = emlio_renderer_open(renderer, encoded, false, &height, &width, err);
    renderer->part = part;
    renderer->spliced = true;
    return rc;
}

bool emlio_renderer_is_deep(const emlio_renderer *renderer)
{
    return renderer->header.deep_white > 0;
}

emlio_status emlio_renderer_locate(const emlio_renderer *renderer, const emlio_image_spec *spec,
                                   const emlio_view *view, emlio_box *stored, emlio_error *err)
{
    const emlio_image_header *header = &renderer->header;
    if (!renderer->decoder || view->source_height != renderer->part.height ||
        view->source_width != renderer->part.width)
        return emlio_fail(err, EMLIO_ESTATE, "the view is not of an open image");
    emlio_box box = emlio_orientation_locate(renderer->orientation, emlio_image_region(spec, view),
                                             header->height, header->width);
    *stored = (emlio_box){box.top - renderer->part.top, box.left - renderer->part.left, box.height,
                          box.width};
    if (stored->top < 0 || stored->left < 0 || stored->top + box.height > header->height ||
        stored->left + box.width > header->width)
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "the source sent another part of the image than is needed: use crops=False");
    return EMLIO_OK;
}

emlio_status emlio_renderer_check_ordinary(emlio_renderer *renderer, bool *ordinary,
                                           emlio_error *err)
{
    *ordinary = false;
    if (renderer->decoder != &emlio_decoder_jpeg ||
        !emlio_orientation_is_upright(renderer->orientation))
        return EMLIO_OK;
    emlio_validated_jpegs *set = renderer->spliced ? NULL : renderer->sound_files;
    uint64_t digest = set ? emlio_hash_bytes(0, renderer->file.data, renderer->file.size) : 0;
    bool sound = renderer->spliced || (set && emlio_validated_jpegs_has(set, digest));
    emlio_status rc =
        emlio_jpeg_check_ordinary(renderer->state, sound, &renderer->arena, ordinary, err);
    if (*ordinary && set && !sound)
        emlio_validated_jpegs_add(set, digest);
    if (rc != EMLIO_OK || *ordinary)
        close_image(renderer);
    return rc;
}

/* Builds the chain from its end, and returns its first stage or NULL. */
static emlio_stage *make_stages(emlio_renderer *renderer, const emlio_image_spec *spec,
                                const emlio_view *view, emlio_box region, void *out)
{
    emlio_arena *arena = &renderer->arena;
    if (emlio_renderer_is_deep(renderer) && spec->encoding.dtype != EMLIO_UINT8) {
        renderer->decoder->want_depth(renderer->state);
        return emlio_deep_stage(arena, renderer->kernels, spec, view, &renderer->header,
                                renderer->orientation, out);
    }
    emlio_stage *stage = emlio_output_stage(arena, renderer->kernels, &spec->encoding, view, out);
    if (stage)
        stage = emlio_resize_stage(arena, renderer->kernels, view, spec->interpolation, stage);
    if (stage && spec->encoding.channels == 1)
        stage = emlio_grey_stage(arena, region.width, stage);
    if (stage && !emlio_orientation_is_upright(renderer->orientation))
        stage = emlio_orient_stage(arena, renderer->orientation, region, stage);
    return stage;
}

emlio_status emlio_renderer_render(emlio_renderer *renderer, const emlio_image_spec *spec,
                                   const emlio_view *view, void *out, emlio_error *err)
{
    emlio_box stored;
    emlio_status located = emlio_renderer_locate(renderer, spec, view, &stored, err);
    if (located != EMLIO_OK)
        return located;
    emlio_stage *first = make_stages(renderer, spec, view, emlio_image_region(spec, view), out);
    emlio_status rc =
        first ? renderer->decoder->decode(renderer->state, stored, &renderer->arena, first, err)
              : emlio_fail_memory(err);
    close_image(renderer);
    return rc;
}

/* Opens the mask as if it had the image's orientation. */
static emlio_status open_mask(emlio_renderer *renderer, const emlio_image_spec *spec,
                              const emlio_view *view, emlio_span image, emlio_span mask,
                              emlio_error *err)
{
    int32_t height, width;
    emlio_orientation orientation = {0};
    emlio_status rc = EMLIO_OK;
    if (spec->exif) {
        rc = emlio_renderer_open(renderer, image, true, &height, &width, err);
        orientation = renderer->orientation;
    }
    if (rc == EMLIO_OK)
        rc = emlio_renderer_open(renderer, mask, false, &height, &width, err);
    if (rc != EMLIO_OK)
        return rc;
    renderer->orientation = orientation;
    int32_t image_height = orientation.transpose ? view->source_width : view->source_height;
    int32_t image_width = orientation.transpose ? view->source_height : view->source_width;
    if (height != image_height || width != image_width)
        return emlio_fail(err, EMLIO_EDATA, "the mask is %dx%d, but its image is %dx%d%s", width,
                          height, image_width, image_height,
                          orientation.transpose ? " before its EXIF rotation" : "");
    return EMLIO_OK;
}

static emlio_status decode_mask(emlio_renderer *renderer, bool colours, emlio_box stored,
                                emlio_stage *next, emlio_error *err)
{
    const emlio_decoder *decoder = renderer->decoder;
    const emlio_image_header *header = &renderer->header;
    if (header->lossy)
        return emlio_fail(err, EMLIO_EDATA,
                          "the mask was saved with lossy compression, such as JPEG's, which turns "
                          "class numbers into others: threshold it and save it as PNG, or load it "
                          "from Bytes()");
    if (!colours && header->content == EMLIO_DEEP_COLOURS)
        return emlio_fail(err, EMLIO_EDATA,
                          "the mask holds colours of over 8 bits, not class numbers: save it as a "
                          "palette or grey image");
    bool greys = !colours && header->content == EMLIO_COLOURS;
    if (!colours && !greys)
        decoder->want_values(renderer->state);
    if (!greys && !header->alpha)
        return decoder->decode(renderer->state, stored, &renderer->arena, next, err);
    emlio_mask_checker checker = {next, stored, header->width, greys, .alpha = header->alpha};
    emlio_stage *first = emlio_mask_checker_start(&checker, &renderer->arena);
    if (!first)
        return emlio_fail_memory(err);
    emlio_box whole = {0, 0, header->height, header->width};
    emlio_status rc = decoder->decode(renderer->state, whole, &renderer->arena, first, err);
    return rc == EMLIO_OK ? emlio_mask_checker_verdict(&checker, err) : rc;
}

static emlio_status render_open_mask(emlio_renderer *renderer, const emlio_image_spec *spec,
                                     const emlio_view *view, bool colours, int64_t fill,
                                     int64_t *out, emlio_error *err)
{
    emlio_arena *arena = &renderer->arena;
    const emlio_image_header *header = &renderer->header;
    emlio_interval rows = emlio_filter_reach(&view->rows, EMLIO_NEAREST);
    emlio_interval columns = emlio_filter_reach(&view->columns, EMLIO_NEAREST);
    emlio_box region = {rows.start, columns.start, rows.length, columns.length};
    emlio_stage *stage = emlio_mask_output_stage(
        arena, spec, view, !colours && header->content == EMLIO_SIGNED_VALUES, fill, out);
    if (stage)
        stage = emlio_resize_stage(arena, renderer->kernels, view, EMLIO_NEAREST, stage);
    if (stage && !emlio_orientation_is_upright(renderer->orientation))
        stage = emlio_orient_stage(arena, renderer->orientation, region, stage);
    if (!stage)
        return emlio_fail_memory(err);
    emlio_box stored =
        emlio_orientation_locate(renderer->orientation, region, header->height, header->width);
    return decode_mask(renderer, colours, stored, stage, err);
}

emlio_status emlio_renderer_render_mask(emlio_renderer *renderer, const emlio_image_spec *spec,
                                        const emlio_view *view, emlio_span image, emlio_span mask,
                                        bool colours, int64_t fill, int64_t *out, emlio_error *err)
{
    emlio_status rc = open_mask(renderer, spec, view, image, mask, err);
    if (rc == EMLIO_OK)
        rc = render_open_mask(renderer, spec, view, colours, fill, out, err);
    close_image(renderer);
    return rc;
}
