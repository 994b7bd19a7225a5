/* JPEG decoding and splicing, and the payload that carries a part of an image. */
#include "base/cpu.h"
#include "fuzz/fuzz.h"
#include "fuzz/splice.h"
#include "image/crop_request.h"
#include "image/renderer.h"
#include "image/spec.h"

static bool splice_jpeg(emlio_span file)
{
    emlio_splicer splicer = {0};
    int compared = check_splicing(&splicer, file, emlio_hash_bytes(0, file.data, file.size));
    emlio_splicer_free(&splicer);
    return compared > 0;
}

/* The input chooses the kernels too. */
static bool decode_jpeg(emlio_span file)
{
    emlio_arena arena = {0};
    uint64_t seed = emlio_hash_bytes(0, file.data, file.size);
    use_kernels(seed);
    bool decoded = check_decoding(&arena, file, seed);
    emlio_cpu_set_mask(~0U);
    emlio_arena_free(&arena);
    return decoded;
}

/* A daemon may place the part anywhere in an image of any size. */
static bool render_part(emlio_span payload)
{
    emlio_spliced spliced;
    if (!emlio_spliced_read(payload, &spliced))
        return false;
    REQUIRE(fuzz_lies_in(spliced.jpeg, payload) && fuzz_lies_in(spliced.rest, payload));
    emlio_image_spec *spec = &(emlio_image_spec){0};
    emlio_renderer *renderer = &(emlio_renderer){0};
    REQUIRE(emlio_image_spec_parse((const char *[]){"size=4", "crop=random", NULL}, spec, NULL) ==
            EMLIO_OK);
    emlio_error err = {0};
    emlio_view view;
    uint8_t pixels[3 * 4 * 4];
    bool sound =
        fuzz_ok(emlio_renderer_open_part(renderer, spliced.jpeg, spliced.part, &err), &err) &&
        fuzz_ok(emlio_view_draw(&spec->geometry, spliced.whole_size, spliced.part.height,
                                spliced.part.width, &view, &err),
                &err) &&
        fuzz_ok(emlio_renderer_render(renderer, &spec->format, &view, pixels, &err), &err);
    emlio_renderer_clear(renderer);
    return sound;
}

const fuzz_parser fuzz_splice[] = {{'d', decode_jpeg}, {'j', splice_jpeg}, {'p', render_part}, {0}};
