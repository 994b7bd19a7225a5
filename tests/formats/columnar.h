/* A container of compressed pages and columns, which needs of the seam what Parquet does: it is
 * recognised by its tail, its index has an entry for each page and none for a sample, and only the
 * selected columns are read.
 *
 *   file     pages, their entries, the count of entries, the count of rows, "COLS"
 *   "image"  deflated pages of sized values, so that the index does not know a value's size
 *   "label"  plain pages with a byte for each row: its place in one deflated dictionary
 *   "depth"  one plain page of values, each of which is interrupted by a tag after every run */
#ifndef EMLIO_TEST_COLUMNAR_H
#define EMLIO_TEST_COLUMNAR_H

#include <isa-l/igzip_lib.h>
#include <stdatomic.h>

#include "base/hash.h"
#include "format/members.h"

enum {
    COLUMN_IMAGE,
    COLUMN_LABEL,
    COLUMN_DEPTH,
    COLUMNS,
    COLUMN_DICTIONARY = COLUMNS
};

enum {
    IMAGE_PAGE_ROWS = 7,
    LABEL_PAGE_ROWS = 10,
    DICTIONARY_WORDS = 3,
    DEPTH_RUN = 500,
    DEPTH_RUNS = 3,
    DEPTH_BYTES = DEPTH_RUNS * DEPTH_RUN,
    DEPTH_STORED = DEPTH_RUNS * (DEPTH_RUN + 1),
    COLUMNAR_TRAILER = 12
};

static const char *const column_names[COLUMNS] = {"image", "label", "depth"};

typedef struct column_page {
    uint32_t column, first_row, rows;
    uint32_t offset, size;
    uint32_t plain_size; /* 0 unless it is deflated */
} column_page;

static atomic_uint pages_inflated;
static emlio_codec counting_deflate;

static void *open_and_count(uint64_t max_window)
{
    pages_inflated++;
    return emlio_codec_deflate.open(max_window);
}

static const column_page *pages_of(const emlio_index *index, size_t *count)
{
    *count = index->tables.size / sizeof(column_page);
    return (const column_page *)(const void *)index->tables.data;
}

static const column_page *page_of(const emlio_index *index, uint32_t column, uint32_t row)
{
    size_t count;
    const column_page *pages = pages_of(index, &count);
    for (size_t i = 0; i < count; i++)
        if (pages[i].column == column && row - pages[i].first_row < pages[i].rows)
            return &pages[i];
    return NULL;
}

static bool columnar_recognise(emlio_file_view *file)
{
    uint8_t tail[4];
    emlio_file_view_tail(file, sizeof tail, tail);
    return file->size >= COLUMNAR_TRAILER && memcmp(tail, "COLS", sizeof tail) == 0;
}

static bool columnar_is_valid(const emlio_index *index)
{
    bool valid = true;
    for (uint32_t row = 0; row < index->count && valid; row++)
        for (uint32_t column = 0; column <= COLUMN_DICTIONARY; column++)
            valid &= page_of(index, column, row) != NULL;
    return valid;
}

