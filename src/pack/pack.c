/* The folder holds a description of the job. Its name says whether the job is finished, and its
 * content decides whether a later call is the same job. */
#include "pack/pack.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/jansson_io.h"
#include "base/text.h"
#include "base/watch.h"
#include "dataset/class_folders.h"
#include "format/filename.h"
#include "format/packed.h"
#include "pack/encode.h"
#include "pack/scan.h"

#define DRAFT "." EMLIO_PACKED_UNFINISHED

enum {
    VERSION = 1,
    LONGEST_NAME = 200
};

typedef struct packing {
    const emlio_manifest *manifest;
    emlio_pack_encoder encoder;
    emlio_shard_writer *writer;
} packing;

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
        if (json_array_append_new(classes, json_string(name)) != 0) {
            json_decref(classes);
            return NULL;
        }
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
static emlio_status compare_job(int folder, const char *path, const char *file, json_t *job,
                                emlio_error *err)
{
    int fd = openat(folder, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? EMLIO_END
                               : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s/%s", path, file);
    json_t *earlier;
    emlio_status rc = emlio_json_load_fd(fd, &earlier, err);
    close(fd);
    if (rc != EMLIO_OK && rc != EMLIO_EINVAL) {
        emlio_error_prefix(err, "%s/%s", path, file);
        return rc;
    }
    const char *differs = NULL;
    for (void *at = json_object_iter(job); at && !differs; at = json_object_iter_next(job, at))
        if (!json_equal(json_object_iter_value(at),
                        json_object_get(earlier, json_object_iter_key(at))))
            differs = json_object_iter_key(at);
    json_decref(earlier);
    if (!differs)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE,
                      "%s was packed with another %s (see %s there): choose an empty folder", path,
                      differs, file);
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

static emlio_status write_job(int folder, const char *path, const json_t *job, emlio_error *err)
{
    char *text = emlio_json_dump(job, JSON_INDENT(2));
    if (!text)
        return emlio_fail_memory(err);
    int fd =
        openat(folder, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE);
    bool written = fd >= 0 && emlio_write_all(fd, emlio_span_of(text)) && fdatasync(fd) == 0 &&
                   renameat(folder, DRAFT, folder, EMLIO_PACKED_UNFINISHED) == 0;
    emlio_status rc = written
                          ? EMLIO_OK
                          : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write in %s", path);
    if (fd >= 0)
        close(fd);
    free(text);
    return rc;
}

/* Leaves the folder locked, and marked as this job's. */
static emlio_status claim(int folder, const char *path, json_t *job, bool *finished,
                          emlio_error *err)
{
    if (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return emlio_fail(err, EMLIO_ESOURCE, "another `emlio pack` is writing to %s", path);
    emlio_status rc = compare_job(folder, path, EMLIO_PACKED_FINISHED, job, err);
    *finished = rc == EMLIO_OK;
    if (rc == EMLIO_END)
        rc = compare_job(folder, path, EMLIO_PACKED_UNFINISHED, job, err);
    if (rc == EMLIO_END && (rc = check_empty(path, err)) == EMLIO_OK)
        rc = write_job(folder, path, job, err);
    return rc;
}

static emlio_status mark(int folder, const char *path, const char *from, const char *to,
                         emlio_error *err)
{
    if (renameat(folder, from, folder, to) == 0)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write in %s", path);
}

static emlio_status write_batch(void *context, const emlio_batch_result *delivery, emlio_error *err)
{
    packing *p = context;
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0; i < delivery->raw->count && rc == EMLIO_OK; i++) {
        const emlio_sample *item = &delivery->raw->samples[i].item;
        emlio_span record;
        rc = emlio_pack_encode(&p->encoder, &p->manifest->shards[item->shard], item, &record, err);
        if (rc == EMLIO_OK)
            rc = emlio_shard_writer_add(p->writer, record, err);
    }
    return rc;
}

static emlio_status fill(packing *p, emlio_dataset *dataset, const emlio_pack_setup *setup,
                         int folder, bool finished, const emlio_watch *watch, emlio_error *err)
{
    emlio_dataset_scan scan = {dataset,
                               "packing",
                               setup->shuffle ? EMLIO_SHUFFLE_GLOBAL : EMLIO_SHUFFLE_NONE,
                               setup->seed,
                               emlio_shard_writer_count(p->writer).records,
                               .threads = 1,
                               .visit = write_batch,
                               .context = p};
    if (scan.start > p->manifest->samples)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s holds more samples than the source: choose an empty folder",
                          setup->folder);
    if (finished && scan.start == p->manifest->samples)
        return EMLIO_OK;
    /* A finished folder that has lost a shard is mended. */
    emlio_status rc =
        finished ? mark(folder, setup->folder, EMLIO_PACKED_FINISHED, EMLIO_PACKED_UNFINISHED, err)
                 : EMLIO_OK;
    if (rc == EMLIO_OK && scan.start < p->manifest->samples)
        rc = emlio_dataset_scan_run(&scan, watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_writer_finish(p->writer, err);
    return rc == EMLIO_OK
               ? mark(folder, setup->folder, EMLIO_PACKED_UNFINISHED, EMLIO_PACKED_FINISHED, err)
               : rc;
}

emlio_status emlio_pack(emlio_dataset *dataset, const emlio_pack_setup *setup,
                        const emlio_watch *watch, emlio_written *found, emlio_written *written,
                        emlio_error *err)
{
    const char *name = setup->name;
    char printable[LONGEST_NAME + 1];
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
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write in %s", setup->folder);
    packing p = {.manifest = dataset->source->manifest};
    emlio_error doubt;
    p.encoder.unlabelled = emlio_class_folders_check(p.manifest, &doubt) != EMLIO_OK;
    if (p.encoder.unlabelled)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING,
                        "the shards get their folders' names, and no labels: %s", doubt.message);
    json_t *job = describe_job(p.manifest, p.encoder.unlabelled, setup);
    bool finished = false;
    emlio_status rc =
        job ? claim(folder, setup->folder, job, &finished, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_writer_new(folder, setup->folder, name, setup->shard_size, &p.writer, err);
    if (rc == EMLIO_OK) {
        *found = emlio_shard_writer_count(p.writer);
        rc = fill(&p, dataset, setup, folder, finished, watch, err);
        *written = emlio_shard_writer_count(p.writer);
    }
    emlio_shard_writer_free(p.writer);
    emlio_pack_encoder_free(&p.encoder);
    json_decref(job);
    close(folder);
    return rc;
}
