/* The folder holds a description of the job. Its name says whether the job is finished, and its
 * content decides whether a later call is the same job. */
#include "pack/pack.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/dtype_convert.h"
#include "base/files.h"
#include "base/jansson_io.h"
#include "base/text.h"
#include "base/watch.h"
#include "dataset/class_folders.h"
#include "field/label.h"
#include "field/tensor.h"
#include "format/filename.h"
#include "format/json.h"
#include "format/members.h"
#include "format/packed.h"
#include "pack/scan.h"

#define DRAFT "." EMLIO_PACKED_UNFINISHED

enum {
    VERSION = 1,
    MAX_NAME = 200
};

/* Turns a sample of any encoding into a tf.train.Example, whose features are a stored format. It
 * keeps its scratch memory from one sample to the next. */
typedef struct example_encoder {
    bool unlabelled; /* class folders' numbers would be a guess, so only names are kept */
    emlio_error *err;
    emlio_bytes features, record, list, name, text;
} example_encoder;

/* Protobuf refuses a whole record for one name that is not UTF-8. */
static void add_named(example_encoder *e, emlio_span name, emlio_value_kind kind, emlio_span values)
{
    char stored[EMLIO_MAX_FIELD_NAME + 1], printable[4 * sizeof stored];
    snprintf(stored, sizeof stored, "%.*s", (int)name.size, (const char *)name.data);
    emlio_text_printable(printable, sizeof printable, stored);
    emlio_features_add(&e->features, emlio_span_of(printable), kind, values);
}

static void add_bytes(example_encoder *e, const char *name, emlio_span bytes)
{
    emlio_features_add(&e->features, emlio_span_of(name), EMLIO_VALUE_BYTES, bytes);
}

static emlio_status add_numbers(example_encoder *e, emlio_span name, const uint8_t *data,
                                emlio_dtype dtype, size_t count)
{
    bool floats = emlio_dtype_is_float(dtype);
    e->list.size = e->text.size = 0;
    void *wide = emlio_bytes_extend(floats ? &e->list : &e->text,
                                    count * (floats ? sizeof(float) : sizeof(int64_t)));
    emlio_status rc =
        wide ? emlio_convert(data, dtype, wide, floats ? EMLIO_FLOAT32 : EMLIO_INT64, count, e->err)
             : emlio_fail_memory(e->err);
    for (size_t i = 0; i < count && !floats && rc == EMLIO_OK; i++)
        emlio_bytes_add_varint(&e->list, ((const uint64_t *)wide)[i]);
    add_named(e, name, floats ? EMLIO_VALUE_FLOATS : EMLIO_VALUE_INTS, emlio_bytes_span(&e->list));
    return rc;
}

static emlio_status add_label(example_encoder *e, const emlio_shard *shard, emlio_span payload)
{
    int64_t label = shard->label;
    emlio_value stored;
    if (shard->format->is_class)
        add_bytes(e, EMLIO_PACKED_CLASS, emlio_span_of(shard->name));
    else if (shard->encoding->find(payload, "label", &stored, NULL) != EMLIO_OK ||
             emlio_label_of_value(&(emlio_label_spec){0}, &stored, &label, NULL) != EMLIO_OK)
        return EMLIO_OK;
    else
        add_bytes(e, EMLIO_PACKED_CLASS, stored.bytes);
    if (shard->format->is_class && e->unlabelled)
        return EMLIO_OK;
    return add_numbers(e, emlio_span_of("image/class/label"), (const uint8_t *)&label, EMLIO_INT64,
                       1);
}

static emlio_status add_members(example_encoder *e, const emlio_shard *shard, emlio_span payload)
{
    emlio_members walk;
    emlio_value image;
    if (!emlio_members_of_payload(payload, &walk))
        return emlio_fail(e->err, EMLIO_ESOURCE, "%s: the source sent a malformed sample",
                          shard->name);
    bool has_image = shard->encoding->find(payload, "image", &image, NULL) == EMLIO_OK;
    add_bytes(e, EMLIO_PACKED_KEY, walk.key);
    for (emlio_member member; emlio_members_next(&walk, &member);) {
        emlio_span bytes = {member.data, member.size};
        if (!member.data)
            return emlio_fail(e->err, EMLIO_ESOURCE, "%s: the source left out the field '%.*s'",
                              shard->name, (int)member.name.size, (const char *)member.name.data);
        bool is_image =
            has_image && bytes.data == image.bytes.data && bytes.size == image.bytes.size;
        add_named(e, is_image ? emlio_span_of("image/encoded") : member.name, EMLIO_VALUE_BYTES,
                  bytes);
        has_image &= !is_image;
    }
    return add_label(e, shard, payload);
}

