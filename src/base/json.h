/* Conveniences for jansson. */
#ifndef EMLIO_BASE_JSON_H
#define EMLIO_BASE_JSON_H

#include <jansson.h>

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
