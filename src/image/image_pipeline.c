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

struct emlio_imager {
    const emlio_kernels *kernels;
    emlio_arena arena;
    emlio_sound_files *sound_files; /* or NULL */
    /* The open image, if there is a decoder. */
    emlio_span file;
    const emlio_decoder *decoder;
    void *state;
    emlio_image_header header;
    emlio_orientation orientation;
    emlio_image_part part; /* the image, upright, and where the file lies in it */
    bool spliced;          /* and so its scan was checked when it was indexed */
};

emlio_imager *emlio_imager_new(void)
{
    emlio_imager *imager = calloc(1, sizeof *imager);
    if (imager)
        imager->kernels = emlio_kernels_choose();
    return imager;
}

void emlio_imager_remember_in(emlio_imager *imager, emlio_sound_files *set)
{
    imager->sound_files = set;
}

static void close_image(emlio_imager *imager)
{
    if (imager->decoder && imager->decoder->close)
        imager->decoder->close(imager->state);
    imager->decoder = NULL;
    emlio_arena_reset(&imager->arena);
}

void emlio_imager_free(emlio_imager *imager)
{
    if (!imager)
        return;
    close_image(imager);
    emlio_arena_free(&imager->arena);
    free(imager);
}

static emlio_status read_header(emlio_imager *imager, emlio_span encoded, bool exif,
                                emlio_error *err)
{
    const emlio_decoder *decoder;
    emlio_status rc = emlio_decoder_sniff(encoded, &decoder, err);
    if (rc != EMLIO_OK)
        return rc;
    imager->state = emlio_arena_take(&imager->arena, 1, decoder->state_size);
    if (!imager->state)
        return emlio_fail_memory(err);
    memset(imager->state, 0, decoder->state_size);
    imager->decoder = decoder;

    emlio_image_header *header = &imager->header;
    *header = (emlio_image_header){0};
    rc = decoder->open(imager->state, encoded, exif, header, err);
    return rc == EMLIO_OK ? emlio_image_check_size("the image claims to be", header->height,
                                                   header->width, err)
                          : rc;
}

static int32_t upright_height(const emlio_imager *imager)
{
    return imager->orientation.transpose ? imager->header.width : imager->header.height;
}

static int32_t upright_width(const emlio_imager *imager)
{
    return imager->orientation.transpose ? imager->header.height : imager->header.width;
}

emlio_status emlio_imager_open(emlio_imager *imager, emlio_span encoded, bool exif, int32_t *height,
                               int32_t *width, emlio_error *err)
{
    close_image(imager);
    emlio_status rc = read_header(imager, encoded, exif, err);
    if (rc != EMLIO_OK) {
        close_image(imager);
        return rc;
    }
    imager->orientation = emlio_orientation_read(imager->header.exif);
    *height = upright_height(imager);
    *width = upright_width(imager);
    imager->part = (emlio_image_part){*height, *width, 0, 0};
    imager->file = encoded;
    imager->spliced = false;
    return EMLIO_OK;
}

emlio_status emlio_imager_open_part(emlio_imager *imager, emlio_span encoded, emlio_image_part part,
                                    emlio_error *err)
{
    int32_t height, width;
    emlio_status rc = emlio_imager_open(imager, encoded, false, &height, &width, err);
    imager->part = part;
    imager->spliced = true;
    return rc;
}

bool emlio_imager_is_deep(const emlio_imager *imager)
{
    return imager->header.deep_white > 0;
}

emlio_status emlio_imager_locate(const emlio_imager *imager, const emlio_image_spec *spec,
                                 const emlio_view *view, emlio_box *stored, emlio_error *err)
{
    const emlio_image_header *header = &imager->header;
    if (!imager->decoder || view->source_height != imager->part.height ||
        view->source_width != imager->part.width)
        return emlio_fail(err, EMLIO_ESTATE, "the view is not of an open image");
    emlio_box box = emlio_orientation_locate(imager->orientation, emlio_image_region(spec, view),
                                             header->height, header->width);
    *stored = (emlio_box){box.top - imager->part.top, box.left - imager->part.left, box.height,
                          box.width};
    if (stored->top < 0 || stored->left < 0 || stored->top + box.height > header->height ||
        stored->left + box.width > header->width)
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "the source sent another part of the image than is needed: use crops=False");
    return EMLIO_OK;
}

emlio_status emlio_imager_check_ordinary(emlio_imager *imager, bool *ordinary, emlio_error *err)
{
    *ordinary = false;
    if (imager->decoder != &emlio_decoder_jpeg ||
        !emlio_orientation_is_upright(imager->orientation))
        return EMLIO_OK;
    emlio_sound_files *set = imager->spliced ? NULL : imager->sound_files;
    uint64_t digest = set ? emlio_hash_bytes(0, imager->file.data, imager->file.size) : 0;
    bool sound = imager->spliced || (set && emlio_sound_files_has(set, digest));
    emlio_status rc =
        emlio_jpeg_check_ordinary(imager->state, sound, &imager->arena, ordinary, err);
    if (*ordinary && set && !sound)
        emlio_sound_files_add(set, digest);
    if (rc != EMLIO_OK || *ordinary)
        close_image(imager);
    return rc;
}