static emlio_status add_line(example_encoder *e, emlio_span line)
{
    emlio_span walk, key, value;
    emlio_tensor tensor = {0};
    emlio_status rc = EMLIO_OK;
    bool object = emlio_json_enter(line, '{', &walk);
    while (object && rc == EMLIO_OK && emlio_json_next_member(&walk, &key, &value)) {
        key = emlio_json_text(key, &e->name);
        if (emlio_json_is_string(value)) {
            add_named(e, key, EMLIO_VALUE_BYTES, emlio_json_text(value, &e->text));
            continue;
        }
        emlio_status as_numbers = emlio_tensor_of_json(value, EMLIO_NO_DTYPE, &tensor, NULL);
        /* An Example's floats have 32 bits. */
        if (as_numbers == EMLIO_OK &&
            !(tensor.layout.dtype == EMLIO_FLOAT64 && tensor.over_float32))
            rc = add_numbers(e, key, tensor.data, tensor.layout.dtype, tensor.layout.count);
        else if (as_numbers == EMLIO_ENOMEM)
            rc = emlio_fail_memory(e->err);
        else if (value.data[0] != 'n')
            add_named(e, key, EMLIO_VALUE_BYTES, value);
    }
    emlio_feature_values_free(&tensor.contents);
    add_bytes(e, EMLIO_PACKED_LINE, line);
    return rc;
}

static emlio_status add_window(example_encoder *e, emlio_dtype dtype, emlio_span window)
{
    size_t count = window.size / emlio_dtype_width(dtype);
    char name[sizeof EMLIO_PACKED_WINDOW + 20];
    snprintf(name, sizeof name, EMLIO_PACKED_WINDOW "%zu", count);
    add_bytes(e, name, emlio_span_of(""));
    return add_numbers(e, emlio_span_of(EMLIO_TOKENS_FIELD), window.data, dtype, count);
}

/* `*record` is valid until the next call, and while the sample is. An Example stays as it is. */
static emlio_status encode(example_encoder *e, const emlio_shard *shard, const emlio_sample *sample,
                           emlio_span *record)
{
    emlio_span payload = *record = emlio_sample_payload(sample);
    if (shard->encoding->has_features)
        return EMLIO_OK;
    e->features.size = e->record.size = 0;
    if (!shard->encoding->has_members) {
        char key[PATH_MAX + 16];
        snprintf(key, sizeof key, "%s:%" PRIu32, shard->name, sample->record);
        add_bytes(e, EMLIO_PACKED_KEY, emlio_span_of(key));
    }
    emlio_status rc;
    if (shard->encoding->is_json)
        rc = add_line(e, payload);
    else if (shard->encoding->is_window)
        rc = add_window(e, shard->tokens.dtype, payload);
    else
        rc = add_members(e, shard, payload);
    emlio_bytes_add_text(&e->record, "\x0a"); /* the tag of Example.features */
    emlio_bytes_add_sized(&e->record, emlio_bytes_span(&e->features));
    *record = emlio_bytes_span(&e->record);
    if (e->features.failed || e->record.failed || e->list.failed || e->name.failed ||
        e->text.failed)
        return emlio_fail_memory(e->err);
    if (rc == EMLIO_OK && record->size > emlio_limit(EMLIO_LIMIT_RECORD))
        return emlio_fail_limit(e->err, EMLIO_LIMIT_RECORD,
                                "%s: once packed, sample %" PRIu64 " would be", shard->name,
                                shard->first + sample->record);
    return rc;
}

static void free_encoder(example_encoder *e)
{
    emlio_bytes *buffers[] = {&e->features, &e->record, &e->list, &e->name, &e->text};
    for (size_t i = 0; i < EMLIO_COUNT(buffers); i++)
        emlio_bytes_free(buffers[i]);
}

