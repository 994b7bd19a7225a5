#include "jpeg/huffman.h"

#include "base/cpu.h"

#define INLINE inline __attribute__((always_inline))

/* Places past a block's end lead to its DC value, which is written last. */
static const uint8_t natural[256] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

static const emlio_code bad_code = {1, 1, 63, EMLIO_BAD_CODE};

static emlio_code code_of(bool dc, unsigned length, unsigned symbol)
{
    unsigned size = symbol & 15, run = symbol >> 4;
    if (dc ? symbol >= EMLIO_DC_CATEGORIES : size >= EMLIO_DC_CATEGORIES)
        return bad_code;
    return (emlio_code){(uint8_t)(length + size), (uint8_t)length, (uint8_t)(63 - size),
                        (uint8_t)(size == 0 && run < 15 ? EMLIO_END_OF_BLOCK : run + 1)};
}

bool emlio_huffman_build(emlio_huffman *table, bool dc, const uint8_t counts[EMLIO_MAX_CODE_LENGTH],
                         const uint8_t *symbols)
{
    uint32_t code = 0, place = 0;
    emlio_code *entry = table->lookup;
    table->dc = dc;
    for (unsigned length = 1; length <= EMLIO_MAX_CODE_LENGTH; length++, code <<= 1) {
        unsigned count = counts[length - 1];
        table->offsets[length] = (int32_t)place - (int32_t)code;
        code += count;
        /* No code may be all ones. */
        if (code >= 1U << length || place + count > sizeof table->symbols)
            return false;
        table->limits[length] = code << (EMLIO_MAX_CODE_LENGTH - length);
        for (; count > 0; count--, place++) {
            if (dc && symbols[place] > 15)
                return false;
            emlio_code meaning = code_of(dc, length, table->symbols[place] = symbols[place]);
            for (size_t i = (size_t)1 << EMLIO_LOOKUP_BITS >> length; i > 0; i--)
                *entry++ = meaning;
        }
    }
    memset(entry, 0, (size_t)(table->lookup + (1 << EMLIO_LOOKUP_BITS) - entry) * sizeof *entry);
    return true;
}

static INLINE emlio_code find_long_code(const emlio_huffman *table, uint64_t bits)
{
    uint32_t start = (uint32_t)(bits >> (64 - EMLIO_MAX_CODE_LENGTH));
    unsigned length = EMLIO_LOOKUP_BITS + 1;
    if (start >= table->limits[EMLIO_MAX_CODE_LENGTH])
        return bad_code;
    for (unsigned i = EMLIO_LOOKUP_BITS + 1; i < EMLIO_MAX_CODE_LENGTH; i++)
        length += start >= table->limits[i];
    int32_t place = (int32_t)(start >> (EMLIO_MAX_CODE_LENGTH - length)) + table->offsets[length];
    return code_of(table->dc, length, table->symbols[place]);
}

/* Leaves at least 56 bits, with no branch. */
static INLINE void refill(emlio_bits *at)
{
    at->bits |= __builtin_bswap64(emlio_load64(at->next)) >> at->count;
    at->next += (63 - at->count) >> 3;
    at->count |= 56;
}

static INLINE int32_t value_of(uint64_t bits, unsigned length, unsigned shift)
{
    uint64_t magnitude = bits << length, negative = (magnitude >> 63) - 1;
    return (int32_t)((((magnitude ^ negative) >> 1 >> shift) ^ negative) - negative);
}

void emlio_pairs_build(emlio_pairs *pairs, const emlio_huffman *table)
{
    for (uint64_t i = 0; i < 1 << EMLIO_PAIR_BITS; i++) {
        uint64_t bits = i << (64 - EMLIO_PAIR_BITS);
        emlio_code first = table->lookup[bits >> (64 - EMLIO_LOOKUP_BITS)];
        bits <<= first.total;
        emlio_code second = table->lookup[bits >> (64 - EMLIO_LOOKUP_BITS)];
        if (first.total == 0 || first.step >= EMLIO_BAD_CODE || second.total == 0 ||
            first.total + second.total > EMLIO_PAIR_BITS)
            pairs->lookup[i] = (emlio_pair){first.total, first, 0, 0};
        else
            pairs->lookup[i] =
                (emlio_pair){(uint8_t)(first.total + second.total), first, second.step,
                             (int16_t)value_of(bits, second.length, second.shift)};
    }
}

/* A code takes at most 27 bits, so the next can be looked up while the refill is under way. */
static INLINE unsigned take_code(emlio_bits *at, const emlio_huffman *table, int32_t *value)
{
    emlio_code code = table->lookup[at->bits >> (64 - EMLIO_LOOKUP_BITS)];
    if (__builtin_expect(code.total == 0, 0))
        code = find_long_code(table, at->bits);
    refill(at);
    *value = value_of(at->bits, code.length, code.shift);
    at->bits <<= code.total;
    at->count -= code.total;
    return code.step;
}

