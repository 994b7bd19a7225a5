#include "dataset/file_list.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "dataset/file_visibility.h"
#include "dataset/source_pattern.h"
#include "format/filename.h"
#include "store/walk.h"

enum {
    HASHES = 16
};

/* The slash sorts before every other byte. */
static int weight(char c)
{
    return c == '/' ? 1 : (unsigned char)c + (c != '\0');
}

/* `key` has `length` bytes. */
static int compare(const char *key, size_t length, const char *text)
{
    size_t i = 0;
    while (i < length && key[i] == text[i])
        i++;
    return (i < length ? weight(key[i]) : 0) - weight(text[i]);
}

static int by_path(const void *left, const void *right)
{
    const emlio_listed_file *a = left, *b = right;
    int order = compare(a->path, strlen(a->path), b->path);
    return order != 0 ? order : (int)a->stat.kind - (int)b->stat.kind;
}

static size_t first_from(const emlio_file_list *list, const char *key, size_t length, bool named)
{
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        const emlio_listed_file *middle = &list->files[low + (high - low) / 2];
        if (compare(key, length, named ? middle->name : middle->path) > 0)
            low = (size_t)(middle - list->files) + 1;
        else
            high = (size_t)(middle - list->files);
    }
    return low;
}

const emlio_listed_file *emlio_file_list_find_path(const emlio_file_list *list, const char *path)
{
    size_t length = emlio_text_path_length(path), i = first_from(list, path, length, false);
    return i < list->count && compare(path, length, list->files[i].path) == 0 ? &list->files[i]
                                                                              : NULL;
}

const emlio_listed_file *emlio_file_list_find_name(const emlio_file_list *list, const char *name)
{
    size_t i = first_from(list, name, strlen(name), true);
    return i < list->count && strcmp(name, list->files[i].name) == 0 ? &list->files[i] : NULL;
}

/* Of a pattern's matches it has no folders, and makes up those that lead to them. */
emlio_status emlio_file_list_visit_folder(const emlio_file_list *list, const char *folder,
                                          emlio_entry_visitor *visit, void *context,
                                          emlio_error *err)
{
    size_t length = emlio_text_path_length(folder), i = first_from(list, folder, length, false);
    emlio_status rc = emlio_file_list_find_path(list, folder) ? EMLIO_OK : EMLIO_END;
    emlio_span last = {0};
    i += rc == EMLIO_OK;
    /* A key with a doubled slash makes a folder with no name, which only its store can list. */
    const char *first = i < list->count ? list->files[i].path : "";
    if (strncmp(first, folder, length) == 0 && emlio_text_starts(first + length, "//"))
        return EMLIO_END;
    for (; i < list->count && (rc == EMLIO_OK || rc == EMLIO_END); i++) {
        const emlio_listed_file *file = &list->files[i];
        if (strncmp(file->path, folder, length) != 0 || file->path[length] != '/')
            break;
        const char *rest = file->path + length + 1;
        emlio_span child = {(const uint8_t *)rest, strcspn(rest, "/")};
        if (emlio_span_equal(child, last))
            continue;
        /* A bucket may have an object of a folder's own name. */
        last = rest[child.size] || file->stat.kind == EMLIO_ENTRY_FOLDER ? child : last;
        char *name = emlio_span_to_text(child);
        emlio_stat made_up = {EMLIO_ENTRY_FOLDER, .identity = emlio_mix(i + length)};
        rc = name ? visit(context, name, rest[child.size] ? &made_up : &file->stat, err)
                  : emlio_fail_memory(err);
        free(name);
    }
    return rc;
}

emlio_file_list *emlio_file_list_retain(emlio_file_list *list)
{
    if (list)
        atomic_fetch_add(&list->references, 1);
    return list;
}

/* Takes the file's path, which is NULL if memory ran out. False then, or if it runs out now. */
static bool add_file(emlio_file_list *list, emlio_listed_file file)
{
    if (!file.path ||
        !emlio_vec_grow(&list->files, list->count, &list->capacity, sizeof file, &(bool){false})) {
        free(file.path);
        return false;
    }
    list->files[list->count++] = file;
    return true;
}

void emlio_file_list_release(emlio_file_list *list)
{
    if (!list || atomic_fetch_sub(&list->references, 1) > 1)
        return;
    for (size_t i = 0; i < list->count; i++)
        free(list->files[i].path);
    free(list->files);
    EMLIO_VEC_EACH (store, &list->stores)
        emlio_store_release(*store);
    free(list->stores.items);
    free(list->root);
    free(list);
}

/* Takes `root`. NULL if that is, or if memory runs out. */
static emlio_file_list *new_list(char *root)
{
    emlio_file_list *list = root ? malloc(sizeof *list) : NULL;
    if (list)
        *list = (emlio_file_list){.references = 1, .root = root};
    else
        free(root);
    return list;
}

