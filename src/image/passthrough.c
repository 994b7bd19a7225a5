#include "image/passthrough.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"

enum {
    MAX_HEADER = 32,
    MAX_PROBES = 8,
    MIN_FILES = 512,
    MAX_FILES = 1 << 23
};

/* A digest's low half chooses a slot, and its high half is kept there or in one of the next few. */
struct emlio_validated_jpegs {
    uint32_t starts;
    _Atomic uint32_t slots[]; /* 0 is free */
};

emlio_validated_jpegs *emlio_validated_jpegs_new(uint64_t files)
{
    size_t starts = 2 * (size_t)EMLIO_CLAMP(files, MIN_FILES, MAX_FILES);
    emlio_validated_jpegs *set =
        calloc(1, sizeof *set + (starts + MAX_PROBES) * sizeof *set->slots);
    if (set)
        set->starts = (uint32_t)starts;
    return set;
}

static _Atomic uint32_t *first_slot(emlio_validated_jpegs *set, uint64_t digest)
{
    return &set->slots[(uint32_t)digest % set->starts];
}

static uint32_t tag_of(uint64_t digest)
{
    return (uint32_t)(digest >> 32) | 1;
}

bool emlio_validated_jpegs_has(emlio_validated_jpegs *set, uint64_t digest)
{
    _Atomic uint32_t *slots = first_slot(set, digest);
    for (size_t i = 0; i < MAX_PROBES; i++)
        if (atomic_load(&slots[i]) == tag_of(digest))
            return true;
    return false;
}

void emlio_validated_jpegs_add(emlio_validated_jpegs *set, uint64_t digest)
{
    _Atomic uint32_t *slots = first_slot(set, digest);
    for (size_t i = 0; i < MAX_PROBES; i++)
        if (atomic_compare_exchange_strong(&slots[i], &(uint32_t){0}, tag_of(digest)))
            return;
}

/* Whether the open image is an upright JPEG that all decoders agree on, judging by its headers,
 * markers and codes. If it is, it is closed; if not, it can be rendered. */
static emlio_status check_ordinary(emlio_renderer *renderer, emlio_validated_jpegs *validated,
                                   bool *ordinary, emlio_error *err)
{
    if (renderer->decoder != &emlio_decoder_jpeg ||
        !emlio_orientation_is_upright(renderer->orientation))
        return EMLIO_OK;
    emlio_span file = renderer->file;
    uint64_t digest = renderer->spliced ? 0 : emlio_hash_bytes(0, file.data, file.size);
    bool known_valid = renderer->spliced || emlio_validated_jpegs_has(validated, digest);
    emlio_status rc = emlio_jpeg_check_ordinary(renderer->decoder_state, known_valid,
                                                &renderer->arena, ordinary, err);
    if (*ordinary && !known_valid)
        emlio_validated_jpegs_add(validated, digest);
    if (rc != EMLIO_OK || *ordinary)
        emlio_renderer_close(renderer);
    return rc;
}

static size_t write_header(int channels, const emlio_view *view, char header[MAX_HEADER])
{
    return (size_t)snprintf(header, MAX_HEADER, "%s\n%d %d\n255\n", channels == 1 ? "P5" : "P6",
                            view->width, view->height);
}

/* Where the edge before an output pixel lies, in source pixels from `corner`. */
static float edge(const emlio_axis *axis, int32_t output, int32_t corner)
{
    double offset = (double)(axis->first + output) * axis->length / axis->scaled;
    return (float)(axis->start - corner + offset);
}

static emlio_passthrough_geometry stored_geometry(const emlio_view *view, emlio_box stored)
{
    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    emlio_box box = emlio_view_region(view);
    return (emlio_passthrough_geometry){
        .corner = {(float)stored.top, (float)stored.left},
        .extent = {(float)box.height, (float)box.width},
        .start = {edge(rows, 0, box.top), edge(columns, 0, box.left)},
        .end = {edge(rows, rows->count, box.top), edge(columns, columns->count, box.left)},
        .size = {(float)rows->count, (float)columns->count},
        .flipped = view->flipped,
    };
}

emlio_status emlio_passthrough_plan(emlio_renderer *renderer, const emlio_output_format *format,
                                    const emlio_view *view, emlio_validated_jpegs *validated,
                                    emlio_passthrough *plan, emlio_error *err)
{
    if (renderer->header.deep_white > 0 && format->dtype != EMLIO_UINT8)
        return emlio_fail(err, EMLIO_EDATA,
                          "the image has over 8 bits a sample, and DALI would get only 8: use "
                          "emlio.torch.Loader, which keeps them all, or dtype=\"uint8\"");
    emlio_box stored;
    bool ordinary = false;
    emlio_status rc = emlio_renderer_locate(renderer, view, &stored, err);
    if (rc == EMLIO_OK && !emlio_view_is_padded(view))
        rc = check_ordinary(renderer, validated, &ordinary, err);
    if (rc != EMLIO_OK)
        return rc;
    if (ordinary) {
        *plan = (emlio_passthrough){.geometry = stored_geometry(view, stored)};
        return EMLIO_OK;
    }
    char header[MAX_HEADER];
    float height = (float)view->height, width = (float)view->width;
    size_t levels = (size_t)view->height * (size_t)view->width * (size_t)format->channels;
    *plan = (emlio_passthrough){
        .geometry = {.extent = {height, width}, .end = {height, width}, .size = {height, width}},
        .rendered_size = write_header(format->channels, view, header) + levels};
    return EMLIO_OK;
}

emlio_status emlio_passthrough_render(emlio_renderer *renderer, const emlio_output_format *format,
                                      const emlio_view *view, uint8_t *out, emlio_error *err)
{
    static const double mean[3] = {0}, std[3] = {1, 1, 1};
    emlio_output_format levels;
    emlio_output_format_init(&levels, EMLIO_UINT8, format->channels, false, mean, std);
    char header[MAX_HEADER];
    out = mempcpy(out, header, write_header(format->channels, view, header));
    return emlio_renderer_render(renderer, &levels, view, out, err);
}
