/* JSON Lines: each line that is not blank is a sample. Lines end in LF, CRLF or CR. */
#include <inttypes.h>

#include "base/hash.h"
#include "base/unicode.h"
#include "format/container.h"
#include "format/filename.h"
#include "format/json.h"

#define MIN_READ (256 * EMLIO_KIB)
#define LONG_LINE (16 * EMLIO_MIB)

/* The index's `tables` hold one of these for each record that follows blank lines. */
typedef struct line_mark {
    uint64_t record, line;
} line_mark;

typedef struct scan {
    emlio_index *index;
    emlio_error *err;
    uint64_t line;
    bool after_blank;
    emlio_bytes scratch;
} scan;

/* The length of the first line, or all of `text` if no line ends in it. Looking in blocks keeps a
 * file with only one kind of ending from being searched to its end for the other. */
static size_t line_length(emlio_span text)
{
    const size_t block = 1024;
    for (size_t done = 0; done < text.size; done += block) {
        const uint8_t *at = text.data + done;
        size_t size = EMLIO_MIN(block, text.size - done);
        const uint8_t *lf = memchr(at, '\n', size);
        const uint8_t *cr = memchr(at, '\r', lf ? (size_t)(lf - at) : size);
        if (cr || lf)
            return (size_t)((cr ? cr : lf) - text.data);
    }
    return text.size;
}

/* Whether an object or array goes on over several lines, as indented JSON does. */
static bool spans_lines(emlio_span head)
{
    /* A line that was cut short soon runs into a fault in the lines that follow it. */
    emlio_span rest = head, later = head, value;
    emlio_span_take(&later, line_length(head), &value);
    emlio_json_skip_blanks(&later);
    bool valid = emlio_json_take(&rest, &value);
    return rest.size < later.size && (valid || rest.size == 0);
}

/* Without the usual extension, the first line has to be an object or array, as far as it shows. */
static bool recognise(emlio_file_view *file)
{
    emlio_span head = file->head, value;
    size_t fault;
    emlio_span_take_prefix(&head, EMLIO_UTF8_BOM);
    emlio_json_skip_blanks(&head);
    bool opens = head.size > 0 && (head.data[0] == '{' || head.data[0] == '[');
    if (emlio_filename_is_jsonl(file->name))
        return file->head.size > 0 && !(opens && spans_lines(head));
    emlio_span line = {head.data, line_length(head)};
    return opens && (emlio_json_check_syntax(line, &value, &fault) || fault == head.size);
}

static emlio_status add_keys(scan *s, emlio_span line)
{
    emlio_span value, walk, key;
    size_t fault;
    if (!emlio_json_check_syntax(line, &value, &fault)) {
        if (s->index->warnings.malformed++ == 0)
            s->index->warnings.first_malformed = s->line;
        return EMLIO_OK;
    }
    emlio_status rc = EMLIO_OK;
    if (emlio_json_enter(value, '{', &walk))
        while (rc == EMLIO_OK && emlio_json_next_member(&walk, &key, &value))
            rc = emlio_index_add_field(s->index, emlio_json_text(key, &s->scratch), 0, s->err);
    return s->scratch.failed ? emlio_fail_memory(s->err) : rc;
}

