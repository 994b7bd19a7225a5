/* A view for another library to decode and resize, as DALI does on a GPU: a file, and a geometry
 * that is relative to that file.
 *
 * Other decoders paint over a cut, give up on a whole batch for one bad file, and differ on rare
 * kinds. So only an ordinary JPEG is passed on as it is stored. Any other view is made here, with
 * the errors of any image field, and is passed on as a PPM or PGM file. */
#ifndef EMLIO_IMAGE_PASSTHROUGH_H
#define EMLIO_IMAGE_PASSTHROUGH_H

#include "image/renderer.h"

/* What is left to do with the file, in this order. Pairs are vertical, then horizontal. */
typedef struct emlio_passthrough_geometry {
    float corner[2], extent[2]; /* the whole pixels to decode, with the resize filter's margin */
    float start[2], end[2];     /* the part of those to resize, from the corner */
    float size[2];              /* of the output */
    float flipped;
} emlio_passthrough_geometry;

typedef struct emlio_passthrough {
    emlio_passthrough_geometry geometry;
    size_t rendered_size; /* of the file that is to be made; 0 for the stored one */
} emlio_passthrough;

/* Remembers, by a digest of their bytes, the JPEG files whose scans have been found valid, so that
 * later epochs need not read their codes again. Threads may share it without a lock. */
typedef struct emlio_validated_jpegs emlio_validated_jpegs;

/* With room for about `files`, at 8 bytes each and up to 64 MiB; or NULL. Release it with free. */
emlio_validated_jpegs *emlio_validated_jpegs_new(uint64_t files);
bool emlio_validated_jpegs_has(emlio_validated_jpegs *set, uint64_t digest);
/* A file that finds no room is not remembered. */
void emlio_validated_jpegs_add(emlio_validated_jpegs *set, uint64_t digest);

/* Decides how to pass on a view of the open image. That stays open only if it must be rendered. */
emlio_status emlio_passthrough_plan(emlio_renderer *renderer, const emlio_output_format *format,
                                    const emlio_view *view, emlio_validated_jpegs *validated,
                                    emlio_passthrough *plan, emlio_error *err);

/* Writes `rendered_size` bytes. */
emlio_status emlio_passthrough_render(emlio_renderer *renderer, const emlio_output_format *format,
                                      const emlio_view *view, uint8_t *out, emlio_error *err);

#endif