typedef struct pack_job {
    const emlio_manifest *manifest;
    const char *path;
    int folder;
    json_t *description;
    bool finished; /* by an earlier call */
    example_encoder encoder;
    emlio_shard_writer *writer;
} pack_job;

static json_t *describe_job(const emlio_manifest *manifest, bool unlabelled,
                            const emlio_pack_setup *setup)
{
    char seed[24], source[40];
    snprintf(seed, sizeof seed, "%" PRIu64, setup->shuffle ? setup->seed : 0);
    snprintf(source, sizeof source, "%016" PRIx64 "-%016" PRIx64, manifest->fingerprint,
             manifest->snapshot);
    json_t *classes = json_array();
    for (size_t i = 0; classes && i < manifest->classes.count; i++) {
        char name[4 * NAME_MAX + 1];
        emlio_text_printable(name, sizeof name, manifest->classes.items[i]);
        classes = emlio_json_unless(json_array_append_new(classes, json_string(name)), classes);
    }
    json_t *job = json_pack("{si ss sI ss sI sb ss so}", "version", VERSION, "source", source,
                            "samples", (json_int_t)manifest->samples, "name", setup->name,
                            "shard-size", (json_int_t)setup->shard_size, "shuffle", setup->shuffle,
                            "seed", seed, "classes", classes);
    if (!unlabelled)
        return job;
    bool doubted = manifest->findings.label_doubt != NULL;
    return emlio_json_unless(
        json_object_set_new(job, EMLIO_PACKED_GUESSED, json_true()) ||
            json_object_set_new(job, EMLIO_PACKED_DOUBTED, json_boolean(doubted)),
        job);
}

/* EMLIO_END if there is no such file. */
static emlio_status compare_job(const pack_job *p, const char *file, emlio_error *err)
{
    int fd = openat(p->folder, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT
                   ? EMLIO_END
                   : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s/%s", p->path, file);
    json_t *earlier;
    emlio_status rc = emlio_json_load_fd(fd, &earlier, err);
    close(fd);
    if (rc != EMLIO_OK && rc != EMLIO_EINVAL) {
        emlio_error_prefix(err, "%s/%s", p->path, file);
        return rc;
    }
    const char *key;
    json_t *value;
    json_object_foreach(p->description, key, value)
    {
        if (!json_equal(value, json_object_get(earlier, key)))
            break;
    }
    json_decref(earlier);
    if (!key)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE,
                      "%s was packed with another %s (see %s there): choose an empty folder",
                      p->path, key, file);
}

static emlio_status check_empty(const char *path, emlio_error *err)
{
    DIR *listing = opendir(path);
    if (!listing)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot list %s", path);
    emlio_status rc = EMLIO_OK;
    for (const struct dirent *entry; rc == EMLIO_OK && (entry = readdir(listing));)
        if (!emlio_filename_is_junk(entry->d_name) && !emlio_filename_is_notice(entry->d_name))
            rc = emlio_fail(err, EMLIO_ESOURCE, "%s already holds %s: choose an empty folder", path,
                            entry->d_name);
    closedir(listing);
    return rc;
}

static emlio_status fail_writing(const char *path, emlio_error *err)
{
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write in %s", path);
}

static emlio_status write_job(const pack_job *p, emlio_error *err)
{
    char *text = emlio_json_dump(p->description, JSON_INDENT(2));
    if (!text)
        return emlio_fail_memory(err);
    int fd = openat(p->folder, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW,
                    DEFFILEMODE);
    bool written = fd >= 0 && emlio_write_all(fd, emlio_span_of(text)) &&
                   emlio_atomic_publish(fd, p->folder, DRAFT, EMLIO_PACKED_UNFINISHED);
    emlio_status rc = written ? EMLIO_OK : fail_writing(p->path, err);
    if (fd >= 0)
        close(fd);
    free(text);
    return rc;
}

