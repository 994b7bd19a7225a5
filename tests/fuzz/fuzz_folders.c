/* Recognising a dataset from any names and files. The input is its settings, and then for each file
 * a path and the content, all ended by NULs. They are shown by a store in memory. */
#include "base/hash.h"
#include "base/text.h"
#include "dataset/catalog.h"
#include "dataset/class_folders.h"
#include "dataset/stated_counts.h"
#include "fuzz/fuzz.h"

#define ROOT "memory://d"

enum {
    MOST_FILES = 32
};

typedef struct file {
    emlio_object object;
    char *path;
    const char *content;
} file;

static file files[MOST_FILES];
static size_t file_count;

/* What follows the folder in a file's path, or NULL. */
static const char *within(const file *f, const char *folder)
{
    size_t length = strlen(folder);
    length -= folder[length - 1] == '/'; /* just one: to a bucket, a// is not a/ */
    return strncmp(f->path, folder, length) == 0 && f->path[length] == '/' ? f->path + length + 1
                                                                           : NULL;
}

static emlio_status stat_path(const emlio_store *store, const char *path, const emlio_watch *watch,
                              emlio_stat *stat, emlio_error *err)
{
    (void)store;
    (void)watch;
    for (const file *f = files; f < files + file_count; f++) {
        bool is_file = strcmp(f->path, path) == 0;
        if (!is_file && !within(f, path))
            continue;
        *stat = (emlio_stat){is_file ? EMLIO_ENTRY_FILE : EMLIO_ENTRY_FOLDER, strlen(f->content),
                             .identity = emlio_hash_bytes(0, path, strlen(path))};
        return EMLIO_OK;
    }
    return emlio_fail(err, EMLIO_ESOURCE, "%s: no such file", path);
}

static emlio_status list_folder(const emlio_store *store, const char *path,
                                const emlio_watch *watch, emlio_entry_visitor *visit, void *context,
                                emlio_error *err)
{
    emlio_strvec names = {0};
    for (const file *f = files; f < files + file_count; f++) {
        const char *rest = within(f, path);
        REQUIRE(!rest || emlio_strvec_take(&names, strndup(rest, strcspn(rest, "/"))));
    }
    emlio_strvec_sort_unique(&names);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < names.count && rc == EMLIO_OK; i++) {
        char *entry = emlio_text_join_path(path, names.items[i]);
        emlio_stat stat;
        REQUIRE(stat_path(store, entry, watch, &stat, err) == EMLIO_OK);
        free(entry);
        rc = visit(context, names.items[i], &stat, err);
    }
    emlio_strvec_free(&names);
    return rc;
}

static emlio_status open_file(const emlio_store *store, const char *path, emlio_object **object,
                              emlio_error *err)
{
    (void)store;
    for (file *f = files; f < files + file_count; f++) {
        *object = &f->object;
        if (strcmp(f->path, path) == 0)
            return EMLIO_OK;
    }
    *object = NULL;
    return emlio_fail(err, EMLIO_EDATA, "%s: no such file", path);
}

static emlio_status restat(emlio_object *object, const emlio_watch *watch, emlio_stat *stat,
                           emlio_error *err)
{
    return stat_path(NULL, ((file *)object)->path, watch, stat, err);
}

static emlio_status read_ranges(emlio_range *ranges, size_t count, const emlio_watch *watch,
                                size_t *failed, emlio_error *err)
{
    (void)watch;
    (void)err;
    *failed = 0;
    for (emlio_range *r = ranges; r < ranges + count; r++) {
        const char *content = ((file *)r->object)->content;
        size_t start = EMLIO_MIN(r->offset, strlen(content));
        r->got = EMLIO_MIN(r->size, strlen(content) - start);
        memcpy(r->into, content + start, r->got);
    }
    return EMLIO_OK;
}

static void close_file(emlio_object *object)
{
    (void)object;
}

static const emlio_store_ops memory_ops = {.stat = stat_path,
                                           .list = list_folder,
                                           .open = open_file,
                                           .restat = restat,
                                           .read = read_ranges,
                                           .close = close_file};
static const emlio_store memory = {.ops = &memory_ops, .caps.high_latency = true};

static emlio_status use_memory(void *context, const emlio_store **store, char **path,
                               emlio_error *err)
{
    (void)context;
    (void)err;
    char *moved = emlio_text_format("memory://%s", *path);
    emlio_store_release(*store);
    free(*path);
    *store = &memory;
    *path = moved;
    return EMLIO_OK;
}

static bool is_path(const char *name)
{
    size_t length = strlen(name);
    return length > 0 && length < 200 && *name != '/' && name[length - 1] != '/' &&
           !strstr(name, "//");
}

static bool check(emlio_manifest *manifest)
{
    emlio_error err = {0};
    emlio_findings *findings = &manifest->findings;
    REQUIRE(findings->ignored_files.count == emlio_findings_reasons(findings).count &&
            findings->ignored_files.count <= findings->ignored);
    fuzz_ok(emlio_class_folders_check(manifest, &err), &err);
    emlio_counts_check(manifest, findings);
    return fuzz_ok(emlio_findings_check(findings, &err), &err);
}

static bool open_folder(emlio_span bytes)
{
    char *text = calloc(bytes.size + 2, 1), *end = text + bytes.size;
    REQUIRE(text);
    if (bytes.size > 0)
        memcpy(text, bytes.data, bytes.size);
    char *source = emlio_text_format("d%s", strchr(text, '{') ? "" : text);
    for (char *name = text + strlen(text) + 1; name < end && file_count < MOST_FILES;) {
        char *content = name + strlen(name) + 1;
        if (is_path(name))
            files[file_count++] =
                (file){{&memory, -1}, emlio_text_format(ROOT "/%s", name), content};
        name = content + strlen(content) + 1;
    }
    emlio_catalog_setup setup = {"/dev/null/none", .explain = true,
                                 .front = &(emlio_store_registry){.wrap = use_memory}};
    emlio_catalog *catalog = NULL;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_catalog_open(emlio_names_of(OPTIONS(source)), &setup, NULL, NULL,
                                            &catalog, &err),
                         &err) &&
                 check(&catalog->manifest);
    emlio_catalog_free(catalog);
    while (file_count > 0)
        free(files[--file_count].path);
    free(source);
    free(text);
    return sound;
}

const fuzz_parser fuzz_folders[] = {{'f', open_folder}, {0}};
