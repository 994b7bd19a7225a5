/* A transform is one random item of a recipe. To add a kind, define an emlio_transform_type in a
 * file of this folder, and list it in recipe.c. This header is for this folder only. */
#ifndef EMLIO_AUGMENT_TRANSFORM_H
#define EMLIO_AUGMENT_TRANSFORM_H

#include "augment/recipe.h"
#include "base/options.h"

/* The most that an angle, a factor or a coordinate may be, so that nothing overflows. */
#define EMLIO_MAX_ARGUMENT 1e6

/* What is known of every sample at one point of a recipe, whatever was drawn before it. */
typedef struct emlio_outlook {
    const emlio_recipe_input *input;
    emlio_recipe_traits traits;
    int64_t operations;    /* at most */
    bool erased;           /* perhaps */
    emlio_eraser **eraser; /* the recipe's, which the first transform to need it makes */
} emlio_outlook;

/* One transform's own stream of random numbers, and the list that it adds to. The numbers are a
 * stored format, like those of plan/random_draws.h. */
typedef struct emlio_draws {
    uint64_t key, count;
    emlio_operations *operations;
} emlio_draws;

/* Each type's own struct begins with this. */
typedef struct emlio_transform {
    const struct emlio_transform_type *type;
    struct emlio_transform *next, *children;
    double chance; /* that it does anything */
    /* For the types that warp. */
    int interpolation;
    emlio_numbers fill;
} emlio_transform;

typedef struct emlio_transform_type {
    const char *name;
    size_t size;                 /* of its struct, which begins as zeros */
    const emlio_option *options; /* read into that struct */
    bool has_children;
    emlio_operation_kind operation; /* for types that share their functions */
    /* Checks and completes the arguments, and moves the outlook past the transform. */
    emlio_status (*check)(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err);
    /* Adds no more operations than `check` announced. */
    emlio_status (*draw)(const emlio_transform *transform, emlio_draws *draws, emlio_error *err);
} emlio_transform_type;

/* ---- Checking ---- */

/* What goes in the braces of an option's row. */
#define EMLIO_TRANSFORM_CHANCE(key, usual)                                                         \
    key, EMLIO_OPTION_CUSTOM, EMLIO_OPTION_AT(emlio_transform, chance),                            \
        .parse = emlio_parse_fraction, .initial = usual
#define EMLIO_TRANSFORM_FILL                                                                       \
    "fill", EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(emlio_transform, fill), .min = 1, .max = 3
#define EMLIO_TRANSFORM_INTERPOLATION                                                              \
    "interpolation", EMLIO_OPTION_CHOICE, EMLIO_OPTION_AT(emlio_transform, interpolation),         \
        .choices = emlio_interpolation_names, .initial = "nearest"

/* Reads a double from 0 to 1. */
emlio_status emlio_parse_fraction(const char *name, const char *text, void *member,
                                  emlio_error *err);

/* Whether each number lies from `low` to `high`. The second also wants them whole. The third wants
 * pairs that have the lower first, and repeats a lone number. */
emlio_status emlio_check_numbers(const char *name, const emlio_numbers *numbers, double low,
                                 double high, emlio_error *err);
emlio_status emlio_check_whole(const char *name, const emlio_numbers *numbers, double low,
                               double high, emlio_error *err);
emlio_status emlio_check_range(const char *name, emlio_numbers *range, double low, double high,
                               emlio_error *err);

/* Refuses a number between 0 and 1. torchvision takes it as a fraction of white if the pixels are
 * floats, but as next to black if they are levels. */
emlio_status emlio_check_level(const char *name, double level, emlio_error *err);

/* Whether an argument that has no default was given. */
emlio_status emlio_check_given(const char *name, const emlio_numbers *numbers, emlio_error *err);

/* Wants a number for each channel, or one for all, and leaves three. None stands for 0. */
emlio_status emlio_check_channels(const char *name, emlio_numbers *numbers,
                                  const emlio_outlook *outlook, emlio_error *err);

/* Announces up to `count` operations on the canvas. The second checks the transform's fill too. */
emlio_status emlio_outlook_add(emlio_outlook *outlook, int64_t count, emlio_error *err);
emlio_status emlio_outlook_add_warps(emlio_outlook *outlook, emlio_transform *transform,
                                     int64_t count, emlio_error *err);

/* Makes `outlook` hold for the samples of `other` as well. */
void emlio_outlook_merge(emlio_outlook *outlook, const emlio_outlook *other);

/* A type's `check`, with what all types share. */
emlio_status emlio_transform_check(emlio_transform *transform, emlio_outlook *outlook,
                                   emlio_error *err);

/* ---- Drawing ---- */

/* Runs the transform at `place` in a list, on a stream of its own under that of `parent`. */
emlio_status emlio_transform_draw(const emlio_transform *transform, const emlio_draws *parent,
                                  size_t place, emlio_error *err);

uint64_t emlio_draws_bits(emlio_draws *draws);
double emlio_draws_uniform(emlio_draws *draws, double low, double high);
/* From 0 to `count` - 1. */
int32_t emlio_draws_below(emlio_draws *draws, int64_t count);
bool emlio_draws_chance(emlio_draws *draws, double chance);
/* 1 or -1. */
double emlio_draws_sign(emlio_draws *draws);
double emlio_draws_normal(emlio_draws *draws);

/* Adds an operation whose arguments are zeros. */
emlio_operation *emlio_draws_add(emlio_draws *draws, emlio_operation_kind kind);

/* From warp_transforms.c. Each adds a warp, with the fill and the interpolation of `style`. */
void emlio_draws_rotate(emlio_draws *draws, const emlio_transform *style, double angle);
/* `axis` is 0 for x and 1 for y. A shear keeps the top left corner in its place. */
void emlio_draws_translate(emlio_draws *draws, const emlio_transform *style, int axis,
                           double pixels);
void emlio_draws_shear(emlio_draws *draws, const emlio_transform *style, int axis, double slope);

#endif
