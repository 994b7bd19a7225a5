#include "show/bitmap.h"

#include <stdlib.h>

#include "base/util.h"
#include "show/font.h"

emlio_bitmap emlio_bitmap_new(int32_t height, int32_t width)
{
    size_t count = (size_t)height * (size_t)width;
    return (emlio_bitmap){malloc(count * sizeof(emlio_rgb)), height, width};
}

void emlio_bitmap_fill(emlio_bitmap *bitmap, emlio_rectangle area, emlio_rgb colour)
{
    int32_t right = EMLIO_MIN(area.left + area.width, bitmap->width);
    int32_t bottom = EMLIO_MIN(area.top + area.height, bitmap->height);
    for (int32_t y = EMLIO_MAX(area.top, 0); y < bottom; y++)
        for (int32_t x = EMLIO_MAX(area.left, 0); x < right; x++)
            *emlio_bitmap_at(bitmap, x, y) = colour;
}

void emlio_bitmap_write(emlio_bitmap *bitmap, int32_t left, int32_t top, emlio_span text, int zoom,
                        emlio_rgb colour)
{
    for (size_t i = 0; i < text.size; i++, left += zoom * EMLIO_GLYPH_WIDTH) {
        for (int y = 0; y < EMLIO_GLYPH_HEIGHT; y++) {
            for (int x = 0; x < EMLIO_GLYPH_WIDTH; x++) {
                emlio_rectangle dot = {left + zoom * x, top + zoom * y, zoom, zoom};
                if (emlio_font_has_ink((char)text.data[i], x, y))
                    emlio_bitmap_fill(bitmap, dot, colour);
            }
        }
    }
}

void emlio_bitmap_paste(emlio_bitmap *bitmap, int32_t left, int32_t top, const emlio_bitmap *part)
{
    for (int32_t y = 0; y < part->height; y++)
        memcpy(emlio_bitmap_at(bitmap, left, top + y), emlio_bitmap_at(part, 0, y),
               (size_t)part->width * sizeof(emlio_rgb));
}
