/* Reads the Huffman-coded blocks of a baseline JPEG scan, once its byte stuffing has been taken
 * out. It accepts only what every decoder reads alike, and leaves the verdict on the rest to
 * libjpeg. */
#ifndef EMLIO_JPEG_HUFFMAN_H
#define EMLIO_JPEG_HUFFMAN_H

#include "base/bytes.h"

enum {
    EMLIO_MAX_CODE_LENGTH = 16,
    EMLIO_LOOKUP_BITS = 10,
    EMLIO_PAIR_BITS = 10,
    EMLIO_DC_CATEGORIES = 12,
    /* One more block's bytes must be readable past the data: only a block's end is checked. */
    EMLIO_SCAN_SLACK = 320,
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

typedef struct emlio_huffman {
    emlio_code lookup[1 << EMLIO_LOOKUP_BITS];
    uint32_t limits[EMLIO_MAX_CODE_LENGTH + 1]; /* by length: the first 16 bits beyond its codes */
    int32_t offsets[EMLIO_MAX_CODE_LENGTH + 1];
    uint8_t symbols[256];
    bool dc;
} emlio_huffman;

/* `counts` are of the codes of each length from 1. False if they make no code that JPEG allows. */
bool emlio_huffman_build(emlio_huffman *table, bool dc, const uint8_t counts[EMLIO_MAX_CODE_LENGTH],
                         const uint8_t *symbols);

/* An AC code and, if it fits into the same look-up with its magnitude, the one after it. Each
 * look-up has to wait for the one before, so taking two at once is what saves time. */
typedef struct emlio_pair {
    uint8_t total; /* of both */
    emlio_code first;
    uint8_t step; /* of the second; 0 if there is none */
    int16_t value;
} emlio_pair;

typedef struct emlio_pairs {
    emlio_pair lookup[1 << EMLIO_PAIR_BITS];
} emlio_pairs;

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
        const emlio_pairs *pairs; /* of `ac`; needed only to read into blocks */
    } block[EMLIO_MAX_MCU_BLOCKS];
} emlio_scan;

void emlio_scan_seek(emlio_scan *scan, uint64_t position);

static inline uint64_t emlio_scan_position(const emlio_scan *scan)
{
    return 8 * (uint64_t)(scan->at.next - scan->data) - scan->at.count;
}

/* Reads one MCU into zeroed blocks, in natural order, or past it if `blocks` is NULL. False if it
 * is damaged or runs past the end. */
typedef bool emlio_mcu_reader(emlio_scan *scan, int16_t (*const *blocks)[64]);

/* The fastest that the flags of base/cpu.h allow. */
emlio_mcu_reader *emlio_mcu_reader_choose(void);

/* Passes over block `number` of an MCU, and gives where its AC codes began. */
bool emlio_scan_skip_block(emlio_scan *scan, unsigned number, uint64_t *ac_position);

/* Takes a scan's bytes off `stuffed`, up to a marker, or past it if it is a restart and `restarts`
 * is set. Writes them without their stuffing, then the slack, and returns how many there are. */
size_t emlio_unstuff(emlio_span *stuffed, bool restarts, uint8_t *data);

#endif
