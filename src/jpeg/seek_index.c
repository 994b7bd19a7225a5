/* The packed form of a seek index: a varint of twice the `spacing`, plus 1 if bytes
 * follow the end marker; then a point for every `spacing` MCUs of each row, from its start, and one
 * for the scan's end. A point is varints of how it differs from the one before: its position, then
 * each component's DC value, zigzag-coded. */
#include "base/util.h"
#include "jpeg/splice.h"

/* Those of the largest image that is decoded. */
#define MAX_MCUS ((size_t)3 << 20)

/* Follows a walk over the unstuffed scan within the stuffed one. */
typedef struct stuffed_cursor {
    emlio_span stuffed;
    uint64_t offset, passed; /* in stuffed and in unstuffed bytes */
} stuffed_cursor;

/* Passes data bytes up to `until`. False at a marker. */
static bool follow(stuffed_cursor *f, uint64_t until)
{
    while (f->passed < until) {
        const uint8_t *at = f->stuffed.data + f->offset,
                      *prefix = memchr(at, 0xff, until - f->passed);
        if (prefix && prefix[1] != 0)
            return false;
        uint64_t count = prefix ? (uint64_t)(prefix - at) + 1 : until - f->passed;
        f->passed += count;
        f->offset += count + (prefix != NULL);
    }
    return true;
}

/* The marker has to come right after the byte in which the interval's last MCU ends. */
static bool pass_restart(stuffed_cursor *f, emlio_scan *scan, uint64_t number)
{
    uint64_t next = emlio_div_up(emlio_scan_position(scan), 8);
    if (!follow(f, next) || f->offset + 2 > f->stuffed.size || f->stuffed.data[f->offset] != 0xff ||
        f->stuffed.data[f->offset + 1] != EMLIO_RST0 + number % 8)
        return false;
    f->offset += 2;
    emlio_scan_seek(scan, 8 * next);
    memset(scan->dc, 0, sizeof scan->dc);
    return true;
}

/* Notes a point before each MCU, and one after the last, unless `points` is NULL. */
static bool walk(const emlio_jpeg_layout *layout, emlio_scan scan, emlio_span stuffed,
                 emlio_seek_point *points)
{
    emlio_mcu_reader *read_mcus = emlio_mcu_reader_choose();
    stuffed_cursor f = {.stuffed = stuffed};
    uint64_t count = (uint64_t)layout->rows * (uint64_t)layout->columns;
    emlio_scan_seek(&scan, 0);
    for (uint64_t mcu = 0;; mcu++) {
        if (points) {
            uint64_t position = emlio_scan_position(&scan);
            if (!follow(&f, position / 8))
                return false;
            points[mcu].position = 8 * f.offset + position % 8;
            memcpy(points[mcu].dc, scan.dc, sizeof scan.dc);
        }
        if (mcu == count)
            return follow(&f, scan.end / 8) && f.offset == stuffed.size;
        if (mcu > 0 && layout->restart > 0 && mcu % layout->restart == 0 &&
            !pass_restart(&f, &scan, mcu / layout->restart - 1))
            return false;
        if (!read_mcus(&scan, 1, NULL))
            return false;
    }
}

bool emlio_jpeg_scan_is_valid(emlio_jpeg_layout *layout, uint8_t *scratch)
{
    emlio_span rest = layout->data;
    emlio_jpeg_layout_add_pairs(layout);
    emlio_scan scan = layout->scan;
    scan.data = scratch;
    scan.end = 8 * (uint64_t)emlio_unstuff(&rest, true, scratch);
    return walk(layout, scan, (emlio_span){layout->data.data, layout->data.size - rest.size}, NULL);
}

static void add_point(emlio_bytes *out, unsigned components, const emlio_seek_point *point,
                      const emlio_seek_point *before)
{
    emlio_bytes_add_varint(out, point->position - before->position);
    for (unsigned c = 0; c < components; c++) {
        int64_t difference = point->dc[c] - before->dc[c];
        emlio_bytes_add_varint(out,
                               (uint64_t)(difference < 0 ? -2 * difference - 1 : 2 * difference));
    }
}

static void pack(const emlio_jpeg_layout *layout, const emlio_seek_point *points, size_t spacing,
                 bool trailing, emlio_bytes *out)
{
    size_t rows = (size_t)layout->rows, columns = (size_t)layout->columns;
    const emlio_seek_point *before = points;
    out->size = 0;
    emlio_bytes_add_varint(out, 2 * spacing + trailing);
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column += spacing) {
            add_point(out, layout->components, &points[row * columns + column], before);
            before = &points[row * columns + column];
        }
    }
    add_point(out, layout->components, &points[rows * columns], before);
}

emlio_status emlio_splicer_index(emlio_splicer *s, size_t budget, emlio_span *seek_index)
{
    const emlio_jpeg_layout *layout = &s->layout;
    s->data.size = s->points.size = 0;
    emlio_span rest = layout->data;
    if (!emlio_bytes_extend(&s->data, rest.size + EMLIO_SCAN_SLACK))
        return EMLIO_ENOMEM;
    s->data.size = emlio_unstuff(&rest, true, s->data.data);
    emlio_span stuffed = {layout->data.data, layout->data.size - rest.size};
    /* A point takes 24 bytes here, so a file of a few bytes must not claim millions of MCUs. */
    size_t columns = (size_t)layout->columns, count = (size_t)layout->rows * columns;
    if (!emlio_span_take_prefix(&rest, "\xff\xd9") ||
        (size_t)layout->rows * (1 + layout->components) > budget ||
        count > EMLIO_MIN(4 * stuffed.size, MAX_MCUS))
        return EMLIO_END;
    emlio_seek_point *points = emlio_bytes_extend(&s->points, (count + 1) * sizeof *points);
    if (!points)
        return EMLIO_ENOMEM;
    emlio_jpeg_layout_add_pairs(&s->layout);
    emlio_scan scan = layout->scan;
    scan.data = s->data.data;
    scan.end = 8 * (uint64_t)s->data.size;
    if (!walk(layout, scan, stuffed, points))
        return EMLIO_END;
    /* Each try starts from what the last one's size suggests. */
    for (size_t spacing = 1;;) {
        pack(layout, points, spacing, rest.size > 0, &s->out);
        *seek_index = emlio_bytes_span(&s->out);
        if (s->out.failed)
            return EMLIO_ENOMEM;
        if (s->out.size <= budget || spacing == columns)
            return s->out.size <= budget ? EMLIO_OK : EMLIO_END;
        spacing = EMLIO_MIN(EMLIO_MAX(spacing + 1, spacing * s->out.size / budget), columns);
    }
}