/* Builds the chain from its end, and returns its first stage or NULL. */
static emlio_stage *make_stages(emlio_imager *imager, const emlio_image_spec *spec,
                                const emlio_view *view, emlio_box region, void *out)
{
    emlio_arena *arena = &imager->arena;
    if (emlio_imager_is_deep(imager) && spec->encoding.dtype != EMLIO_UINT8) {
        imager->decoder->want_depth(imager->state);
        return emlio_deep_stage(arena, imager->kernels, spec, view, &imager->header,
                                imager->orientation, out);
    }
    emlio_stage *stage = emlio_output_stage(arena, imager->kernels, &spec->encoding, view, out);
    if (stage)
        stage = emlio_resize_stage(arena, imager->kernels, view, spec->interpolation, stage);
    if (stage && spec->encoding.channels == 1)
        stage = emlio_grey_stage(arena, region.width, stage);
    if (stage && !emlio_orientation_is_upright(imager->orientation))
        stage = emlio_orient_stage(arena, imager->orientation, region, stage);
    return stage;
}

emlio_status emlio_imager_render(emlio_imager *imager, const emlio_image_spec *spec,
                                 const emlio_view *view, void *out, emlio_error *err)
{
    emlio_box stored;
    emlio_status located = emlio_imager_locate(imager, spec, view, &stored, err);
    if (located != EMLIO_OK)
        return located;
    emlio_stage *first = make_stages(imager, spec, view, emlio_image_region(spec, view), out);
    emlio_status rc =
        first ? imager->decoder->decode(imager->state, stored, &imager->arena, first, err)
              : emlio_fail_memory(err);
    close_image(imager);
    return rc;
}

/* Opens the mask as if it had the image's orientation. */
static emlio_status open_mask(emlio_imager *imager, const emlio_image_spec *spec,
                              const emlio_view *view, emlio_span image, emlio_span mask,
                              emlio_error *err)
{
    int32_t height, width;
    emlio_orientation orientation = {0};
    emlio_status rc = EMLIO_OK;
    if (spec->exif) {
        rc = emlio_imager_open(imager, image, true, &height, &width, err);
        orientation = imager->orientation;
    }
    if (rc == EMLIO_OK)
        rc = emlio_imager_open(imager, mask, false, &height, &width, err);
    if (rc != EMLIO_OK)
        return rc;
    imager->orientation = orientation;
    int32_t image_height = orientation.transpose ? view->source_width : view->source_height;
    int32_t image_width = orientation.transpose ? view->source_height : view->source_width;
    if (height != image_height || width != image_width)
        return emlio_fail(err, EMLIO_EDATA, "the mask is %dx%d, but its image is %dx%d%s", width,
                          height, image_width, image_height,
                          orientation.transpose ? " before its EXIF rotation" : "");
    return EMLIO_OK;
}

static emlio_status decode_mask(emlio_imager *imager, bool colours, emlio_box stored,
                                emlio_stage *next, emlio_error *err)
{
    const emlio_decoder *decoder = imager->decoder;
    const emlio_image_header *header = &imager->header;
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
        decoder->want_values(imager->state);
    if (!greys && !header->alpha)
        return decoder->decode(imager->state, stored, &imager->arena, next, err);
    emlio_mask_checker checker = {next, stored, header->width, greys, .alpha = header->alpha};
    emlio_stage *first = emlio_mask_checker_start(&checker, &imager->arena);
    if (!first)
        return emlio_fail_memory(err);
    emlio_box whole = {0, 0, header->height, header->width};
    emlio_status rc = decoder->decode(imager->state, whole, &imager->arena, first, err);
    return rc == EMLIO_OK ? emlio_mask_checker_verdict(&checker, err) : rc;
}

static emlio_status render_open_mask(emlio_imager *imager, const emlio_image_spec *spec,
                                     const emlio_view *view, bool colours, int64_t fill,
                                     int64_t *out, emlio_error *err)
{
    emlio_arena *arena = &imager->arena;
    const emlio_image_header *header = &imager->header;
    emlio_interval rows = emlio_filter_reach(&view->rows, EMLIO_NEAREST);
    emlio_interval columns = emlio_filter_reach(&view->columns, EMLIO_NEAREST);
    emlio_box region = {rows.start, columns.start, rows.length, columns.length};
    emlio_stage *stage = emlio_mask_output_stage(
        arena, spec, view, !colours && header->content == EMLIO_SIGNED_VALUES, fill, out);
    if (stage)
        stage = emlio_resize_stage(arena, imager->kernels, view, EMLIO_NEAREST, stage);
    if (stage && !emlio_orientation_is_upright(imager->orientation))
        stage = emlio_orient_stage(arena, imager->orientation, region, stage);
    if (!stage)
        return emlio_fail_memory(err);
    emlio_box stored =
        emlio_orientation_locate(imager->orientation, region, header->height, header->width);
    return decode_mask(imager, colours, stored, stage, err);
}

emlio_status emlio_imager_render_mask(emlio_imager *imager, const emlio_image_spec *spec,
                                      const emlio_view *view, emlio_span image, emlio_span mask,
                                      bool colours, int64_t fill, int64_t *out, emlio_error *err)
{
    emlio_status rc = open_mask(imager, spec, view, image, mask, err);
    if (rc == EMLIO_OK)
        rc = render_open_mask(imager, spec, view, colours, fill, out, err);
    close_image(imager);
    return rc;
}
