/* A server and its loaders in one process, so that a sanitizer sees every thread of both ends. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "emlio.h"
#include "support/test.h"

enum {
    SHARDS = 3,
    RECORDS = 80,
    SAMPLES = SHARDS * RECORDS,
    BATCH = 8,
    LARGE = 40000, /* goes by sendfile */
    DAMAGED = 35,
    READERS = 3,
    TEXT = 512
};

static char root[] = "/tmp/emlio-test-XXXXXX";
static char sound[TEXT], damaged[TEXT], index_option[TEXT], listen_option[TEXT];
static char sound_url[TEXT], damaged_url[TEXT];
static emlio_server *server;

static size_t make_payload(uint64_t sample, uint8_t payload[LARGE])
{
    size_t size = sample % 5 == 0 ? LARGE : 1 + sample;
    memset(payload, (int)sample, size);
    return size;
}

static void write_checked(FILE *file, uint8_t *data, size_t size, bool spoil)
{
    uint32_t crc = emlio_crc32c(0, data, size);
    uint8_t masked[4];
    emlio_store32(masked, (crc >> 15 | crc << 17) + 0xa282ead8U);
    data[0] ^= spoil;
    assert_int_equal(fwrite(data, 1, size, file) + fwrite(masked, 1, 4, file), size + 4);
}

static void write_shards(const char *name, int spoiled, char pattern[TEXT])
{
    for (int shard = 0; shard < SHARDS; shard++) {
        snprintf(pattern, TEXT, "%s/%s-%d.tfrecord", root, name, shard);
        FILE *file = fopen(pattern, "we");
        assert_non_null(file);
        for (int sample = shard * RECORDS; sample < (shard + 1) * RECORDS; sample++) {
            uint8_t payload[LARGE], length[8];
            size_t size = make_payload(sample, payload);
            emlio_store64(length, size);
            write_checked(file, length, sizeof length, false);
            write_checked(file, payload, size, sample == spoiled);
        }
        assert_int_equal(fclose(file), 0);
    }
    snprintf(pattern, TEXT, "%s/%s-*", root, name);
}

static void expect_ok(emlio_status rc, const emlio_error *err)
{
    if (rc != EMLIO_OK)
        fail_msg("status %d: %s", rc, rc == EMLIO_END ? "the end" : err->message);
}

/* It keeps its port over restarts. Clients may arrive before it has indexed anything. */
static void start_server(void)
{
    emlio_error err;
    const emlio_export exports[] = {{"sound", LIST(sound)}, {"damaged", LIST(damaged)}};
    expect_ok(emlio_server_start(exports, 2, LIST(listen_option, index_option, "threads=2"), NULL,
                                 &server, &err),
              &err);
    snprintf(listen_option, TEXT, "listen=%s", emlio_server_address(server));
}

static int set_up(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(root));
    write_shards("sound", -1, sound);
    write_shards("damaged", DAMAGED, damaged);
    snprintf(index_option, TEXT, "index_dir=%s/index", root);
    snprintf(listen_option, TEXT, "listen=127.0.0.1:0");
    start_server();
    snprintf(sound_url, TEXT, "emlio://%s/sound", emlio_server_address(server));
    snprintf(damaged_url, TEXT, "emlio://%s/damaged", emlio_server_address(server));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    emlio_server_stop(server);
    return remove_tree(root);
}

static emlio_loader *open_loader(const char *const *sources, const char *const *options)
{
    static const emlio_field fields[] = {{.kind = "index"}, {.kind = "record"}};
    emlio_error err;
    emlio_dataset *dataset;
    emlio_loader *loader;
    expect_ok(emlio_dataset_open(sources, LIST(index_option), NULL, &dataset, &err), &err);
    expect_ok(emlio_loader_open(dataset, BATCH, fields, 2, options, &loader, &err), &err);
    expect_ok(emlio_loader_set_ranks(loader, 0, 1, &err), &err);
    emlio_dataset_close(dataset);
    return loader;
}

/* Frees the batch, and returns a hash of its sample numbers; 0 if any payload is wrong. */
static uint64_t digest(emlio_batch *batch)
{
    const int64_t *numbers = emlio_column_array(emlio_batch_column(batch, 0), 0)->data;
    uint64_t hash = 1;
    for (size_t i = 0; i < emlio_batch_size(batch) && hash; i++) {
        uint8_t payload[LARGE];
        const emlio_array *got = emlio_column_array(emlio_batch_column(batch, 1), i);
        emlio_span wanted = {payload, make_payload(numbers[i] % SAMPLES, payload)};
        bool right = emlio_span_equal(wanted, (emlio_span){got->data, got->shape[0]});
        hash = right ? emlio_hash_number(hash, numbers[i]) : 0;
    }
    emlio_batch_free(batch);
    return hash;
}

static uint64_t next_digest(emlio_loader *loader, bool peek)
{
    emlio_error err;
    emlio_batch *batch;
    expect_ok((peek ? emlio_loader_peek : emlio_loader_next)(loader, NULL, &batch, &err), &err);
    uint64_t hash = digest(batch);
    assert_int_not_equal(hash, 0);
    return hash;
}

