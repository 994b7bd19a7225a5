/* The recipe's parser, and the transforms that hold a list of others. */
#include <stdlib.h>

#include "augment/transform.h"

/* A row `X(name)` stands for the emlio_transform_type named emlio_transform_name. */
/* clang-format off */
#define TRANSFORM_TYPES(X) \
    X(rand_augment) X(trivial_augment) X(auto_augment)     /* policies.c */ \
    X(timm)                                                /* timm.c */ \
    X(jitter) X(greyscale) X(blur) X(solarize) X(posterize) \
    X(equalize) X(autocontrast) X(sharpness) X(invert)     /* colour_transforms.c */ \
    X(affine) X(rotation) X(crop) X(vertical_flip)         /* warp_transforms.c */ \
    X(erasing) X(timm_erasing)                             /* erase_transforms.c */ \
    X(apply) X(choice)                                     /* this file */
/* clang-format on */

#define DECLARE(name) extern const emlio_transform_type emlio_transform_##name;
#define ADDRESS(name) &emlio_transform_##name,
TRANSFORM_TYPES(DECLARE)
static const emlio_transform_type *const types[] = {TRANSFORM_TYPES(ADDRESS)};

struct emlio_recipe {
    emlio_transform list; /* its children are the recipe's own transforms */
    emlio_recipe_traits traits;
    emlio_eraser *eraser;
    size_t count;
    emlio_transform *transforms[EMLIO_MAX_TRANSFORMS]; /* at all depths */
    char text[];                                       /* cut into words, which they may borrow */
};

/* ---- RandomApply ---- */

static emlio_status check_list(emlio_transform *list, emlio_outlook *outlook, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (emlio_transform *child = list->children; child && rc == EMLIO_OK; child = child->next)
        rc = emlio_transform_check(child, outlook, err);
    return rc;
}

static emlio_status draw_list(const emlio_transform *list, emlio_draws *draws, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    size_t place = 0;
    for (emlio_transform *child = list->children; child && rc == EMLIO_OK; child = child->next)
        rc = emlio_transform_draw(child, draws, place++, err);
    return rc;
}

const emlio_transform_type emlio_transform_apply = {
    .name = "RandomApply",
    .options = (const emlio_option[]){{EMLIO_TRANSFORM_CHANCE("p", "0.5")}, {0}},
    .has_children = true,
    .check = check_list,
    .draw = draw_list,
};

/* ---- RandomChoice ---- */

typedef struct choice {
    emlio_transform base;
    char *weights; /* as they were given, or NULL */
    size_t count;
    double sums[EMLIO_MAX_TRANSFORMS]; /* of the weights up to each child's own */
} choice;

static emlio_status read_weights(choice *self, emlio_error *err)
{
    char *rest = self->weights;
    double sum = 0;
    size_t i = 0;
    for (; i < self->count && (rest || !self->weights); i++) {
        emlio_numbers weight = {1, {1}};
        if (rest && (emlio_parse_numbers("p", strsep(&rest, ","), 1, 1, &weight, err) != EMLIO_OK ||
                     emlio_check_numbers("p", &weight, 0, 1e15, err) != EMLIO_OK))
            return EMLIO_EINVAL;
        self->sums[i] = sum += weight.values[0];
    }
    if (i < self->count || rest || sum == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "p must have a weight for each of the %zu transforms, not all 0",
                          self->count);
    return EMLIO_OK;
}

static emlio_status check_choice(emlio_transform *transform, emlio_outlook *outlook,
                                 emlio_error *err)
{
    choice *self = (choice *)transform;
    const emlio_outlook before = *outlook;
    for (emlio_transform *child = transform->children; child; child = child->next) {
        emlio_outlook after = before;
        emlio_status rc = emlio_transform_check(child, &after, err);
        if (rc != EMLIO_OK)
            return rc;
        if (self->count++ > 0)
            emlio_outlook_merge(&after, outlook);
        *outlook = after;
    }
    return read_weights(self, err);
}

static emlio_status draw_choice(const emlio_transform *transform, emlio_draws *draws,
                                emlio_error *err)
{
    const choice *self = (const choice *)transform;
    double point = emlio_draws_uniform(draws, 0, self->sums[self->count - 1]);
    const emlio_transform *child = transform->children;
    size_t place = 0;
    for (; child->next && point >= self->sums[place]; place++)
        child = child->next;
    return emlio_transform_draw(child, draws, place, err);
}

const emlio_transform_type emlio_transform_choice = {
    .name = "RandomChoice",
    .size = sizeof(choice),
    .options =
        (const emlio_option[]){{"p", EMLIO_OPTION_TEXT, EMLIO_OPTION_AT(choice, weights)}, {0}},
    .has_children = true,
    .check = check_choice,
    .draw = draw_choice,
};

/* ---- Parsing ---- */

typedef struct recipe_parser {
    emlio_recipe *recipe;
    char *rest;
    emlio_error *err;
} recipe_parser;

/* Cuts off the next word, which may be empty. Returns what ended it: a space, a bracket or NUL. */
static char take_word(recipe_parser *p, const char **word)
{
    *word = p->rest;
    p->rest += strcspn(p->rest, " ()");
    char end = *p->rest;
    if (end)
        *p->rest++ = '\0';
    return end;
}

