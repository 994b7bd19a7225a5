/* The JSON scanner, with Jansson as its oracle; JSON Lines; and COCO. */
#include <jansson.h>

#include "base/hash.h"
#include "base/unicode.h"
#include "format/json.h"
#include "fuzz/fuzz.h"

static void compare(emlio_span value, const json_t *expected)
{
    emlio_bytes scratch = {0};
    emlio_span walk, key, inner;
    int64_t whole;
    double real;
    size_t count = 0;
    if (json_is_string(expected)) {
        emlio_span text = {(const uint8_t *)json_string_value(expected),
                           json_string_length(expected)};
        REQUIRE(emlio_json_is_string(value) &&
                emlio_span_equal(emlio_json_text(value, &scratch), text));
    } else if (json_is_integer(expected)) {
        REQUIRE(emlio_json_integer(value, &whole) && whole == json_integer_value(expected));
    } else if (json_is_real(expected) && value.size < 512) {
        REQUIRE(emlio_json_real(value, &real) && real == json_real_value(expected));
    } else if (json_is_array(expected)) {
        REQUIRE(emlio_json_enter(value, '[', &walk));
        while (emlio_json_next(&walk, &inner))
            compare(inner, json_array_get(expected, count++));
        REQUIRE(count == json_array_size(expected));
    } else if (json_is_object(expected)) {
        REQUIRE(emlio_json_enter(value, '{', &walk));
        for (; emlio_json_next_member(&walk, &key, &inner); count++) {
            key = emlio_json_text(key, &scratch);
            compare(inner, json_object_getn(expected, (const char *)key.data, key.size));
        }
        REQUIRE(count == json_object_size(expected));
    }
    REQUIRE(expected);
    emlio_bytes_free(&scratch);
}

/* Where Python's json module, which we follow, takes more than Jansson. */
static bool is_only_pythons(emlio_span text, const json_error_t *fault)
{
    enum json_error_code code = json_error_code(fault);
    return code == json_error_invalid_utf8 || code == json_error_numeric_overflow ||
           code == json_error_duplicate_key || code == json_error_null_byte_in_key ||
           strstr(fault->text, "invalid Unicode") || memmem(text.data, text.size, "NaN", 3) ||
           memmem(text.data, text.size, "Infinity", 8);
}

static bool scan_value(emlio_span text)
{
    emlio_span value;
    size_t at;
    json_error_t fault;
    bool sound = emlio_json_check(text, &value, &at);
    REQUIRE(at <= text.size && (!sound || fuzz_lies_in(value, text)));
    json_t *expected =
        json_loadb((const char *)text.data, text.size,
                   JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    /* Jansson overlooks a NUL after a number or a word. */
    if (expected && !sound)
        REQUIRE(emlio_json_is_too_deep(text, NULL) || memchr(text.data, '\0', text.size));
    if (sound && !expected)
        REQUIRE(is_only_pythons(text, &fault));
    if (sound && expected)
        compare(value, expected);
    json_decref(expected);
    return sound;
}

static bool build_line(emlio_span line)
{
    return fuzz_fields(&emlio_format_jsonl, line);
}

static void require_only_blanks(emlio_span gap)
{
    for (size_t i = 0; i < gap.size; i++)
        REQUIRE(gap.data[i] && strchr(" \t\r\n\x1a" EMLIO_UTF8_BOM, gap.data[i]));
}

/* Nothing but blanks and marks may be left out. */
static bool index_lines(emlio_span file)
{
    emlio_index index;
    REQUIRE(fuzz_scan(file, &emlio_container_jsonl, EMLIO_NO_DTYPE, &index));
    emlio_span rest = file, gap, line;
    emlio_read_plan plan = {0};
    for (uint64_t i = 0, number = 0; i < index.count; i++) {
        const emlio_record *record = emlio_index_record(&index, i);
        REQUIRE(emlio_span_take(&rest, record->offset - (file.size - rest.size), &gap) &&
                emlio_span_take(&rest, record->size, &line));
        require_only_blanks(gap);
        REQUIRE(!memchr(line.data, '\n', line.size) && !memchr(line.data, '\r', line.size));
        REQUIRE(emlio_crc32c(0, line.data, line.size) == record->check &&
                emlio_read_plan_make(&plan, &index, (uint32_t)i, &(emlio_selection){0}) &&
                plan.position > number);
        number = plan.position;
    }
    emlio_read_plan_free(&plan);
    require_only_blanks(rest);
    bool sound = index.warnings.malformed == 0;
    emlio_index_free(&index);
    return sound;
}

static bool index_coco(emlio_span file)
{
    emlio_index index;
    bool sound = fuzz_scan(file, &emlio_container_coco, EMLIO_NO_DTYPE, &index);
    if (sound && index.count > 0)
        fuzz_members(&index, emlio_index_record(&index, 0), file);
    emlio_index_free(&index);
    emlio_span value;
    size_t fault;
    emlio_span_take_prefix(&file, EMLIO_UTF8_BOM);
    REQUIRE(!sound || emlio_json_check_syntax(file, &value, &fault));
    return sound;
}

const fuzz_parser fuzz_json[] = {
    {'v', scan_value}, {'s', build_line}, {'l', index_lines}, {'c', index_coco}, {0}};
