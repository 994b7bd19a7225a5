/* What every row of the container table has to do, and what a container of compressed blocks and
 * columns needs of the reader. A new container needs a case in `cases`. */
#include "support/test.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "cache/sample_cache.h"
#include "faults/allocator.h"
#include "format/tfrecord.h"
#include "formats/columnar.h"
#include "source/checksum_builder.h"
#include "source/sample_reader.h"
#include "support/fakes/store.h"
#include "wire/control.h"
#include "wire/frame.h"

enum {
    SAMPLES = 150, /* more than two rounds of reads */
    WINDOW = 3000,
    LARGE_SAMPLE = 5 /* it is worth a sendfile */
};

/* The oracle. A value is letters, so that JSON can hold it, and is valid until the next call. */
static emlio_span value_of(const char *field, uint32_t sample)
{
    static uint8_t letters[EMLIO_SENDFILE_BYTES];
    size_t size = sample == LARGE_SAMPLE ? sizeof letters : 2000 + 13 * (size_t)sample;
    if (strcmp(field, "label") == 0) {
        sample %= DICTIONARY_WORDS;
        size = 1 + sample;
    } else if (strcmp(field, "image") != 0) {
        size = strcmp(field, "depth") == 0 ? DEPTH_BYTES : WINDOW;
    }
    for (size_t i = 0; i < size; i++)
        letters[i] = 'a' + emlio_hash_number(sample * 256 + (uint8_t)*field, i) % 16;
    return (emlio_span){letters, size};
}

static char root[] = "/tmp/emlio-containers-XXXXXX";

static void put(const char *name, emlio_span content)
{
    FILE *file = fopen(name, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(content.data, 1, content.size, file), content.size);
    assert_int_equal(fclose(file), 0);
}

static void put_bytes(const char *name, emlio_bytes content)
{
    put(name, emlio_bytes_span(&content));
    emlio_bytes_free(&content);
}

static void add_value(emlio_bytes *out, const char *field, uint32_t sample)
{
    emlio_span value = value_of(field, sample);
    emlio_bytes_add(out, value.data, value.size);
}

/* Makes the bytes the content of a protobuf field. */
static void wrap(emlio_bytes *bytes, unsigned field)
{
    emlio_bytes outer = {0};
    emlio_bytes_add_varint(&outer, field << 3 | 2);
    emlio_bytes_add_sized(&outer, emlio_bytes_span(bytes));
    emlio_bytes_free(bytes);
    *bytes = outer;
}

static void add_feature(emlio_bytes *features, const char *name, uint32_t sample)
{
    emlio_bytes entry = {0};
    add_value(&entry, name, sample);
    wrap(&entry, 1);
    wrap(&entry, 1);
    wrap(&entry, 2);
    emlio_bytes_add(&entry, "\x0a", 1);
    emlio_bytes_add_sized(&entry, emlio_span_of(name));
    wrap(&entry, 1);
    emlio_bytes_add(features, entry.data, entry.size);
    emlio_bytes_free(&entry);
}

static void write_tfrecord(void)
{
    emlio_bytes file = {0};
    for (uint32_t i = 0; i < SAMPLES; i++) {
        emlio_bytes example = {0};
        add_feature(&example, "image", i);
        add_feature(&example, "label", i);
        wrap(&example, 1);
        emlio_tfrecord_append(&file, emlio_bytes_span(&example));
        emlio_bytes_free(&example);
    }
    put_bytes("data", file);
}

static void add_tar_member(emlio_bytes *file, uint32_t sample, const char *field,
                           const char *extension)
{
    enum {
        BLOCK = 512,
        SIZE_AT = 124,
        SUM_AT = 148
    };
    static const char zeros[BLOCK];
    char header[BLOCK] = "";
    unsigned sum = 0;
    snprintf(header, SIZE_AT, "%03u.%s", sample, extension);
    snprintf(header + SIZE_AT, 24, "%011zo", value_of(field, sample).size);
    memset(header + SUM_AT, ' ', 8);
    for (size_t i = 0; i < BLOCK; i++)
        sum += (uint8_t)header[i];
    snprintf(header + SUM_AT, 8, "%06o", sum);
    emlio_bytes_add(file, header, BLOCK);
    add_value(file, field, sample);
    emlio_bytes_add(file, zeros, -file->size % BLOCK);
}

