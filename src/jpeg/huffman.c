#include "jpeg/huffman.h"

#include "base/cpu.h"
#include "jpeg/kernels.h"

#define AT(row, column)                                                                            \
    (EMLIO_TILE_OF(row, column) * EMLIO_GROUP_BLOCKS * 8 + EMLIO_PLACE_IN_TILE(row, column))

/* Where each coefficient of the zigzag lies in its group, from the block's first. Places past a
 * block's end lead to its DC value, which is written last. */
static const uint8_t zigzag[256] = {
    AT(0, 0), AT(0, 1), AT(1, 0), AT(2, 0), AT(1, 1), AT(0, 2), AT(0, 3), AT(1, 2),
    AT(2, 1), AT(3, 0), AT(4, 0), AT(3, 1), AT(2, 2), AT(1, 3), AT(0, 4), AT(0, 5),
    AT(1, 4), AT(2, 3), AT(3, 2), AT(4, 1), AT(5, 0), AT(6, 0), AT(5, 1), AT(4, 2),
    AT(3, 3), AT(2, 4), AT(1, 5), AT(0, 6), AT(0, 7), AT(1, 6), AT(2, 5), AT(3, 4),
    AT(4, 3), AT(5, 2), AT(6, 1), AT(7, 0), AT(7, 1), AT(6, 2), AT(5, 3), AT(4, 4),
    AT(3, 5), AT(2, 6), AT(1, 7), AT(2, 7), AT(3, 6), AT(4, 5), AT(5, 4), AT(6, 3),
    AT(7, 2), AT(7, 3), AT(6, 4), AT(5, 5), AT(4, 6), AT(3, 7), AT(4, 7), AT(5, 6),
    AT(6, 5), AT(7, 4), AT(7, 5), AT(6, 6), AT(5, 7), AT(6, 7), AT(7, 6), AT(7, 7)};

static const emlio_code bad_code = {1, 1, 63, EMLIO_BAD_CODE};

static emlio_code code_of(bool dc, unsigned length, unsigned symbol)
{
    unsigned size = symbol & 15, run = symbol >> 4;
    if (dc ? symbol >= EMLIO_DC_CATEGORIES : size >= EMLIO_DC_CATEGORIES)
        return bad_code;
    return (emlio_code){(uint8_t)(length + size), (uint8_t)length, (uint8_t)(63 - size),
                        (uint8_t)(size == 0 && run < 15 ? EMLIO_END_OF_BLOCK : run + 1)};
}

static bool is_built_from(const emlio_huffman_definition *built, emlio_span definition)
{
    return emlio_span_equal((emlio_span){built->bytes, built->size}, definition);
}

bool emlio_huffman_build(emlio_huffman *table, bool dc, emlio_span definition)
{
    if (is_built_from(&table->definition, definition))
        return true;
    const uint8_t *counts = definition.data, *symbols = counts + EMLIO_MAX_CODE_LENGTH;
    table->definition.size = 0;
    uint32_t code = 0, place = 0;
    emlio_code *entry = table->lookup;
    table->dc = dc;
    for (unsigned length = 1; length <= EMLIO_MAX_CODE_LENGTH; length++, code <<= 1) {
        unsigned count = counts[length - 1];
        table->offsets[length] = (int32_t)place - (int32_t)code;
        code += count;
        /* No code may be all ones. */
        if (code >= 1U << length)
            return false;
        table->limits[length] = code << (EMLIO_MAX_CODE_LENGTH - length);
        for (; count > 0; count--, place++) {
            if (dc && symbols[place] > 15)
                return false;
            emlio_code meaning = code_of(dc, length, symbols[place]);
            for (size_t i = (size_t)1 << EMLIO_LOOKUP_BITS >> length; i > 0; i--)
                *entry++ = meaning;
        }
    }
    memset(entry, 0, (size_t)(table->lookup + (1 << EMLIO_LOOKUP_BITS) - entry) * sizeof *entry);
    memcpy(table->definition.bytes, definition.data, table->definition.size = definition.size);
    return true;
}

static EMLIO_INLINE emlio_code find_long_code(const emlio_huffman *table, uint64_t bits)
{
    uint32_t start = (uint32_t)(bits >> (64 - EMLIO_MAX_CODE_LENGTH));
    unsigned length = EMLIO_LOOKUP_BITS + 1;
    if (start >= table->limits[EMLIO_MAX_CODE_LENGTH])
        return bad_code;
    for (unsigned i = EMLIO_LOOKUP_BITS + 1; i < EMLIO_MAX_CODE_LENGTH; i++)
        length += start >= table->limits[i];
    int32_t place = (int32_t)(start >> (EMLIO_MAX_CODE_LENGTH - length)) + table->offsets[length];
    return code_of(table->dc, length, table->definition.bytes[EMLIO_MAX_CODE_LENGTH + place]);
}

