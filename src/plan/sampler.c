#include "plan/sampler.h"

#include <inttypes.h>
#include <math.h>

#include "base/hash.h"
#include "base/util.h"
#include "base/vec.h"
#include "plan/order.h"
#include "plan/random_draws.h"

/* A mixture's weights become integers with about this sum. */
#define WEIGHT_SCALE 0x1p40
/* So that a split is unrelated to the order of any epoch with the same seed. */
#define SPLIT_EPOCH UINT64_MAX

static emlio_sampler *new_sampler(size_t lists)
{
    emlio_sampler *sampler = calloc(1, sizeof *sampler + lists * sizeof *sampler->lists);
    if (sampler)
        sampler->count = lists;
    return sampler;
}

void emlio_sampler_free(emlio_sampler *sampler)
{
    for (size_t i = 0; sampler && i < sampler->count; i++)
        free(sampler->lists[i].numbers);
    free(sampler);
}

static int by_value(const void *a, const void *b)
{
    return EMLIO_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static uint64_t *copy_numbers(const emlio_id_list *list)
{
    uint64_t *copy = calloc(list->count + 1, sizeof *copy);
    for (uint64_t i = 0; copy && i < list->count; i++)
        copy[i] = emlio_id_list_at(list, i);
    return copy;
}

static bool find_recurrence(const emlio_id_list *list, emlio_sampler *sampler)
{
    uint64_t rising = 1;
    while (rising < list->count && list->numbers[rising - 1] < list->numbers[rising])
        rising++;
    if (rising >= list->count)
        return true;
    sampler->unsorted = true;
    uint64_t *sorted = copy_numbers(list);
    if (!sorted)
        return false;
    qsort(sorted, list->count, sizeof *sorted, by_value);
    for (uint64_t i = 1; i < list->count; i++)
        sampler->recurs |= sorted[i - 1] == sorted[i];
    free(sorted);
    return true;
}

/* A list that counts up is kept as a range, so that equal samplers have one digest. */
static void simplify(emlio_id_list *list)
{
    for (uint64_t i = 1; list->numbers && i < list->count; i++)
        if (list->numbers[i] != list->numbers[0] + i)
            return;
    list->first = list->count > 0 ? emlio_id_list_at(list, 0) : 0;
    free(list->numbers);
    list->numbers = NULL;
}

/* Takes `sampler`, which is NULL if memory ran out. */
static emlio_status finish(emlio_sampler *sampler, emlio_sampler **out, emlio_error *err)
{
    bool ok = sampler != NULL;
    for (size_t i = 0; ok && i < sampler->count; i++) {
        emlio_id_list *list = &sampler->lists[i];
        simplify(list);
        sampler->samples += list->count;
        const uint64_t facts[] = {list->count, list->first, list->until};
        for (size_t fact = 0; fact < EMLIO_COUNT(facts); fact++)
            sampler->digest = emlio_hash_number(sampler->digest, facts[fact]);
        for (uint64_t member = 0; list->numbers && member < list->count; member++)
            sampler->digest = emlio_hash_number(sampler->digest, list->numbers[member]);
        ok = !list->numbers || find_recurrence(list, sampler);
    }
    if (!ok) {
        emlio_sampler_free(sampler);
        return emlio_fail_memory(err);
    }
    *out = sampler;
    return EMLIO_OK;
}

/* One list whose numbers are yet to be filled in, or NULL. */
static emlio_sampler *new_list(uint64_t count)
{
    emlio_sampler *sampler = new_sampler(1);
    uint64_t *numbers = sampler ? calloc(count + 1, sizeof *numbers) : NULL;
    if (!numbers) {
        free(sampler);
        return NULL;
    }
    sampler->lists[0] = (emlio_id_list){count, .numbers = numbers};
    return sampler;
}

static emlio_sampler *new_range(uint64_t first, uint64_t count)
{
    emlio_sampler *sampler = new_sampler(1);
    if (sampler)
        sampler->lists[0] = (emlio_id_list){count, .first = first};
    return sampler;
}

emlio_sampler *emlio_sampler_range(uint64_t first, uint64_t count)
{
    emlio_sampler *sampler;
    return finish(new_range(first, count), &sampler, NULL) == EMLIO_OK ? sampler : NULL;
}

/* Refuses numbers that are negative or not finite, and a sum of 0. `what` is for the message. */
static emlio_status sum_weights(const char *what, const double *values, size_t count, double *sum,
                                emlio_error *err)
{
    *sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(values[i] >= 0) || !isfinite(*sum += values[i]))
            return emlio_fail(err, EMLIO_EINVAL,
                              "%s must be finite and not negative, but number %zu is %g", what, i,
                              values[i]);
    }
    return *sum > 0 ? EMLIO_OK : emlio_fail(err, EMLIO_EINVAL, "%s must not all be 0", what);
}

static emlio_status refuse_mixture(const emlio_sampler *from, emlio_error *err)
{
    if (from->count == 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "a mixture cannot be divided, joined or mixed further: do that to its parts");
}

