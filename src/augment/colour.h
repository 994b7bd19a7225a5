/* The operations that change each pixel by itself. Each gives the bytes that the function of that
 * name in torchvision, or in timm, gives for a Pillow image. Arguments are checked by the caller.
 */
#ifndef EMLIO_AUGMENT_COLOUR_H
#define EMLIO_AUGMENT_COLOUR_H

#include "augment/canvas.h"

/* A factor is finite and not negative, and 1 changes nothing. */
void emlio_adjust_brightness(emlio_canvas *canvas, double factor);
void emlio_adjust_contrast(emlio_canvas *canvas, double factor);
void emlio_adjust_saturation(emlio_canvas *canvas, double factor);

/* `turns` is from -0.5 to 0.5. Even 0 changes pixels, by the rounding to 8-bit HSV and back. */
void emlio_adjust_hue(emlio_canvas *canvas, double turns);

/* Keeps the highest `bits` of each level, from 0 to 8. */
void emlio_posterize(emlio_canvas *canvas, int bits);

/* Inverts the levels from `threshold` up, on a scale of 0 to 255. */
void emlio_solarize(emlio_canvas *canvas, double threshold);

/* timm's: adds `amount`, from 0 to 255, to the levels below 128. */
void emlio_solarize_add(emlio_canvas *canvas, int amount);

void emlio_autocontrast(emlio_canvas *canvas);
void emlio_equalize(emlio_canvas *canvas);
void emlio_invert(emlio_canvas *canvas);

/* Gives each channel the pixel's luma. The canvas keeps its channels. */
void emlio_greyscale(emlio_canvas *canvas);

#endif
