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
    return c == '\0' ? 0 : c == '/' ? 1 : (unsigned char)c + 1;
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

static size_t first_from(const emlio_file_list *inventory, const char *key, size_t length,
                         bool named)
{
    size_t low = 0;
    for (size_t high = inventory->count; low < high;) {
        const emlio_listed_file *middle = &inventory->files[low + (high - low) / 2];
        if (compare(key, length, named ? middle->name : middle->path) > 0)
            low = (size_t)(middle - inventory->files) + 1;
        else
            high = (size_t)(middle - inventory->files);
    }
    return low;
}

const emlio_listed_file *emlio_file_list_find_path(const emlio_file_list *inventory,
                                                   const char *path)
{
    size_t length = emlio_text_path_length(path), i = first_from(inventory, path, length, false);
    return i < inventory->count && compare(path, length, inventory->files[i].path) == 0
               ? &inventory->files[i]
               : NULL;
}

const emlio_listed_file *emlio_file_list_find_name(const emlio_file_list *inventory,
                                                   const char *name)
{
    size_t i = first_from(inventory, name, strlen(name), true);
    return i < inventory->count && strcmp(name, inventory->files[i].name) == 0
               ? &inventory->files[i]
               : NULL;
}

/* Of a pattern's matches it has no folders, and makes up those that lead to them. */
emlio_status emlio_file_list_visit_folder(const emlio_file_list *inventory, const char *folder,
                                          emlio_entry_visitor *visit, void *context,
                                          emlio_error *err)
{
    size_t length = emlio_text_path_length(folder),
           i = first_from(inventory, folder, length, false);
    emlio_status rc = emlio_file_list_find_path(inventory, folder) ? EMLIO_OK : EMLIO_END;
    emlio_span last = {0};
    i += rc == EMLIO_OK;
    /* A key with a doubled slash makes a folder with no name, which only its store can list. */
    const char *first = i < inventory->count ? inventory->files[i].path : "";
    if (strncmp(first, folder, length) == 0 && emlio_text_starts(first + length, "//"))
        return EMLIO_END;
    for (; i < inventory->count && (rc == EMLIO_OK || rc == EMLIO_END); i++) {
        const emlio_listed_file *file = &inventory->files[i];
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

emlio_file_list *emlio_file_list_retain(emlio_file_list *inventory)
{
    if (inventory)
        atomic_fetch_add(&inventory->references, 1);
    return inventory;
}

static void clear(emlio_file_list *inventory)
{
    for (size_t i = 0; i < inventory->count; i++)
        free(inventory->files[i].path);
    const emlio_store **stores = (const emlio_store **)(void *)inventory->stores.data;
    for (size_t i = 0; i < inventory->stores.size / sizeof(emlio_store *); i++)
        emlio_store_release(stores[i]);
    emlio_bytes_free(&inventory->stores);
    free(inventory->files);
    free(inventory->root);
}

void emlio_file_list_release(emlio_file_list *inventory)
{
    if (!inventory || atomic_fetch_sub(&inventory->references, 1) > 1)
        return;
    clear(inventory);
    free(inventory);
}

emlio_status emlio_file_list_new(emlio_bytes *files, emlio_bytes *stores, const char *root,
                                 emlio_file_list **out, emlio_error *err)
{
    emlio_bytes_shrink(files);
    emlio_file_list made = {1, (emlio_listed_file *)(void *)files->data,
                            files->size / sizeof(emlio_listed_file), root ? strdup(root) : NULL,
                            .stores = *stores};
    if (files->failed || !made.root || !(*out = malloc(sizeof made))) {
        clear(&made);
        return emlio_fail_memory(err);
    }
    if (made.count > 0)
        qsort(made.files, made.count, sizeof *made.files, by_path);
    size_t kept = 0;
    for (size_t i = 0; i < made.count; i++) {
        emlio_listed_file file = made.files[i];
        if (kept > 0 && strcmp(made.files[kept - 1].path, file.path) == 0) {
            free(file.path);
            continue;
        }
        file.name = file.path + strnlen(file.path, strlen(root));
        made.digest = emlio_hash_bytes(made.digest, file.name, strlen(file.name));
        if (file.stat.kind == EMLIO_ENTRY_FILE)
            made.digest = emlio_hash_number(made.digest, file.stat.stamp);
        made.files[kept++] = file;
    }
    made.count = kept;
    memcpy(*out, &made, sizeof made);
    return EMLIO_OK;
}

void emlio_file_list_encode(const emlio_file_list *inventory, emlio_bytes *out)
{
    const char *previous = "";
    for (size_t i = 0; i < inventory->count; i++) {
        const emlio_listed_file *f = &inventory->files[i];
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

static bool take_file(emlio_span *bytes, const char *previous, emlio_listed_file *file)
{
    uint64_t shared, kind, size, modified;
    emlio_span rest, hashes;
    if (!emlio_span_take_varint(bytes, &shared) || shared > strlen(previous) ||
        !emlio_span_take_sized(bytes, &rest) || shared + rest.size > EMLIO_MAX_PATH ||
        !emlio_span_take_varint(bytes, &kind) || kind > EMLIO_ENTRY_OTHER ||
        !emlio_span_take_varint(bytes, &size) || size > INT64_MAX ||
        !emlio_span_take_varint(bytes, &modified) || !emlio_span_take(bytes, HASHES, &hashes))
        return false;
    *file =
        (emlio_listed_file){emlio_text_format("%.*s%.*s", (int)shared, previous, (int)rest.size,
                                              (const char *)rest.data),
                            .stat = {(emlio_entry_kind)kind, size, emlio_load64(hashes.data),
                                     emlio_load64(hashes.data + 8), .modified = (int64_t)modified}};
    return file->path != NULL;
}

emlio_status emlio_file_list_decode(emlio_span bytes, emlio_file_list **out, emlio_error *err)
{
    emlio_bytes files = {0};
    bool sound = true;
    for (emlio_listed_file file = {0}; bytes.size > 0 && sound && !files.failed;) {
        if ((sound = take_file(&bytes, file.path ? file.path : "", &file)))
            emlio_bytes_add(&files, &file, sizeof file);
        if (files.failed)
            free(file.path);
    }
    emlio_status rc = emlio_file_list_new(&files, &(emlio_bytes){0}, "", out, err);
    if (rc != EMLIO_OK || sound)
        return rc;
    emlio_file_list_release(*out);
    *out = NULL;
    return emlio_fail(err, EMLIO_ESOURCE, "the daemon's listing is malformed");
}