emlio_status emlio_sampler_slice(const emlio_sampler *from, uint64_t first, uint64_t count,
                                 emlio_sampler **out, emlio_error *err)
{
    const emlio_id_list *list = from->lists;
    if (refuse_mixture(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (first > list->count || count > list->count - first)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there are no %" PRIu64 " samples from %" PRIu64 " on among %" PRIu64,
                          count, first, list->count);
    if (!list->numbers)
        return finish(new_range(list->first + first, count), out, err);
    emlio_sampler *sampler = new_list(count);
    if (sampler)
        memcpy(sampler->lists->numbers, list->numbers + first, count * sizeof *list->numbers);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_subset(const emlio_sampler *from, const uint64_t *members, size_t count,
                                  emlio_sampler **out, emlio_error *err)
{
    if (refuse_mixture(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (size_t i = 0; i < count; i++)
        if (members[i] >= from->samples)
            return emlio_fail(err, EMLIO_EINVAL, "there is no sample %" PRIu64 " among %" PRIu64,
                              members[i], from->samples);
    emlio_sampler *sampler = new_list(count);
    for (size_t i = 0; sampler && i < count; i++)
        sampler->lists->numbers[i] = emlio_id_list_at(from->lists, members[i]);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_split(const emlio_sampler *from, const double *fractions, size_t count,
                                 uint64_t seed, size_t which, emlio_sampler **out, emlio_error *err)
{
    double total, before = 0, samples = (double)from->samples;
    if (refuse_mixture(from, err) != EMLIO_OK ||
        sum_weights("fractions", fractions, count, &total, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (fabs(total - 1) > 1e-6)
        return emlio_fail(err, EMLIO_EINVAL, "the fractions must add up to 1, not %g", total);
    if (which >= count)
        return emlio_fail(err, EMLIO_EINVAL, "there is no part %zu among %zu", which, count);
    for (size_t i = 0; i < which; i++)
        before += fractions[i];
    /* The last sum is the total itself, so the parts leave nothing out. */
    uint64_t first = (uint64_t)floor(before / total * samples + 0.5);
    uint64_t end = (uint64_t)floor((before + fractions[which]) / total * samples + 0.5);
    emlio_sampler *sampler = new_list(end - first);
    if (sampler && end > first) {
        emlio_order order =
            emlio_order_make(EMLIO_SHUFFLE_GLOBAL, seed, SPLIT_EPOCH, from->samples);
        for (uint64_t member = 0, *next = sampler->lists->numbers; member < from->samples; member++)
            if (emlio_order_position(&order, member) - first < end - first)
                *next++ = emlio_id_list_at(from->lists, member);
    }
    return finish(sampler, out, err);
}

static emlio_status check_parts(const emlio_sampler *const *parts, size_t count, uint64_t *samples,
                                emlio_error *err)
{
    if (count < 1 || count > EMLIO_MAX_PARTS)
        return emlio_fail(err, EMLIO_EINVAL, "give from 1 to %d parts", EMLIO_MAX_PARTS);
    *samples = 0;
    for (size_t i = 0; i < count; i++) {
        if (refuse_mixture(parts[i], err) != EMLIO_OK)
            return EMLIO_EINVAL;
        *samples += parts[i]->samples;
    }
    return EMLIO_OK;
}

emlio_status emlio_sampler_join(const emlio_sampler *const *parts, size_t count,
                                emlio_sampler **out, emlio_error *err)
{
    uint64_t samples;
    if (check_parts(parts, count, &samples, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (count == 1)
        return emlio_sampler_slice(*parts, 0, samples, out, err);
    emlio_sampler *sampler = new_list(samples);
    for (size_t i = 0, done = 0; sampler && i < count; i++)
        for (uint64_t member = 0; member < parts[i]->samples; member++)
            sampler->lists->numbers[done++] = emlio_id_list_at(parts[i]->lists, member);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_mix(const emlio_sampler *const *parts, const double *weights,
                               size_t count, emlio_sampler **out, emlio_error *err)
{
    uint64_t samples, until = 0;
    double total;
    if (check_parts(parts, count, &samples, err) != EMLIO_OK ||
        sum_weights("a mixture's weights", weights, count, &total, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (size_t i = 0; i < count; i++)
        if (weights[i] > 0 && parts[i]->samples == 0)
            return emlio_fail(err, EMLIO_EINVAL,
                              "part %zu of the mixture has a weight, but no samples", i);
    emlio_sampler *sampler = new_sampler(count);
    if (!sampler)
        return emlio_fail_memory(err);
    sampler->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (weights[i] == 0)
            continue;
        emlio_id_list *list = &sampler->lists[sampler->count++];
        *list = parts[i]->lists[0];
        list->until = until += (uint64_t)ceil(weights[i] / total * WEIGHT_SCALE);
        if (list->numbers && !(list->numbers = copy_numbers(list))) {
            emlio_sampler_free(sampler);
            return emlio_fail_memory(err);
        }
    }
    return finish(sampler, out, err);
}

emlio_status emlio_weights_new(const double *values, size_t count, emlio_weights **out,
                               emlio_error *err)
{
    double sum;
    if (sum_weights("weights", values, count, &sum, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_weights *weights = *out = malloc(sizeof *weights + count * sizeof *weights->until);
    if (!weights)
        return emlio_fail_memory(err);
    *weights = (emlio_weights){0};
    sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        weights->until[i] = sum += values[i];
        weights->count = values[i] > 0 ? i + 1 : weights->count;
        memcpy(&bits, &sum, sizeof bits);
        weights->digest = emlio_hash_number(weights->digest, bits);
    }
    return EMLIO_OK;
}

uint64_t emlio_weights_draw(const emlio_weights *weights, uint64_t bits)
{
    size_t low = 0, high = weights->count - 1;
    double mark = emlio_draw_real(bits) * weights->until[high];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (weights->until[middle] > mark)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}