static void write_tar(void)
{
    static const char end_marker[1024];
    emlio_bytes file = {0};
    for (uint32_t i = 0; i < SAMPLES; i++) {
        add_tar_member(&file, i, "image", "jpg");
        add_tar_member(&file, i, "label", "cls");
    }
    emlio_bytes_add(&file, end_marker, sizeof end_marker);
    put_bytes("data", file);
}

static void write_jsonl(void)
{
    emlio_bytes file = {0};
    for (uint32_t i = 0; i < SAMPLES; i++) {
        emlio_bytes_add_text(&file, "{\"image\": \"");
        add_value(&file, "image", i);
        emlio_bytes_add_text(&file, "\", \"label\": \"");
        add_value(&file, "label", i);
        emlio_bytes_add_text(&file, "\"}\n");
    }
    put_bytes("data", file);
}

static void write_tokens(void)
{
    emlio_bytes file = {0};
    for (uint32_t i = 0; i < SAMPLES; i++)
        add_value(&file, "tokens", i);
    put_bytes("data", file);
}

static void put_files(const char *folder, const char *field, const char *extension)
{
    assert_true(emlio_make_folders(folder));
    for (uint32_t i = 0; i < SAMPLES; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%03u.%s", folder, i, extension);
        put(name, value_of(field, i));
    }
}

static void write_folder(void)
{
    put_files("data/cat", "image", "jpg");
}

static void write_files(void)
{
    put_files("data", "image", "jpg");
    put_files("data", "label", "cls");
}

static void write_coco(void)
{
    emlio_bytes json = {0};
    for (uint32_t i = 0; i < SAMPLES; i++) {
        char image[96];
        snprintf(image, sizeof image, "%s{\"id\": %u, \"file_name\": \"%03u.jpg\"}",
                 i ? ", " : "{\"images\": [", i, i);
        emlio_bytes_add_text(&json, image);
    }
    emlio_bytes_add_text(&json, "]}");
    put_bytes("instances.json", json);
    put_files("data", "image", "jpg");
}

static void write_columnar(void)
{
    put_bytes("data", columnar_file(SAMPLES, value_of));
}

typedef struct container_case {
    const char *container;
    void (*write)(void); /* one shard, named "data" or within that, in the working folder */
    const char *source;
    const char *fields[4];
} container_case;

static const container_case cases[] = {
    {"tfrecord", write_tfrecord, "data", {"image", "label"}},
    {"tar", write_tar, "data", {"image", "label"}},
    {"folder", write_folder, "data#format=folder", {"image"}},
    {"jsonl", write_jsonl, "data", {"image", "label"}},
    {"tokens", write_tokens, "data#dtype=uint8&length=3000", {"tokens"}},
    {"files", write_files, "data#format=files", {"image", "label"}},
    {"coco", write_coco, "data#annotations=instances.json", {"image"}},
    {"columnar", write_columnar, "data", {"image", "label", "depth"}},
};

/* An open dataset, and the last answer from it. */
typedef struct bench {
    const container_case *the;
    emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_buffer_pool *pool;
    emlio_selection selection;
    emlio_request request;
    emlio_sample samples[2 * SAMPLES];
} bench;

static void close_dataset(bench *b)
{
    emlio_samples_release(b->samples, EMLIO_COUNT(b->samples));
    emlio_fd_cache_free(b->fds);
    emlio_catalog_free(b->catalog);
}

static void open_dataset(bench *b, const char *source, const emlio_store_registry *stores)
{
    close_dataset(b);
    emlio_error err;
    emlio_catalog_setup setup = {.index_dir = "indexes", .front = stores};
    if (emlio_catalog_open((emlio_names){1, &source}, &setup, NULL, NULL, &b->catalog, &err))
        fail_msg("%s", err.message);
    b->catalog->manifest.shards[0].file = b->catalog->files.items[0];
    b->fds = emlio_fd_cache_new(b->catalog);
}

static int set_up(void **state)
{
    bench *b = calloc(1, sizeof *b);
    b->the = *state;
    b->pool = emlio_buffer_pool_new(0);
    *state = b;
    assert_int_equal(mkdir("case", S_IRWXU), 0);
    assert_int_equal(chdir("case"), 0);
    b->the->write();
    open_dataset(b, b->the->source, NULL);
    return 0;
}

static int tear_down(void **state)
{
    bench *b = *state;
    close_dataset(b);
    emlio_buffer_pool_close(b->pool);
    free(b);
    return chdir(root) || remove_tree("case");
}

static const emlio_index *index_of(const bench *b)
{
    return &b->catalog->files.items[0]->index;
}

static const emlio_encoding *encoding_of(const bench *b)
{
    return b->catalog->manifest.shards[0].encoding;
}

