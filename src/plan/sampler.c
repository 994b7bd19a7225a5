#include "plan/sampler.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/order.h"
#include "plan/weights.h"

/* A mixture's weights become integers with about this sum. */
#define WEIGHT_SCALE 0x1p40
/* So that a split is unrelated to the order of any epoch with the same seed. */
#define SPLIT_EPOCH UINT64_MAX

static emlio_sampler *new_choice(size_t strands)
{
    emlio_sampler *sampler = calloc(1, sizeof *sampler + strands * sizeof *sampler->strands);
    if (sampler)
        sampler->count = strands;
    return sampler;
}

void emlio_sampler_free(emlio_sampler *sampler)
{
    for (size_t i = 0; sampler && i < sampler->count; i++)
        free(sampler->strands[i].numbers);
    free(sampler);
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t *copy_numbers(const emlio_id_list *strand)
{
    uint64_t *copy = calloc(strand->count + 1, sizeof *copy);
    for (uint64_t i = 0; copy && i < strand->count; i++)
        copy[i] = emlio_id_list_at(strand, i);
    return copy;
}

static bool find_recurrence(const emlio_id_list *strand, emlio_sampler *sampler)
{
    uint64_t rising = 1;
    while (rising < strand->count && strand->numbers[rising - 1] < strand->numbers[rising])
        rising++;
    if (rising >= strand->count)
        return true;
    sampler->jumbled = true;
    uint64_t *sorted = copy_numbers(strand);
    if (!sorted)
        return false;
    qsort(sorted, strand->count, sizeof *sorted, by_value);
    for (uint64_t i = 1; i < strand->count; i++)
        sampler->recurs |= sorted[i - 1] == sorted[i];
    free(sorted);
    return true;
}

/* A list that counts up is kept as a range, so that equal choices have one digest. */
static void simplify(emlio_id_list *strand)
{
    for (uint64_t i = 1; strand->numbers && i < strand->count; i++)
        if (strand->numbers[i] != strand->numbers[0] + i)
            return;
    strand->first = strand->count > 0 ? emlio_id_list_at(strand, 0) : 0;
    free(strand->numbers);
    strand->numbers = NULL;
}

/* Takes `sampler`, which is NULL if memory ran out. */
static emlio_status finish(emlio_sampler *sampler, emlio_sampler **out, emlio_error *err)
{
    bool sound = sampler != NULL;
    for (size_t i = 0; sound && i < sampler->count; i++) {
        emlio_id_list *strand = &sampler->strands[i];
        simplify(strand);
        sampler->samples += strand->count;
        const uint64_t facts[] = {strand->count, strand->first, strand->until};
        for (size_t fact = 0; fact < EMLIO_COUNT(facts); fact++)
            sampler->digest = emlio_hash_number(sampler->digest, facts[fact]);
        for (uint64_t member = 0; strand->numbers && member < strand->count; member++)
            sampler->digest = emlio_hash_number(sampler->digest, strand->numbers[member]);
        sound = !strand->numbers || find_recurrence(strand, sampler);
    }
    if (!sound) {
        emlio_sampler_free(sampler);
        return emlio_fail_memory(err);
    }
    *out = sampler;
    return EMLIO_OK;
}

/* One strand whose numbers are yet to be filled in, or NULL. */
static emlio_sampler *new_list(uint64_t count)
{
    emlio_sampler *sampler = new_choice(1);
    uint64_t *numbers = sampler ? calloc(count + 1, sizeof *numbers) : NULL;
    if (!numbers) {
        free(sampler);
        return NULL;
    }
    sampler->strands[0] = (emlio_id_list){count, .numbers = numbers};
    return sampler;
}

emlio_sampler *emlio_sampler_range(uint64_t first, uint64_t count)
{
    emlio_sampler *sampler = new_choice(1);
    if (sampler)
        sampler->strands[0] = (emlio_id_list){count, .first = first};
    return finish(sampler, &sampler, NULL) == EMLIO_OK ? sampler : NULL;
}

static emlio_status check_plain(const emlio_sampler *from, emlio_error *err)
{
    if (from->count == 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "a mixture cannot be divided, joined or mixed further: do that to its parts");
}

emlio_status emlio_sampler_slice(const emlio_sampler *from, uint64_t first, uint64_t count,
                                 emlio_sampler **out, emlio_error *err)
{
    const emlio_id_list *strand = from->strands;
    if (check_plain(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (first > strand->count || count > strand->count - first)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there are no %" PRIu64 " samples from %" PRIu64 " on among %" PRIu64,
                          count, first, strand->count);
    if (!strand->numbers)
        return (*out = emlio_sampler_range(strand->first + first, count)) ? EMLIO_OK
                                                                          : emlio_fail_memory(err);
    emlio_sampler *sampler = new_list(count);
    if (sampler)
        memcpy(sampler->strands->numbers, strand->numbers + first, count * sizeof *strand->numbers);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_subset(const emlio_sampler *from, const uint64_t *members, size_t count,
                                  emlio_sampler **out, emlio_error *err)
{
    if (check_plain(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (size_t i = 0; i < count; i++)
        if (members[i] >= from->samples)
            return emlio_fail(err, EMLIO_EINVAL, "there is no sample %" PRIu64 " among %" PRIu64,
                              members[i], from->samples);
    emlio_sampler *sampler = new_list(count);
    for (size_t i = 0; sampler && i < count; i++)
        sampler->strands->numbers[i] = emlio_id_list_at(from->strands, members[i]);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_split(const emlio_sampler *from, const double *fractions, size_t count,
                                 uint64_t seed, size_t which, emlio_sampler **out, emlio_error *err)
{
    double total, before = 0, samples = (double)from->samples;
    if (check_plain(from, err) != EMLIO_OK ||
        emlio_weights_sum("fractions", fractions, count, &total, err) != EMLIO_OK)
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
        for (uint64_t member = 0, *next = sampler->strands->numbers; member < from->samples;
             member++)
            if (emlio_order_position(&order, member) - first < end - first)
                *next++ = emlio_id_list_at(from->strands, member);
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
        if (check_plain(parts[i], err) != EMLIO_OK)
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
            sampler->strands->numbers[done++] = emlio_id_list_at(parts[i]->strands, member);
    return finish(sampler, out, err);
}

emlio_status emlio_sampler_mix(const emlio_sampler *const *parts, const double *weights,
                               size_t count, emlio_sampler **out, emlio_error *err)
{
    uint64_t samples, until = 0;
    double total;
    if (check_parts(parts, count, &samples, err) != EMLIO_OK ||
        emlio_weights_sum("a mixture's weights", weights, count, &total, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (size_t i = 0; i < count; i++)
        if (weights[i] > 0 && parts[i]->samples == 0)
            return emlio_fail(err, EMLIO_EINVAL,
                              "part %zu of the mixture has a weight, but no samples", i);
    emlio_sampler *sampler = new_choice(count);
    if (!sampler)
        return emlio_fail_memory(err);
    sampler->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (weights[i] == 0)
            continue;
        emlio_id_list *strand = &sampler->strands[sampler->count++];
        *strand = parts[i]->strands[0];
        strand->until = until += (uint64_t)ceil(weights[i] / total * WEIGHT_SCALE);
        if (strand->numbers && !(strand->numbers = copy_numbers(strand))) {
            emlio_sampler_free(sampler);
            return emlio_fail_memory(err);
        }
    }
    return finish(sampler, out, err);
}
