/* What every store must do. Each is shown the same tree of files.
 *
 * With no arguments it runs on the stores that need no server. test_served_conformance.py has it
 * write the tree (--write FOLDER), serves that, and runs it on the result (FOLDER LOCATION). */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "cache/caching_store.h"
#include "cluster/remote_store.h"
#include "store/guarded.h"
#include "store/walk.h"
#include "support/fakes/store.h"
#include "support/test.h"

#define BIG (3 * EMLIO_MIB + 5)
#define TIMEOUT (60 * EMLIO_SECOND)

static const struct {
    const char *name;
    size_t size;
} files[] = {{"big", BIG},        {"small", 1000}, {"empty", 0},       {"d/a b+c%41é", 7},
             {"d/e/deep", 70000}, {"d-e", 3},      {"replaced", 5000}, {"removed", 5000}};

enum {
    BIG_FILE,
    SMALL_FILE,
    EMPTY_FILE,
    REPLACED = 6,
    REMOVED
};

typedef struct store_case {
    const char *name;
    /* Sets `location`, and whatever of `registry` it needs. */
    void (*show)(void);
    /* Brings the store's copy of a file up to date with the folder's. NULL if it has no copy. */
    void (*publish)(size_t file);
} store_case;

static struct {
    const store_case *kind;
    char *scratch, *folder, *location;
    emlio_store_scheme scheme;
    emlio_store_registry registry;
    emlio_guard *guard;
    fake_store *fake;
    emlio_block_cache *cache;
    emlio_read_through through;
    emlio_server *daemon;
    const emlio_store *store;
    char *root;
} world;

/* Of few values, so that it deflates. */
static uint8_t byte_of(size_t file, uint64_t offset)
{
    return fake_byte(file, offset) & 15;
}

static char *path_in(const char *root, const char *name)
{
    char *path = emlio_text_join_path(root, name);
    assert_non_null(path);
    return path;
}

static void write_file(size_t file, size_t seed)
{
    uint8_t *content = malloc(files[file].size + 1);
    for (size_t i = 0; i < files[file].size; i++)
        content[i] = byte_of(seed, i);
    char *path = path_in(world.folder, files[file].name);
    /* The time is all that some servers tell versions by. */
    struct timespec times[] = {{.tv_sec = 1000000000}, {.tv_sec = 1000000000 + 10 * (time_t)seed}};
    assert_true(emlio_atomic_write(path, (emlio_span){content, files[file].size}));
    assert_int_equal(utimensat(AT_FDCWD, path, times, 0), 0);
    free(path);
    free(content);
}

static void write_tree(void)
{
    char *deepest = path_in(world.folder, "d/e");
    assert_true(emlio_make_folders(deepest));
    free(deepest);
    for (size_t i = 0; i < EMLIO_COUNT(files); i++)
        write_file(i, i);
}

static void show_folder(void)
{
    world.location = strdup(world.folder);
}

static void show_guarded(void)
{
    assert_int_equal(emlio_guard_new((emlio_names){0}, false, &world.guard, NULL), EMLIO_OK);
    world.scheme = emlio_guard_scheme(world.guard);
    show_folder();
}

static void publish_fake(size_t file)
{
    char *local = path_in(world.folder, files[file].name),
         *path = path_in(world.location, files[file].name);
    uint8_t *content = malloc(BIG);
    FILE *stream = fopen(local, "r");
    if (stream) {
        fake_store_put(world.fake, path, content, fread(content, 1, BIG, stream));
        fclose(stream);
    } else {
        fake_store_remove(world.fake, path);
    }
    free(content);
    free(path);
    free(local);
}

static void show_fake(void)
{
    world.fake = fake_store_new();
    world.scheme = fake_store_scheme(world.fake);
    world.location = strdup("fake://host/tree");
    for (size_t i = 0; i < EMLIO_COUNT(files); i++)
        publish_fake(i);
}

static void run_zip(const char *level)
{
    char *command = emlio_text_format("cd %s && zip -qr %s new.zip tree && mv new.zip a.zip",
                                      world.scratch, level);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): Info-ZIP is the oracle */
    free(command);
}

static void publish_stored(size_t file)
{
    (void)file;
    run_zip("-0");
}

static void publish_deflated(size_t file)
{
    (void)file;
    run_zip("-1");
}

static void show_zip(void)
{
    world.kind->publish(0);
    world.location = path_in(world.scratch, "a.zip/tree");
}

