#include "image/validated_jpegs.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/util.h"

enum {
    MOST_PROBES = 8,
    FEWEST_FILES = 512,
    MOST_FILES = 1 << 23
};

/* A digest's low half chooses a slot, and its high half is kept there or in one of the next few. */
struct emlio_validated_jpegs {
    uint32_t starts;
    _Atomic uint32_t slots[]; /* 0 is free */
};

emlio_validated_jpegs *emlio_validated_jpegs_new(uint64_t files)
{
    size_t starts = 2 * (size_t)EMLIO_CLAMP(files, FEWEST_FILES, MOST_FILES);
    emlio_validated_jpegs *set =
        calloc(1, sizeof *set + (starts + MOST_PROBES) * sizeof *set->slots);
    if (set)
        set->starts = (uint32_t)starts;
    return set;
}

static _Atomic uint32_t *first_slot(emlio_validated_jpegs *set, uint64_t digest)
{
    return &set->slots[(uint32_t)digest % set->starts];
}

static uint32_t tag_of(uint64_t digest)
{
    return (uint32_t)(digest >> 32) | 1;
}

bool emlio_validated_jpegs_has(emlio_validated_jpegs *set, uint64_t digest)
{
    _Atomic uint32_t *slots = first_slot(set, digest);
    for (size_t i = 0; i < MOST_PROBES; i++)
        if (atomic_load(&slots[i]) == tag_of(digest))
            return true;
    return false;
}

void emlio_validated_jpegs_add(emlio_validated_jpegs *set, uint64_t digest)
{
    _Atomic uint32_t *slots = first_slot(set, digest);
    for (size_t i = 0; i < MOST_PROBES; i++)
        if (atomic_compare_exchange_strong(&slots[i], &(uint32_t){0}, tag_of(digest)))
            return;
}
