#include "format/json.h"

#include <locale.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/unicode.h"

typedef struct cursor {
    const uint8_t *at, *end;
    bool too_deep;
} cursor;

static void skip_blanks(cursor *c)
{
    while (c->at < c->end && (*c->at == ' ' || *c->at == '\n' || *c->at == '\r' || *c->at == '\t'))
        c->at++;
}

static bool skip(cursor *c, char byte)
{
    bool found = c->at < c->end && *c->at == (uint8_t)byte;
    c->at += found;
    return found;
}

static bool skip_mark(cursor *c, char mark)
{
    skip_blanks(c);
    return skip(c, mark);
}

static bool skip_word(cursor *c, const char *word)
{
    while (*word && skip(c, *word))
        word++;
    return !*word;
}

static bool skip_digits(cursor *c)
{
    const uint8_t *start = c->at, *at = start;
    while (at < c->end && *at >= '0' && *at <= '9')
        at++;
    c->at = at;
    return at > start;
}

static bool skip_number(cursor *c)
{
    skip(c, '-');
    if (skip(c, 'I'))
        return skip_word(c, "nfinity");
    if ((!skip(c, '0') && !skip_digits(c)) || (skip(c, '.') && !skip_digits(c)))
        return false;
    if (!skip(c, 'e') && !skip(c, 'E'))
        return true;
    if (!skip(c, '+'))
        skip(c, '-');
    return skip_digits(c);
}

static bool take_hex(cursor *c, uint32_t *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++, c->at++) {
        unsigned byte = c->at < c->end ? *c->at : 0, letter = (byte | 0x20) - 'a';
        if (byte - '0' > 9 && letter > 5)
            return false;
        *unit = *unit << 4 | (byte <= '9' ? byte - '0' : letter + 10);
    }
    return true;
}

/* What follows a backslash. */
static bool take_escape(cursor *c, uint32_t *unit)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (skip(c, 'u'))
        return take_hex(c, unit);
    const char *letter = c->at < c->end ? memchr(letters, *c->at, sizeof letters - 1) : NULL;
    if (!letter)
        return false;
    *unit = (uint8_t)meanings[letter - letters];
    c->at++;
    return true;
}

/* Whether none of eight bytes is a quote, a backslash or a control character. */
static bool is_ordinary(uint64_t bytes)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t low =
        (bytes - ' ' * ones) | ((bytes ^ '"' * ones) - ones) | ((bytes ^ '\\' * ones) - ones);
    return !(low & ~bytes & 0x80 * ones);
}

/* What follows the opening quote. */
static bool skip_string(cursor *c)
{
    for (uint32_t unit;;) {
        const uint8_t *at = c->at;
        while (c->end - at >= 8 && is_ordinary(emlio_load64(at)))
            at += 8;
        while (at < c->end && *at >= ' ' && *at != '"' && *at != '\\')
            at++;
        c->at = at;
        if (!skip(c, '\\'))
            return skip(c, '"');
        if (!take_escape(c, &unit))
            return false;
    }
}

/* `room` is how many more brackets may be opened. */
static bool skip_value(cursor *c, uint64_t room);

/* What follows an opening bracket. */
static bool skip_contents(cursor *c, char closer, uint64_t room)
{
    if (skip_mark(c, closer))
        return true;
    do {
        if (closer == '}' && !(skip_mark(c, '"') && skip_string(c) && skip_mark(c, ':')))
            return false;
        if (!skip_value(c, room))
            return false;
    } while (skip_mark(c, ','));
    return skip(c, closer);
}

static bool skip_value(cursor *c, uint64_t room)
{
    skip_blanks(c);
    switch (c->at < c->end ? *c->at : 0) {
    case '"':
        c->at++;
        return skip_string(c);
    case '[':
    case '{':
        c->too_deep = room == 0;
        return room > 0 && skip_contents(c, *c->at++ == '[' ? ']' : '}', room - 1);
    case 't':
        return skip_word(c, "true");
    case 'f':
        return skip_word(c, "false");
    case 'n':
        return skip_word(c, "null");
    case 'N':
        return skip_word(c, "NaN");
    default:
        return skip_number(c);
    }
}

static cursor cursor_of(emlio_span text)
{
    const uint8_t *start = text.data ? text.data : (const uint8_t *)"";
    return (cursor){start, .end = start + text.size};
}

static emlio_span rest_of(cursor c)
{
    return (emlio_span){c.at, (size_t)(c.end - c.at)};
}

void emlio_json_skip_blanks(emlio_span *text)
{
    cursor c = cursor_of(*text);
    skip_blanks(&c);
    *text = rest_of(c);
}

bool emlio_json_take_mark(emlio_span *text, char mark)
{
    emlio_json_skip_blanks(text);
    return emlio_span_take_prefix(text, (const char[]){mark, '\0'});
}