/* Leaves the folder locked, and marked as this job's. */
static emlio_status claim(pack_job *p, emlio_error *err)
{
    if (flock(p->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return emlio_fail(err, EMLIO_ESOURCE, "another `emlio pack` is writing to %s", p->path);
    emlio_status rc = compare_job(p, EMLIO_PACKED_FINISHED, err);
    p->finished = rc == EMLIO_OK;
    if (rc == EMLIO_END)
        rc = compare_job(p, EMLIO_PACKED_UNFINISHED, err);
    if (rc != EMLIO_END)
        return rc;
    rc = check_empty(p->path, err);
    return rc == EMLIO_OK ? write_job(p, err) : rc;
}

static emlio_status write_batch(void *context, const emlio_batch_result *batch, emlio_error *err)
{
    pack_job *p = context;
    p->encoder.err = err;
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0; i < batch->raw->count && rc == EMLIO_OK; i++) {
        const emlio_sample *sample = &batch->raw->samples[i].item;
        emlio_span record;
        rc = encode(&p->encoder, &p->manifest->shards[sample->shard], sample, &record);
        if (rc == EMLIO_OK)
            rc = emlio_shard_writer_add(p->writer, record, err);
    }
    return rc;
}

static emlio_status fill(pack_job *p, emlio_dataset *dataset, const emlio_pack_setup *setup,
                         const emlio_watch *watch, emlio_error *err)
{
    emlio_dataset_scan scan = {.dataset = dataset,
                               .label = "packing",
                               .shuffle =
                                   setup->shuffle ? EMLIO_SHUFFLE_GLOBAL : EMLIO_SHUFFLE_NONE,
                               .seed = setup->seed,
                               .start = emlio_shard_writer_count(p->writer).records,
                               .threads = 1,
                               .visit = write_batch,
                               .context = p};
    if (scan.start > p->manifest->samples)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s holds more samples than the source: choose an empty folder", p->path);
    if (p->finished && scan.start == p->manifest->samples)
        return EMLIO_OK;
    /* A finished folder that has lost a shard is mended. */
    if (p->finished &&
        renameat(p->folder, EMLIO_PACKED_FINISHED, p->folder, EMLIO_PACKED_UNFINISHED) != 0)
        return fail_writing(p->path, err);
    emlio_status rc = EMLIO_OK;
    if (scan.start < p->manifest->samples)
        rc = emlio_dataset_scan_run(&scan, watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_writer_finish(p->writer, err);
    if (rc == EMLIO_OK &&
        renameat(p->folder, EMLIO_PACKED_UNFINISHED, p->folder, EMLIO_PACKED_FINISHED) != 0)
        return fail_writing(p->path, err);
    return rc;
}

emlio_status emlio_pack(emlio_dataset *dataset, const emlio_pack_setup *setup,
                        const emlio_watch *watch, emlio_written *found, emlio_written *written,
                        emlio_error *err)
{
    const char *name = setup->name;
    char printable[MAX_NAME + 1];
    emlio_text_printable(printable, sizeof printable, name);
    if (!*name || *name == '.' || strchr(name, '/') || strcmp(name, printable) != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the shards' name must be a short, plain file name, such as train");
    if (strstr(setup->folder, "://"))
        return emlio_fail(err, EMLIO_EINVAL,
                          "shards are written to a local folder: copy them to %s afterwards",
                          setup->folder);
    int folder = emlio_make_folders(setup->folder)
                     ? open(setup->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                     : -1;
    if (folder < 0)
        return fail_writing(setup->folder, err);
    pack_job p = {dataset->source->manifest, setup->folder, .folder = folder};
    emlio_error doubt;
    p.encoder.unlabelled = emlio_class_folders_check(p.manifest, &doubt) != EMLIO_OK;
    if (p.encoder.unlabelled)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING,
                        "the shards get their folders' names, and no labels: %s", doubt.message);
    p.description = describe_job(p.manifest, p.encoder.unlabelled, setup);
    emlio_status rc = p.description ? claim(&p, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_writer_new(folder, setup->folder, name, setup->shard_size, &p.writer, err);
    if (rc == EMLIO_OK) {
        *found = emlio_shard_writer_count(p.writer);
        rc = fill(&p, dataset, setup, watch, err);
        *written = emlio_shard_writer_count(p.writer);
    }
    emlio_shard_writer_free(p.writer);
    free_encoder(&p.encoder);
    json_decref(p.description);
    close(folder);
    return rc;
}
