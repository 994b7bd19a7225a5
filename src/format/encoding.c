#include "format/encoding.h"

#include <limits.h>

#include "format/json.h"

enum {
    NO_MATCH = INT_MAX
};

/* Each list is a name and its other spellings, in order of preference. */
static const char *const *const spellings[] = {
    (const char *const[]){"image", "image/encoded", "jpg", "jpeg", "png",  "webp", "img",
                          "ppm",   "pgm",           "bmp", "tif",  "tiff", "jfif", "jpe",
                          "gif",   "pbm",           "pnm", "avif", "heic", "heif", "jxl",
                          "jp2",   "hif",           "j2k", "tga",  "qoi",  "jif",  "jfi",
                          "pjpeg", "pjp",           "mpo", "apng", "dib",  NULL},
    (const char *const[]){"label", "image/class/label", "cls", "class", NULL},
    (const char *const[]){"mask", "image/segmentation/class/encoded", "segmentation_mask",
                          "mask.png", "seg.png", NULL},
    (const char *const[]){"audio", "wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aiff", "sph",
                          NULL},
    (const char *const[]){"video", "mp4", "m4v", "avi", "mkv", "mov", "webm", "mpg", "mpeg", NULL}};

static bool is(emlio_span stored, const char *name)
{
    return emlio_span_equal(stored, emlio_span_of(name));
}

/* How well a stored name answers `wanted`: the lower the better. */
static int match(const char *wanted, emlio_span stored)
{
    if (is(stored, wanted))
        return 0;
    for (size_t list = 0; list < EMLIO_COUNT(spellings); list++) {
        if (spellings[list][0][0] != wanted[0] || strcmp(spellings[list][0], wanted) != 0)
            continue;
        for (int i = 1; spellings[list][i]; i++)
            if (is(stored, spellings[list][i]))
                return i;
    }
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
        /* A SequenceExample's context comes before its feature lists. */
        rank += feature.sequence && rank != NO_MATCH ? UCHAR_MAX : 0;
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

emlio_status emlio_payload_fail_line(size_t fault, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "the line is not valid JSON in UTF-8, from column %zu",
                      fault + 1);
}

/* Of two members with one key, the later counts. */
static emlio_status find_key(emlio_span line, const char *wanted, emlio_value *found,
                             emlio_error *err)
{
    emlio_span walk, key, value;
    size_t fault;
    if (!emlio_json_check(line, &value, &fault))
        return emlio_json_is_too_deep(line, err) ? EMLIO_EDATA
                                                 : emlio_payload_fail_line(fault, err);
    emlio_bytes scratch = {0};
    int best = NO_MATCH;
    for (bool object = emlio_json_enter(value, '{', &walk);
         object && emlio_json_next_member(&walk, &key, &value);) {
        int rank = match(wanted, emlio_json_text(key, &scratch));
        if (rank <= best && rank != NO_MATCH) {
            best = rank;
            *found = (emlio_value){EMLIO_VALUE_JSON, 1, .bytes = value};
        }
    }
    emlio_status rc = scratch.failed     ? emlio_fail_memory(err)
                      : best == NO_MATCH ? EMLIO_END
                                         : EMLIO_OK;
    emlio_bytes_free(&scratch);
    return rc;
}

static void list_keys(emlio_span line, emlio_strvec *names)
{
    emlio_bytes scratch = {0};
    emlio_span walk, key, value;
    for (bool object = emlio_json_enter(line, '{', &walk);
         object && emlio_json_next_member(&walk, &key, &value);)
        emlio_strvec_take(names, emlio_span_to_text(emlio_json_text(key, &scratch)));
    emlio_bytes_free(&scratch);
}

emlio_status emlio_payload_fail_missing(emlio_format format, emlio_span payload, const char *name,
                                        emlio_error *err)
{
    emlio_strvec names = {0};
    emlio_members members;
    if (format == EMLIO_FORMAT_TFRECORD) {
        emlio_example walk = emlio_example_begin(payload);
        for (emlio_feature feature; emlio_example_next(&walk, &feature);)
            emlio_strvec_take(&names, emlio_span_to_text(feature.name));
    } else if (format == EMLIO_FORMAT_LINES) {
        list_keys(payload, &names);
    } else if (format == EMLIO_FORMAT_TOKENS) {
        emlio_strvec_add(&names, EMLIO_TOKENS_FIELD);
    } else if (emlio_members_of_payload(payload, &members)) {
        for (emlio_member member; emlio_members_next(&members, &member);)
            emlio_strvec_take(&names, emlio_span_to_text(member.name));
    }
    emlio_strvec_sort_unique(&names);
    char summary[1024];
    emlio_names_summary(emlio_strvec_view(&names), summary, sizeof summary);
    emlio_strvec_free(&names);
    return emlio_fail(err, EMLIO_EDATA, "no field '%s'; its fields are: %s", name, summary);
}

emlio_status emlio_payload_find(emlio_format format, emlio_span payload, const char *name,
                                emlio_value *value, emlio_error *err)
{
    if (format == EMLIO_FORMAT_TFRECORD) {
        emlio_example walk = emlio_example_begin(payload);
        emlio_feature feature;
        bool found = find_feature(&walk, name, &feature);
        if (walk.malformed || (found && !emlio_feature_value(&feature, value)))
            return emlio_fail(err, EMLIO_EDATA,
                              "the record is not a tf.train.Example; Record() gives its bytes");
        return found ? EMLIO_OK : EMLIO_END;
    }
    if (format == EMLIO_FORMAT_LINES)
        return find_key(payload, name, value, err);
    *value = (emlio_value){EMLIO_VALUE_BYTES, 1, .bytes = payload};
    if (format == EMLIO_FORMAT_TOKENS)
        return strcmp(name, EMLIO_TOKENS_FIELD) == 0 ? EMLIO_OK : EMLIO_END;
    emlio_members members;
    emlio_member member = {0};
    if (!emlio_members_of_payload(payload, &members) || find_member(members, name, &member) < 0)
        return EMLIO_END;
    if (!member.data)
        return emlio_fail(err, EMLIO_ESOURCE, "the source left out the field '%s'", name);
    value->bytes = (emlio_span){member.data, member.size};
    return EMLIO_OK;
}

void emlio_payload_without(emlio_format format, emlio_span payload, const emlio_value *field,
                           emlio_bytes *out)
{
    emlio_members walk;
    if (format == EMLIO_FORMAT_TFRECORD) {
        emlio_example features = emlio_example_begin(payload);
        for (emlio_feature feature; emlio_example_next(&features, &feature);)
            if (feature.entry.data != field->feature.entry.data)
                emlio_example_append(out, &feature);
    } else if (emlio_members_of_payload(payload, &walk)) {
        size_t flag = out->size + walk.table.size,
               before = (size_t)(field->bytes.data - payload.data);
        emlio_bytes_add(out, payload.data, before);
        emlio_bytes_add(out, field->bytes.data + field->bytes.size,
                        payload.size - before - field->bytes.size);
        for (emlio_member member; !out->failed && emlio_members_next(&walk, &member); flag++)
            if (member.data == field->bytes.data && member.size == field->bytes.size)
                out->data[flag] = 0;
    }
}

emlio_span emlio_payload_key(emlio_format format, emlio_span payload)
{
    emlio_members members;
    if (!emlio_format_has_members(format) || !emlio_members_of_payload(payload, &members))
        return emlio_span_of("");
    return members.key;
}
