#include "jpeg/layout.h"

#include "base/util.h"

enum {
    MAX_SIDE = 65500,
    JFIF_BYTES = 14,
    ADOBE_BYTES = 12
};

static unsigned load16(const uint8_t *at)
{
    return (unsigned)at[0] << 8 | at[1];
}

static bool take_segment(emlio_span *file, emlio_jpeg_segment *segment)
{
    emlio_span head;
    if (!emlio_span_take(file, 4, &head) || head.data[0] != 0xff || load16(head.data + 2) < 2)
        return false;
    segment->marker = head.data[1];
    return emlio_span_take(file, load16(head.data + 2) - 2, &segment->body);
}

static bool keep(emlio_jpeg_layout *layout, emlio_jpeg_segment segment)
{
    if (layout->kept_count == EMLIO_JPEG_KEPT)
        return false;
    layout->kept[layout->kept_count++] = segment;
    return true;
}

static bool keep_mark(emlio_jpeg_layout *layout, emlio_jpeg_segment segment, emlio_span name,
                      size_t size)
{
    if (segment.body.size < size || memcmp(segment.body.data, name.data, name.size) != 0)
        return true;
    segment.body.size = size;
    return keep(layout, segment);
}

static bool read_tables(emlio_jpeg_layout *layout, emlio_span body)
{
    for (emlio_span head, symbols; body.size > 0;) {
        if (!emlio_span_take(&body, 1 + EMLIO_MAX_CODE_LENGTH, &head) || head.data[0] & ~0x13)
            return false;
        size_t count = 0;
        for (size_t i = 1; i < head.size; i++)
            count += head.data[i];
        if (count > 256 || !emlio_span_take(&body, count, &symbols))
            return false;
        layout->defined[head.data[0] >> 4][head.data[0] & 3] =
            (emlio_span){head.data + 1, EMLIO_MAX_CODE_LENGTH + count};
    }
    return true;
}

static bool read_segment(emlio_jpeg_layout *layout, emlio_jpeg_segment segment)
{
    switch (segment.marker) {
    case EMLIO_SOF0:
    case EMLIO_SOF1:
        if (layout->frame.marker)
            return false;
        layout->frame = segment;
        return true;
    case EMLIO_DHT:
        return read_tables(layout, segment.body);
    case EMLIO_DQT:
        return keep(layout, segment);
    case EMLIO_DRI:
        layout->restart = segment.body.size == 2 ? load16(segment.body.data) : 0;
        return segment.body.size == 2;
    case EMLIO_APP0:
        return keep_mark(layout, segment, (emlio_span){(const uint8_t *)"JFIF", sizeof "JFIF"},
                         JFIF_BYTES);
    case EMLIO_APP14:
        return keep_mark(layout, segment, emlio_span_of("Adobe"), ADOBE_BYTES);
    default:
        return segment.marker == EMLIO_COM ||
               (segment.marker > EMLIO_APP0 && segment.marker <= EMLIO_APP15);
    }
}

static const emlio_huffman *use_table(emlio_jpeg_layout *layout, bool ac, unsigned slot)
{
    if (slot >= EMLIO_JPEG_SLOTS || layout->defined[ac][slot].size == 0)
        return NULL;
    if (!emlio_huffman_build(&layout->codes[ac][slot], !ac, layout->defined[ac][slot]))
        return NULL;
    layout->tables[ac][slot] = layout->defined[ac][slot];
    return &layout->codes[ac][slot];
}

static bool read_component(emlio_jpeg_layout *layout, size_t number)
{
    const uint8_t *in_frame = layout->frame.body.data + 6 + 3 * number;
    const uint8_t *in_scan = layout->scan_header.body.data + 1 + 2 * number;
    int32_t across = in_frame[1] >> 4, down = in_frame[1] & 15;
    if (in_scan[0] != in_frame[0] || across < 1 || across > 4 || down < 1 || down > 4)
        return false;
    for (size_t earlier = 1; earlier <= number; earlier++)
        if (*(in_frame - 3 * earlier) == in_frame[0])
            return false;
    layout->band_height = EMLIO_MAX(layout->band_height, 8 * down);
    /* A lone component is coded block by block, whatever its sampling says. */
    if (layout->components == 1)
        across = down = 1;
    layout->mcu_width = EMLIO_MAX(layout->mcu_width, 8 * across);
    layout->mcu_height = EMLIO_MAX(layout->mcu_height, 8 * down);
    struct emlio_scan_block block = {use_table(layout, false, in_scan[1] >> 4),
                                     use_table(layout, true, in_scan[1] & 15), (unsigned)number,
                                     NULL};
    if (!block.dc || !block.ac ||
        layout->scan.blocks + (unsigned)(across * down) > EMLIO_MAX_MCU_BLOCKS)
        return false;
    for (int32_t i = 0; i < across * down; i++)
        layout->scan.block[layout->scan.blocks++] = block;
    return true;
}

static bool read_geometry(emlio_jpeg_layout *layout)
{
    static const uint8_t whole_blocks[] = {0, 63, 0};
    emlio_span frame = layout->frame.body, scan = layout->scan_header.body;
    if (frame.size < 6 || frame.data[0] != 8)
        return false;
    size_t count = layout->components = frame.data[5];
    layout->height = (int32_t)load16(frame.data + 1);
    layout->width = (int32_t)load16(frame.data + 3);
    if ((count != 1 && count != 3 && count != 4) || frame.size != 6 + 3 * count ||
        scan.size != 4 + 2 * count || scan.data[0] != count ||
        memcmp(scan.data + 1 + 2 * count, whole_blocks, sizeof whole_blocks) != 0 ||
        EMLIO_MIN(layout->height, layout->width) < 1 ||
        EMLIO_MAX(layout->height, layout->width) > MAX_SIDE)
        return false;
    layout->mcu_height = layout->mcu_width = 8;
    for (size_t i = 0; i < count; i++)
        if (!read_component(layout, i))
            return false;
    layout->rows = (layout->height + layout->mcu_height - 1) / layout->mcu_height;
    layout->columns = (layout->width + layout->mcu_width - 1) / layout->mcu_width;
    return true;
}

bool emlio_jpeg_layout_read(emlio_span file, emlio_jpeg_layout *layout)
{
    memset(layout, 0, offsetof(emlio_jpeg_layout, codes));
    if (!emlio_span_take_prefix(&file, "\xff\xd8"))
        return false;
    for (emlio_jpeg_segment segment; take_segment(&file, &segment);) {
        if (segment.marker == EMLIO_SOS) {
            layout->scan_header = segment;
            layout->data = file;
            return read_geometry(layout);
        }
        if (!read_segment(layout, segment))
            return false;
    }
    return false;
}

void emlio_jpeg_layout_add_pairs(emlio_jpeg_layout *layout)
{
    for (unsigned i = 0; i < layout->scan.blocks; i++) {
        struct emlio_scan_block *block = &layout->scan.block[i];
        emlio_pairs *own = &layout->pairs[block->ac - layout->codes[1]];
        emlio_pairs_build(own, block->ac);
        block->pairs = own;
    }
}
