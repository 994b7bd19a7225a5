/* Reads the Huffman-coded blocks of a baseline JPEG scan, once its byte stuffing has been taken
 * out. It accepts only what every decoder reads alike, and leaves the verdict on the rest to
 * libjpeg. */
#ifndef EMLIO_JPEG_HUFFMAN_H
#define EMLIO_JPEG_HUFFMAN_H

#include "jpeg/stuffing.h"

enum {
    EMLIO_MAX_CODE_LENGTH = 16,
    EMLIO_LOOKUP_BITS = 10,
    EMLIO_PAIR_BITS = 11,
    EMLIO_DC_CATEGORIES = 12,
    EMLIO_END_OF_BLOCK = 128,
    EMLIO_BAD_CODE = 64,
    EMLIO_MAX_MCU_BLOCKS = 10,
    EMLIO_MAX_COMPONENTS = 4
};

/* A code with the magnitude bits that follow it. */
typedef struct emlio_code {
    uint8_t total, length; /* in bits, with and without those; 0 for a code too long to look up */
    uint8_t shift;         /* 63 less their number */
    uint8_t step;          /* how far it moves within the block */
} emlio_code;

/* A table as a file stores it: how many codes there are of each length from 1, then their
 * symbols. */
typedef struct emlio_huffman_definition {
    size_t size;
    uint8_t bytes[EMLIO_MAX_CODE_LENGTH + 256];
} emlio_huffman_definition;

typedef struct emlio_huffman {
    emlio_code lookup[1 << EMLIO_LOOKUP_BITS];
    uint32_t limits[EMLIO_MAX_CODE_LENGTH + 1]; /* by length: the first 16 bits beyond its codes */
    int32_t offsets[EMLIO_MAX_CODE_LENGTH + 1];
    emlio_huffman_definition definition;
    bool dc;
} emlio_huffman;

/* The table is all zeros, or was last built with the same `dc`; if also from the same definition,
 * nothing is done. False if that makes no code that JPEG allows. */
bool emlio_huffman_build(emlio_huffman *table, bool dc, emlio_span definition);

/* Two AC codes that are found by one look-up. Each look-up has to wait for the one before, so
 * taking two at once is what saves time. The first lies wholly within the bits that are looked up.
 * Of the last, only the code and the sign must. Where just one fits, it counts as both. */
typedef struct emlio_pair {
    uint8_t first_total;
    uint8_t shift;            /* 64 less the bits of both */
    uint8_t first_step, step; /* the second is of both together */
    int16_t first_value;
    int16_t bias; /* added to the pair's bits as a number, it gives the last one's value */
} emlio_pair;

typedef struct emlio_pairs {
    /* The bits of both, or 0 for a code too long to look up. The next look-up waits only for this,
     * so it has an array that stays in the nearest cache. */
    uint8_t totals[1 << EMLIO_PAIR_BITS];
    emlio_pair lookup[1 << EMLIO_PAIR_BITS];
    emlio_huffman_definition definition;
} emlio_pairs;

/* The pairs are all zeros, or were built before; if from the same definition, nothing is done. */
void emlio_pairs_build(emlio_pairs *pairs, const emlio_huffman *table);

/* The highest `count` bits of `bits` come next. */
typedef struct emlio_bits {
    uint64_t bits;
    const uint8_t *next;
    uint64_t count;
} emlio_bits;

/* What it takes to read MCUs, the groups of blocks that cover one patch of the image. */
typedef struct emlio_scan {
    const uint8_t *data;
    uint64_t end; /* in bits */
    emlio_bits at;
    int32_t dc[EMLIO_MAX_COMPONENTS]; /* of each component's latest block */
    unsigned blocks;
    struct emlio_scan_block {
        const emlio_huffman *dc, *ac;
        unsigned component;
        const emlio_pairs *pairs; /* of `ac`; only for emlio_mcu_reader */
    } block[EMLIO_MAX_MCU_BLOCKS];
} emlio_scan;

void emlio_scan_seek(emlio_scan *scan, uint64_t position);

static inline uint64_t emlio_scan_position(const emlio_scan *scan)
{
    return 8 * (uint64_t)(scan->at.next - scan->data) - scan->at.count;
}

/* Reads `count` MCUs, or past them if `blocks` is NULL. Each of those points at the first tile of a
 * zeroed block in an emlio_block_group. False if an MCU is damaged or runs past the end. */
typedef bool emlio_mcu_reader(emlio_scan *scan, uint64_t count, int16_t *const *blocks);

/* The fastest that the flags of base/cpu.h allow. */
emlio_mcu_reader *emlio_mcu_reader_choose(void);

/* Passes over block `number` of an MCU, and gives where its AC codes began. */
bool emlio_scan_skip_block(emlio_scan *scan, unsigned number, uint64_t *ac_position);

#endif