/* Puts the files in order, drops repeats and makes the digest. */
static void finish_list(emlio_file_list *list)
{
    size_t count = list->count;
    emlio_sort(list->files, count, sizeof *list->files, by_path);
    list->count = 0;
    for (size_t i = 0; i < count; i++) {
        emlio_listed_file file = list->files[i];
        if (list->count > 0 && strcmp(list->files[list->count - 1].path, file.path) == 0) {
            free(file.path);
            continue;
        }
        file.name = file.path + strnlen(file.path, strlen(list->root));
        list->digest = emlio_hash_bytes(list->digest, file.name, strlen(file.name));
        if (file.stat.kind == EMLIO_ENTRY_FILE)
            list->digest = emlio_hash_number(list->digest, file.stat.stamp);
        list->files[list->count++] = file;
    }
    /* It may live as long as the daemon, so the room that was never used goes back. */
    emlio_listed_file *shrunk =
        list->count > 0 ? reallocarray(list->files, list->count, sizeof *shrunk) : NULL;
    list->files = shrunk ? shrunk : list->files;
}

void emlio_file_list_encode(const emlio_file_list *list, emlio_bytes *out)
{
    const char *previous = "";
    for (size_t i = 0; i < list->count; i++) {
        const emlio_listed_file *f = &list->files[i];
        if (f->withheld)
            continue;
        size_t shared = 0;
        while (previous[shared] && previous[shared] == f->name[shared])
            shared++;
        previous = f->name;
        emlio_bytes_add_varint(out, shared);
        emlio_bytes_add_sized(out, emlio_span_of(f->name + shared));
        emlio_bytes_add_varint(out, f->stat.kind);
        emlio_bytes_add_varint(out, f->stat.size);
        emlio_bytes_add_varint(out, (uint64_t)EMLIO_MAX(f->stat.modified, 0));
        uint8_t *hashes = emlio_bytes_extend(out, HASHES);
        if (hashes) {
            emlio_store64(hashes, f->stat.version);
            emlio_store64(hashes + 8, f->stat.stamp);
        }
    }
}

/* `name` holds the previous entry's, of which this one keeps a part. False if it is malformed. */
static bool take_entry(emlio_span *bytes, char name[EMLIO_MAX_PATH + 1], emlio_stat *stat)
{
    uint64_t shared, kind, size, modified;
    emlio_span rest, hashes;
    if (!emlio_span_take_varint(bytes, &shared) || shared > strlen(name) ||
        !emlio_span_take_sized(bytes, &rest) || shared + rest.size > EMLIO_MAX_PATH ||
        !emlio_span_take_varint(bytes, &kind) || kind > EMLIO_ENTRY_OTHER ||
        !emlio_span_take_varint(bytes, &size) || size > INT64_MAX ||
        !emlio_span_take_varint(bytes, &modified) || !emlio_span_take(bytes, HASHES, &hashes))
        return false;
    *(char *)mempcpy(name + shared, rest.data, rest.size) = '\0';
    *stat = (emlio_stat){.kind = (emlio_entry_kind)kind,
                         .size = size,
                         .version = emlio_load64(hashes.data),
                         .stamp = emlio_load64(hashes.data + 8),
                         .identity = emlio_hash_bytes(0, name, strlen(name)),
                         .modified = (int64_t)modified};
    return true;
}

emlio_status emlio_file_list_decode(emlio_span bytes, const char *root, const emlio_store *store,
                                    emlio_file_list **out, emlio_error *err)
{
    emlio_file_list *list = new_list(strdup(root));
    emlio_status rc = list ? EMLIO_OK : emlio_fail_memory(err);
    for (char name[EMLIO_MAX_PATH + 1] = ""; bytes.size > 0 && rc == EMLIO_OK;) {
        emlio_listed_file file = {.store = store};
        if (!take_entry(&bytes, name, &file.stat)) {
            rc = emlio_fail(err, EMLIO_ESOURCE, "the daemon's listing is malformed");
            break;
        }
        file.path =
            *name ? emlio_text_join_path(root, name) : strndup(root, emlio_text_path_length(root));
        rc = add_file(list, file) ? EMLIO_OK : emlio_fail_memory(err);
    }
    if (rc != EMLIO_OK) {
        emlio_file_list_release(list);
        return rc;
    }
    finish_list(*out = list);
    return EMLIO_OK;
}

typedef struct scanned_source {
    emlio_pattern pattern;
    emlio_visibility_rules rules;
} scanned_source;

typedef struct file_scan {
    const emlio_store_registry *registry;
    bool all_files, several_sources;
    int64_t timeout;
    const emlio_watch *watch;
    EMLIO_VEC(scanned_source) sources;
    emlio_source_paths paths;
    emlio_file_list *list;
} file_scan;

