/* Senders and receivers in one process, so that a sanitizer sees every thread of both ends. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "emlio.h"
#include "push/message.h"
#include "support/test.h"

enum {
    PARTS = 2,
    FILES = 30, /* in the first part, and twice as many in the second */
    BATCH = 4,
    LARGE = 70000,
    TEXT = 512
};

#ifdef __SANITIZE_THREAD__
/* libzmq and its libsodium are not instrumented, so the sanitizer cannot see how it orders its own
 * accesses, nor that it has a message before it calls end_loan for it. */
EMLIO_API const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libzmq.so\ncalled_from_lib:libsodium.so\nrace:^release_buffer$\n";
}
#endif

static char root[] = "/tmp/emlio-test-XXXXXX";
static emlio_dataset *parts[PARTS];
static const emlio_field fields[] = {{.kind = "index"}, {.kind = "seed"}, {.kind = "bytes"}};

static void expect_ok(emlio_status rc, const emlio_error *err)
{
    if (rc != EMLIO_OK)
        fail_msg("status %d: %s", rc, rc == EMLIO_END ? "the end" : err->message);
}

static size_t size_of(int64_t sample)
{
    return sample % 5 == 0 ? LARGE : 1 + (size_t)sample;
}

/* Each part is a folder with one class. */
static void write_part(int part)
{
    static uint8_t content[LARGE];
    char folder[TEXT], path[2 * TEXT];
    snprintf(folder, sizeof folder, "%s/part%d", root, part);
    snprintf(path, sizeof path, "%s/class%d", folder, part);
    assert_int_equal(mkdir(folder, 0700) | mkdir(path, 0700), 0);
    for (int sample = part * FILES; sample < (2 * part + 1) * FILES; sample++) {
        snprintf(path, sizeof path, "%s/class%d/%03d.jpg", folder, part, sample);
        FILE *file = fopen(path, "we");
        assert_non_null(file);
        assert_int_equal(fwrite(memset(content, sample, LARGE), size_of(sample), 1, file), 1);
        assert_int_equal(fclose(file), 0);
    }
    emlio_error err;
    snprintf(path, sizeof path, "index_dir=%s/index", root);
    expect_ok(emlio_dataset_open(LIST(folder), LIST(path), NULL, &parts[part], &err), &err);
}

static int set_up(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(root));
    for (int part = 0; part < PARTS; part++)
        write_part(part);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (int part = 0; part < PARTS; part++)
        emlio_dataset_close(parts[part]);
    return remove_tree(root);
}

typedef struct sender {
    emlio_dataset *dataset;
    const char *const *to, *const *options;
    atomic_bool canceled;
    pthread_t thread;
    emlio_status status;
} sender;

static bool goes_on(void *context, const emlio_event *event)
{
    (void)event;
    return !atomic_load(&((sender *)context)->canceled);
}

static void *run_sender(void *argument)
{
    sender *s = argument;
    s->status =
        emlio_push(s->dataset, s->to, BATCH, s->options, &(emlio_watch){goes_on, s}, NULL, NULL);
    return NULL;
}

static void start(sender *s)
{
    assert_int_equal(pthread_create(&s->thread, NULL, run_sender, s), 0);
}

static emlio_status finish(sender *s)
{
    pthread_join(s->thread, NULL);
    return s->status;
}

static emlio_receiver *open_receiver(const char *const *options)
{
    emlio_error err;
    emlio_receiver *receiver;
    expect_ok(emlio_receiver_open("tcp://127.0.0.1:*", fields, 3, options, &receiver, &err), &err);
    return receiver;
}

static const int64_t *numbers_of(const emlio_batch *batch, size_t field)
{
    return emlio_column_array(emlio_batch_column(batch, field), 0)->data;
}

