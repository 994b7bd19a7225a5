/* What the dataset folder writes for another process to read: indexes and inventories. */

#include <stdio.h>
#include <stdlib.h>

#include "dataset/file_list.h"
#include "dataset/index_file.h"
#include "format/members.h"
#include "support/test.h"

enum {
    STAMP = 7,
    MEMBERS = 2
};

/* Those with member tables whose indexes are stored. */
static const emlio_container *const containers[] = {&emlio_container_tar, &emlio_container_coco};

/* Its last member is larger than the first, so that leaving it out of the count can hide it. */
static emlio_index make_index(const emlio_container *container)
{
    const emlio_member members[MEMBERS] = {
        {emlio_span_of("cls"), .size = 1, .data = (const uint8_t *)"1"},
        {emlio_span_of("jpg"), .size = 9, .path = emlio_span_of("a.jpg")}};
    emlio_index index = {.container = container};
    assert_int_equal(emlio_members_add(&index, emlio_span_of("a"), members, MEMBERS, 0, NULL),
                     EMLIO_OK);
    return index;
}

/* Our own writer gives it a right checksum, whatever it holds. */
static bool is_accepted(const emlio_index *index, FILE *file)
{
    emlio_index read;
    rewind(file);
    assert_true(emlio_index_write(file, STAMP, index));
    rewind(file);
    if (!emlio_index_read(file, STAMP, &read))
        return false;
    const emlio_record *record = emlio_index_record(&read, 0);
    assert_true(record->offset < read.tables.size);
    emlio_members walk = emlio_members_of_record(&read, record);
    uint64_t count = 0, size = 0;
    for (emlio_member member; emlio_members_next(&walk, &member); count++)
        size += member.size;
    assert_int_equal(count, walk.count);
    assert_int_equal(size, record->size);
    emlio_index_free(&read);
    return true;
}

static void change_each_byte(emlio_index *index, emlio_bytes *section, FILE *file)
{
    static const uint8_t values[] = {0, 1, 2, 3, 9, 0x7f, 0x80, 0xff};
    for (size_t at = 0; at < section->size; at++) {
        uint8_t was = section->data[at];
        for (size_t i = 0; i < sizeof values; i++) {
            section->data[at] = values[i];
            is_accepted(index, file);
        }
        section->data[at] = was;
    }
}

static void an_index_is_read_only_if_its_tables_agree_with_its_records(void **state)
{
    (void)state;
    FILE *file = tmpfile();
    assert_non_null(file);
    for (size_t i = 0; i < EMLIO_COUNT(containers); i++) {
        emlio_index index = make_index(containers[i]);
        assert_true(is_accepted(&index, file));
        change_each_byte(&index, &index.records, file);
        change_each_byte(&index, &index.tables, file);

        /* The record and the count now describe the first member, and another row follows. */
        ((emlio_record *)(void *)index.records.data)->size = 1;
        assert_int_equal(index.tables.data[3]--, MEMBERS);
        assert_false(is_accepted(&index, file));
        emlio_index_free(&index);
    }
    fclose(file);
}

static void an_empty_inventory_is_written_as_nothing(void **state)
{
    (void)state;
    emlio_file_list *inventory;
    emlio_bytes out = {0};
    assert_int_equal(emlio_file_list_decode((emlio_span){0}, "", NULL, &inventory, NULL), EMLIO_OK);
    emlio_file_list_encode(inventory, &out);
    assert_int_equal(out.size, 0);
    assert_null(emlio_file_list_find_name(inventory, ""));
    emlio_file_list_release(inventory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_is_read_only_if_its_tables_agree_with_its_records),
        cmocka_unit_test(an_empty_inventory_is_written_as_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