/* `owner` is NULL, or the options of the source whose annotations or masks these are. */
static emlio_status add_source(file_scan *scan, const char *text, const emlio_source_options *owner,
                               emlio_error *err)
{
    scanned_source source;
    const emlio_source_options *own = &source.pattern.options;
    emlio_status rc = emlio_pattern_expand(text, scan->registry, scan->timeout, scan->watch,
                                           &source.pattern, err);
    source.rules = (emlio_visibility_rules){
        .any_kind = emlio_source_names_files(own) && !emlio_source_names_classes(own) &&
                    !own->annotations && !own->masks,
        .split = emlio_source_one_split(owner && text == owner->masks ? owner : own),
        .masks = owner != NULL,
        .among_others = scan->several_sources && !owner};
    if (rc == EMLIO_OK &&
        !(emlio_pattern_make_absolute(&source.pattern) && EMLIO_VEC_PUSH(&scan->sources, source)))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_pattern_free(&source.pattern);
        return rc;
    }
    if (own->annotations)
        rc = add_source(scan, own->annotations, own, err);
    return rc == EMLIO_OK && own->masks ? add_source(scan, own->masks, own, err) : rc;
}

/* The folder that all the paths lie in, or are, with its slash. */
static char *shared_root(emlio_source_paths *paths)
{
    char *root = NULL;
    EMLIO_VEC_EACH (p, paths) {
        bool slash = p->stat.kind == EMLIO_ENTRY_FOLDER && strcmp(*p->path, "/") != 0;
        char *own = emlio_text_format("%s%s", *p->path, slash ? "/" : "");
        size_t length = 0;
        for (size_t at = 0; own && own[at] && (!root || own[at] == root[at]); at++)
            length = own[at] == '/' ? at + 1 : length;
        free(root);
        root = own;
        if (!root)
            break;
        root[length] = '\0';
    }
    return root;
}

static emlio_walk_step add_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                 const emlio_stat *stat)
{
    file_scan *scan = context;
    emlio_listed_file file = {
        .path = strdup(path), .store = folder->store, .stat = *stat, .withheld = !scan->all_files};
    if (!add_file(scan->list, file))
        return EMLIO_WALK_NO_MEMORY;
    if (stat->kind != EMLIO_ENTRY_FOLDER || !emlio_filename_is_junk(emlio_text_basename(path)))
        return EMLIO_WALK_ENTER;
    return scan->all_files ? EMLIO_WALK_ENTER_IF_ALLOWED : EMLIO_WALK_SKIP;
}

static emlio_status list_files(file_scan *scan, emlio_error *err)
{
    if (!(scan->list = new_list(shared_root(&scan->paths))))
        return emlio_fail_memory(err);
    EMLIO_VEC(emlio_walk_folder) folders = {0};
    bool added = true;
    EMLIO_VEC_EACH (p, &scan->paths) {
        emlio_walk_folder own = {
            .store = p->pattern->store, .path = *p->path, .identity = p->stat.identity};
        added &= add_entry(scan, &own, own.path, &p->stat) != EMLIO_WALK_NO_MEMORY;
        if (p->stat.kind == EMLIO_ENTRY_FOLDER)
            added &= EMLIO_VEC_PUSH(&folders, own);
    }
    emlio_walk walk = {.visit = add_entry, .context = scan, .parallel = true, .watch = scan->watch};
    emlio_status rc =
        added ? emlio_walk_run(&walk, folders.items, folders.count, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        finish_list(scan->list);
    free(folders.items);
    return rc;
}

emlio_status emlio_file_list_scan(emlio_names sources, const emlio_store_registry *registry,
                                  bool all_files, int64_t timeout, const emlio_watch *watch,
                                  emlio_file_list **out, emlio_error *err)
{
    file_scan scan = {.registry = registry,
                      .all_files = all_files,
                      .several_sources = sources.count > 1,
                      .timeout = timeout,
                      .watch = watch};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = add_source(&scan, sources.items[i], NULL, err);
    EMLIO_VEC_EACH (source, &scan.sources)
        for (char **path = source->pattern.paths.items; *path; path++)
            EMLIO_VEC_PUSH(&scan.paths, (emlio_source_path){&source->pattern, .path = path});
    if (rc == EMLIO_OK)
        rc = emlio_source_paths_stat(&scan.paths, watch, err);
    if (rc == EMLIO_OK)
        rc = list_files(&scan, err);
    emlio_file_list *list = scan.list;
    EMLIO_VEC_EACH (source, &scan.sources) {
        if (rc == EMLIO_OK && !all_files)
            rc = emlio_visibility_decide(list, &source->pattern, &source->rules, err);
        if (rc == EMLIO_OK && !EMLIO_VEC_PUSH(&list->stores, source->pattern.store))
            rc = emlio_fail_memory(err);
        if (rc == EMLIO_OK)
            emlio_store_retain(source->pattern.store);
    }
    /* Only now, since the rules of masks borrow from the pattern of their images. */
    EMLIO_VEC_EACH (source, &scan.sources)
        emlio_pattern_free(&source->pattern);
    free(scan.sources.items);
    free(scan.paths.items);
    if (rc == EMLIO_OK)
        *out = list;
    else
        emlio_file_list_release(list);
    return rc;
}