/* Checks the bytes, frees the batch, and returns a hash of its samples and their draws. */
static uint64_t digest(emlio_batch *batch)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < emlio_batch_size(batch); i++) {
        int64_t sample = numbers_of(batch, 0)[i];
        const emlio_array *got = emlio_column_array(emlio_batch_column(batch, 2), i);
        assert_int_equal(got->shape[0], size_of(sample));
        assert_int_equal(((const uint8_t *)got->data)[size_of(sample) - 1], sample);
        hash = emlio_hash_number(hash, (uint64_t)numbers_of(batch, 1)[i]);
    }
    emlio_batch_free(batch);
    return hash;
}

static void expect_rank(emlio_receiver *receiver, const char *rank)
{
    emlio_error err;
    emlio_loader *loader;
    emlio_batch *got, *wanted;
    expect_ok(
        emlio_loader_open(parts[0], BATCH, fields, 3, LIST(rank, "world_size=2"), &loader, &err),
        &err);
    for (int ends = 0; ends < 3;) {
        emlio_status rc = emlio_loader_next(loader, NULL, &wanted, &err);
        assert_int_equal(emlio_receiver_next(receiver, NULL, &got, &err), rc);
        if (rc == EMLIO_OK)
            assert_int_equal(digest(got), digest(wanted));
        else
            ends++;
    }
    assert_int_equal(emlio_receiver_next(receiver, NULL, &got, &err), EMLIO_ESTATE);
    emlio_loader_close(loader);
}

static void receivers_get_what_loaders_do(void **state)
{
    (void)state;
    emlio_receiver *first = open_receiver(NULL), *second = open_receiver(LIST("prefetch_bytes=0"));
    sender s = {parts[0], LIST(emlio_receiver_endpoint(first), emlio_receiver_endpoint(second)),
                .options = LIST("epochs=3", "threads=3")};
    start(&s);
    expect_rank(first, "rank=0");
    expect_rank(second, "rank=1");
    assert_int_equal(finish(&s), EMLIO_OK);
    emlio_receiver_close(first);
    emlio_receiver_close(second);
}

static void a_token_admits_its_holders_only(void **state)
{
    (void)state;
    emlio_receiver *first = open_receiver(LIST("token=right"));
    emlio_receiver *second = open_receiver(LIST("token=right", "plaintext=true"));
    const char *const *to = LIST(emlio_receiver_endpoint(first), emlio_receiver_endpoint(second));
    sender wrong = {parts[0], to, .options = LIST("token=wrong", "plaintext=true", "threads=2")};
    sender none = {parts[0], to, .options = LIST("token=")};
    sender s = {parts[0], to,
                .options = LIST("token=right", "plaintext=true", "epochs=3", "threads=3")};
    start(&wrong);
    start(&none);
    start(&s);
    expect_rank(first, "rank=0");
    expect_rank(second, "rank=1");
    assert_int_equal(finish(&s), EMLIO_OK);
    assert_int_equal(finish(&wrong), EMLIO_EAUTH);
    assert_int_equal(finish(&none), EMLIO_EAUTH);
    emlio_receiver_close(first);
    emlio_receiver_close(second);
}

static void two_senders_make_whole_epochs_between_broken_ones(void **state)
{
    (void)state;
    emlio_receiver *receiver = open_receiver(LIST("senders=2", "prefetch_bytes=200K"));
    const char *const *to = LIST(emlio_receiver_endpoint(receiver));
    sender a = {parts[0], to, .options = LIST("epochs=6", "threads=2")};
    sender b = {parts[1], to, .options = LIST("epochs=6")};
    start(&a);
    start(&b);
    emlio_error err;
    emlio_batch *batch;
    for (int pair = 0; pair < 3; pair++) {
        expect_ok(emlio_receiver_next(receiver, NULL, &batch, &err), &err);
        digest(batch);
        emlio_receiver_end_pass(receiver);
        int seen[3 * FILES] = {0};
        for (; emlio_receiver_next(receiver, NULL, &batch, &err) == EMLIO_OK; digest(batch))
            for (size_t i = 0; i < emlio_batch_size(batch); i++)
                seen[numbers_of(batch, 0)[i]]++;
        for (int sample = 0; sample < 3 * FILES; sample++)
            assert_int_equal(seen[sample], 1);
    }
    assert_int_equal(finish(&a) | finish(&b), EMLIO_OK);
    emlio_receiver_close(receiver);
}