/* It reads only the footer. */
static emlio_status columnar_index(emlio_reader *reader, const emlio_hints *hints,
                                   emlio_index *index, emlio_error *err)
{
    (void)hints;
    const uint8_t *bytes;
    uint64_t end = reader->file_size - COLUMNAR_TRAILER;
    emlio_status rc = emlio_reader_peek(reader, end, COLUMNAR_TRAILER, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t size = emlio_load32(bytes) * sizeof(column_page);
    index->count = emlio_load32(bytes + 4);
    index->data_size = end - size;
    rc = emlio_reader_peek(reader, end - size, size, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_bytes_add(&index->tables, bytes, size);
    index->fingerprint = emlio_hash_bytes(0, bytes, size);
    size_t count;
    const column_page *pages = pages_of(index, &count);
    for (const column_page *page = pages; page < pages + count && rc == EMLIO_OK; page++) {
        uint64_t plain = page->plain_size ? page->plain_size : page->size;
        const char *name = column_names[page->column < COLUMNS ? page->column : COLUMN_LABEL];
        index->bytes += plain;
        rc = emlio_index_add_field(index, emlio_span_of(name), plain, err);
    }
    return rc;
}

static void select_columns(const emlio_selection *selection, uint8_t flags[COLUMNS])
{
    for (int column = 0; column < COLUMNS; column++)
        flags[column] = emlio_names_find(selection->names, column_names[column]) >= 0;
}

static void write_head(emlio_bytes *out, uint32_t row, const uint8_t flags[COLUMNS],
                       const uint64_t sizes[COLUMNS])
{
    char key[16];
    emlio_member members[COLUMNS];
    snprintf(key, sizeof key, "%u", row);
    for (int i = 0; i < COLUMNS; i++)
        members[i] = (emlio_member){emlio_span_of(column_names[i]), .size = sizes[i]};
    emlio_members_write_table(out, emlio_span_of(key), members, COLUMNS);
    emlio_bytes_add(out, flags, COLUMNS);
}

static void plan_page(emlio_read_plan *plan, const column_page *page)
{
    uint64_t others = plan->size;
    emlio_read_plan_add(plan, &(emlio_piece){.stored = {.offset = page->offset, .size = page->size},
                                             .codec = page->plain_size ? &counting_deflate : NULL,
                                             .plain_size = page->plain_size});
    plan->size = others + (page->plain_size ? page->plain_size : page->size) / page->rows;
}

static void columnar_plan(const emlio_index *index, uint32_t row, const emlio_selection *selection,
                          emlio_read_plan *plan)
{
    uint8_t flags[COLUMNS];
    select_columns(selection, flags);
    plan->extract = flags[COLUMN_IMAGE] || flags[COLUMN_LABEL];
    if (!plan->extract) {
        write_head(&plan->scratch, row, flags, (uint64_t[COLUMNS]){[COLUMN_DEPTH] = DEPTH_BYTES});
        emlio_read_plan_add(plan, &(emlio_piece){.stored = {.size = plan->scratch.size,
                                                            .data = plan->scratch.data}});
    }
    if (flags[COLUMN_IMAGE])
        plan_page(plan, page_of(index, COLUMN_IMAGE, row));
    if (flags[COLUMN_LABEL]) {
        plan_page(plan, page_of(index, COLUMN_LABEL, row));
        plan_page(plan, page_of(index, COLUMN_DICTIONARY, row));
    }
    uint64_t value = page_of(index, COLUMN_DEPTH, row)->offset + (uint64_t)row * DEPTH_STORED;
    for (uint64_t run = 0; flags[COLUMN_DEPTH] && run < DEPTH_RUNS; run++)
        emlio_read_plan_add(plan, &(emlio_piece){.stored = {.offset = value + run * (DEPTH_RUN + 1),
                                                            .size = DEPTH_RUN}});
}

static bool take_value(emlio_span page, uint32_t place, emlio_span *value)
{
    while (emlio_span_take_sized(&page, value))
        if (place-- == 0)
            return true;
    return false;
}

static emlio_status columnar_extract(const emlio_index *index, uint32_t row,
                                     const emlio_selection *selection, const emlio_span *blocks,
                                     emlio_bytes *payload, emlio_error *err)
{
    uint8_t flags[COLUMNS];
    emlio_span image = {0}, label = {0};
    select_columns(selection, flags);
    if (flags[COLUMN_IMAGE] &&
        !take_value(*blocks++, row - page_of(index, COLUMN_IMAGE, row)->first_row, &image))
        return emlio_fail(err, EMLIO_EDATA, "its page has too few values");
    if (flags[COLUMN_LABEL]) {
        uint8_t word = blocks[0].data[row - page_of(index, COLUMN_LABEL, row)->first_row];
        if (!take_value(blocks[1], word, &label))
            return emlio_fail(err, EMLIO_EDATA, "its label is not in the dictionary");
        blocks += 2;
    }
    write_head(payload, row, flags, (uint64_t[]){image.size, label.size, DEPTH_BYTES});
    emlio_bytes_add(payload, image.data, image.size);
    emlio_bytes_add(payload, label.data, label.size);
    for (int run = 0; flags[COLUMN_DEPTH] && run < DEPTH_RUNS; run++)
        emlio_bytes_add(payload, blocks[run].data, blocks[run].size);
    return EMLIO_OK;
}

static const emlio_container columnar_container = {
    .name = "columnar",
    .format = &emlio_format_tar,
    .page_checksums = true,
    .identity_samples = 4,
    .recognise = columnar_recognise,
    .index = columnar_index,
    .is_valid = columnar_is_valid,
    .plan = columnar_plan,
    .extract = columnar_extract,
};

static void add_columnar_row(void)
{
    counting_deflate = emlio_codec_deflate;
    counting_deflate.open = open_and_count;
    emlio_containers[emlio_container_number(NULL)] = &columnar_container;
}

/* Takes the bytes of `plain`. */
static void write_page(emlio_bytes *file, emlio_bytes *footer, column_page page, emlio_bytes *plain)
{
    page.offset = (uint32_t)file->size;
    if (page.column == COLUMN_IMAGE || page.column == COLUMN_DICTIONARY) {
        static struct isal_zstream stream;
        isal_deflate_stateless_init(&stream);
        stream.next_in = plain->data;
        stream.avail_in = page.plain_size = (uint32_t)plain->size;
        stream.avail_out = 2 * page.plain_size + 1024;
        stream.next_out = emlio_bytes_extend(file, stream.avail_out);
        assert_int_equal(isal_deflate_stateless(&stream), COMP_OK);
        file->size -= stream.avail_out;
    } else {
        emlio_bytes_add(file, plain->data, plain->size);
    }
    page.size = (uint32_t)file->size - page.offset;
    emlio_bytes_add(footer, &page, sizeof page);
    emlio_bytes_free(plain);
}

/* `value` gives a row's value in a column. The labels must repeat every DICTIONARY_WORDS rows. */
static emlio_bytes columnar_file(uint32_t rows,
                                 emlio_span (*value)(const char *column, uint32_t row))
{
    emlio_bytes file = {0}, footer = {0}, plain = {0};
    for (uint32_t row = 0; row < rows; row++) {
        emlio_bytes_add_sized(&plain, value("image", row));
        uint32_t held = row % IMAGE_PAGE_ROWS + 1;
        if (held == IMAGE_PAGE_ROWS || row + 1 == rows)
            write_page(&file, &footer, (column_page){COLUMN_IMAGE, row + 1 - held, .rows = held},
                       &plain);
    }
    for (uint32_t word = 0; word < DICTIONARY_WORDS; word++)
        emlio_bytes_add_sized(&plain, value("label", word));
    write_page(&file, &footer, (column_page){COLUMN_DICTIONARY, .rows = rows}, &plain);
    for (uint32_t row = 0; row < rows; row++) {
        emlio_bytes_add_varint(&plain, row % DICTIONARY_WORDS);
        uint32_t held = row % LABEL_PAGE_ROWS + 1;
        if (held == LABEL_PAGE_ROWS || row + 1 == rows)
            write_page(&file, &footer, (column_page){COLUMN_LABEL, row + 1 - held, .rows = held},
                       &plain);
    }
    for (size_t run = 0; run < (size_t)rows * DEPTH_RUNS; run++) {
        emlio_span depth = value("depth", (uint32_t)(run / DEPTH_RUNS));
        emlio_bytes_add(&plain, depth.data + run % DEPTH_RUNS * DEPTH_RUN, DEPTH_RUN);
        emlio_bytes_add(&plain, "\xf4", 1);
    }
    write_page(&file, &footer, (column_page){COLUMN_DEPTH, .rows = rows}, &plain);
    uint32_t counts[] = {(uint32_t)(footer.size / sizeof(column_page)), rows};
    emlio_bytes_add(&file, footer.data, footer.size);
    emlio_bytes_add(&file, counts, sizeof counts);
    emlio_bytes_add(&file, "COLS", 4);
    emlio_bytes_free(&footer);
    return file;
}

#endif