static bool take(emlio_span *text, uint64_t depth, emlio_span *value)
{
    emlio_json_skip_blanks(text);
    if (text->size == 0)
        return false;
    cursor c = cursor_of(*text);
    bool valid = skip_value(&c, depth);
    *value = (emlio_span){text->data, (size_t)(c.at - text->data)};
    *text = rest_of(c);
    return valid;
}

bool emlio_json_take(emlio_span *text, emlio_span *value)
{
    return take(text, emlio_limit(EMLIO_LIMIT_JSON_DEPTH), value);
}

static bool check(emlio_span text, uint64_t depth, emlio_span *value, size_t *fault)
{
    emlio_span rest = text;
    bool valid = take(&rest, depth, value);
    if (valid)
        emlio_json_skip_blanks(&rest);
    *fault = text.size - rest.size;
    return valid && rest.size == 0;
}

bool emlio_json_check(emlio_span text, emlio_span *value, size_t *fault)
{
    return check(text, emlio_limit(EMLIO_LIMIT_JSON_DEPTH), value, fault);
}

bool emlio_json_check_syntax(emlio_span text, emlio_span *value, size_t *fault)
{
    return check(text, EMLIO_MAX_JSON_DEPTH_LIMIT, value, fault);
}

bool emlio_json_is_too_deep(emlio_span text, emlio_error *err)
{
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    cursor c = cursor_of(text);
    skip_value(&c, emlio_limit(EMLIO_LIMIT_JSON_DEPTH));
    if (c.too_deep)
        emlio_error_set_limit(err, EMLIO_EDATA, EMLIO_LIMIT_JSON_DEPTH, "the JSON is nested");
    return c.too_deep;
}

bool emlio_json_enter(emlio_span value, char bracket, emlio_span *walk)
{
    *walk = value;
    return emlio_json_take_mark(walk, bracket);
}

bool emlio_json_next(emlio_span *walk, emlio_span *value)
{
    emlio_json_take_mark(walk, ',');
    return take(walk, EMLIO_MAX_JSON_DEPTH_LIMIT, value);
}

bool emlio_json_next_member(emlio_span *walk, emlio_span *key, emlio_span *value)
{
    return emlio_json_next(walk, key) && emlio_json_take_mark(walk, ':') &&
           take(walk, EMLIO_MAX_JSON_DEPTH_LIMIT, value);
}

emlio_span emlio_json_text(emlio_span string, emlio_bytes *scratch)
{
    cursor c = {string.data + 1, .end = string.data + string.size - 1};
    const uint8_t *escape = memchr(c.at, '\\', rest_of(c).size);
    if (!escape)
        return rest_of(c);
    scratch->size = 0;
    for (uint32_t unit = 0, low; escape; escape = memchr(c.at, '\\', rest_of(c).size)) {
        emlio_bytes_add(scratch, c.at, (size_t)(escape - c.at));
        c.at = escape + 1;
        take_escape(&c, &unit);
        cursor ahead = c;
        if (emlio_is_high_surrogate(unit) && skip_word(&ahead, "\\u") && take_hex(&ahead, &low) &&
            emlio_is_low_surrogate(low)) {
            unit = emlio_join_surrogates(unit, low);
            c = ahead;
        }
        emlio_utf8_add(scratch, unit);
    }
    emlio_bytes_add(scratch, c.at, rest_of(c).size);
    return emlio_bytes_span(scratch);
}

bool emlio_json_integer(emlio_span value, int64_t *number)
{
    *number = emlio_span_equal(value, emlio_span_of("true"));
    if (*number || emlio_span_equal(value, emlio_span_of("false")))
        return true;
    int sign = emlio_span_take_prefix(&value, "-") ? -1 : 1;
    for (size_t i = 0; i < value.size; i++) {
        int digit = value.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, sign * digit, number))
            return false;
    }
    return value.size > 0;
}

static locale_t plain_locale;

static void make_plain_locale(void)
{
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* `precise` has room for every int64, on x86-64 and arm64. It may be NULL. */
static bool read_real(emlio_span value, double *number, long double *precise)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char text[512], *end;
    pthread_once(&once, make_plain_locale);
    if (value.size == 0 || value.size >= sizeof text || !plain_locale)
        return false;
    *(char *)mempcpy(text, value.data, value.size) = '\0';
    *number = strtod_l(text, &end, plain_locale);
    if (precise)
        *precise = strtold_l(text, NULL, plain_locale);
    return !*end;
}

bool emlio_json_real(emlio_span value, double *number)
{
    int64_t whole;
    if (!emlio_json_integer(value, &whole))
        return read_real(value, number, NULL);
    *number = (double)whole;
    return true;
}

bool emlio_json_whole(emlio_span value, int64_t *number)
{
    double real;
    long double precise;
    if (emlio_json_integer(value, number))
        return true;
    if (!read_real(value, &real, &precise) || !(real > -0x1p63 && real < 0x1p63))
        return false;
    *number = (int64_t)real;
    /* From 2^53 on, the nearest double may be another whole number. */
    return (double)*number == real && ((real > -0x1p53 && real < 0x1p53) || precise == real);
}
