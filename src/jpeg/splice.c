#include "jpeg/splice.h"

#include <stdlib.h>

#include "base/util.h"

enum {
    /* Codes this much longer than a table's longest give room for all the categories. */
    EXTRA_LENGTH = 4,
    /* A re-coded DC difference, and a margin for the writer's wide stores. */
    MAX_DC_BYTES = 4,
    WRITER_SLACK = 16,
    CHUNK_BITS = 128
};

/* A DC table with a code for every category. An optimised one lacks those that its image did not
 * need, and new neighbours may need them. */
typedef struct dc_table {
    uint8_t stored[EMLIO_MAX_CODE_LENGTH + 256 + EMLIO_DC_CATEGORIES];
    size_t size;
    uint16_t codes[EMLIO_DC_CATEGORIES];
    uint8_t lengths[EMLIO_DC_CATEGORIES];
} dc_table;

/* The highest `count` bits of `bits`, fewer than 8, have yet to fill a byte. */
typedef struct bit_writer {
    uint8_t *next;
    uint64_t bits, count;
} bit_writer;

typedef struct splice_job {
    emlio_splicer *splicer;
    emlio_scan scan;
    bit_writer out;
    int32_t dc[EMLIO_MAX_COMPONENTS]; /* of the latest blocks written */
    dc_table tables[EMLIO_JPEG_SLOTS];
} splice_job;

/* New codes go under the all-ones code that JPEG leaves free, so the old ones stay as they are. */
static bool complete_table(emlio_span stored, dc_table *table)
{
    memcpy(table->stored, stored.data, table->size = stored.size);
    memset(table->lengths, 0, sizeof table->lengths);
    const uint8_t *symbol = stored.data + EMLIO_MAX_CODE_LENGTH;
    unsigned code = 0, longest = 0, next = 0;
    for (unsigned length = 1; length <= EMLIO_MAX_CODE_LENGTH; length++, code <<= 1) {
        for (unsigned i = 0; i < stored.data[length - 1];
             i++, symbol++, next = ++code, longest = length) {
            if (*symbol < EMLIO_DC_CATEGORIES) {
                table->codes[*symbol] = (uint16_t)code;
                table->lengths[*symbol] = (uint8_t)length;
            }
        }
    }
    next <<= EXTRA_LENGTH;
    for (unsigned category = 0; category < EMLIO_DC_CATEGORIES; category++) {
        if (table->lengths[category] > 0)
            continue;
        if (longest + EXTRA_LENGTH > EMLIO_MAX_CODE_LENGTH ||
            table->size == EMLIO_MAX_CODE_LENGTH + 256)
            return false;
        table->codes[category] = (uint16_t)next++;
        table->lengths[category] = (uint8_t)(longest + EXTRA_LENGTH);
        table->stored[longest + EXTRA_LENGTH - 1]++;
        table->stored[table->size++] = (uint8_t)category;
    }
    return true;
}

/* Writes the highest `count` bits, at most 56, of `bits`. Its others are zeros. */
static inline void put(bit_writer *w, uint64_t bits, uint64_t count)
{
    w->bits |= bits >> w->count;
    w->count += count;
    emlio_store64(w->next, __builtin_bswap64(w->bits));
    w->next += w->count / 8;
    w->bits <<= w->count & 56;
    w->count %= 8;
}

/* `count` is at most 56. */
static inline void put_from(bit_writer *w, const uint8_t *data, uint64_t position, uint64_t count)
{
    uint64_t bits = __builtin_bswap64(emlio_load64(data + position / 8)) << position % 8;
    put(w, bits & ~(UINT64_MAX >> count), count);
}

/* Copies from `skip` bits into `in`. Each byte is made of two, so none waits for the one before. */
static void copy_chunks(const uint8_t *in, unsigned skip, size_t count, uint8_t *out)
{
    typedef uint64_t __attribute__((vector_size(CHUNK_BITS / 8))) chunk;
    const uint64_t own = UINT64_C(0x0101010101010101) * (uint8_t)(0xff << skip);
    for (size_t at = 0; at < count * sizeof(chunk); at += sizeof(chunk)) {
        chunk first, second;
        memcpy(&first, in + at, sizeof first);
        memcpy(&second, in + at + 1, sizeof second);
        first = (first << skip & own) | (second >> (8 - skip) & ~own);
        memcpy(out + at, &first, sizeof first);
    }
}