static emlio_status wrap_in_cache(void *context, const emlio_store **store, char **path,
                                  emlio_error *err)
{
    const emlio_store *inner = *store;
    emlio_file_list *listing;
    assert_int_equal(emlio_file_list_scan((emlio_names){1, LIST(*path)}, NULL, true, TIMEOUT, NULL,
                                          &listing, NULL),
                     EMLIO_OK);
    emlio_status rc = emlio_caching_store_new(context, listing, inner, store, err);
    emlio_file_list_release(listing);
    emlio_store_release(inner);
    return rc;
}

/* The big file does not fit. */
static void show_cached(void)
{
    world.cache = emlio_block_cache_new(
        &(emlio_block_cache_setup){.ram = 3 * EMLIO_MIB, .eviction = emlio_eviction_named("lru")});
    assert_int_equal(
        emlio_block_cache_add_partition(world.cache, 0, NULL, NULL, &world.through.partition, NULL),
        EMLIO_OK);
    world.registry = (emlio_store_registry){.wrap = wrap_in_cache, .context = &world.through};
    show_folder();
}

static emlio_status open_remote(void *context, const char *location, int64_t timeout,
                                const emlio_store **store, char **path, emlio_error *err)
{
    (void)context;
    emlio_bootstrap daemons = {0};
    emlio_file_list *listing = NULL;
    emlio_status rc = emlio_urls_parse(location, &daemons.urls, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&daemons, NULL, NULL, NULL, err);
    if (rc == EMLIO_OK)
        rc =
            emlio_remote_store_open(&daemons, location, false, timeout, NULL, store, &listing, err);
    *path = strndup(location, strlen(location) - 1);
    emlio_file_list_release(listing);
    emlio_bootstrap_free(&daemons);
    return rc;
}

static void show_daemon(void)
{
    char *index_dir = emlio_text_format("index_dir=%s/indexes", world.scratch);
    emlio_export tree = {.name = "tree", .sources = LIST(world.folder)};
    assert_int_equal(
        emlio_server_start(&tree, 1,
                           LIST("listen=127.0.0.1:0", "all_files=true", "cache_ram=2M", index_dir),
                           NULL, &world.daemon, NULL),
        EMLIO_OK);
    assert_int_equal(emlio_server_wait_ready(world.daemon, NULL, NULL), EMLIO_OK);
    free(index_dir);
    world.scheme = (emlio_store_scheme){.name = "emlio", .open = open_remote};
    world.location = emlio_text_format("emlio://%s/tree/", emlio_server_address(world.daemon));
}

static const store_case cases[] = {
    {.name = "file", .show = show_folder},
    {.name = "guarded", .show = show_guarded},
    {.name = "fake", .show = show_fake, .publish = publish_fake},
    {.name = "stored zip", .show = show_zip, .publish = publish_stored},
    {.name = "deflated zip", .show = show_zip, .publish = publish_deflated},
    {.name = "caching", .show = show_cached},
    {.name = "remote", .show = show_daemon},
};

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        emlio_error err = {0};                                                                     \
        if ((call) != EMLIO_OK)                                                                    \
            fail_msg("%s", err.message);                                                           \
    } while (0)

static int open_store(void **state)
{
    (void)state;
    if (world.kind->show) {
        world.scratch = strdup("/tmp/emlio-stores-XXXXXX");
        assert_non_null(mkdtemp(world.scratch));
        world.folder = path_in(world.scratch, "tree");
        write_tree();
        world.kind->show();
    }
    world.registry.schemes = &world.scheme;
    world.registry.scheme_count = world.scheme.open != NULL;
    assert_ok(emlio_store_open(&world.registry, world.location, TIMEOUT, &world.store, &world.root,
                               &err));
    return 0;
}

static int close_store(void **state)
{
    (void)state;
    emlio_store_release(world.store);
    emlio_store_release(world.fake ? &world.fake->base : NULL);
    emlio_guard_free(world.guard);
    emlio_block_cache_free(world.cache);
    emlio_server_stop(world.daemon);
    int failed = world.scratch ? remove_tree(world.scratch) : 0;
    free(world.scratch);
    free(world.folder);
    free(world.location);
    free(world.root);
    memset(&world, 0, sizeof world);
    return failed;
}

static emlio_stat stat_of(const char *name)
{
    char *path = path_in(world.root, name);
    emlio_stat stat;
    assert_ok(emlio_store_stat(world.store, path, NULL, &stat, &err));
    free(path);
    return stat;
}

static emlio_object *open_file(size_t file)
{
    char *path = path_in(world.root, files[file].name);
    emlio_object *object = NULL;
    assert_ok(emlio_object_open(world.store, path, &object, &err));
    free(path);
    return object;
}

