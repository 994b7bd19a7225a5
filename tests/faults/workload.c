#include "workload.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "format/json.h"
#include "pack/pack.h"

enum {
    BATCH = 6,
    EPOCHS = 2,
    WORLD_SIZE = 4, /* so that a job reads little */
    URL_SIZE = 160,
    MOST_DAEMONS = 2
};

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define INDEX_DIR "index_dir=index"

/* `call` fills `err`. */
#define PERSIST(work, call)                                                                        \
    for (emlio_error err; (call) != EMLIO_OK;)                                                     \
    (work)->failed(&err)

static uint64_t hash_array(uint64_t hash, const emlio_array *array)
{
    size_t size = emlio_dtype_width(array->dtype);
    for (int i = 0; i < array->ndim; i++) {
        size *= (size_t)array->shape[i];
        hash = emlio_hash_number(hash, (uint64_t)array->shape[i]);
    }
    return size ? emlio_hash_bytes(hash, array->data, size) : hash;
}

static uint64_t hash_batch(uint64_t hash, const workload *work, emlio_batch *batch)
{
    for (size_t field = 0; field < work->field_count; field++) {
        const emlio_column *column = emlio_batch_column(batch, field);
        const emlio_array *array;
        if (emlio_column_kind_of(column) != EMLIO_COLUMN_GROUP)
            for (size_t i = 0; (array = emlio_column_array(column, i)); i++)
                hash = hash_array(hash, array);
        else
            for (size_t i = 0; i < emlio_batch_size(batch); i++)
                for (size_t part = 0; (array = emlio_column_part(column, i, part)); part++)
                    hash = hash_array(hash, array);
    }
    emlio_batch_free(batch);
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return emlio_hash_bytes(hash, text, strlen(text));
}

/* For JSON whose figures vary: only whether it is well formed. Frees it. */
static uint64_t hash_verdict(uint64_t hash, char *json)
{
    bool valid = emlio_json_check(emlio_span_of(json), &(emlio_span){0}, &(size_t){0});
    emlio_free(json);
    return emlio_hash_number(hash, valid);
}

static uint64_t hash_description(const emlio_dataset *dataset)
{
    const emlio_dataset_info *info = emlio_dataset_describe(dataset);
    uint64_t hash = hash_text(info->samples, info->fingerprint);
    const emlio_names lists[] = {info->fields, info->classes, info->shard_names};
    for (size_t i = 0; i < EMLIO_COUNT(lists); i++)
        for (size_t j = 0; j < lists[i].count; j++)
            hash = hash_text(hash, lists[i].items[j]);
    return hash;
}

static emlio_dataset *open_dataset(const workload *work, const char *const *sources)
{
    emlio_dataset *dataset;
    PERSIST(work,
            emlio_dataset_open(sources, LIST(INDEX_DIR, work->timeout), NULL, &dataset, &err));
    return dataset;
}

static uint64_t hash_epoch(uint64_t hash, const workload *work, emlio_loader *loader)
{
    emlio_batch *batch;
    emlio_error err;
    for (emlio_status rc; (rc = emlio_loader_next(loader, NULL, &batch, &err)) != EMLIO_END;) {
        if (rc == EMLIO_OK)
            hash = hash_batch(hash, work, batch);
        else
            work->failed(&err);
    }
    return hash;
}

/* The two options may be NULL. */
static emlio_loader *open_loader(const workload *work, emlio_dataset *dataset, uint32_t rank,
                                 const char *one, const char *another)
{
    emlio_loader *loader;
    PERSIST(work, emlio_loader_open(dataset, BATCH, work->fields, work->field_count,
                                    LIST("threads=2", work->timeout, one, another), &loader, &err));
    PERSIST(work, emlio_loader_set_ranks(loader, rank, WORLD_SIZE, &err));
    return loader;
}

static uint64_t hash_epochs(uint64_t hash, const workload *work, emlio_loader *loader)
{
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        char *text;
        PERSIST(work, emlio_loader_save_state(loader, &text, &err));
        PERSIST(work, emlio_loader_load_state(loader, text, &err));
        hash = hash_epoch(hash_text(hash, text), work, loader);
        emlio_free(text);
        PERSIST(work, emlio_loader_stats(loader, &text, &err));
        hash = hash_verdict(hash, text);
    }
    return hash;
}

/* Closes the dataset. */
static uint64_t train(const workload *work, emlio_dataset *dataset, const char *one,
                      const char *another)
{
    uint64_t hash = hash_description(dataset);
    emlio_loader *loader = open_loader(work, dataset, 0, one, another);
    emlio_dataset_close(dataset);
    hash = hash_epochs(hash, work, loader);
    emlio_loader_close(loader);
    return hash;
}

static uint64_t from_path(const workload *work)
{
    return train(work, open_dataset(work, LIST(work->source)), NULL, NULL);
}

static uint64_t with_crops(const workload *work)
{
    emlio_dataset *dataset;
    PERSIST(work, emlio_dataset_open(LIST(work->source), LIST(INDEX_DIR, "build_crops=true"), NULL,
                                     &dataset, &err));
    return train(work, dataset, NULL, NULL);
}