/* A hash of the rest of a pass, or 0 after any fault. It asserts nothing, so any thread may. */
static uint64_t pass_digest(emlio_loader *loader, bool in_order)
{
    uint64_t sum = 1;
    emlio_batch *batch;
    emlio_status rc;
    while ((rc = emlio_loader_next(loader, NULL, &batch, NULL)) == EMLIO_OK) {
        uint64_t hash = digest(batch);
        if (hash == 0)
            return 0;
        sum = in_order ? emlio_hash_number(sum, hash) : sum + hash;
    }
    return rc == EMLIO_END ? sum : 0;
}

/* Closes both. */
static void expect_same_epochs(emlio_loader *a, emlio_loader *b, bool in_order)
{
    for (int epoch = 0; epoch < 3; epoch++) {
        uint64_t hash = pass_digest(a, in_order);
        assert_true(hash > 1);
        assert_int_equal(pass_digest(b, in_order), hash);
    }
    emlio_loader_close(a);
    emlio_loader_close(b);
}

static void epochs_are_those_of_the_local_route(void **state)
{
    (void)state;
    expect_same_epochs(open_loader(LIST(sound), NULL), open_loader(LIST(sound_url), NULL), true);
    expect_same_epochs(open_loader(LIST(sound), NULL),
                       open_loader(LIST(sound_url), LIST("prefetch_bytes=1")), true);
}

static void unordered_epochs_hold_the_same_batches(void **state)
{
    (void)state;
    expect_same_epochs(open_loader(LIST(sound), NULL),
                       open_loader(LIST(sound_url), LIST("ordered=false")), false);
}

static void joined_sources_are_one_dataset(void **state)
{
    (void)state;
    expect_same_epochs(open_loader(LIST(sound, sound, sound), NULL),
                       open_loader(LIST(sound_url, sound, sound_url), NULL), true);
}

/* A second server, with `sources` under the first one's name for the damaged data. */
static emlio_server *start_second(const char *const *sources, char url[TEXT])
{
    emlio_error err;
    emlio_server *second;
    expect_ok(emlio_server_start(&(emlio_export){"damaged", sources}, 1,
                                 LIST("listen=127.0.0.1:0", index_option), NULL, &second, &err),
              &err);
    snprintf(url, TEXT, "emlio://%s,%s/damaged", emlio_server_address(second),
             emlio_server_address(server));
    return second;
}

static void a_replica_stops_in_the_middle_of_a_pass(void **state)
{
    (void)state;
    for (int step = 0; step < 30; step += 25) {
        char url[TEXT];
        emlio_server *second = start_second(LIST(damaged), url);
        emlio_loader *local = open_loader(LIST(damaged), LIST("on_error=replace"));
        emlio_loader *both =
            open_loader(LIST(url), LIST("on_error=replace", "prefetch_bytes=200K"));
        for (int i = 0; i < SAMPLES / BATCH; i++) {
            if (i == step)
                emlio_server_stop(second);
            assert_int_equal(next_digest(both, false), next_digest(local, false));
        }
        emlio_loader_close(local);
        emlio_loader_close(both);
    }
}

static void skipping_and_seeking_lead_where_reading_does(void **state)
{
    (void)state;
    emlio_loader *reading = open_loader(LIST(sound), NULL);
    emlio_loader *skipping = open_loader(LIST(sound_url), NULL);
    emlio_loader *seeking = open_loader(LIST(sound_url), NULL);
    for (uint64_t jump = 0; jump < 7; jump++) {
        for (uint64_t i = 0; i < jump; i++)
            next_digest(reading, false);
        uint64_t epoch, position;
        assert_int_equal(emlio_loader_skip(skipping, jump, NULL), EMLIO_OK);
        assert_int_equal(emlio_loader_tell(skipping, &epoch, &position, NULL), EMLIO_OK);
        assert_int_equal(emlio_loader_seek(seeking, epoch, position, NULL), EMLIO_OK);
        uint64_t hash = next_digest(reading, false);
        assert_int_equal(next_digest(skipping, false), hash);
        assert_int_equal(next_digest(seeking, false), hash);
        while (!emlio_loader_ready(seeking))
            usleep(1000);
    }
    assert_int_equal(emlio_loader_skip(skipping, UINT64_MAX, NULL), EMLIO_OK);
    assert_int_equal(emlio_loader_skip(skipping, 0, NULL), EMLIO_END);
    assert_int_equal(emlio_loader_seek(seeking, 0, SAMPLES, NULL), EMLIO_EINVAL);
    emlio_loader_close(reading);
    emlio_loader_close(skipping);
    emlio_loader_close(seeking);
}

static void both_routes_replace_a_damaged_sample_alike(void **state)
{
    (void)state;
    expect_same_epochs(open_loader(LIST(damaged), LIST("on_error=replace")),
                       open_loader(LIST(damaged_url), LIST("on_error=replace")), true);
}