static emlio_selection every_field(const bench *b)
{
    return (emlio_selection){.names = emlio_names_of(b->the->fields), .whole = true};
}

static emlio_selection only(const char *const *field)
{
    return (emlio_selection){.names = {1, field}};
}

/* Asks for every sample twice, in a scattered order. */
static emlio_status try_to_ask(bench *b, emlio_selection selection, emlio_request how,
                               emlio_error *err)
{
    emlio_samples_release(b->samples, EMLIO_COUNT(b->samples));
    for (uint32_t i = 0; i < EMLIO_COUNT(b->samples); i++)
        b->samples[i] = (emlio_sample){.record = i * 67 % SAMPLES};
    b->selection = selection;
    b->request = how;
    b->request.selection = &b->selection;
    b->request.items = b->samples;
    b->request.count = EMLIO_COUNT(b->samples);
    emlio_read_log log = {.lock = PTHREAD_MUTEX_INITIALIZER};
    return emlio_read_samples(b->catalog, b->fds, b->pool, &b->request, &log, err);
}

static void ask(bench *b, emlio_selection selection, emlio_request how)
{
    emlio_error err;
    if (try_to_ask(b, selection, how, &err))
        fail_msg("%s", err.message);
}

static void check_payload(const bench *b, const emlio_sample *sample, emlio_span payload)
{
    assert_int_equal(emlio_crc32c(0, payload.data, payload.size), sample->crc);
    for (size_t i = 0; i < b->selection.names.count; i++) {
        const char *field = b->selection.names.items[i];
        emlio_value value;
        assert_int_equal(encoding_of(b)->find(payload, field, &value, NULL), EMLIO_OK);
        if (value.kind == EMLIO_VALUE_JSON)
            value.bytes = (emlio_span){value.bytes.data + 1, value.bytes.size - 2};
        assert_true(emlio_span_equal(value.bytes, value_of(field, sample->record)));
    }
}

/* Each sample is right, or else is damaged. Returns how many are that. */
static unsigned check_answer(const bench *b)
{
    unsigned damaged = 0;
    for (const emlio_sample *s = b->samples; s < b->samples + b->request.answered; s++) {
        damaged += s->damaged;
        if (!s->damaged)
            check_payload(b, s, emlio_sample_payload(s));
    }
    return damaged;
}

static void read_and_check(bench *b, emlio_selection selection)
{
    ask(b, selection, (emlio_request){0});
    assert_int_equal(b->request.answered, b->request.count);
    assert_int_equal(check_answer(b), 0);
}

static uint64_t answer_bytes(const bench *b)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < b->request.answered; i++)
        bytes += b->samples[i].size;
    return bytes;
}

static void its_row_is_consistent(void **state)
{
    const bench *b = *state;
    const emlio_container *row = index_of(b)->container;
    assert_string_equal(row->name, b->the->container);
    assert_true(strlen(row->name) < sizeof b->catalog->manifest.shards->container);
    assert_ptr_equal(emlio_format_of(row->format->number), row->format);
    assert_true(row->format->has_crcs || row->identity_samples > 0);
    assert_true(!row->extract || (row->page_checksums && !row->format->has_crcs));
    assert_true(!row->extract || row->format->encoding->has_members);
    assert_true(!row->file_has_crcs || emlio_index_records_are_valid(index_of(b)));
    assert_true(row->index || row->format->file_per_sample);
    assert_int_equal(b->catalog->manifest.samples, SAMPLES);
    for (const char *const *field = b->the->fields; *field; field++)
        assert_true(emlio_field_exists(*field, emlio_strvec_view(&b->catalog->manifest.fields)));
}

static void it_gives_each_field_alone_and_all_together(void **state)
{
    bench *b = *state;
    for (const char *const *field = b->the->fields; *field; field++)
        read_and_check(b, only(field));
    read_and_check(b, every_field(b));
    read_and_check(b, (emlio_selection){0});
    assert_true(answer_bytes(b) <= 64 * (uint64_t)b->request.count);
}

static void its_stored_index_serves_as_a_new_one(void **state)
{
    bench *b = *state;
    uint64_t fingerprint = b->catalog->manifest.fingerprint, built = b->catalog->manifest.indexed;
    double share = emlio_selected_share(&b->catalog->manifest,
                                        &(emlio_selection){.names = {1, b->the->fields}});
    assert_int_equal(built, index_of(b)->container->is_valid != NULL);
    open_dataset(b, b->the->source, NULL);
    assert_int_equal(b->catalog->manifest.indexed, 0);
    assert_int_equal(b->catalog->manifest.fingerprint, fingerprint);
    assert_true(emlio_selected_share(&b->catalog->manifest,
                                     &(emlio_selection){.names = {1, b->the->fields}}) == share);
    read_and_check(b, every_field(b));
}

