#include "format/name_words.h"

#include <strings.h>

static bool is_upper(uint8_t c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_lower(uint8_t c)
{
    return c >= 'a' && c <= 'z';
}

/* As before the "Test" of both "PublicTest" and "COCOTest". */
static bool begins_word(emlio_span name, size_t at)
{
    return is_upper(name.data[at]) &&
           (is_lower(name.data[at - 1]) || (at + 1 < name.size && is_lower(name.data[at + 1])));
}

bool emlio_words_next(emlio_span *name, emlio_span *word)
{
    size_t start = 0;
    while (start < name->size && !is_upper(name->data[start]) && !is_lower(name->data[start]))
        start++;
    if (start == name->size)
        return false;
    size_t end = start + 1;
    while (end < name->size && (is_upper(name->data[end]) || is_lower(name->data[end])) &&
           !begins_word(*name, end))
        end++;
    *word = (emlio_span){name->data + start, end - start};
    *name = (emlio_span){name->data + end, name->size - end};
    return true;
}

bool emlio_word_is_any(emlio_span word, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == word.size &&
            strncasecmp(*words, (const char *)word.data, word.size) == 0)
            return true;
    return false;
}

bool emlio_words_have_any(emlio_span name, const char *const *words)
{
    for (emlio_span word; emlio_words_next(&name, &word);)
        if (emlio_word_is_any(word, words))
            return true;
    return false;
}

bool emlio_path_next(emlio_span *path, emlio_span *name)
{
    if (path->size == 0)
        return false;
    const uint8_t *slash = memchr(path->data, '/', path->size);
    emlio_span_take(path, slash ? (size_t)(slash - path->data) : path->size, name);
    emlio_span_take_prefix(path, "/");
    return true;
}
