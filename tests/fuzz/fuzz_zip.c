/* Zip archives: the directory, every path in it, and each member, whole and in parts. */
#include "fuzz/fuzz.h"
#include "store/walk.h"
#include "store/zip.h"

/* The most that is listed and read: links to folders can multiply paths without limit. */
#define MAX_ENTRIES 64
#define MAX_MEMBER EMLIO_MIB

static const char *archive; /* the file that every path of the inner store leads to */

static emlio_status stat_archive(const emlio_store *store, const char *path,
                                 const emlio_watch *watch, emlio_stat *stat, emlio_error *err)
{
    (void)store, (void)path;
    return emlio_store_stat(&emlio_file_store, archive, watch, stat, err);
}

static emlio_status open_archive(const emlio_store *store, const char *path, emlio_object **object,
                                 emlio_error *err)
{
    (void)store, (void)path;
    return emlio_object_open(&emlio_file_store, archive, object, err);
}

typedef struct zip_check {
    size_t entries;
    bool damaged;
} zip_check;

/* Whether it gave all the bytes. If not, there must be a reason. */
static bool read_part(emlio_object *member, uint64_t offset, size_t size, uint8_t *into)
{
    emlio_range range = {member, offset, size, into, 0};
    emlio_error err = {0};
    REQUIRE(emlio_store_read(&range, 1, NULL, NULL, &err) == EMLIO_OK);
    REQUIRE(range.got == size ||
            !fuzz_ok(emlio_object_restat(member, NULL, &(emlio_stat){0}, &err), &err));
    return range.got == size;
}

static bool read_member(const emlio_store *store, const char *path, size_t size)
{
    emlio_object *member;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_object_open(store, path, &member, &err), &err))
        return false;
    uint8_t *whole = malloc(size + 1), *parts = malloc(size + 1);
    REQUIRE(whole && parts);
    bool valid = read_part(member, 0, size, whole);
    size_t cut = size / 3;
    bool same = read_part(member, cut, size - cut, parts + cut) && read_part(member, 0, cut, parts);
    REQUIRE(!valid || (same && memcmp(whole, parts, size) == 0));
    free(whole);
    free(parts);
    emlio_object_close(member);
    return valid;
}

static emlio_walk_step check_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                   const emlio_stat *stat)
{
    zip_check *check = context;
    const char *name = path + strlen(folder->path) + 1;
    REQUIRE(*name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    if (check->entries++ >= MAX_ENTRIES || stat->kind == EMLIO_ENTRY_OTHER)
        return EMLIO_WALK_SKIP;
    emlio_stat again;
    REQUIRE(emlio_store_stat(folder->store, path, NULL, &again, NULL) == EMLIO_OK &&
            again.kind == stat->kind && again.version == stat->version);
    if (stat->kind == EMLIO_ENTRY_FILE && stat->size <= MAX_MEMBER)
        check->damaged |= !read_member(folder->store, path, stat->size);
    return EMLIO_WALK_ENTER;
}

static bool read_archive(emlio_span bytes)
{
    static const emlio_store_ops ops = {.stat = stat_archive, .open = open_archive};
    static const emlio_store inner = {.ops = &ops, .caps.local_paths = true};
    fuzz_file(bytes, &archive);
    const emlio_store *store = &inner;
    REQUIRE(emlio_zip_wrap(&store, NULL) == EMLIO_OK);
    emlio_stat root;
    emlio_error err = {0};
    zip_check check = {0};
    bool valid = fuzz_ok(emlio_store_stat(store, "/a.zip", NULL, &root, &err), &err) &&
                 root.kind == EMLIO_ENTRY_FOLDER;
    if (valid) {
        emlio_walk walk = {.visit = check_entry, .context = &check};
        emlio_walk_folder top = {.store = store, .path = "/a.zip", .identity = root.identity};
        valid = fuzz_ok(emlio_walk_run(&walk, &top, 1, &err), &err);
    }
    emlio_store_release(store);
    return valid && !check.damaged;
}

const fuzz_parser fuzz_zip[] = {{'z', read_archive}, {0}};
