#include "image/jpeg_entropy.h"

#include "jpeg/huffman.h"

/* libjpeg's modules are structs of function pointers, which a private header declares. CMake gives
 * its path if the library came with it. */
#ifdef EMLIO_JPEGINT_H
#include EMLIO_JPEGINT_H

/* libjpeg-turbo 3 has two more hooks, for lossless JPEG. */
_Static_assert(sizeof(struct jpeg_entropy_decoder) ==
                   (LIBJPEG_TURBO_VERSION_NUMBER >= 2001090 ? 5 : 3) * sizeof(void *),
               "jpegint.h is of another version of libjpeg-turbo than jpeglib.h: take that "
               "jpeglib.h off the include path, or name its prefix in CMAKE_PREFIX_PATH");

typedef struct entropy_decoder {
    struct jpeg_entropy_decoder module;
    struct jpeg_entropy_decoder *original;
    emlio_mcu_reader *read_mcu;
    emlio_scan scan;
    uint64_t done;
    emlio_huffman tables[2][NUM_HUFF_TBLS];
    emlio_pairs pairs[NUM_HUFF_TBLS];
} entropy_decoder;

/* Lets the library's decoder catch up, and take over. */
static boolean fall_back(j_decompress_ptr info, JBLOCKROW *blocks)
{
    const entropy_decoder *self = (entropy_decoder *)info->entropy;
    info->entropy = self->original;
    for (uint64_t i = 0; i < self->done; i++)
        info->entropy->decode_mcu(info, NULL);
    for (int i = 0; blocks && i < info->blocks_in_MCU; i++)
        memset(blocks[i], 0, sizeof(JBLOCK));
    return info->entropy->decode_mcu(info, blocks);
}

static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW *blocks)
{
    entropy_decoder *self = (entropy_decoder *)info->entropy;
    if (!self->read_mcu(&self->scan, blocks))
        return fall_back(info, blocks);
    self->done++;
    return TRUE;
}

static bool take_tables(entropy_decoder *self, j_decompress_ptr info)
{
    bool built[2][NUM_HUFF_TBLS] = {{false}};
    for (int i = 0; i < info->blocks_in_MCU; i++) {
        const jpeg_component_info *component = info->cur_comp_info[info->MCU_membership[i]];
        const int slots[] = {component->dc_tbl_no, component->ac_tbl_no};
        for (int ac = 0; ac < 2; ac++) {
            const JHUFF_TBL *table =
                (ac ? info->ac_huff_tbl_ptrs : info->dc_huff_tbl_ptrs)[slots[ac]];
            if (!built[ac][slots[ac]] && !emlio_huffman_build(&self->tables[ac][slots[ac]], !ac,
                                                              table->bits + 1, table->huffval))
                return false;
            if (ac && !built[ac][slots[ac]])
                emlio_pairs_build(&self->pairs[slots[ac]], &self->tables[ac][slots[ac]]);
            built[ac][slots[ac]] = true;
        }
        self->scan.block[i] =
            (struct emlio_scan_block){&self->tables[0][slots[0]], &self->tables[1][slots[1]],
                                      (unsigned)info->MCU_membership[i], &self->pairs[slots[1]]};
    }
    self->scan.blocks = (unsigned)info->blocks_in_MCU;
    return true;
}

void emlio_jpeg_install_entropy_decoder(j_decompress_ptr info, emlio_arena *arena)
{
    if (info->arith_code || info->restart_interval > 0 || jpeg_has_multiple_scans(info) ||
        info->blocks_in_MCU > EMLIO_MAX_MCU_BLOCKS)
        return;
    emlio_span stuffed = {info->src->next_input_byte, info->src->bytes_in_buffer};
    entropy_decoder *self = emlio_arena_take(arena, 1, sizeof *self);
    uint8_t *data = self ? emlio_arena_take(arena, 1, stuffed.size + EMLIO_SCAN_SLACK) : NULL;
    if (!data)
        return;
    self->scan = (emlio_scan){.data = data};
    if (!take_tables(self, info))
        return;
    self->scan.end = 8 * (uint64_t)emlio_unstuff(&stuffed, false, data);
    emlio_scan_seek(&self->scan, 0);
    self->original = info->entropy;
    self->module = *info->entropy;
    self->module.decode_mcu = decode_mcu;
    self->read_mcu = emlio_mcu_reader_choose();
    self->done = 0;
    info->entropy = &self->module;
}

#else

void emlio_jpeg_install_entropy_decoder(j_decompress_ptr info, emlio_arena *arena)
{
    (void)info;
    (void)arena;
}

#endif