static void an_answer_stops_at_enough_bytes(void **state)
{
    bench *b = *state;
    for (uint64_t enough = 1; enough < 200000; enough *= 7) {
        ask(b, every_field(b), (emlio_request){.enough_bytes = enough});
        assert_in_range(b->request.answered, 1, b->request.count - 1);
        assert_true(answer_bytes(b) - b->samples[b->request.answered - 1].size < enough);
        assert_int_equal(check_answer(b), 0);
        for (uint32_t i = b->request.answered; i < b->request.count; i++)
            assert_null(b->samples[i].buffer);
    }
}

static void only_a_large_record_stays_in_its_file_when_forwarded(void **state)
{
    bench *b = *state;
    ask(b, every_field(b), (emlio_request){.forwarding = true});
    for (const emlio_sample *s = b->samples; s < b->samples + b->request.count; s++) {
        assert_int_equal(!s->data,
                         s->record == LARGE_SAMPLE && index_of(b)->container->format->has_crcs);
        static uint8_t stored[2 * EMLIO_SENDFILE_BYTES];
        if (!s->data)
            assert_int_equal(pread(s->fd, stored, s->size, (off_t)s->fd_offset), s->size);
        check_payload(b, s, (emlio_span){s->data ? s->data : stored, s->size});
    }
}

static void a_client_learns_its_encoding_its_name_and_what_fields_cost(void **state)
{
    bench *b = *state;
    emlio_bytes frame = {0};
    emlio_manifest client = {0};
    emlio_write_opened(&frame, &b->catalog->manifest, (emlio_names){0}, false);
    emlio_span body = {frame.data + EMLIO_FRAME_HEADER, frame.size - EMLIO_FRAME_HEADER};
    assert_int_equal(emlio_read_opened(body, "daemon", (emlio_windows){0}, &client, &(uint64_t){0},
                                       &(bool){0}, NULL),
                     EMLIO_OK);
    assert_ptr_equal(client.shards[0].encoding, encoding_of(b));
    assert_string_equal(emlio_shard_format_name(&client.shards[0]), b->the->container);
    assert_int_equal(client.fingerprint, b->catalog->manifest.fingerprint);
    for (const char *const *field = b->the->fields; *field; field++) {
        /* A record is read whole, whatever is then kept of it. */
        emlio_selection selection = only(field);
        selection.whole = true;
        read_and_check(b, selection);
        uint64_t expected = emlio_expected_bytes(&client, &selection, b->samples, b->request.count);
        uint64_t slack = 64 * (uint64_t)b->request.count + expected / 20;
        assert_in_range(answer_bytes(b) + slack, expected, expected + 2 * slack);
        assert_in_range(emlio_expected_mean(&client, &selection), expected / b->request.count,
                        expected / b->request.count + 1);
    }
    emlio_manifest_free(&client);
    emlio_bytes_free(&frame);
}

static void selections_that_give_other_payloads_have_other_cache_keys(void **state)
{
    bench *b = *state;
    enum {
        SELECTIONS = 2 << 3
    };
    uint64_t keys[SELECTIONS];
    uint32_t crcs[SELECTIONS];
    for (unsigned i = 0; i < SELECTIONS; i++) {
        const char *names[3];
        emlio_selection selection = {.names.items = names, .whole = i & 1};
        for (unsigned field = 0; b->the->fields[field]; field++)
            if (i >> (field + 1) & 1)
                names[selection.names.count++] = b->the->fields[field];
        ask(b, selection, (emlio_request){.enough_bytes = 1});
        keys[i] = emlio_selection_digest(&selection, &b->catalog->manifest);
        crcs[i] = b->samples[0].crc;
        for (unsigned j = 0; j < i; j++)
            assert_true(keys[i] != keys[j] || crcs[i] == crcs[j]);
    }
}

/* Finds the middle of the last piece of a sample's field. */
static off_t locate(const bench *b, const char *const *field, uint32_t record, char path[PATH_MAX])
{
    emlio_read_plan plan = {0};
    emlio_selection selection = only(field);
    assert_true(emlio_read_plan_make(&plan, index_of(b), record, &selection));
    emlio_member piece = plan.pieces.items[plan.pieces.count - 1].stored;
    emlio_read_plan_free(&plan);
    snprintf(path, PATH_MAX, "%s%s%.*s", b->catalog->files.items[0]->path,
             piece.path.size ? "/" : "", (int)piece.path.size,
             piece.path.size ? (const char *)piece.path.data : "");
    return (off_t)(piece.offset + piece.size / 2);
}