/* Joining files leaves byte order marks within, and DOS's end-of-file mark at the end. */
static emlio_status add_line(scan *s, emlio_span line, uint64_t offset)
{
    s->line++;
    if (emlio_span_take_prefix(&line, EMLIO_UTF8_BOM))
        offset += strlen(EMLIO_UTF8_BOM);
    line.size -= line.size > 0 && line.data[line.size - 1] == 0x1a;
    emlio_span content = line;
    emlio_json_skip_blanks(&content);
    if (content.size == 0) {
        s->after_blank = true;
        return EMLIO_OK;
    }
    if (s->after_blank) {
        line_mark mark = {s->index->count, s->line};
        emlio_bytes_add(&s->index->tables, &mark, sizeof mark);
        s->after_blank = false;
    }
    uint32_t crc = emlio_crc32c(0, line.data, line.size);
    s->index->fingerprint = emlio_hash_number(s->index->fingerprint, crc);
    emlio_status rc = emlio_index_add(s->index, offset, line.size, crc, s->err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(s->err, "line %" PRIu64, s->line);
    return rc == EMLIO_OK ? add_keys(s, line) : rc;
}

/* Adds the lines that are known to end within `text`, and moves `*offset` past them. */
static emlio_status add_lines(scan *s, emlio_span text, bool last, uint64_t *offset)
{
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && text.size > 0) {
        emlio_span line, before = text;
        emlio_span_take(&text, line_length(text), &line);
        if (!last && text.size < strlen("\r\r\n"))
            break;
        /* Python's text mode makes the first of these when a program writes CRLF on Windows. */
        if (!emlio_span_take_prefix(&text, "\r\r\n") && !emlio_span_take_prefix(&text, "\r\n") &&
            !emlio_span_take_prefix(&text, "\n"))
            emlio_span_take_prefix(&text, "\r");
        rc = add_line(s, line, *offset);
        *offset += before.size - text.size;
    }
    return rc;
}

/* Finds where a long line ends without holding it, so that refusing one takes no memory. */
static emlio_status measure_line(emlio_reader *reader, uint64_t offset, uint64_t number,
                                 uint64_t *length, emlio_error *err)
{
    /* A byte order mark and an end-of-file mark are not part of the sample. */
    uint64_t most = emlio_limit(EMLIO_LIMIT_RECORD) + strlen(EMLIO_UTF8_BOM) + 1;
    for (*length = 0; *length <= most;) {
        emlio_span text;
        emlio_status rc = emlio_reader_view(reader, offset + *length, MIN_READ, &text, err);
        size_t more = line_length(text);
        *length += more;
        if (rc != EMLIO_OK || (*length <= most && (more < text.size || text.size == 0)))
            return rc;
    }
    return emlio_fail_limit(err, EMLIO_LIMIT_RECORD, "line %" PRIu64 " is", number);
}

/* A line that is not JSON stays a sample, so that reading it names it. The fields are the keys of
 * all the lines. */
static emlio_status index_lines(emlio_reader *reader, const emlio_hints *hints, emlio_index *index,
                                emlio_error *err)
{
    (void)hints;
    scan s = {index, .err = err};
    emlio_status rc = EMLIO_OK;
    for (uint64_t offset = 0, wanted = MIN_READ; rc == EMLIO_OK && offset < reader->file_size;) {
        uint64_t start = offset;
        emlio_span text;
        rc = emlio_reader_view(reader, offset, wanted, &text, err);
        if (rc == EMLIO_OK)
            rc = add_lines(&s, text, offset + text.size == reader->file_size, &offset);
        wanted = offset > start ? MIN_READ : 2 * wanted;
        if (rc == EMLIO_OK && wanted > LONG_LINE) {
            rc = measure_line(reader, offset, s.line + 1, &wanted, err);
            wanted += MIN_READ;
        }
    }
    emlio_bytes_free(&s.scratch);
    return rc;
}

/* The number of a record's line, from 1, as an editor shows it. */
static uint64_t line_number(const emlio_index *index, uint64_t record)
{
    const line_mark *marks = (const line_mark *)(const void *)index->tables.data;
    line_mark best = {0, 1};
    for (size_t low = 0, high = index->tables.size / sizeof *marks; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (marks[middle].record <= record) {
            best = marks[middle];
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return best.line + (record - best.record);
}

static void plan_line(const emlio_index *index, uint32_t number, const emlio_selection *selection,
                      emlio_read_plan *plan)
{
    const emlio_record *record = emlio_index_record(index, number);
    plan->position = line_number(index, number);
    emlio_read_plan_run(plan, selection, record->offset, record->size, record->check);
}

const emlio_container emlio_container_jsonl = {
    .name = "jsonl",
    .format = &emlio_format_jsonl,
    .as_metadata = "JSON, among shards of another kind",
    .is_text = true,
    .recognise = recognise,
    .index = index_lines,
    .is_valid = emlio_index_records_are_valid,
    .plan = plan_line,
};
