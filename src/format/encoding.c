#include "format/encoding.h"

#include <limits.h>

#include "format/json.h"
#include "format/members.h"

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

int emlio_field_match(const char *wanted, emlio_span stored)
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
    return EMLIO_NO_MATCH;
}

bool emlio_field_exists(const char *wanted, emlio_names stored)
{
    for (size_t i = 0; i < stored.count; i++)
        if (emlio_field_match(wanted, emlio_span_of(stored.items[i])) != EMLIO_NO_MATCH)
            return true;
    return false;
}

static bool find_feature(emlio_example *walk, const char *wanted, emlio_feature *found)
{
    int best = EMLIO_NO_MATCH;
    for (emlio_feature feature; emlio_example_next(walk, &feature);) {
        int rank = emlio_field_match(wanted, feature.name);
        /* A SequenceExample's context comes before its feature lists. */
        rank += feature.sequence && rank != EMLIO_NO_MATCH ? UCHAR_MAX : 0;
        if (rank <= best && rank != EMLIO_NO_MATCH) {
            best = rank;
            *found = feature;
        }
    }
    return best != EMLIO_NO_MATCH && !walk->malformed;
}

static emlio_status example_find(emlio_span payload, const char *name, emlio_value *value,
                                 emlio_error *err)
{
    emlio_example walk = emlio_example_begin(payload);
    emlio_feature feature;
    bool found = find_feature(&walk, name, &feature);
    if (walk.malformed || (found && !emlio_feature_value(&feature, value)))
        return emlio_fail(err, EMLIO_EDATA,
                          "the record is not a tf.train.Example; Record() gives its bytes");
    return found ? EMLIO_OK : EMLIO_END;
}

static void example_list_names(emlio_span payload, emlio_strvec *names)
{
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; emlio_example_next(&walk, &feature);)
        emlio_strvec_take(names, emlio_span_to_text(feature.name));
}

static void example_remove(emlio_span payload, const emlio_value *field, emlio_bytes *out)
{
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; emlio_example_next(&walk, &feature);)
        if (feature.entry.data != field->feature.entry.data)
            emlio_example_append(out, &feature);
}

static size_t example_narrow(const emlio_selection *selection, uint8_t *payload, size_t size)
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

const emlio_encoding emlio_encoding_example = {
    .unit = "record",
    .is_record = true,
    .has_features = true,
    .find = example_find,
    .list_names = example_list_names,
    .remove = example_remove,
    .narrow = example_narrow,
};

static emlio_status members_find(emlio_span payload, const char *name, emlio_value *value,
                                 emlio_error *err)
{
    emlio_members members;
    emlio_member member = {0};
    if (!emlio_members_of_payload(payload, &members) ||
        emlio_members_find(members, name, &member) < 0)
        return EMLIO_END;
    if (!member.data)
        return emlio_fail(err, EMLIO_ESOURCE, "the source left out the field '%s'", name);
    *value =
        (emlio_value){.kind = EMLIO_VALUE_BYTES, .count = 1, .bytes = {member.data, member.size}};
    return EMLIO_OK;
}

static void members_list_names(emlio_span payload, emlio_strvec *names)
{
    emlio_members walk;
    if (!emlio_members_of_payload(payload, &walk))
        return;
    for (emlio_member member; emlio_members_next(&walk, &member);)
        emlio_strvec_take(names, emlio_span_to_text(member.name));
}

static void members_remove(emlio_span payload, const emlio_value *field, emlio_bytes *out)
{
    emlio_members walk;
    if (!emlio_members_of_payload(payload, &walk))
        return;
    size_t flag = out->size + walk.table.size, before = (size_t)(field->bytes.data - payload.data);
    emlio_bytes_add(out, payload.data, before);
    emlio_bytes_add(out, field->bytes.data + field->bytes.size,
                    payload.size - before - field->bytes.size);
    for (emlio_member member; !out->failed && emlio_members_next(&walk, &member); flag++)
        if (member.data == field->bytes.data && member.size == field->bytes.size)
            out->data[flag] = 0;
}

const emlio_encoding emlio_encoding_members = {
    .unit = "sample",
    .has_members = true,
    .find = members_find,
    .list_names = members_list_names,
    .remove = members_remove,
};

emlio_status emlio_payload_fail_line(size_t fault, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "the line is not valid JSON in UTF-8, from column %zu",
                      fault + 1);
}