static uint64_t with_cache(const workload *work)
{
    return train(work, open_dataset(work, LIST(work->source)), "cache_ram=20K", "cache_dir=cache");
}

static uint64_t with_monitor(const workload *work)
{
    emlio_monitor *monitor;
    PERSIST(work, emlio_monitor_start(LIST("sink=energy.lp"), &monitor, &err));
    emlio_dataset *dataset = open_dataset(work, LIST(work->source));
    emlio_loader *loader = open_loader(work, dataset, 0, NULL, NULL);
    emlio_dataset_close(dataset);
    emlio_loader_set_monitor(loader, monitor);
    uint64_t hash = hash_epochs(0, work, loader);
    emlio_loader_close(loader);
    char *summary;
    PERSIST(work, emlio_monitor_summary(monitor, &summary, &err));
    hash = hash_verdict(hash, summary);
    emlio_monitor_free(monitor);
    return hash;
}

static uint64_t from_views(const workload *work)
{
    emlio_dataset *whole = open_dataset(work, LIST(work->source, work->source)), *parts[2], *mix;
    PERSIST(work, emlio_dataset_split(whole, (double[]){0.25, 0.75}, 2, 0, 0, &parts[0], &err));
    PERSIST(work, emlio_dataset_subset(whole, (uint64_t[]){5, 3, 5}, 3, &parts[1], &err));
    PERSIST(work, emlio_dataset_combine((const emlio_dataset *[]){parts[0], parts[1]},
                                        (double[]){2, 1}, 2, &mix, &err));
    emlio_batch *batch;
    PERSIST(work, emlio_dataset_read(mix, 1, work->fields, work->field_count, NULL, &batch, &err));
    emlio_dataset_close(whole);
    emlio_dataset_close(parts[0]);
    emlio_dataset_close(parts[1]);
    return hash_batch(train(work, mix, "shuffle=block", NULL), work, batch);
}

static emlio_status start_daemon(const workload *work, const char *const options[2],
                                 emlio_server **server, emlio_error *err)
{
    emlio_status rc = emlio_server_start(
        &(emlio_export){"default", LIST(work->source)}, 1,
        LIST("listen=127.0.0.1:0", "threads=1", INDEX_DIR, options[0], options[1]), NULL, server,
        err);
    /* One with a cache is asked only ten times a second, and its clients wait for it anyway. */
    bool caches = options[0] && emlio_text_starts(options[0], "cache_");
    if (rc == EMLIO_OK && !caches && (rc = emlio_server_wait_ready(*server, NULL, err)) != EMLIO_OK)
        emlio_server_stop(*server);
    return rc;
}

static uint64_t from_daemons(const workload *work, size_t count, const char *scheme,
                             const char *const options[2])
{
    emlio_server *servers[MOST_DAEMONS];
    char url[URL_SIZE];
    snprintf(url, sizeof url, "%s://", scheme);
    for (size_t i = 0; i < count; i++) {
        PERSIST(work, start_daemon(work, options, &servers[i], &err));
        size_t used = strlen(url);
        snprintf(url + used, sizeof url - used, "%s%s", i ? "," : "",
                 emlio_server_address(servers[i]));
    }
    uint64_t hash = train(work, open_dataset(work, LIST(url)), NULL, NULL);
    for (size_t i = 0; i < count; i++)
        emlio_server_stop(servers[i]);
    return hash;
}

static uint64_t from_daemon(const workload *work)
{
    return from_daemons(work, 1, "emlio", LIST(NULL));
}

static uint64_t from_replicas(const workload *work)
{
    return from_daemons(work, MOST_DAEMONS, "emlio", LIST(NULL));
}

static uint64_t from_caching_daemon(const workload *work)
{
    return from_daemons(work, 1, "emlio", LIST("cache_dir=cache"));
}

static uint64_t over_tls(const workload *work)
{
    return from_daemons(work, 1, "emlios", LIST("tls_cert=cert.pem", "tls_key=key.pem"));
}

static uint64_t from_packed(const workload *work)
{
    emlio_dataset *dataset = open_dataset(work, LIST(work->source));
    const emlio_pack_setup setup = {"packed", "shard", .shard_size = EMLIO_MIB};
    emlio_written found, written;
    PERSIST(work, emlio_pack(dataset, &setup, NULL, &found, &written, &err));
    emlio_dataset_close(dataset);
    workload whole = *work;
    whole.fields[0] = (emlio_field){.kind = "record"};
    whole.field_count = 1;
    return train(&whole, open_dataset(work, LIST(setup.folder)), NULL, NULL);
}

const route routes[] = {
    {"path", from_path, true},
    {"crops", with_crops, true},
    {"cache", with_cache, true},
    {"monitor", with_monitor, false},
    {"views", from_views, false},
    {"daemon", from_daemon, false},
    {"replicas", from_replicas, false},
    {"caching-daemon", from_caching_daemon, true},
    {"tls", over_tls, false},
    {"pack", from_packed, true},
    {0},
};
