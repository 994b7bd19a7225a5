/* The operations that were drawn for one view of one sample. Nothing in them is random any more:
 * each is one call of torchvision.transforms.v2.functional, with its arguments. */
#ifndef EMLIO_AUGMENT_OPERATION_H
#define EMLIO_AUGMENT_OPERATION_H

#include "augment/blur.h"
#include "augment/erase.h"
#include "augment/warp.h"

enum {
    EMLIO_MAX_OPERATIONS = 64 /* for one view */
};

typedef enum emlio_operation_kind {
    /* These have an `amount`. */
    EMLIO_OP_BRIGHTNESS,
    EMLIO_OP_CONTRAST,
    EMLIO_OP_SATURATION,
    EMLIO_OP_HUE,
    EMLIO_OP_SHARPNESS,
    EMLIO_OP_POSTERIZE,
    EMLIO_OP_SOLARIZE,
    EMLIO_OP_SOLARIZE_ADD,
    /* These have no arguments. */
    EMLIO_OP_AUTOCONTRAST,
    EMLIO_OP_EQUALIZE,
    EMLIO_OP_INVERT,
    EMLIO_OP_GREYSCALE,
    /* These have a `warp`, and `asked`. */
    EMLIO_OP_AFFINE,
    EMLIO_OP_ROTATE,
    EMLIO_OP_VERTICAL_FLIP,
    EMLIO_OP_CROP,
    /* These have `blur`, and `erasure`. */
    EMLIO_OP_BLUR,
    EMLIO_OP_ERASE,
} emlio_operation_kind;

/* By emlio_padding_mode, and then NULL. */
extern const char *const emlio_padding_mode_names[];

/* What a warp was made from, for emlio_operations_describe. */
typedef struct emlio_warp_arguments {
    emlio_affine affine; /* a rotation has only the angle and the center */
    bool expand;
    int32_t padding[4]; /* before a crop: left, top, right and bottom */
} emlio_warp_arguments;

typedef struct emlio_operation {
    emlio_operation_kind kind;
    union {
        double amount;
        emlio_gaussian blur[2]; /* across and down */
        emlio_erasure erasure;
        struct {
            emlio_warp warp;
            emlio_warp_arguments asked;
        };
    };
} emlio_operation;

/* They borrow from the recipe that they were drawn from. Any erasures are the last. */
typedef struct emlio_operations {
    int32_t height, width; /* of the image after them */
    size_t count;
    emlio_operation items[EMLIO_MAX_OPERATIONS];
} emlio_operations;

/* NULL if the operation moves no pixels. */
static inline const emlio_warp *emlio_operation_warp(const emlio_operation *operation)
{
    bool moves = operation->kind >= EMLIO_OP_AFFINE && operation->kind <= EMLIO_OP_CROP;
    return moves ? &operation->warp : NULL;
}

static inline bool emlio_operations_have_warp(const emlio_operations *operations)
{
    for (size_t i = 0; i < operations->count; i++)
        if (emlio_operation_warp(&operations->items[i]))
            return true;
    return false;
}

/* Whether any of them is not an erasure. */
static inline bool emlio_operations_need_canvas(const emlio_operations *operations)
{
    return operations->count > 0 && operations->items[0].kind != EMLIO_OP_ERASE;
}

/* Runs all but the erasures. False if memory ran out. */
bool emlio_operations_apply(const emlio_operations *operations, emlio_canvas *canvas);

/* Runs the erasures on the finished output. */
void emlio_operations_erase(const emlio_operations *operations, void *out);

/* From describe.c: a JSON array of [name, {parameters}], for free(). NULL if memory ran out. */
char *emlio_operations_describe(const emlio_operations *operations, int channels);

#endif