/* Of two members with one key, the later counts. */
static emlio_status json_find(emlio_span line, const char *wanted, emlio_value *found,
                              emlio_error *err)
{
    emlio_span walk, key, value;
    size_t fault;
    if (!emlio_json_check(line, &value, &fault))
        return emlio_json_is_too_deep(line, err) ? EMLIO_EDATA
                                                 : emlio_payload_fail_line(fault, err);
    emlio_bytes scratch = {0};
    int best = EMLIO_NO_MATCH;
    for (bool object = emlio_json_enter(value, '{', &walk);
         object && emlio_json_next_member(&walk, &key, &value);) {
        int rank = emlio_field_match(wanted, emlio_json_text(key, &scratch));
        if (rank <= best && rank != EMLIO_NO_MATCH) {
            best = rank;
            *found = (emlio_value){EMLIO_VALUE_JSON, 1, .bytes = value};
        }
    }
    emlio_status rc = scratch.failed           ? emlio_fail_memory(err)
                      : best == EMLIO_NO_MATCH ? EMLIO_END
                                               : EMLIO_OK;
    emlio_bytes_free(&scratch);
    return rc;
}

static void json_list_names(emlio_span line, emlio_strvec *names)
{
    emlio_bytes scratch = {0};
    emlio_span walk, key, value;
    for (bool object = emlio_json_enter(line, '{', &walk);
         object && emlio_json_next_member(&walk, &key, &value);)
        emlio_strvec_take(names, emlio_span_to_text(emlio_json_text(key, &scratch)));
    emlio_bytes_free(&scratch);
}

const emlio_encoding emlio_encoding_json = {
    .unit = "line",
    .is_record = true,
    .is_json = true,
    .find = json_find,
    .list_names = json_list_names,
};

static emlio_status window_find(emlio_span payload, const char *name, emlio_value *value,
                                emlio_error *err)
{
    (void)err;
    *value = (emlio_value){.kind = EMLIO_VALUE_BYTES, .count = 1, .bytes = payload};
    return strcmp(name, EMLIO_TOKENS_FIELD) == 0 ? EMLIO_OK : EMLIO_END;
}

static void window_list_names(emlio_span payload, emlio_strvec *names)
{
    (void)payload;
    emlio_strvec_add(names, EMLIO_TOKENS_FIELD);
}

const emlio_encoding emlio_encoding_window = {
    .unit = "window",
    .is_window = true,
    .find = window_find,
    .list_names = window_list_names,
};

/* clang-format off */
const emlio_format
    emlio_format_tfrecord = {0, "tfrecord", &emlio_encoding_example, .has_crcs = true},
    emlio_format_tar = {1, "tar", .encoding = &emlio_encoding_members},
    emlio_format_folder = {2, "folder", &emlio_encoding_members, .file_per_sample = true,
                           .is_class = true},
    emlio_format_jsonl = {3, "jsonl", &emlio_encoding_json, .has_crcs = true},
    emlio_format_tokens = {4, "tokens", .encoding = &emlio_encoding_window},
    emlio_format_files = {5, "files", &emlio_encoding_members, .file_per_sample = true},
    emlio_format_coco = {6, "coco", &emlio_encoding_members, .file_per_sample = true,
                         .has_boxes = true};
/* clang-format on */

const emlio_format *emlio_format_of(uint64_t number)
{
    static const emlio_format *const formats[] = {
        &emlio_format_tfrecord, &emlio_format_tar,   &emlio_format_folder, &emlio_format_jsonl,
        &emlio_format_tokens,   &emlio_format_files, &emlio_format_coco};
    return number < EMLIO_COUNT(formats) ? formats[number] : NULL;
}

emlio_status emlio_payload_fail_missing(const emlio_encoding *encoding, emlio_span payload,
                                        const char *name, emlio_error *err)
{
    emlio_strvec names = {0};
    encoding->list_names(payload, &names);
    emlio_strvec_sort_unique(&names);
    char summary[1024];
    emlio_names_summary(emlio_strvec_view(&names), summary, sizeof summary);
    emlio_strvec_free(&names);
    return emlio_fail(err, EMLIO_EDATA, "no field '%s'; its fields are: %s", name, summary);
}

emlio_span emlio_payload_key(const emlio_encoding *encoding, emlio_span payload)
{
    emlio_members members;
    if (!encoding->has_members || !emlio_members_of_payload(payload, &members))
        return emlio_span_of("");
    return members.key;
}