static emlio_range range_of(emlio_object *object, uint64_t offset, size_t size)
{
    return (emlio_range){object, offset, size, .into = malloc(size + 1), .got = SIZE_MAX};
}

/* Frees its memory. */
static bool has_content(emlio_range range, size_t file)
{
    size_t left = files[file].size - EMLIO_MIN(range.offset, files[file].size);
    bool right = range.got == EMLIO_MIN(range.size, left);
    for (size_t i = 0; right && i < range.got; i++)
        right = range.into[i] == byte_of(file, range.offset + i);
    free(range.into);
    return right;
}

static void stat_tells_files_from_folders(void **state)
{
    (void)state;
    for (size_t i = 0; i < EMLIO_COUNT(files); i++) {
        emlio_stat stat = stat_of(files[i].name);
        assert_int_equal(stat.kind, EMLIO_ENTRY_FILE);
        assert_int_equal(stat.size, files[i].size);
        assert_int_equal(stat.version, stat_of(files[i].name).version);
    }
    for (const char *const *folder = LIST("", "d", "d/", "d/e"); *folder; folder++)
        assert_int_equal(stat_of(*folder).kind, EMLIO_ENTRY_FOLDER);
    assert_int_not_equal(stat_of("d").identity, stat_of("d/e").identity);
}

static void an_absent_path_is_named_in_an_error(void **state)
{
    (void)state;
    /* The second and third begin as the names of others do. */
    for (const char *const *name = LIST("absent", "sm", "d/e/dee", "absent/a"); *name; name++) {
        char *path = path_in(world.root, *name);
        emlio_error err;
        assert_int_equal(emlio_store_stat(world.store, path, NULL, &(emlio_stat){0}, &err),
                         EMLIO_ESOURCE);
        assert_non_null(strstr(err.message, path));
        assert_int_equal(emlio_store_stat(world.store, path, NULL, &(emlio_stat){0}, NULL),
                         EMLIO_ESOURCE);
        free(path);
    }
}

static emlio_walk_step note_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                  const emlio_stat *stat)
{
    (void)folder;
    char *line = emlio_text_format(
        "%s %d %zu %llx", path, stat->kind, stat->kind == EMLIO_ENTRY_FILE ? (size_t)stat->size : 0,
        stat->kind == EMLIO_ENTRY_FILE ? (unsigned long long)stat->version : 0);
    return emlio_strvec_take(context, line) ? EMLIO_WALK_ENTER : EMLIO_WALK_NO_MEMORY;
}

static void a_walk_finds_each_entry_once_as_stat_shows_it(void **state)
{
    (void)state;
    emlio_strvec found = {0}, expected = {0};
    emlio_walk walk = {
        .visit = note_entry, .context = &found, .root = world.root, .parallel = true};
    emlio_walk_folder top = {.store = world.store, .path = "", .identity = stat_of("").identity};
    assert_ok(emlio_walk_run(&walk, &top, 1, &err));
    for (size_t i = 0; i < EMLIO_COUNT(files) + 2; i++) {
        const char *name = i < 2 ? LIST("d", "d/e")[i] : files[i - 2].name;
        emlio_stat stat = stat_of(name);
        note_entry(&expected, NULL, name, &stat);
    }
    assert_int_equal(found.count, expected.count);
    emlio_strvec_sort_unique(&found);
    emlio_strvec_sort_unique(&expected);
    for (size_t i = 0; i < expected.count; i++)
        assert_string_equal(found.items[i], expected.items[i]);
    emlio_strvec_free(&found);
    emlio_strvec_free(&expected);
}

static emlio_status note_name(void *context, const char *name, const emlio_stat *stat,
                              emlio_error *err)
{
    (void)stat;
    return *name == '.' || emlio_strvec_add(context, name) ? EMLIO_OK : emlio_fail_memory(err);
}

static void names_alone_are_those_of_the_listing(void **state)
{
    (void)state;
    for (const char *const *folder = LIST("d", "d/"); *folder; folder++) {
        emlio_strvec names = {0};
        char *path = path_in(world.root, *folder);
        assert_ok(emlio_store_list_names(world.store, path, NULL, note_name, &names, &err));
        assert_int_equal(names.count, 2);
        emlio_strvec_sort_unique(&names);
        assert_string_equal(names.items[0], "a b+c%41é");
        assert_string_equal(names.items[1], "e");
        emlio_strvec_free(&names);
        free(path);
    }
}

static emlio_status refuse(void *context, const char *name, const emlio_stat *stat,
                           emlio_error *err)
{
    (void)name, (void)stat;
    ++*(int *)context;
    return emlio_fail(err, EMLIO_ECANCELED, "enough");
}

