#include "dataset/file_list.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"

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

bool emlio_listed_files_add(emlio_listed_files *files, emlio_listed_file file)
{
    if (file.path && EMLIO_VEC_PUSH(files, file))
        return true;
    free(file.path);
    return false;
}

void emlio_listed_files_free(emlio_listed_files *files)
{
    EMLIO_VEC_EACH (file, files)
        free(file->path);
    free(files->items);
}

void emlio_file_list_release(emlio_file_list *list)
{
    if (!list || atomic_fetch_sub(&list->references, 1) > 1)
        return;
    emlio_listed_files_free(&(emlio_listed_files){.items = list->files, .count = list->count});
    for (size_t i = 0; i < list->stores.count; i++)
        emlio_store_release(list->stores.items[i]);
    free(list->stores.items);
    free(list->root);
    free(list);
}

emlio_status emlio_file_list_new(emlio_listed_files *files, const char *root, emlio_file_list **out,
                                 emlio_error *err)
{
    emlio_file_list *list = malloc(sizeof *list);
    char *own_root = strdup(root);
    if (!list || !own_root) {
        emlio_listed_files_free(files);
        free(own_root);
        free(list);
        return emlio_fail_memory(err);
    }
    *list = (emlio_file_list){.references = 1, .files = files->items, .root = own_root};
    EMLIO_VEC_SORT(files, by_path);
    for (size_t i = 0; i < files->count; i++) {
        emlio_listed_file file = files->items[i];
        if (list->count > 0 && strcmp(list->files[list->count - 1].path, file.path) == 0) {
            free(file.path);
            continue;
        }
        file.name = file.path + strnlen(file.path, strlen(root));
        list->digest = emlio_hash_bytes(list->digest, file.name, strlen(file.name));
        if (file.stat.kind == EMLIO_ENTRY_FILE)
            list->digest = emlio_hash_number(list->digest, file.stat.stamp);
        list->files[list->count++] = file;
    }
    /* It may live as long as the daemon, so the room that was never used goes back. */
    emlio_listed_file *shrunk =
        list->count > 0 ? reallocarray(list->files, list->count, sizeof *shrunk) : NULL;
    list->files = shrunk ? shrunk : list->files;
    *out = list;
    return EMLIO_OK;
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
    emlio_listed_files files = {0};
    for (char name[EMLIO_MAX_PATH + 1] = ""; bytes.size > 0;) {
        emlio_listed_file file = {.store = store};
        if (!take_entry(&bytes, name, &file.stat)) {
            emlio_listed_files_free(&files);
            return emlio_fail(err, EMLIO_ESOURCE, "the daemon's listing is malformed");
        }
        file.path =
            *name ? emlio_text_join_path(root, name) : strndup(root, emlio_text_path_length(root));
        if (!emlio_listed_files_add(&files, file)) {
            emlio_listed_files_free(&files);
            return emlio_fail_memory(err);
        }
    }
    return emlio_file_list_new(&files, root, out, err);
}