static void either_end_may_stop_with_batches_in_flight(void **state)
{
    (void)state;
    for (int round = 0; round < 6; round++) {
        emlio_receiver *receiver = open_receiver(LIST("prefetch_bytes=200K"));
        char endpoint[TEXT];
        snprintf(endpoint, sizeof endpoint, "%s", emlio_receiver_endpoint(receiver));
        sender s = {parts[0], LIST(endpoint), .options = LIST("epochs=100000", "threads=2")};
        start(&s);
        emlio_error err;
        emlio_batch *batch, *kept;
        expect_ok(emlio_receiver_next(receiver, NULL, &kept, &err), &err);
        bool cancel = round % 2;
        atomic_store(&s.canceled, cancel);
        emlio_status rc = EMLIO_OK;
        while (cancel && (rc = emlio_receiver_next(receiver, NULL, &batch, &err)) <= EMLIO_END)
            if (rc == EMLIO_OK)
                digest(batch);
        assert_int_equal(rc, cancel ? EMLIO_ESOURCE : EMLIO_OK);
        emlio_receiver_close(receiver);
        assert_int_equal(finish(&s), cancel ? EMLIO_ECANCELED : EMLIO_ESOURCE);
        digest(kept);
    }
}

static emlio_status unpack_sealed(uint8_t *bytes, size_t size, emlio_buffer_pool *pool)
{
    size_t covered = size - EMLIO_PUSH_CRC_BYTES;
    emlio_store32(bytes + covered, emlio_crc32c(0, bytes, covered));
    emlio_message message;
    emlio_status rc = emlio_message_decode((emlio_span){bytes, size}, pool, &message, NULL);
    emlio_message_clear(&message);
    return rc;
}

static void any_changed_byte_under_a_right_crc_is_read_or_refused(void **state)
{
    (void)state;
    /* An Example whose "image" has 64 bytes. */
    static uint8_t record[81] = "\x0a\x4f\x0a\x4d\x0a\x05image\x12\x44\x0a\x42\x0a\x40";
    emlio_manifest manifest = {0};
    emlio_buffer_pool *pool = emlio_buffer_pool_new(0);
    emlio_raw_batch *raw = emlio_raw_batch_new(1);
    assert_true(pool && raw && emlio_strvec_add(&manifest.fields, "image"));
    assert_int_equal(emlio_manifest_add(&manifest,
                                        &(emlio_shard){"", "a", &emlio_format_tfrecord, .count = 1},
                                        NULL),
                     0);
    raw->samples[0].item = (emlio_sample){
        .data = record, .size = sizeof record, .crc = emlio_crc32c(0, record, sizeof record)};
    emlio_envelope envelope = {
        .world_size = 1, .batch_size = 1, .epochs = 1, .steps = 1, .streams = 1};
    emlio_encoded_message packed;
    assert_int_equal(emlio_message_encode(&envelope, &manifest, true, raw, pool, &packed, NULL),
                     EMLIO_OK);
    uint8_t *bytes = emlio_buffer_data(packed.buffer);
    assert_int_equal(unpack_sealed(bytes, packed.size, pool), EMLIO_OK);
    for (size_t at = 0; at < packed.size; at++) {
        for (int change = 0; change < 256; change++) {
            bytes[at]++;
            emlio_status rc = unpack_sealed(bytes, packed.size, pool);
            assert_true(rc == EMLIO_OK || rc == EMLIO_EDATA);
        }
    }
    emlio_buffer_release(packed.buffer);
    emlio_raw_batch_free(raw);
    emlio_buffer_pool_close(pool);
    emlio_manifest_free(&manifest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(receivers_get_what_loaders_do),
        cmocka_unit_test(a_token_admits_its_holders_only),
        cmocka_unit_test(two_senders_make_whole_epochs_between_broken_ones),
        cmocka_unit_test(either_end_may_stop_with_batches_in_flight),
        cmocka_unit_test(any_changed_byte_under_a_right_crc_is_read_or_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