static void a_visitors_failure_ends_the_listing(void **state)
{
    (void)state;
    int visits = 0;
    emlio_error err;
    assert_int_equal(emlio_store_list(world.store, world.root, NULL, refuse, &visits, &err),
                     EMLIO_ECANCELED);
    assert_int_equal(visits, 1);
    assert_string_equal(err.message, "enough");
}

static void one_read_takes_any_ranges_of_any_files(void **state)
{
    (void)state;
    static const struct {
        size_t file;
        uint64_t offset;
        size_t size;
    } wanted[] = {{BIG_FILE, BIG - 10, 100},
                  {SMALL_FILE, 0, 1000},
                  {BIG_FILE, EMLIO_MIB - 3, 6},
                  {BIG_FILE, 0, BIG},
                  {BIG_FILE, 5, 0},
                  {SMALL_FILE, 990, 10},
                  {SMALL_FILE, 995, 10},
                  {SMALL_FILE, 1000, 1},
                  {SMALL_FILE, 5000, 9},
                  {EMPTY_FILE, 0, 10},
                  {3, 0, 100},
                  {4, 1, 69999},
                  {BIG_FILE, 100, 2 * EMLIO_MIB},
                  {BIG_FILE, 0, 1}};
    emlio_object *objects[EMLIO_COUNT(files)];
    for (size_t i = 0; i < EMLIO_COUNT(files); i++)
        objects[i] = open_file(i);
    emlio_range ranges[EMLIO_COUNT(wanted)];
    for (size_t i = 0; i < EMLIO_COUNT(wanted); i++)
        ranges[i] = range_of(objects[wanted[i].file], wanted[i].offset, wanted[i].size);
    assert_ok(emlio_store_read(ranges, EMLIO_COUNT(ranges), NULL, NULL, &err));
    for (size_t i = 0; i < EMLIO_COUNT(wanted); i++)
        if (!has_content(ranges[i], wanted[i].file))
            fail_msg("range %zu is wrong", i);
    for (size_t i = 0; i < EMLIO_COUNT(files); i++)
        emlio_object_close(objects[i]);
}

static void its_ranges_may_be_mixed_with_another_stores(void **state)
{
    (void)state;
    char *path = path_in(world.folder, files[SMALL_FILE].name);
    emlio_object *own = open_file(SMALL_FILE), *other = NULL;
    assert_ok(emlio_object_open(&emlio_file_store, path, &other, &err));
    emlio_range ranges[] = {range_of(own, 0, 10), range_of(other, 10, 10), range_of(own, 20, 10)};
    assert_ok(emlio_store_read(ranges, EMLIO_COUNT(ranges), NULL, NULL, &err));
    for (size_t i = 0; i < EMLIO_COUNT(ranges); i++)
        assert_true(has_content(ranges[i], SMALL_FILE));
    emlio_object_close(own);
    emlio_object_close(other);
    free(path);
}

static void restat_agrees_with_stat_before_and_after_a_read(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * EMLIO_COUNT(files); i++) {
        size_t file = i / 2;
        emlio_object *object = open_file(file);
        if (i % 2) {
            emlio_range range = range_of(object, 0, 2);
            assert_ok(emlio_store_read(&range, 1, NULL, NULL, &err));
            assert_true(has_content(range, file));
        }
        emlio_stat listed = stat_of(files[file].name), now;
        assert_ok(emlio_object_restat(object, NULL, &now, &err));
        assert_int_equal(now.kind, EMLIO_ENTRY_FILE);
        assert_int_equal(now.size, listed.size);
        assert_int_equal(now.version, listed.version);
        assert_true(!world.store->caps.ctime || now.stamp == listed.stamp);
        emlio_object_close(object);
    }
}

static void its_capabilities_are_true(void **state)
{
    (void)state;
    emlio_store_caps caps = world.store->caps;
    emlio_object *object = open_file(SMALL_FILE);
    assert_true(object->fd < 0 || caps.descriptors);
    assert_int_equal(stat_of("small").changed != 0, caps.ctime);
    assert_int_equal(!emlio_store_is_url(world.root), caps.local_paths);
    assert_false(caps.cheap_reads && caps.high_latency);
    assert_true(caps.high_latency || emlio_store_latency(world.store) == 0);
    emlio_object_close(object);
    emlio_store_release(emlio_store_retain(world.store));
    assert_int_equal(stat_of("small").size, files[SMALL_FILE].size);
}

typedef struct reader {
    pthread_t thread;
    uint64_t seed;
    emlio_object *shared; /* or NULL */
    bool right;
} reader;

