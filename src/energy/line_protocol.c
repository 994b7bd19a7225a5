#include "energy/line_protocol.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"

enum {
    MAX_TEXT = 4096
};

static void add(emlio_lp_writer *line, const char *text)
{
    emlio_bytes_add(line->out, text, strlen(text));
}

emlio_lp_writer emlio_lp_begin(emlio_bytes *out, const char *measurement)
{
    emlio_lp_writer line = {out, false};
    add(&line, measurement);
    return line;
}

/* Adds `text` up to the first of `special`, and returns what remains. */
static const char *add_until(emlio_lp_writer *line, const char *text, const char *special)
{
    size_t plain = strcspn(text, special);
    emlio_bytes_add(line->out, text, plain);
    return text + plain;
}

void emlio_lp_tag(emlio_lp_writer *line, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    char text[MAX_TEXT + 1];
    emlio_text_printable(text, sizeof text, value);
    add(line, ",");
    add(line, key);
    add(line, "=");
    for (const char *p = text; *(p = add_until(line, p, ", =\\")); p++) {
        add(line, "\\");
        if (*p != '\\')
            emlio_bytes_add(line->out, p, 1);
        else if (p[1] == '\0' || strchr(", =", p[1]))
            add(line, "x5c");
    }
}

static void add_field(emlio_lp_writer *line, const char *key, const char *value)
{
    add(line, line->has_fields ? "," : " ");
    add(line, key);
    add(line, "=");
    add(line, value);
    line->has_fields = true;
}

void emlio_lp_number(emlio_lp_writer *line, const char *key, double value)
{
    if (!isfinite(value))
        return;
    char text[48];
    snprintf(text, sizeof text, "%.12g", value);
    /* Whatever else is in it is the locale's decimal mark, which may take several bytes. */
    char *mark = text + strspn(text, "0123456789e+-");
    if (*mark) {
        const char *fraction = mark + strcspn(mark, "0123456789");
        memmove(mark + 1, fraction, strlen(fraction) + 1);
        *mark = '.';
    }
    add_field(line, key, text);
}

void emlio_lp_integer(emlio_lp_writer *line, const char *key, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64 "i", value);
    add_field(line, key, text);
}

void emlio_lp_flag(emlio_lp_writer *line, const char *key, bool value)
{
    add_field(line, key, value ? "true" : "false");
}

void emlio_lp_text(emlio_lp_writer *line, const char *key, const char *value)
{
    char text[MAX_TEXT + 1];
    emlio_text_printable(text, sizeof text, value ? value : "");
    add_field(line, key, "\"");
    for (const char *p = text; *(p = add_until(line, p, "\"\\")); p++) {
        add(line, "\\");
        emlio_bytes_add(line->out, p, 1);
    }
    add(line, "\"");
}

void emlio_lp_end(emlio_lp_writer *line, int64_t time)
{
    char text[24];
    snprintf(text, sizeof text, " %" PRId64 "\n", time);
    add(line, text);
}

uint64_t emlio_lp_count(emlio_span lines)
{
    uint64_t count = 0;
    for (emlio_span line; lines.size > 0; count++)
        emlio_span_take(&lines, emlio_lp_front(lines, 0).size, &line);
    return count;
}

emlio_span emlio_lp_front(emlio_span lines, size_t size)
{
    if (lines.size <= size)
        return lines;
    emlio_span front = emlio_lp_whole((emlio_span){lines.data, size});
    if (front.size > 0)
        return front;
    const uint8_t *end = memchr(lines.data, '\n', lines.size);
    return (emlio_span){lines.data, end ? (size_t)(end + 1 - lines.data) : lines.size};
}

emlio_span emlio_lp_whole(emlio_span text)
{
    const uint8_t *end = text.size ? memrchr(text.data, '\n', text.size) : NULL;
    return (emlio_span){text.data, end ? (size_t)(end + 1 - text.data) : 0};
}