static void copy_bits(splice_job *c, uint64_t from, uint64_t to)
{
    bit_writer w = c->out;
    if (to - from >= 8 + CHUNK_BITS) {
        uint64_t to_byte = (8 - w.count) % 8;
        put_from(&w, c->scan.data, from, to_byte);
        from += to_byte;
        size_t chunks = (to - from) / CHUNK_BITS;
        copy_chunks(c->scan.data + from / 8, from % 8, chunks, w.next);
        w.next += chunks * CHUNK_BITS / 8;
        from += chunks * CHUNK_BITS;
    }
    for (; to - from > 56; from += 56)
        put_from(&w, c->scan.data, from, 56);
    put_from(&w, c->scan.data, from, to - from);
    c->out = w;
}

static void put_difference(bit_writer *w, const dc_table *table, int32_t difference)
{
    unsigned size = difference ? 32 - (unsigned)__builtin_clz((unsigned)abs(difference)) : 0;
    uint64_t magnitude = (uint64_t)(difference - (difference < 0)) & ((UINT64_C(1) << size) - 1);
    unsigned count = table->lengths[size] + size;
    put(w, ((uint64_t)table->codes[size] << size | magnitude) << (64 - count), count);
}

/* Copies one MCU, with its DC values coded against those that were written last. */
static bool recode_mcu(splice_job *c)
{
    for (unsigned i = 0; i < c->scan.blocks; i++) {
        const struct emlio_scan_block *block = &c->scan.block[i];
        uint64_t ac;
        if (!emlio_scan_skip_block(&c->scan, i, &ac))
            return false;
        int32_t dc = c->scan.dc[block->component];
        put_difference(&c->out, &c->tables[block->dc - c->splicer->layout.codes[0]],
                       dc - c->dc[block->component]);
        c->dc[block->component] = dc;
        copy_bits(c, ac, emlio_scan_position(&c->scan));
    }
    return true;
}

/* Unstuffs the bits between two points, and makes room for them in the output. */
static emlio_status load_run(splice_job *c, const emlio_seek_point *from,
                             const emlio_seek_point *to, uint64_t mcus)
{
    emlio_splicer *s = c->splicer;
    emlio_span scan = s->layout.data;
    uint64_t first = from->position / 8, end = emlio_div_up(to->position, 8);
    if (first >= end || end >= scan.size)
        return EMLIO_END;
    end += scan.data[end - 1] == 0xff;
    s->data.size = 0;
    emlio_span run = {scan.data + first, end - first};
    if (emlio_bytes_extend(&s->data, run.size + EMLIO_SCAN_SLACK))
        s->data.size = emlio_unstuff(&run, true, s->data.data);
    size_t written = s->bits.size = (size_t)(c->out.next - s->bits.data);
    emlio_bytes_extend(&s->bits,
                       s->data.size + mcus * c->scan.blocks * MAX_DC_BYTES + WRITER_SLACK);
    if (s->data.failed || s->bits.failed)
        return EMLIO_ENOMEM;
    if (run.size > 0 || s->data.size == 0)
        return EMLIO_END;
    c->out.next = s->bits.data + written;
    c->scan.data = s->data.data;
    c->scan.end = 8 * s->data.size - (8 - to->position % 8) % 8;
    emlio_scan_seek(&c->scan, from->position % 8);
    memcpy(c->scan.dc, from->dc, sizeof from->dc);
    return EMLIO_OK;
}

/* Only the first MCU changes, and the rest is copied as bits. But the output has no restarts, so
 * the run is walked as far as the last one within it. */
static emlio_status copy_run(splice_job *c, uint64_t mcu, uint64_t end,
                             const emlio_seek_point *from, const emlio_seek_point *to)
{
    emlio_status rc = load_run(c, from, to, end - mcu);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t restart = c->splicer->layout.restart;
    uint64_t last = restart > 0 ? EMLIO_MAX(mcu, (end - 1) / restart * restart) : mcu;
    for (; mcu <= last; mcu++) {
        if (restart > 0 && mcu % restart == 0) {
            emlio_scan_seek(&c->scan, 8 * emlio_div_up(emlio_scan_position(&c->scan), 8));
            memset(c->scan.dc, 0, sizeof c->scan.dc);
        }
        if (!recode_mcu(c))
            return EMLIO_END;
    }
    copy_bits(c, emlio_scan_position(&c->scan), c->scan.end);
    memcpy(c->dc, to->dc, sizeof c->dc);
    return EMLIO_OK;
}