/* Leaves at least 56 bits, with no branch. */
static EMLIO_INLINE void refill(emlio_bits *at)
{
    at->bits |= __builtin_bswap64(emlio_load64(at->next)) >> at->count;
    at->next += (63 - at->count) >> 3;
    at->count |= 56;
}

static EMLIO_INLINE void drop(emlio_bits *at, uint64_t count)
{
    at->bits <<= count;
    at->count -= count;
}

static EMLIO_INLINE int32_t value_of(uint64_t bits, unsigned length, unsigned shift)
{
    uint64_t magnitude = bits << length, negative = (magnitude >> 63) - 1;
    return (int32_t)((((magnitude ^ negative) >> 1 >> shift) ^ negative) - negative);
}

/* How many bits tell a code and its value's sign. */
static unsigned deciding_bits(emlio_code code)
{
    return code.length + (code.total > code.length);
}

static bool fits(emlio_code code, unsigned room)
{
    return code.total > 0 && code.step != EMLIO_BAD_CODE && deciding_bits(code) <= room;
}

/* Fills as many entries from `index` on as have the same first `deciding` bits. */
static size_t fill(emlio_pairs *pairs, size_t index, unsigned deciding, emlio_pair pair)
{
    size_t end = index + ((size_t)1 << (EMLIO_PAIR_BITS - deciding));
    for (; index < end; index++) {
        pairs->totals[index] = -pair.shift & 63;
        pairs->lookup[index] = pair;
    }
    return end;
}

/* Fills the entries from `index` on that begin with the same code and value, or with the same code
 * and sign if there is no room for more. Returns where they end. */
static size_t add_pairs(emlio_pairs *pairs, const emlio_huffman *table, size_t index)
{
    uint64_t bits = (uint64_t)index << (64 - EMLIO_PAIR_BITS);
    emlio_code first = table->lookup[bits >> (64 - EMLIO_LOOKUP_BITS)];
    if (!fits(first, EMLIO_PAIR_BITS))
        return fill(pairs, index, EMLIO_PAIR_BITS,
                    (emlio_pair){.first_step = EMLIO_END_OF_BLOCK, .step = EMLIO_END_OF_BLOCK});
    int32_t value = value_of(bits, first.length, first.shift);
    emlio_pair alone = {first.total, 64 - first.total, first.step, first.step, (int16_t)value, 0};
    alone.bias = (int16_t)((uint64_t)value - (bits >> alone.shift));
    if (first.step == EMLIO_END_OF_BLOCK || first.total >= EMLIO_PAIR_BITS)
        return fill(pairs, index, deciding_bits(first), alone);
    unsigned room = EMLIO_PAIR_BITS - first.total;
    for (size_t end = index + ((size_t)1 << room); index < end;) {
        bits = (uint64_t)index << (64 - EMLIO_PAIR_BITS);
        emlio_code last = table->lookup[bits << first.total >> (64 - EMLIO_LOOKUP_BITS)];
        if (!fits(last, room)) {
            index = fill(pairs, index, EMLIO_PAIR_BITS, alone);
            continue;
        }
        emlio_pair pair = alone;
        pair.shift -= last.total;
        pair.step += last.step;
        value = value_of(bits << first.total, last.length, last.shift);
        pair.bias = (int16_t)((uint64_t)value - (bits >> pair.shift));
        index = fill(pairs, index, first.total + deciding_bits(last), pair);
    }
    return index;
}

void emlio_pairs_build(emlio_pairs *pairs, const emlio_huffman *table)
{
    const emlio_huffman_definition *definition = &table->definition;
    if (is_built_from(&pairs->definition, (emlio_span){definition->bytes, definition->size}))
        return;
    for (size_t index = 0; index < 1 << EMLIO_PAIR_BITS;)
        index = add_pairs(pairs, table, index);
    pairs->definition = *definition;
}

/* A code takes at most 27 bits, so the next can be looked up while the refill is under way. */
static EMLIO_INLINE unsigned take_code(emlio_bits *at, const emlio_huffman *table, int32_t *value)
{
    emlio_code code = table->lookup[at->bits >> (64 - EMLIO_LOOKUP_BITS)];
    if (__builtin_expect(code.total == 0, 0))
        code = find_long_code(table, at->bits);
    refill(at);
    *value = value_of(at->bits, code.length, code.shift);
    drop(at, code.total);
    return code.step;
}