static void flip_byte(const char *path, off_t offset)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    struct stat before;
    uint8_t byte;
    assert_int_equal(fstat(fd, &before), 0);
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    assert_int_equal(futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(fd);
}

static void a_flipped_byte_damages_its_sample_and_few_others(void **state)
{
    bench *b = *state;
    assert_int_equal(emlio_checksums_build(&b->catalog->manifest, NULL, NULL), EMLIO_OK);
    for (const char *const *field = b->the->fields; *field; field++) {
        char path[PATH_MAX];
        off_t offset = locate(b, field, 67, path);
        read_and_check(b, only(field));
        assert_int_equal(b->samples[1].checksum == 0, index_of(b)->container->format->has_crcs);
        flip_byte(path, offset);
        ask(b, only(field), (emlio_request){0});
        unsigned damaged = check_answer(b);
        assert_true(b->samples[1].record == 67 && b->samples[1].damaged);
        /* Every label of the columnar file needs its one dictionary. */
        assert_true(damaged <= 6 * IMAGE_PAGE_ROWS || field != b->the->fields);
        flip_byte(path, offset);
    }
}

static void a_file_that_is_cut_short_gives_no_wrong_sample(void **state)
{
    bench *b = *state;
    char path[PATH_MAX];
    off_t offset = locate(b, b->the->fields, 67, path);
    assert_int_equal(truncate(path, offset), 0);
    ask(b, every_field(b), (emlio_request){0});
    check_answer(b);
    assert_true(b->samples[1].damaged);
}

/* This thread's allocations, of which the one with the number `doomed` fails. */
static _Thread_local uint64_t allocations, doomed;

bool allocation_fails(const void *caller)
{
    (void)caller;
    return ++allocations == doomed;
}

static void a_failed_allocation_is_reported_or_harmless(void **state)
{
    bench *b = *state;
    uint64_t number = 0;
    do {
        /* A new pool has no buffer to recycle. */
        emlio_buffer_pool_close(b->pool);
        b->pool = emlio_buffer_pool_new(0);
        emlio_error err;
        allocations = 0;
        doomed = ++number;
        emlio_status rc =
            try_to_ask(b, every_field(b), (emlio_request){.enough_bytes = 20000}, &err);
        doomed = 0;
        if (rc == EMLIO_OK)
            assert_int_equal(check_answer(b), 0);
        else
            assert_true(rc == EMLIO_ENOMEM && err.status == rc && allocations >= number);
    } while (allocations >= number);
    assert_true(number > 1);
}

/* The pool recycles the payloads' buffer, which leaves the one plan. */
static void a_request_for_records_allocates_once(void **state)
{
    bench *b = *state;
    ask(b, every_field(b), (emlio_request){0});
    allocations = 0;
    ask(b, every_field(b), (emlio_request){0});
    assert_true(allocations <= 1 || encoding_of(b)->has_members);
}

static fake_store *open_in_fake_store(bench *b, emlio_bytes file)
{
    fake_store *store = fake_store_new();
    fake_store_put(store, "fake://bucket/data", file.data, file.size);
    emlio_bytes_free(&file);
    emlio_store_scheme scheme = fake_store_scheme(store);
    open_dataset(b, "fake://bucket/data",
                 &(emlio_store_registry){.schemes = &scheme, .scheme_count = 1});
    emlio_store_release(&store->base); /* the catalog has a reference */
    return store;
}

static void each_page_of_a_selected_column_is_read_and_inflated_once(void **state)
{
    bench *b = *state;
    fake_store *store = open_in_fake_store(b, columnar_file(SAMPLES, value_of));
    assert_int_equal(index_of(b)->records.size, 0);
    size_t count;
    const column_page *pages = pages_of(index_of(b), &count);
    for (uint32_t column = COLUMN_IMAGE; column <= COLUMN_LABEL; column++) {
        uint64_t bytes = 0, deflated = 0;
        for (const column_page *page = pages; page < pages + count; page++) {
            bool needed = page->column == column ||
                          (column == COLUMN_LABEL && page->column == COLUMN_DICTIONARY);
            bytes += needed ? page->size : 0;
            deflated += needed && page->plain_size > 0;
        }
        store->bytes_read = 0;
        pages_inflated = 0;
        read_and_check(b, only(&column_names[column]));
        assert_int_equal(store->bytes_read, bytes);
        assert_int_equal(pages_inflated, deflated);
        assert_int_equal(store->open_objects, 0);
    }
    store->bytes_read = 0;
    store->ranges_read = 0;
    pages_inflated = 0;
    read_and_check(b, only(&column_names[COLUMN_DEPTH]));
    assert_int_equal(store->ranges_read, b->request.count * DEPTH_RUNS);
    assert_int_equal(store->bytes_read, b->request.count * DEPTH_BYTES);
    assert_int_equal(pages_inflated, 0);
}