static uint8_t *add_segment(emlio_bytes *out, emlio_jpeg_segment segment)
{
    size_t size = segment.body.size + 2;
    emlio_bytes_add(
        out, (const uint8_t[]){0xff, segment.marker, (uint8_t)(size >> 8), (uint8_t)size}, 4);
    uint8_t *body = emlio_bytes_extend(out, segment.body.size);
    return body ? memcpy(body, segment.body.data, segment.body.size) : NULL;
}

static void add_headers(const splice_job *c, emlio_box window, emlio_bytes *out)
{
    const emlio_jpeg_layout *layout = &c->splicer->layout;
    emlio_bytes_add(out, (const uint8_t[]){0xff, EMLIO_SOI}, 2);
    for (size_t i = 0; i < layout->kept_count; i++)
        add_segment(out, layout->kept[i]);
    uint8_t *frame = add_segment(out, layout->frame);
    const uint8_t sides[] = {(uint8_t)(window.height >> 8), (uint8_t)window.height,
                             (uint8_t)(window.width >> 8), (uint8_t)window.width};
    if (frame)
        memcpy(frame + 1, sides, sizeof sides);
    for (unsigned ac = 0; ac < 2; ac++) {
        for (unsigned slot = 0; slot < EMLIO_JPEG_SLOTS; slot++) {
            emlio_span table = layout->tables[ac][slot];
            if (table.size == 0)
                continue;
            table = ac ? table : (emlio_span){c->tables[slot].stored, c->tables[slot].size};
            uint8_t body[1 + sizeof c->tables->stored] = {(uint8_t)(ac << 4 | slot)};
            memcpy(body + 1, table.data, table.size);
            add_segment(out, (emlio_jpeg_segment){EMLIO_DHT, {body, 1 + table.size}});
        }
    }
    add_segment(out, layout->scan_header);
}

static void add_stuffed(emlio_bytes *out, emlio_span data)
{
    uint8_t *room = emlio_bytes_extend(out, 2 * data.size);
    if (room)
        out->size = (size_t)(room - out->data) + emlio_stuff(data, room);
}

static emlio_status finish(splice_job *c, emlio_box window, bool trailing, emlio_span *jpeg)
{
    emlio_splicer *s = c->splicer;
    uint64_t padding = (8 - c->out.count) % 8;
    put(&c->out, ~(UINT64_MAX >> padding), padding);
    s->out.size = 0;
    add_headers(c, window, &s->out);
    add_stuffed(&s->out, (emlio_span){s->bits.data, (size_t)(c->out.next - s->bits.data)});
    /* Bytes after the end marker decide whether another decoder is trusted with a file. */
    emlio_bytes_add(&s->out, (const uint8_t[]){0xff, EMLIO_EOI, 0}, 2U + trailing);
    *jpeg = emlio_bytes_span(&s->out);
    return s->out.failed ? EMLIO_ENOMEM : EMLIO_OK;
}

/* The MCUs along one side that pixels from `start` to `end` need, from and to a multiple of
 * `spacing`. Upsampled chroma draws on the next sample to either side, and libjpeg upsamples an
 * image of very few columns in another way. */
static void cover(int32_t start, int32_t end, int32_t side, int32_t mcu, int32_t spacing,
                  int32_t *first, int32_t *count)
{
    int32_t margin = mcu > 8 ? mcu / 8 : 0, unit = mcu * spacing;
    start = EMLIO_MAX(EMLIO_MIN(start - margin, side - 8), 0);
    end = EMLIO_MIN(end + margin, side);
    *first = start / unit * spacing;
    *count = EMLIO_MIN((end + unit - 1) / unit * spacing, (side + mcu - 1) / mcu) - *first;
}