static void peeks_and_early_exits_change_nothing(void **state)
{
    (void)state;
    emlio_loader *local = open_loader(LIST(sound, sound), NULL);
    emlio_loader *remote = open_loader(LIST(sound_url, sound), NULL);
    for (uint64_t round = 0; round < 24; round++) {
        uint64_t epoch = emlio_mix(round) % 4;
        emlio_loader_set_epoch(local, epoch);
        emlio_loader_set_epoch(remote, epoch);
        for (uint64_t step = 0; step <= round % 5; step++) {
            uint64_t hash = next_digest(local, false);
            if ((round + step) % 3 == 0)
                assert_int_equal(next_digest(remote, true), hash);
            assert_int_equal(next_digest(remote, false), hash);
        }
        emlio_loader_end_pass(local);
        emlio_loader_end_pass(remote);
    }
    expect_same_epochs(local, remote, true);
}

static void loaders_close_with_requests_in_flight(void **state)
{
    (void)state;
    emlio_loader *local = open_loader(LIST(sound, sound), NULL);
    uint64_t first = next_digest(local, false);
    emlio_loader_close(local);
    for (int round = 0; round < 12; round++) {
        emlio_loader *loader = open_loader(LIST(sound_url, round % 2 ? sound : sound_url), NULL);
        assert_int_equal(next_digest(loader, false), first);
        emlio_loader_close(loader);
    }
}

static void a_stopped_server_is_an_error_that_consumes_nothing(void **state)
{
    (void)state;
    emlio_loader *remote = open_loader(LIST(sound_url), LIST("timeout=1"));
    emlio_server_stop(server);
    emlio_error err;
    emlio_batch *batch;
    assert_int_equal(emlio_loader_next(remote, NULL, &batch, &err), EMLIO_ESOURCE);
    assert_non_null(strstr(err.message, sound_url));
    start_server();
    emlio_status rc = EMLIO_ESOURCE;
    for (int tries = 0; tries < 60 && rc == EMLIO_ESOURCE; tries++)
        rc = emlio_loader_next(remote, NULL, &batch, &err);
    expect_ok(rc, &err);
    emlio_loader *local = open_loader(LIST(sound), NULL);
    assert_int_equal(digest(batch), next_digest(local, false));
    emlio_loader_close(local);
    emlio_loader_close(remote);
}

typedef struct reader {
    pthread_t thread;
    emlio_loader *loader;
    atomic_uint epochs;
    atomic_bool stop;
    uint64_t hash;
} reader;

static void *read_epochs(void *argument)
{
    reader *self = argument;
    for (; !atomic_load(&self->stop); atomic_fetch_add(&self->epochs, 1))
        self->hash = emlio_hash_number(self->hash, pass_digest(self->loader, true));
    return NULL;
}

static void the_server_restarts_under_load(void **state)
{
    (void)state;
    reader readers[READERS] = {0};
    for (reader *r = readers; r < readers + READERS; r++)
        r->loader = open_loader(LIST(sound_url), NULL);
    for (reader *r = readers; r < readers + READERS; r++)
        assert_int_equal(pthread_create(&r->thread, NULL, read_epochs, r), 0);
    for (int round = 0; round < 6; round++) {
        reader *r = &readers[round % READERS];
        for (unsigned before = atomic_load(&r->epochs); atomic_load(&r->epochs) == before;) {
            char *json;
            assert_int_equal(emlio_loader_stats(r->loader, &json, NULL), EMLIO_OK);
            emlio_free(json);
            usleep(1000);
        }
        emlio_server_stop(server);
        start_server();
    }
    for (reader *r = readers; r < readers + READERS; r++)
        atomic_store(&r->stop, true);
    for (reader *r = readers; r < readers + READERS; r++) {
        pthread_join(r->thread, NULL);
        emlio_loader_close(r->loader);
        emlio_loader *local = open_loader(LIST(sound), NULL);
        uint64_t hash = 0;
        for (unsigned epoch = 0; epoch < atomic_load(&r->epochs); epoch++)
            hash = emlio_hash_number(hash, pass_digest(local, true));
        emlio_loader_close(local);
        assert_int_equal(r->hash, hash);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(epochs_are_those_of_the_local_route),
        cmocka_unit_test(unordered_epochs_hold_the_same_batches),
        cmocka_unit_test(joined_sources_are_one_dataset),
        cmocka_unit_test(a_replica_stops_in_the_middle_of_a_pass),
        cmocka_unit_test(skipping_and_seeking_lead_where_reading_does),
        cmocka_unit_test(both_routes_replace_a_damaged_sample_alike),
        cmocka_unit_test(peeks_and_early_exits_change_nothing),
        cmocka_unit_test(loaders_close_with_requests_in_flight),
        cmocka_unit_test(a_stopped_server_is_an_error_that_consumes_nothing),
        cmocka_unit_test(the_server_restarts_under_load),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