static void *read_at_random(void *context)
{
    reader *r = context;
    char *path = emlio_text_join_path(world.root, files[BIG_FILE].name);
    for (uint64_t i = 0; i < 10 && r->right; i++) {
        emlio_range range = range_of(r->shared, emlio_mix(r->seed + i) % BIG, 20000);
        r->right =
            (r->shared || emlio_object_open(world.store, path, &range.object, NULL) == EMLIO_OK) &&
            emlio_store_read(&range, 1, NULL, NULL, NULL) == EMLIO_OK;
        r->right &= has_content(range, BIG_FILE);
        emlio_object_close(r->shared ? NULL : range.object);
    }
    free(path);
    return NULL;
}

static void many_threads_read_at_once(void **state)
{
    (void)state;
    emlio_object *shared = world.store->caps.shared_objects ? open_file(BIG_FILE) : NULL;
    reader readers[4];
    for (size_t i = 0; i < EMLIO_COUNT(readers); i++) {
        readers[i] = (reader){.seed = 100 * i, .shared = shared, .right = true};
        assert_int_equal(pthread_create(&readers[i].thread, NULL, read_at_random, &readers[i]), 0);
    }
    for (size_t i = 0; i < EMLIO_COUNT(readers); i++)
        pthread_join(readers[i].thread, NULL);
    for (size_t i = 0; i < EMLIO_COUNT(readers); i++)
        assert_true(readers[i].right);
    emlio_object_close(shared);
}

/* Whether it can be read in full as the version that was listed. If so, it must be that content. */
static bool passes_for(size_t file, const char *name, emlio_stat listed)
{
    char *path = path_in(world.root, name);
    emlio_object *object = NULL;
    emlio_status rc = emlio_object_open(world.store, path, &object, NULL);
    free(path);
    if (rc == EMLIO_EDATA)
        return false;
    assert_int_equal(rc, EMLIO_OK);
    emlio_range range = range_of(object, 0, files[file].size);
    emlio_stat now;
    assert_ok(emlio_store_read(&range, 1, NULL, NULL, &err));
    assert_ok(emlio_object_restat(object, NULL, &now, &err));
    bool passes = now.kind == EMLIO_ENTRY_FILE && now.version == listed.version;
    assert_true(has_content(range, file) || !passes);
    emlio_object_close(object);
    return passes;
}

static void an_absent_file_is_the_files_fault(void **state)
{
    (void)state;
    assert_false(passes_for(SMALL_FILE, "absent", stat_of("small")));
}

/* A store that holds a copy may go on giving the old content under the old version. */
static void other_content_never_passes_for_the_listed_version(void **state)
{
    (void)state;
    emlio_stat replaced = stat_of("replaced"), removed = stat_of("removed");
    assert_true(passes_for(REPLACED, "replaced", replaced));
    write_file(REPLACED, 99);
    char *path = path_in(world.folder, "removed");
    assert_int_equal(unlink(path), 0);
    free(path);
    for (size_t file = REPLACED; world.kind->publish && file <= REMOVED; file++)
        world.kind->publish(file);
    passes_for(REPLACED, "replaced", replaced);
    passes_for(REMOVED, "removed", removed);
}

static int run(const store_case *kind)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stat_tells_files_from_folders),
        cmocka_unit_test(an_absent_path_is_named_in_an_error),
        cmocka_unit_test(a_walk_finds_each_entry_once_as_stat_shows_it),
        cmocka_unit_test(names_alone_are_those_of_the_listing),
        cmocka_unit_test(a_visitors_failure_ends_the_listing),
        cmocka_unit_test(one_read_takes_any_ranges_of_any_files),
        cmocka_unit_test(its_ranges_may_be_mixed_with_another_stores),
        cmocka_unit_test(restat_agrees_with_stat_before_and_after_a_read),
        cmocka_unit_test(its_capabilities_are_true),
        cmocka_unit_test(many_threads_read_at_once),
        cmocka_unit_test(an_absent_file_is_the_files_fault),
        cmocka_unit_test(other_content_never_passes_for_the_listed_version),
    };
    world.kind = kind;
    printf("The store: %s\n", kind->name);
    return cmocka_run_group_tests_name(kind->name, tests, open_store, close_store);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "--write") == 0) {
        world.folder = argv[2];
        write_tree();
        return 0;
    }
    if (argc == 3) {
        world.folder = strdup(argv[1]);
        world.location = strdup(argv[2]);
        static const store_case served = {.name = "served"};
        return run(&served);
    }
    int failed = 0;
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++)
        failed += run(&cases[i]);
    return failed;
}