/* Nearly all numbers of a seek index have one byte or two. */
static inline bool take_number(emlio_span *packed, uint64_t *number)
{
    if (packed->size < 2 || packed->data[0] & packed->data[1] & 0x80)
        return emlio_span_take_varint(packed, number);
    size_t more = packed->data[0] >> 7;
    *number = (packed->data[0] & 0x7fU) | ((uint64_t)packed->data[1] << 7 & -(uint64_t)more);
    *packed = (emlio_span){packed->data + 1 + more, packed->size - 1 - more};
    return true;
}

/* Moves `point` on to the next. False if they are malformed or at an end. */
static inline bool take_seek_point(emlio_span *packed, unsigned components, emlio_seek_point *point)
{
    uint64_t number;
    if (!take_number(packed, &number) || number > UINT32_MAX)
        return false;
    point->position += number;
    for (unsigned c = 0; c < components; c++) {
        if (!take_number(packed, &number) || number > UINT16_MAX)
            return false;
        point->dc[c] += number & 1 ? -(int32_t)(number >> 1) - 1 : (int32_t)(number >> 1);
        if (point->dc[c] < -1024 || point->dc[c] >= 1024)
            return false;
    }
    return true;
}

/* `part` is in MCUs. */
static emlio_status copy_rows(splice_job *c, emlio_span packed, uint64_t spacing, emlio_box part)
{
    const emlio_jpeg_layout *layout = &c->splicer->layout;
    uint64_t columns = (uint64_t)layout->columns, each_row = emlio_div_up(columns, spacing);
    uint64_t top = (uint64_t)part.top, taken = 0;
    uint64_t left = (uint64_t)part.left, right = left + (uint64_t)part.width;
    emlio_seek_point point = {0};
    emlio_status rc = EMLIO_OK;
    for (uint64_t row = top; row < top + (uint64_t)part.height && rc == EMLIO_OK; row++) {
        uint64_t first = row * each_row + left / spacing;
        uint64_t last = row * each_row + emlio_div_up(right, spacing);
        emlio_seek_point from = point;
        for (; taken <= last; taken++) {
            if (!take_seek_point(&packed, layout->components, &point))
                return EMLIO_END;
            if (taken == first)
                from = point;
        }
        rc = copy_run(c, row * columns + left, row * columns + right, &from, &point);
    }
    return rc;
}

emlio_status emlio_splicer_cut(emlio_splicer *s, emlio_span packed, emlio_box region,
                               emlio_box *window, emlio_span *jpeg)
{
    const emlio_jpeg_layout *layout = &s->layout;
    uint64_t header, spacing;
    if (!emlio_span_take_varint(&packed, &header) || (spacing = header / 2) < 1 ||
        spacing > (uint64_t)layout->columns || region.top < 0 || region.left < 0 ||
        region.height < 1 || region.width < 1 || region.height > layout->height - region.top ||
        region.width > layout->width - region.left)
        return EMLIO_END;
    s->bits.size = 0;
    splice_job c = {s, layout->scan, .out.next = emlio_bytes_extend(&s->bits, WRITER_SLACK)};
    if (!c.out.next)
        return EMLIO_ENOMEM;
    for (unsigned slot = 0; slot < EMLIO_JPEG_SLOTS; slot++)
        if (layout->tables[0][slot].size > 0 &&
            !complete_table(layout->tables[0][slot], &c.tables[slot]))
            return EMLIO_END;
    emlio_box part;
    cover(region.top, region.top + region.height, layout->height, layout->mcu_height, 1, &part.top,
          &part.height);
    cover(region.left, region.left + region.width, layout->width, layout->mcu_width,
          (int32_t)spacing, &part.left, &part.width);
    *window =
        (emlio_box){.top = part.top * layout->mcu_height, .left = part.left * layout->mcu_width};
    window->height = EMLIO_MIN(part.height * layout->mcu_height, layout->height - window->top);
    window->width = EMLIO_MIN(part.width * layout->mcu_width, layout->width - window->left);
    emlio_status rc = copy_rows(&c, packed, spacing, part);
    return rc == EMLIO_OK ? finish(&c, *window, header % 2, jpeg) : rc;
}

void emlio_splicer_free(emlio_splicer *s)
{
    emlio_bytes *buffers[] = {&s->data, &s->bits, &s->points, &s->out};
    for (size_t i = 0; i < EMLIO_COUNT(buffers); i++)
        emlio_bytes_free(buffers[i]);
}