static emlio_status add_transform(recipe_parser *p, const char *name, emlio_transform **out)
{
    size_t row = 0;
    while (row < EMLIO_COUNT(types) && strcmp(types[row]->name, name) != 0)
        row++;
    if (row == EMLIO_COUNT(types))
        return emlio_fail(p->err, EMLIO_EINVAL, "there is no transform named '%s'", name);
    if (p->recipe->count == EMLIO_MAX_TRANSFORMS)
        return emlio_fail(p->err, EMLIO_EINVAL, "there may be at most %d transforms",
                          EMLIO_MAX_TRANSFORMS);
    emlio_transform *transform = *out = calloc(1, EMLIO_MAX(types[row]->size, sizeof *transform));
    if (!transform)
        return emlio_fail_memory(p->err);
    p->recipe->transforms[p->recipe->count++] = transform;
    *transform = (emlio_transform){.type = types[row], .chance = 1};
    return emlio_options_read(types[row]->options, NULL, transform, p->err);
}

static emlio_status set_argument(recipe_parser *p, emlio_transform *transform, const char *word)
{
    if (!transform->type)
        return emlio_fail(p->err, EMLIO_EINVAL, "'%s' is not of the form Name(key=value ...)",
                          word);
    emlio_status rc = emlio_options_set(transform->type->options, word, transform, p->err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(p->err, "%s", transform->type->name);
    return rc;
}

static emlio_status check_children(recipe_parser *p, const emlio_transform *transform)
{
    const emlio_transform_type *type = transform->type;
    if (type->has_children == (transform->children != NULL))
        return EMLIO_OK;
    return emlio_fail(p->err, EMLIO_EINVAL, "%s %s", type->name,
                      type->has_children ? "needs at least one transform" : "takes no transforms");
}

/* Reads a transform's arguments and children up to its closing bracket; or, at a depth of 0, the
 * whole list. */
static emlio_status parse_items(recipe_parser *p, emlio_transform *parent, int depth)
{
    if (depth > EMLIO_MAX_RECIPE_DEPTH)
        return emlio_fail(p->err, EMLIO_EINVAL, "transforms may nest at most %d deep",
                          EMLIO_MAX_RECIPE_DEPTH);
    emlio_transform **link = &parent->children;
    for (;;) {
        const char *word;
        char end = take_word(p, &word);
        emlio_status rc = EMLIO_OK;
        if (end == '(') {
            rc = add_transform(p, word, link);
            if (rc != EMLIO_OK || (rc = parse_items(p, *link, depth + 1)) != EMLIO_OK)
                return rc;
            link = &(*link)->next;
            continue;
        }
        if (*word && (rc = set_argument(p, parent, word)) != EMLIO_OK)
            return rc;
        if (end == ' ')
            continue;
        if ((end == ')') != (depth > 0))
            return emlio_fail(p->err, EMLIO_EINVAL, "the brackets do not match");
        return depth > 0 ? check_children(p, parent) : EMLIO_OK;
    }
}

static emlio_status check_recipe(emlio_recipe *recipe, const emlio_recipe_input *input,
                                 emlio_error *err)
{
    emlio_outlook outlook = {.input = input,
                             .traits = {.height = input->height, .width = input->width},
                             .eraser = &recipe->eraser};
    emlio_status rc = check_list(&recipe->list, &outlook, err);
    if (rc != EMLIO_OK)
        return rc;
    if (outlook.operations > EMLIO_MAX_OPERATIONS)
        return emlio_fail(err, EMLIO_EINVAL, "one image could get %d operations; the most is %d",
                          (int)outlook.operations, EMLIO_MAX_OPERATIONS);
    if (input->height > 0 && outlook.traits.height == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the images of a batch would differ in size: end with a RandomCrop that "
                          "always applies, or give the image no size");
    recipe->traits = outlook.traits;
    return EMLIO_OK;
}

emlio_status emlio_recipe_parse(const char *text, const emlio_recipe_input *input,
                                emlio_recipe **out, emlio_error *err)
{
    size_t length = strnlen(text, EMLIO_MAX_RECIPE_BYTES + 1);
    if (length > EMLIO_MAX_RECIPE_BYTES)
        return emlio_fail(err, EMLIO_EINVAL, "augment may have at most %d bytes",
                          EMLIO_MAX_RECIPE_BYTES);
    emlio_recipe *recipe = calloc(1, sizeof *recipe + length + 1);
    if (!recipe)
        return emlio_fail_memory(err);
    recipe_parser p = {.recipe = recipe, .rest = memcpy(recipe->text, text, length), .err = err};
    emlio_status rc = parse_items(&p, &recipe->list, 0);
    if (rc == EMLIO_OK)
        rc = check_recipe(recipe, input, err);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "augment");
        emlio_recipe_free(recipe);
        return rc;
    }
    *out = recipe;
    return EMLIO_OK;
}

void emlio_recipe_free(emlio_recipe *recipe)
{
    if (!recipe)
        return;
    for (size_t i = 0; i < recipe->count; i++)
        free(recipe->transforms[i]);
    free(recipe->eraser);
    free(recipe);
}

emlio_recipe_traits emlio_recipe_traits_of(const emlio_recipe *recipe)
{
    return recipe->traits;
}

emlio_status emlio_recipe_draw(const emlio_recipe *recipe, uint64_t view_key, int32_t height,
                               int32_t width, emlio_operations *operations, emlio_error *err)
{
    operations->height = height;
    operations->width = width;
    operations->count = 0;
    emlio_draws draws = {.key = view_key, .operations = operations};
    return recipe ? draw_list(&recipe->list, &draws, err) : EMLIO_OK;
}
