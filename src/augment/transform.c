#include "augment/transform.h"

#include <assert.h>
#include <math.h>

#include "base/hash.h"

emlio_status emlio_parse_fraction(const char *name, const char *text, void *member,
                                  emlio_error *err)
{
    emlio_numbers number;
    if (emlio_parse_numbers(name, text, 1, 1, &number, NULL) != EMLIO_OK || number.values[0] < 0 ||
        number.values[0] > 1)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be a number from 0 to 1, not '%s'", name,
                          text);
    *(double *)member = number.values[0];
    return EMLIO_OK;
}

emlio_status emlio_check_numbers(const char *name, const emlio_numbers *numbers, double low,
                                 double high, emlio_error *err)
{
    for (int i = 0; i < numbers->count; i++)
        if (numbers->values[i] < low || numbers->values[i] > high)
            return emlio_fail(err, EMLIO_EINVAL, "%s must be from %.7g to %.7g, not %.7g", name,
                              low, high, numbers->values[i]);
    return EMLIO_OK;
}

emlio_status emlio_check_whole(const char *name, const emlio_numbers *numbers, double low,
                               double high, emlio_error *err)
{
    for (int i = 0; i < numbers->count; i++)
        if (numbers->values[i] != floor(numbers->values[i]))
            return emlio_fail(err, EMLIO_EINVAL, "%s must be in whole numbers, not %.7g", name,
                              numbers->values[i]);
    return emlio_check_numbers(name, numbers, low, high, err);
}

emlio_status emlio_check_range(const char *name, emlio_numbers *range, double low, double high,
                               emlio_error *err)
{
    double *ends = range->values;
    if (range->count == 1)
        *range = (emlio_numbers){2, {ends[0], ends[0]}};
    for (int i = 0; i + 1 < range->count; i += 2)
        if (ends[i] > ends[i + 1])
            return emlio_fail(err, EMLIO_EINVAL, "%s must have the lower end first, not %g and %g",
                              name, ends[i], ends[i + 1]);
    return emlio_check_numbers(name, range, low, high, err);
}

emlio_status emlio_check_level(const char *name, double level, emlio_error *err)
{
    if (level <= 0 || level >= 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL, "%s is a level from 0 to 255: for %g of white, write %g",
                      name, level, level * UINT8_MAX);
}

emlio_status emlio_check_given(const char *name, const emlio_numbers *numbers, emlio_error *err)
{
    return numbers->count ? EMLIO_OK : emlio_fail(err, EMLIO_EINVAL, "%s must be given", name);
}

emlio_status emlio_check_channels(const char *name, emlio_numbers *numbers,
                                  const emlio_outlook *outlook, emlio_error *err)
{
    int channels = outlook->input->format->channels;
    double first = numbers->values[0];
    if (numbers->count <= 1)
        *numbers = (emlio_numbers){3, {first, first, first}};
    else if (numbers->count != channels)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be %s", name,
                          channels == 1 ? "1 number with mode='L'" : "1 or 3 numbers");
    return EMLIO_OK;
}

emlio_status emlio_outlook_add(emlio_outlook *outlook, int64_t count, emlio_error *err)
{
    if (outlook->erased)
        return emlio_fail(err, EMLIO_EINVAL,
                          "it cannot follow erasing, which is done after normalising: put the "
                          "erasing last");
    outlook->operations += count;
    outlook->traits.needs_canvas |= count > 0;
    return EMLIO_OK;
}

emlio_status emlio_outlook_add_warps(emlio_outlook *outlook, emlio_transform *transform,
                                     int64_t count, emlio_error *err)
{
    if (emlio_check_channels("fill", &transform->fill, outlook, err) != EMLIO_OK ||
        emlio_check_numbers("fill", &transform->fill, 0, UINT8_MAX, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (int c = 0; c < 3; c++)
        if (emlio_check_level("fill", transform->fill.values[c], err) != EMLIO_OK)
            return EMLIO_EINVAL;
    return emlio_outlook_add(outlook, count, err);
}

void emlio_outlook_merge(emlio_outlook *outlook, const emlio_outlook *other)
{
    emlio_recipe_traits *traits = &outlook->traits;
    if (traits->height != other->traits.height || traits->width != other->traits.width)
        traits->height = traits->width = 0;
    traits->needs_canvas |= other->traits.needs_canvas;
    traits->repeats_pixels |= other->traits.repeats_pixels;
    outlook->operations = EMLIO_MAX(outlook->operations, other->operations);
    outlook->erased |= other->erased;
}

emlio_status emlio_transform_check(emlio_transform *transform, emlio_outlook *outlook,
                                   emlio_error *err)
{
    const emlio_outlook before = *outlook;
    emlio_status rc = transform->type->check(transform, outlook, err);
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "%s", transform->type->name);
    if (transform->chance < 1)
        emlio_outlook_merge(outlook, &before);
    return rc;
}

emlio_status emlio_transform_draw(const emlio_transform *transform, const emlio_draws *parent,
                                  size_t place, emlio_error *err)
{
    /* The parent's own numbers count up from 0, so they never come to this one. */
    uint64_t list_key = emlio_hash_number(parent->key, UINT64_MAX);
    emlio_draws draws = {.key = emlio_hash_number(list_key, place),
                         .operations = parent->operations};
    if (!emlio_draws_chance(&draws, transform->chance))
        return EMLIO_OK;
    emlio_status rc = transform->type->draw(transform, &draws, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", transform->type->name);
    return rc;
}

uint64_t emlio_draws_bits(emlio_draws *draws)
{
    return emlio_hash_number(draws->key, draws->count++);
}

double emlio_draws_uniform(emlio_draws *draws, double low, double high)
{
    return low + (high - low) * emlio_draw_real(emlio_draws_bits(draws));
}

int32_t emlio_draws_below(emlio_draws *draws, int64_t count)
{
    return (int32_t)(emlio_draws_bits(draws) % (uint64_t)count);
}

bool emlio_draws_chance(emlio_draws *draws, double chance)
{
    return emlio_draws_uniform(draws, 0, 1) < chance;
}

double emlio_draws_sign(emlio_draws *draws)
{
    return emlio_draws_chance(draws, 0.5) ? -1 : 1;
}

/* Marsaglia's polar method. */
double emlio_draws_normal(emlio_draws *draws)
{
    for (;;) {
        double x = emlio_draws_uniform(draws, -1, 1);
        double y = emlio_draws_uniform(draws, -1, 1);
        double square = x * x + y * y;
        if (square > 0 && square < 1)
            return x * sqrt(-2 * emlio_portable_log(square) / square);
    }
}

emlio_operation *emlio_draws_add(emlio_draws *draws, emlio_operation_kind kind)
{
    emlio_operations *operations = draws->operations;
    assert(operations->count < EMLIO_MAX_OPERATIONS);
    emlio_operation *operation = &operations->items[operations->count++];
    memset(operation, 0, sizeof *operation);
    operation->kind = kind;
    return operation;
}