static EMLIO_INLINE bool take_dc(emlio_bits *at, const emlio_huffman *table, int32_t *dc)
{
    int32_t difference;
    bool valid = take_code(at, table, &difference) != EMLIO_BAD_CODE;
    *dc += difference;
    /* Eight-bit samples give no more, and so any two differ by what a code can say. */
    return valid && *dc >= -1024 && *dc < 1024;
}

static EMLIO_INLINE bool ends_block(size_t place)
{
    return place == 63 || place >= EMLIO_END_OF_BLOCK;
}

static EMLIO_INLINE bool skip_acs(emlio_bits *at, const emlio_huffman *table)
{
    size_t place = 0;
    for (int32_t value; place < 63;)
        place += take_code(at, table, &value);
    return ends_block(place);
}

/* Blocks end after a number of turns that no branch predictor can guess, so the inner loop has no
 * other branch: a long code looks like the block's end at first. */
static EMLIO_INLINE bool take_acs(emlio_bits *at, const struct emlio_scan_block *b, bool keep,
                                  int16_t *block)
{
    const emlio_pairs *pairs = b->pairs;
    for (size_t place = 0;;) {
        size_t first;
        uint64_t total, bits;
        const emlio_pair *pair;
        do {
            size_t index = at->bits >> (64 - EMLIO_PAIR_BITS);
            total = pairs->totals[index];
            pair = &pairs->lookup[index];
            first = place + pair->first_step;
            place += pair->step;
            refill(at);
            bits = at->bits;
            drop(at, total);
            if (keep) {
                block[zigzag[first]] = pair->first_value;
                block[zigzag[place]] = (int16_t)((bits >> pair->shift) + (uint64_t)pair->bias);
            }
        } while (place < 63);
        bool has_room = first < 63 || first >= EMLIO_END_OF_BLOCK;
        if (__builtin_expect(place >= EMLIO_END_OF_BLOCK && has_room && total > 0, 1))
            return true;
        if (total > 0) {
            if (first < 63)
                return place == 63;
            /* What follows a full block is the next one's start, read with the wrong table. */
            at->bits = bits;
            at->count += total;
            drop(at, pair->first_total);
            return first == 63;
        }
        int32_t value;
        place += take_code(at, b->ac, &value) - (size_t)EMLIO_END_OF_BLOCK;
        if (keep)
            block[zigzag[place]] = (int16_t)value;
        if (place >= 63)
            return ends_block(place);
    }
}

static EMLIO_INLINE bool is_within(const emlio_scan *scan, const emlio_bits *at)
{
    return 8 * (uint64_t)(at->next - scan->data) - at->count <= scan->end;
}

static EMLIO_INLINE bool read_mcus(emlio_scan *scan, uint64_t count, bool keep,
                                   int16_t *const *blocks)
{
    emlio_bits at = scan->at;
    const struct emlio_scan_block *end = scan->block + scan->blocks;
    for (; count > 0; count--) {
        for (const struct emlio_scan_block *b = scan->block; b < end; b++) {
            int16_t *block = keep ? *blocks++ : NULL;
            int32_t *dc = &scan->dc[b->component];
            if (!take_dc(&at, b->dc, dc) || !take_acs(&at, b, keep, block) || !is_within(scan, &at))
                return false;
            if (keep)
                block[0] = (int16_t)*dc;
        }
    }
    scan->at = at;
    return true;
}

static bool read_plain(emlio_scan *scan, uint64_t count, int16_t *const *blocks)
{
    return blocks ? read_mcus(scan, count, true, blocks) : read_mcus(scan, count, false, NULL);
}

#ifdef __x86_64__
/* Its shifts take their count from any register, and one operation each. */
EMLIO_BMI2 static bool read_bmi2(emlio_scan *scan, uint64_t count, int16_t *const *blocks)
{
    return blocks ? read_mcus(scan, count, true, blocks) : read_mcus(scan, count, false, NULL);
}
#endif

emlio_mcu_reader *emlio_mcu_reader_choose(void)
{
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_BMI2)
        return read_bmi2;
#endif
    return read_plain;
}

void emlio_scan_seek(emlio_scan *scan, uint64_t position)
{
    scan->at = (emlio_bits){.next = scan->data + position / 8};
    refill(&scan->at);
    drop(&scan->at, position % 8);
}

bool emlio_scan_skip_block(emlio_scan *scan, unsigned number, uint64_t *ac_position)
{
    const struct emlio_scan_block *b = &scan->block[number];
    if (!take_dc(&scan->at, b->dc, &scan->dc[b->component]))
        return false;
    *ac_position = emlio_scan_position(scan);
    return skip_acs(&scan->at, b->ac) && is_within(scan, &scan->at);
}
