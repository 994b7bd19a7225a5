/* The operations that mix each pixel with its neighbours. Arguments are checked by the caller. */
#ifndef EMLIO_AUGMENT_BLUR_H
#define EMLIO_AUGMENT_BLUR_H

#include "augment/canvas.h"

/* One direction of a Gaussian blur. */
typedef struct emlio_gaussian {
    /* Odd. As in torchvision, taps / 2 must be less than the image's side, at whose ends the
     * pixels are reflected. */
    int32_t taps;
    double sigma; /* above 0 */
} emlio_gaussian;

/* torchvision's gaussian_blur, whose kernel_size and sigma are each (across, down). False if memory
 * ran out. */
bool emlio_gaussian_blur(emlio_canvas *canvas, emlio_gaussian across, emlio_gaussian down);

/* Pillow's ImageEnhance.Sharpness. `factor` is finite and not negative, and 1 changes nothing. */
void emlio_adjust_sharpness(emlio_canvas *canvas, double factor);

#endif
