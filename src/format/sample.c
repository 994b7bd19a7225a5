#include "format/sample.h"

#include <limits.h>

enum {
    NO_MATCH = INT_MAX
};

/* In order of preference. */
static const char *const image_spellings[] = {"image/encoded", "jpg", "jpeg", "png", "webp", "img",
                                              "ppm",           "pgm", "bmp",  "tif", "tiff", NULL};
static const char *const label_spellings[] = {"image/class/label", "cls", "class", NULL};

static bool is(emlio_span stored, const char *name)
{
    return emlio_span_equal(stored, emlio_span_of(name));
}

/* How well a stored name answers `wanted`: the lower the better. */
static int match(const char *wanted, emlio_span stored)
{
    if (is(stored, wanted))
        return 0;
    const char *const *spellings = strcmp(wanted, "image") == 0   ? image_spellings
                                   : strcmp(wanted, "label") == 0 ? label_spellings
                                                                  : NULL;
    for (int i = 0; spellings && spellings[i]; i++)
        if (is(stored, spellings[i]))
            return i + 1;
    return NO_MATCH;
}

bool emlio_field_exists(const char *wanted, emlio_names stored)
{
    for (size_t i = 0; i < stored.count; i++)
        if (match(wanted, emlio_span_of(stored.items[i])) != NO_MATCH)
            return true;
    return false;
}

/* The best member's place in its table, or -1. */
static ptrdiff_t find_member(emlio_members walk, const char *wanted, emlio_member *found)
{
    ptrdiff_t place = -1;
    int best = NO_MATCH;
    emlio_member member;
    for (ptrdiff_t i = 0; emlio_members_next(&walk, &member); i++) {
        int rank = match(wanted, member.name);
        if (rank < best) {
            best = rank;
            place = i;
            *found = member;
        }
    }
    return place;
}

static bool find_feature(emlio_example *walk, const char *wanted, emlio_feature *found)
{
    int best = NO_MATCH;
    for (emlio_feature feature; emlio_example_next(walk, &feature);) {
        int rank = match(wanted, feature.name);
        if (rank <= best && rank != NO_MATCH) {
            best = rank;
            *found = feature;
        }
    }
    return best != NO_MATCH && !walk->malformed;
}

uint64_t emlio_select_members(const emlio_selection *selection, emlio_members members,
                              uint8_t *flags)
{
    ptrdiff_t places[EMLIO_MAX_FIELDS];
    uint64_t size = 0;
    if (flags)
        memset(flags, 0, members.count);
    for (size_t i = 0; i < selection->names.count; i++) {
        emlio_member member = {0};
        places[i] = find_member(members, selection->names.items[i], &member);
        size_t first = 0;
        while (places[first] != places[i])
            first++;
        if (places[i] < 0 || first < i)
            continue;
        size += member.size;
        if (flags)
            flags[places[i]] = 1;
    }
    return size;
}

size_t emlio_select_features(const emlio_selection *selection, uint8_t *payload, size_t size)
{
    emlio_bytes kept = {0};
    bool complete = true;
    for (size_t i = 0; i < selection->names.count && complete; i++) {
        emlio_example walk = emlio_example_begin((emlio_span){payload, size});
        emlio_feature feature;
        complete = find_feature(&walk, selection->names.items[i], &feature);
        if (complete)
            emlio_example_append(&kept, &feature);
    }
    if (complete && !kept.failed && kept.size < size) {
        size = kept.size;
        if (kept.data)
            memcpy(payload, kept.data, size);
    }
    emlio_bytes_free(&kept);
    return size;
}

static emlio_status fail_missing(emlio_format format, emlio_span payload, const char *name,
                                 emlio_error *err)
{
    emlio_strings names = {0};
    emlio_members members;
    if (format == EMLIO_FORMAT_TFRECORD) {
        emlio_example walk = emlio_example_begin(payload);
        for (emlio_feature feature; emlio_example_next(&walk, &feature);)
            emlio_strings_take(&names, emlio_span_to_text(feature.name));
    } else if (emlio_members_of_payload(payload, &members)) {
        for (emlio_member member; emlio_members_next(&members, &member);)
            emlio_strings_take(&names, emlio_span_to_text(member.name));
    }
    emlio_strings_sort_unique(&names);
    char summary[1024];
    emlio_names_summary(emlio_strings_view(&names), summary, sizeof summary);
    emlio_strings_free(&names);
    return emlio_fail(err, EMLIO_EDATA, "no field '%s'; its fields are: %s", name, summary);
}

emlio_status emlio_sample_find(emlio_format format, emlio_span payload, const char *name,
                               emlio_value *value, emlio_error *err)
{
    if (format == EMLIO_FORMAT_TFRECORD) {
        emlio_example walk = emlio_example_begin(payload);
        emlio_feature feature;
        bool found = find_feature(&walk, name, &feature);
        if (walk.malformed || (found && !emlio_feature_value(&feature, value)))
            return emlio_fail(err, EMLIO_EDATA,
                              "the record is not a tf.train.Example; Record() gives its bytes");
        return found ? EMLIO_OK : fail_missing(format, payload, name, err);
    }
    emlio_members members;
    emlio_member member = {0};
    if (!emlio_members_of_payload(payload, &members) || find_member(members, name, &member) < 0)
        return fail_missing(format, payload, name, err);
    if (!member.data)
        return emlio_fail(err, EMLIO_ESOURCE, "the source left out the field '%s'", name);
    *value = (emlio_value){EMLIO_VALUE_BYTES, 1, {member.data, member.size}, 0};
    return EMLIO_OK;
}

emlio_span emlio_sample_key(emlio_format format, emlio_span payload)
{
    emlio_members members;
    if (format == EMLIO_FORMAT_TFRECORD || !emlio_members_of_payload(payload, &members))
        return emlio_span_of("");
    return members.key;
}
