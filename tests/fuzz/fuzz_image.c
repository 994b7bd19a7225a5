/* Sniffing, EXIF, our BMP and Netpbm decoders, and our use of the libraries for the rest. */
#include <isa-l/crc.h>

#include "fuzz/fuzz.h"
#include "image/passthrough.h"
#include "image/spec.h"

enum {
    SIDE = 5
};

static void mend_png(uint8_t *file, size_t size)
{
    if (size < 8 || memcmp(file, "\x89PNG", 4) != 0)
        return;
    for (size_t at = 8, length; at + 12 <= size; at += 12 + length) {
        length = __builtin_bswap32(emlio_load32(file + at));
        if (length <= size - at - 12)
            emlio_store32(file + at + 8 + length,
                          __builtin_bswap32(crc32_gzip_refl(0, file + at + 4, 4 + length)));
    }
}

static emlio_image_spec *new_spec(const char *const *options)
{
    emlio_image_spec *spec = malloc(sizeof *spec);
    REQUIRE(spec && emlio_image_spec_parse(options, spec, NULL) == EMLIO_OK);
    return spec;
}

static bool open_view(emlio_renderer *renderer, emlio_span file, const emlio_image_spec *spec,
                      emlio_view *view)
{
    emlio_error err = {0};
    return fuzz_ok(emlio_renderer_open(renderer, file, spec->exif, &err), &err) &&
           fuzz_ok(emlio_view_draw(&spec->geometry, file.size, renderer->part.height,
                                   renderer->part.width, view, &err),
                   &err);
}

/* The output is filled first, since every byte of it must be written. */
static bool render(emlio_renderer *renderer, emlio_span file, const emlio_image_spec *spec,
                   int filler, emlio_view *view, uint8_t *out)
{
    emlio_error err = {0};
    memset(out, filler, 3 * (size_t)SIDE * SIDE);
    return open_view(renderer, file, spec, view) &&
           fuzz_ok(emlio_renderer_render(renderer, &spec->format, view, out, &err), &err);
}

static void pass_through(emlio_renderer *renderer, emlio_span file, const emlio_image_spec *spec)
{
    emlio_error err = {0};
    emlio_view view;
    emlio_passthrough plan;
    REQUIRE(open_view(renderer, file, spec, &view));
    emlio_validated_jpegs *validated = emlio_validated_jpegs_new(1);
    REQUIRE(validated);
    emlio_status rc =
        emlio_passthrough_plan(renderer, &spec->format, &view, validated, &plan, &err);
    free(validated);
    if (!fuzz_ok(rc, &err) || !plan.rendered_size)
        return;
    uint8_t *out = malloc(plan.rendered_size);
    REQUIRE(out && emlio_passthrough_render(renderer, &spec->format, &view, out, NULL) == EMLIO_OK);
    free(out);
}

/* Floats take another way for an image of over 8 bits. */
static void render_floats(emlio_renderer *renderer, emlio_span file, const emlio_image_spec *spec)
{
    emlio_view view;
    float out[3 * SIDE * SIDE];
    memset(out, UINT8_MAX, sizeof out);
    if (!open_view(renderer, file, spec, &view) || !renderer->header.deep_white ||
        emlio_renderer_render(renderer, &spec->format, &view, out, NULL) != EMLIO_OK)
        return;
    for (size_t i = 0; i < EMLIO_COUNT(out); i++)
        REQUIRE(out[i] >= 0 && out[i] <= 1);
}

static bool decode(emlio_span bytes)
{
    static emlio_renderer *renderer;
    static emlio_image_spec *specs[2], *floats;
    if (!renderer) {
        REQUIRE((renderer = calloc(1, sizeof *renderer)));
        specs[0] = new_spec(OPTIONS("size=5", "crop=none", "exif=true"));
        specs[1] = new_spec(OPTIONS("size=5", "crop=random", "flip=true", "interpolation=bicubic"));
        floats =
            new_spec(OPTIONS("size=5", "crop=random", "flip=true", "exif=true", "dtype=float32"));
    }
    uint8_t *copy = fuzz_copy(bytes);
    mend_png(copy, bytes.size);
    emlio_span file = {copy, bytes.size};
    bool valid = false;
    for (size_t i = 0; i < EMLIO_COUNT(specs); i++) {
        emlio_error err = {0};
        emlio_view view = {0};
        uint8_t first[3 * SIDE * SIDE], second[sizeof first];
        int64_t mask[SIDE * SIDE];
        if (render(renderer, file, specs[i], 0, &view, first)) {
            /* Pixels that differ between two decodes come from memory that was never written. */
            REQUIRE(render(renderer, file, specs[i], UINT8_MAX, &view, second) &&
                    memcmp(first, second, sizeof first) == 0);
            pass_through(renderer, file, specs[i]);
            valid = true;
        }
        emlio_mask itself = {file, renderer->orientation, .colours = i};
        if (view.source_height > 0)
            valid |= fuzz_ok(emlio_mask_render(renderer, &itself, &view, mask, &err), &err);
    }
    render_floats(renderer, file, floats);
    emlio_renderer_close(renderer); /* it borrows the copy */
    free(copy);
    return valid;
}

const fuzz_parser fuzz_image[] = {{'i', decode}, {0}};