/* Spoils the first page or its entry, and expects that to damage just its rows. */
static void check_bad_page(bench *b, void (*spoil)(uint8_t *page, column_page *entry),
                           const char *reason)
{
    emlio_bytes file = columnar_file(SAMPLES, value_of);
    column_page entry;
    uint8_t *trailer = file.data + file.size - COLUMNAR_TRAILER;
    uint8_t *first = trailer - emlio_load32(trailer) * sizeof entry;
    memcpy(&entry, first, sizeof entry);
    spoil(file.data, &entry);
    memcpy(first, &entry, sizeof entry);
    assert_int_equal(remove_tree("indexes"), 0);
    open_in_fake_store(b, file);
    ask(b, every_field(b), (emlio_request){0});
    assert_int_equal(check_answer(b), 2 * IMAGE_PAGE_ROWS);
    assert_non_null(strstr((const char *)b->samples[0].data + 1, reason));
}

static void make_undecodable(uint8_t *page, column_page *entry)
{
    memset(page, 0xff, entry->size);
}

static void misstate_size(uint8_t *page, column_page *entry)
{
    (void)page;
    entry->plain_size++;
}

static void state_huge_size(uint8_t *page, column_page *entry)
{
    (void)page;
    entry->plain_size = UINT32_MAX;
}

static void call_plain(uint8_t *page, column_page *entry)
{
    memset(page, 0xff, entry->size);
    entry->plain_size = 0;
}

static void a_bad_page_damages_its_own_rows_only(void **state)
{
    check_bad_page(*state, make_undecodable, "the block at offset 0");
    check_bad_page(*state, misstate_size, "the block at offset 0");
    check_bad_page(*state, state_huge_size, "over the limit");
    check_bad_page(*state, call_plain, "too few values");
}

static const container_case *case_of(const emlio_container *container)
{
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++)
        if (strcmp(cases[i].container, container->name) == 0)
            return &cases[i];
    return NULL;
}

#define WITH_CASE(test)                                                                            \
    cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, (void *)the)

static int run_conformance(const emlio_container *container)
{
    const container_case *the = case_of(container);
    if (!the) {
        print_error("the container %s has no case in %s\n", container->name, __FILE__);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        WITH_CASE(its_row_is_consistent),
        WITH_CASE(it_gives_each_field_alone_and_all_together),
        WITH_CASE(its_stored_index_serves_as_a_new_one),
        WITH_CASE(an_answer_stops_at_enough_bytes),
        WITH_CASE(only_a_large_record_stays_in_its_file_when_forwarded),
        WITH_CASE(a_client_learns_its_encoding_its_name_and_what_fields_cost),
        WITH_CASE(selections_that_give_other_payloads_have_other_cache_keys),
        WITH_CASE(a_flipped_byte_damages_its_sample_and_few_others),
        WITH_CASE(a_file_that_is_cut_short_gives_no_wrong_sample),
        WITH_CASE(a_failed_allocation_is_reported_or_harmless),
        WITH_CASE(a_request_for_records_allocates_once),
    };
    print_message("%s:\n", container->name);
    return cmocka_run_group_tests_name(container->name, tests, NULL, NULL);
}

int main(void)
{
    if (!mkdtemp(root) || chdir(root) != 0)
        return 1;
    add_columnar_row();
    int failures = 0;
    for (const emlio_container **row = emlio_containers; *row; row++)
        failures += run_conformance(*row);
    const container_case *the = case_of(&columnar_container);
    const struct CMUnitTest blocks[] = {
        WITH_CASE(each_page_of_a_selected_column_is_read_and_inflated_once),
        WITH_CASE(a_bad_page_damages_its_own_rows_only),
    };
    failures += cmocka_run_group_tests(blocks, NULL, NULL);
    return remove_tree(root) != 0 || failures > 0;
}