static INLINE bool take_dc(emlio_bits *at, const emlio_huffman *table, int32_t *dc)
{
    int32_t difference;
    bool valid = take_code(at, table, &difference) != EMLIO_BAD_CODE;
    *dc += difference;
    /* Eight-bit samples give no more, and so any two differ by what a code can say. */
    return valid && *dc >= -1024 && *dc < 1024;
}

static INLINE bool ends_block(size_t place)
{
    return place == 63 || place >= EMLIO_END_OF_BLOCK;
}

static INLINE bool skip_acs(emlio_bits *at, const emlio_huffman *table)
{
    size_t place = 0;
    for (int32_t value; place < 63;)
        place += take_code(at, table, &value);
    return ends_block(place);
}

static INLINE bool take_acs(emlio_bits *at, const struct emlio_scan_block *b, int16_t *block)
{
    const emlio_pair *lookup = b->pairs->lookup;
    emlio_pair alone;
    for (size_t place = 0;;) {
        size_t index = at->bits >> (64 - EMLIO_PAIR_BITS);
        const emlio_pair *pair = &lookup[index];
        uint64_t total = pair->total;
        if (__builtin_expect(total == 0, 0)) {
            alone = (emlio_pair){.first = find_long_code(b->ac, at->bits)};
            total = alone.first.total;
            pair = &alone;
        }
        refill(at);
        size_t first = place + pair->first.step;
        int16_t value = (int16_t)value_of(at->bits, pair->first.length, pair->first.shift);
        place = first + pair->step;
        /* With no second, the first overwrites this. A second past the block's end is the next
         * block's start, read with the wrong table. */
        block[natural[place]] = pair->value;
        block[natural[first]] = value;
        if (place >= 63) {
            total = first >= 63 ? pair->first.total : total;
            at->bits <<= total;
            at->count -= total;
            return ends_block(first >= 63 ? first : place);
        }
        at->bits <<= total;
        at->count -= total;
    }
}

static INLINE bool is_within(const emlio_scan *scan, const emlio_bits *at)
{
    return 8 * (uint64_t)(at->next - scan->data) - at->count <= scan->end;
}

static INLINE bool read_mcu(emlio_scan *scan, int16_t (*const *blocks)[64])
{
    emlio_bits at = scan->at;
    for (unsigned i = 0; i < scan->blocks; i++) {
        const struct emlio_scan_block *b = &scan->block[i];
        int32_t *dc = &scan->dc[b->component];
        if (!take_dc(&at, b->dc, dc) ||
            !(blocks ? take_acs(&at, b, *blocks[i]) : skip_acs(&at, b->ac)) ||
            !is_within(scan, &at))
            return false;
        if (blocks)
            (*blocks[i])[0] = (int16_t)*dc;
    }
    scan->at = at;
    return true;
}

static bool read_plain(emlio_scan *scan, int16_t (*const *blocks)[64])
{
    return read_mcu(scan, blocks);
}

#ifdef __x86_64__
/* Its shifts take their count from any register, and one operation each. */
__attribute__((target("bmi,bmi2,movbe"))) static bool read_bmi2(emlio_scan *scan,
                                                                int16_t (*const *blocks)[64])
{
    return read_mcu(scan, blocks);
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
    scan->at.bits <<= position % 8;
    scan->at.count -= position % 8;
}

bool emlio_scan_skip_block(emlio_scan *scan, unsigned number, uint64_t *ac_position)
{
    const struct emlio_scan_block *b = &scan->block[number];
    if (!take_dc(&scan->at, b->dc, &scan->dc[b->component]))
        return false;
    *ac_position = emlio_scan_position(scan);
    return skip_acs(&scan->at, b->ac) && is_within(scan, &scan->at);
}

size_t emlio_unstuff(emlio_span *stuffed, bool restarts, uint8_t *data)
{
    uint8_t *out = data;
    const uint8_t *in = stuffed->data, *end = in + stuffed->size;
    while (in < end) {
        const uint8_t *prefix = memchr(in, 0xff, (size_t)(end - in));
        out = mempcpy(out, in, (size_t)((prefix ? prefix : end) - in));
        in = prefix ? prefix : end;
        if (end - in < 2 || (in[1] != 0 && !(restarts && (in[1] & 0xf8) == 0xd0)))
            break;
        if (in[1] == 0)
            *out++ = 0xff;
        in += 2;
    }
    memset(out, 0, EMLIO_SCAN_SLACK);
    *stuffed = (emlio_span){in, (size_t)(end - in)};
    return (size_t)(out - data);
}
