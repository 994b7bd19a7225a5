#include "image/passthrough.h"

#include <stdio.h>

#include "image/spec.h"

enum {
    LONGEST_HEADER = 32
};

static size_t write_header(const emlio_image_spec *spec, const emlio_view *view,
                           char header[LONGEST_HEADER])
{
    return (size_t)snprintf(header, LONGEST_HEADER, "%s\n%d %d\n255\n",
                            spec->encoding.channels == 1 ? "P5" : "P6",
                            emlio_view_width(spec, view), emlio_view_height(spec, view));
}

/* Where the edge before an output pixel lies, in source pixels from `corner`. */
static float edge(const emlio_axis *axis, int32_t output, int32_t corner)
{
    double offset = (double)(axis->first + output) * axis->length / axis->scaled;
    return (float)(axis->start - corner + offset);
}

static emlio_geometry stored_geometry(const emlio_image_spec *spec, const emlio_view *view,
                                      emlio_box stored)
{
    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    emlio_box box = emlio_image_region(spec, view);
    return (emlio_geometry){
        .corner = {(float)stored.top, (float)stored.left},
        .extent = {(float)box.height, (float)box.width},
        .start = {edge(rows, 0, box.top), edge(columns, 0, box.left)},
        .end = {edge(rows, rows->count, box.top), edge(columns, columns->count, box.left)},
        .size = {(float)rows->count, (float)columns->count},
        .flipped = view->flipped,
    };
}

static emlio_geometry whole_geometry(float height, float width)
{
    return (emlio_geometry){
        .extent = {height, width}, .end = {height, width}, .size = {height, width}};
}

emlio_status emlio_passthrough_plan(emlio_renderer *renderer, const emlio_image_spec *spec,
                                    const emlio_view *view, emlio_passthrough *handover,
                                    emlio_error *err)
{
    int32_t height = emlio_view_height(spec, view), width = emlio_view_width(spec, view);
    bool padded = view->rows.count < height || view->columns.count < width, ordinary = false;
    if (emlio_renderer_is_deep(renderer) && spec->encoding.dtype != EMLIO_UINT8)
        return emlio_fail(err, EMLIO_EDATA,
                          "the image has over 8 bits a sample, and DALI would get only 8: use "
                          "emlio.torch.Loader, which keeps them all, or dtype=\"uint8\"");
    emlio_box stored;
    emlio_status rc = emlio_renderer_locate(renderer, spec, view, &stored, err);
    if (rc == EMLIO_OK && !padded)
        rc = emlio_renderer_check_ordinary(renderer, &ordinary, err);
    if (rc != EMLIO_OK)
        return rc;
    if (ordinary) {
        *handover = (emlio_passthrough){.geometry = stored_geometry(spec, view, stored)};
        return EMLIO_OK;
    }
    char header[LONGEST_HEADER];
    size_t levels = (size_t)height * (size_t)width * (size_t)spec->encoding.channels;
    *handover = (emlio_passthrough){whole_geometry((float)height, (float)width),
                                    write_header(spec, view, header) + levels};
    return EMLIO_OK;
}

emlio_status emlio_passthrough_render(emlio_renderer *renderer, const emlio_image_spec *spec,
                                      const emlio_view *view, uint8_t *out, emlio_error *err)
{
    static const double mean[3] = {0}, std[3] = {1, 1, 1};
    emlio_image_spec levels = *spec;
    emlio_output_format_init(&levels.encoding, EMLIO_UINT8, spec->encoding.channels, false, mean,
                             std);
    emlio_view interleaved = *view;
    emlio_image_spec_lay_out(&levels, emlio_view_height(spec, view), emlio_view_width(spec, view),
                             interleaved.shape);

    char header[LONGEST_HEADER];
    size_t header_size = write_header(spec, view, header);
    memcpy(out, header, header_size);
    return emlio_renderer_render(renderer, &levels, &interleaved, out + header_size, err);
}
