/* Jansson's values to and from text, and their members. Its own functions overlook some failed
 * allocations, and then write an object without a key, or read a string without one of its bytes.
 */
#ifndef EMLIO_BASE_JANSSON_IO_H
#define EMLIO_BASE_JANSSON_IO_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

/* As json_dumps: a new string for free(). NULL if memory runs out, or `value` is NULL. */
char *emlio_json_dump(const json_t *value, size_t flags);

/* EMLIO_EINVAL if the text is no JSON object or array. `*value` is NULL after a failure. */
emlio_status emlio_json_load(emlio_span text, json_t **value, emlio_error *err);

/* The same for the rest of a file. */
emlio_status emlio_json_load_fd(int fd, json_t **value, emlio_error *err);

/* These give 0 or "" for a member that is missing or of another type. */

static inline double emlio_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *emlio_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* The value, or NULL in its place if a step of building it has failed. */
static inline json_t *emlio_json_unless(int failed, json_t *value)
{
    if (!failed)
        return value;
    json_decref(value);
    return NULL;
}

#endif
