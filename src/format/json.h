/* Walks JSON in place. It takes what Python's json module takes, NaN and Infinity included, but
 * does not check that strings are UTF-8. */
#ifndef EMLIO_FORMAT_JSON_H
#define EMLIO_FORMAT_JSON_H

#include "base/bytes.h"
#include "base/error.h"

void emlio_json_skip_blanks(emlio_span *text);

/* Takes blanks and then `mark`, if that is what follows them. */
bool emlio_json_take_mark(emlio_span *text, char mark);

/* Takes blanks and one value. On failure `text` begins at the fault, so it is empty, or nearly, if
 * the value was merely cut short. */
bool emlio_json_take(emlio_span *text, emlio_span *value);

/* Whether `text` is one value between blanks. If not, `*fault` is the offset of the fault. */
bool emlio_json_check(emlio_span text, emlio_span *value, size_t *fault);
/* Those two refuse what nests deeper than the user's limit. This goes as deep as that can be
 * raised, so that an index does not depend on it. */
bool emlio_json_check_syntax(emlio_span text, emlio_span *value, size_t *fault);
/* For text that was refused: whether that was for its depth. If so, `err` says it. */
bool emlio_json_is_too_deep(emlio_span text, emlio_error *err);

/* Begins a walk over a value that has been taken. False unless it opens with `bracket`. */
bool emlio_json_enter(emlio_span value, char bracket, emlio_span *walk);

/* The next element of an array. */
bool emlio_json_next(emlio_span *walk, emlio_span *value);

/* The next member of an object. The key is a value, with its quotes. */
bool emlio_json_next_member(emlio_span *walk, emlio_span *key, emlio_span *value);

static inline bool emlio_json_is_string(emlio_span value)
{
    return value.size > 0 && value.data[0] == '"';
}

/* The text of a string: part of the value or, if that has escapes, the new content of `scratch`. */
emlio_span emlio_json_text(emlio_span string, emlio_bytes *scratch);

/* True and false count as 1 and 0. The first fails for a number with a fraction or exponent, and
 * for one out of range. */
bool emlio_json_integer(emlio_span value, int64_t *number);
bool emlio_json_real(emlio_span value, double *number);

/* An integer, also if it is written as 12.0, as tables with gaps export it. */
bool emlio_json_whole(emlio_span value, int64_t *number);

#endif
