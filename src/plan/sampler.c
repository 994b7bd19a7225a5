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

static emlio_choice *new_choice(size_t strands)
{
    emlio_choice *choice = calloc(1, sizeof *choice + strands * sizeof *choice->strands);
    if (choice)
        choice->count = strands;
    return choice;
}

void emlio_choice_free(emlio_choice *choice)
{
    for (size_t i = 0; choice && i < choice->count; i++)
        free(choice->strands[i].numbers);
    free(choice);
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t *copy_numbers(const emlio_strand *strand)
{
    uint64_t *copy = calloc(strand->count + 1, sizeof *copy);
    for (uint64_t i = 0; copy && i < strand->count; i++)
        copy[i] = emlio_strand_sample(strand, i);
    return copy;
}

static bool find_recurrence(const emlio_strand *strand, emlio_choice *choice)
{
    uint64_t rising = 1;
    while (rising < strand->count && strand->numbers[rising - 1] < strand->numbers[rising])
        rising++;
    if (rising >= strand->count)
        return true;
    choice->jumbled = true;
    uint64_t *sorted = copy_numbers(strand);
    if (!sorted)
        return false;
    qsort(sorted, strand->count, sizeof *sorted, by_value);
    for (uint64_t i = 1; i < strand->count; i++)
        choice->recurs |= sorted[i - 1] == sorted[i];
    free(sorted);
    return true;
}

/* A list that counts up is kept as a range, so that equal choices have one digest. */
static void simplify(emlio_strand *strand)
{
    for (uint64_t i = 1; strand->numbers && i < strand->count; i++)
        if (strand->numbers[i] != strand->numbers[0] + i)
            return;
    strand->first = strand->count > 0 ? emlio_strand_sample(strand, 0) : 0;
    free(strand->numbers);
    strand->numbers = NULL;
}

/* Takes `choice`, which is NULL if memory ran out. */
static emlio_status finish(emlio_choice *choice, emlio_choice **out, emlio_error *err)
{
    bool sound = choice != NULL;
    for (size_t i = 0; sound && i < choice->count; i++) {
        emlio_strand *strand = &choice->strands[i];
        simplify(strand);
        choice->samples += strand->count;
        const uint64_t facts[] = {strand->count, strand->first, strand->until};
        for (size_t fact = 0; fact < EMLIO_COUNT(facts); fact++)
            choice->digest = emlio_hash_number(choice->digest, facts[fact]);
        for (uint64_t member = 0; strand->numbers && member < strand->count; member++)
            choice->digest = emlio_hash_number(choice->digest, strand->numbers[member]);
        sound = !strand->numbers || find_recurrence(strand, choice);
    }
    if (!sound) {
        emlio_choice_free(choice);
        return emlio_fail_memory(err);
    }
    *out = choice;
    return EMLIO_OK;
}

/* One strand whose numbers are yet to be filled in, or NULL. */
static emlio_choice *new_list(uint64_t count)
{
    emlio_choice *choice = new_choice(1);
    uint64_t *numbers = choice ? calloc(count + 1, sizeof *numbers) : NULL;
    if (!numbers) {
        free(choice);
        return NULL;
    }
    choice->strands[0] = (emlio_strand){count, .numbers = numbers};
    return choice;
}

emlio_choice *emlio_choice_range(uint64_t first, uint64_t count)
{
    emlio_choice *choice = new_choice(1);
    if (choice)
        choice->strands[0] = (emlio_strand){count, .first = first};
    return finish(choice, &choice, NULL) == EMLIO_OK ? choice : NULL;
}

static emlio_status check_plain(const emlio_choice *from, emlio_error *err)
{
    if (from->count == 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "a mixture cannot be divided, joined or mixed further: do that to its parts");
}

emlio_status emlio_choice_slice(const emlio_choice *from, uint64_t first, uint64_t count,
                                emlio_choice **out, emlio_error *err)
{
    const emlio_strand *strand = from->strands;
    if (check_plain(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (first > strand->count || count > strand->count - first)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there are no %" PRIu64 " samples from %" PRIu64 " on among %" PRIu64,
                          count, first, strand->count);
    if (!strand->numbers)
        return (*out = emlio_choice_range(strand->first + first, count)) ? EMLIO_OK
                                                                         : emlio_fail_memory(err);
    emlio_choice *choice = new_list(count);
    if (choice)
        memcpy(choice->strands->numbers, strand->numbers + first, count * sizeof *strand->numbers);
    return finish(choice, out, err);
}

emlio_status emlio_choice_subset(const emlio_choice *from, const uint64_t *members, size_t count,
                                 emlio_choice **out, emlio_error *err)
{
    if (check_plain(from, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (size_t i = 0; i < count; i++)
        if (members[i] >= from->samples)
            return emlio_fail(err, EMLIO_EINVAL, "there is no sample %" PRIu64 " among %" PRIu64,
                              members[i], from->samples);
    emlio_choice *choice = new_list(count);
    for (size_t i = 0; choice && i < count; i++)
        choice->strands->numbers[i] = emlio_strand_sample(from->strands, members[i]);
    return finish(choice, out, err);
}

emlio_status emlio_choice_split(const emlio_choice *from, const double *fractions, size_t count,
                                uint64_t seed, size_t which, emlio_choice **out, emlio_error *err)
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
    emlio_choice *choice = new_list(end - first);
    if (choice && end > first) {
        emlio_order order =
            emlio_order_make(EMLIO_SHUFFLE_GLOBAL, seed, SPLIT_EPOCH, from->samples);
        for (uint64_t member = 0, *next = choice->strands->numbers; member < from->samples;
             member++)
            if (emlio_order_position(&order, member) - first < end - first)
                *next++ = emlio_strand_sample(from->strands, member);
    }
    return finish(choice, out, err);
}

static emlio_status check_parts(const emlio_choice *const *parts, size_t count, uint64_t *samples,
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

emlio_status emlio_choice_join(const emlio_choice *const *parts, size_t count, emlio_choice **out,
                               emlio_error *err)
{
    uint64_t samples;
    if (check_parts(parts, count, &samples, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (count == 1)
        return emlio_choice_slice(*parts, 0, samples, out, err);
    emlio_choice *choice = new_list(samples);
    for (size_t i = 0, done = 0; choice && i < count; i++)
        for (uint64_t member = 0; member < parts[i]->samples; member++)
            choice->strands->numbers[done++] = emlio_strand_sample(parts[i]->strands, member);
    return finish(choice, out, err);
}

emlio_status emlio_choice_mix(const emlio_choice *const *parts, const double *weights, size_t count,
                              emlio_choice **out, emlio_error *err)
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
    emlio_choice *choice = new_choice(count);
    if (!choice)
        return emlio_fail_memory(err);
    choice->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (weights[i] == 0)
            continue;
        emlio_strand *strand = &choice->strands[choice->count++];
        *strand = parts[i]->strands[0];
        strand->until = until += (uint64_t)ceil(weights[i] / total * WEIGHT_SCALE);
        if (strand->numbers && !(strand->numbers = copy_numbers(strand))) {
            emlio_choice_free(choice);
            return emlio_fail_memory(err);
        }
    }
    return finish(choice, out, err);
}
