/* A small bitmap font of printable ASCII, made for this project. */
#ifndef EMLIO_SHOW_FONT_H
#define EMLIO_SHOW_FONT_H

#include "base/bytes.h"

enum {
    EMLIO_GLYPH_WIDTH = 6, /* with the gap to the next */
    EMLIO_GLYPH_HEIGHT = 9 /* two rows of which are below the baseline */
};

/* Whether a character has ink at that pixel. One that the font lacks is drawn as a block. */
bool emlio_font_has_ink(char character, int x, int y);

/* Spells valid UTF-8 in the font's characters, with \u00e9 for an e with an acute accent, so that
 * names which differ still look different. What does not fit is cut. */
void emlio_font_spell(char *out, size_t capacity, const char *text);

#endif
