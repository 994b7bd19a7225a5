/* Finds the archive on a path's way and the entry within it. All else goes to the inner store. */
#include "store/zip.h"

#include <search.h>

#include "base/text.h"
#include "store/zip_member.h"

/* Something whose name ends as an archive's does. Constant once it is `loaded`. */
typedef struct named_archive {
    emlio_zip_archive archive; /* its directory is empty for a folder, or a file of another kind */
    pthread_mutex_t loading;
    atomic_bool loaded;
} named_archive;

typedef struct zip_store {
    emlio_zip_reader reader;
    pthread_mutex_t lock; /* guards `archives` */
    void *archives;       /* a tree of tsearch() */
} zip_store;

static emlio_status read_directory(zip_store *self, emlio_zip_archive *archive,
                                   const emlio_watch *watch, emlio_error *err)
{
    emlio_object *file;
    emlio_status rc = emlio_object_open(self->reader.inner, archive->path, &file, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_stat now;
    rc = emlio_zip_directory_read(file, archive->stat.size, watch, &archive->directory, err);
    if (rc == EMLIO_OK)
        rc = emlio_zip_read_links(&self->reader, archive, watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_object_restat(file, watch, &now, err);
    if (rc == EMLIO_OK && now.version != archive->stat.version)
        rc = emlio_fail(err, EMLIO_EDATA, "it changed while it was being read");
    emlio_object_close(file);
    if (rc == EMLIO_OK || rc == EMLIO_END)
        return EMLIO_OK;
    emlio_zip_directory_free(&archive->directory);
    emlio_error_prefix(err, "%s", archive->path);
    return rc;
}

/* `whole` is the path that leads to it, or through it. */
static emlio_status load(zip_store *self, emlio_zip_archive *archive, const char *whole,
                         const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc =
        emlio_store_stat(self->reader.inner, archive->path, watch, &archive->stat, err);
    if (rc == EMLIO_OK && archive->stat.kind == EMLIO_ENTRY_FILE)
        return read_directory(self, archive, watch, err);
    /* A server need not admit to the folder of a file that it serves. */
    bool is_folder =
        (rc == EMLIO_ESOURCE || rc == EMLIO_EAUTH) && strlen(whole) > strlen(archive->path) &&
        emlio_store_stat(self->reader.inner, whole, watch, &(emlio_stat){0}, NULL) == EMLIO_OK;
    return is_folder ? EMLIO_OK : rc;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const emlio_zip_archive *)a)->path, ((const emlio_zip_archive *)b)->path);
}

/* The one that the path's first `length` bytes name. NULL if memory runs out. */
static named_archive *find_or_add(zip_store *self, const char *path, size_t length)
{
    named_archive *fresh = calloc(1, sizeof *fresh + length + 1);
    if (!fresh)
        return NULL;
    *fresh = (named_archive){.archive.path = memcpy(fresh + 1, path, length),
                             .loading = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&self->lock);
    named_archive **node = tsearch(fresh, &self->archives, by_path), *named = node ? *node : NULL;
    pthread_mutex_unlock(&self->lock);
    if (named != fresh)
        free(fresh);
    return named;
}

/* Of the threads that want it, one reads it and the others wait. A failure is not remembered. */
static emlio_status load_once(zip_store *self, named_archive *named, const char *whole,
                              const emlio_watch *watch, emlio_error *err)
{
    if (atomic_load(&named->loaded))
        return EMLIO_OK;
    pthread_mutex_lock(&named->loading);
    emlio_status rc =
        atomic_load(&named->loaded) ? EMLIO_OK : load(self, &named->archive, whole, watch, err);
    atomic_store(&named->loaded, rc == EMLIO_OK);
    pthread_mutex_unlock(&named->loading);
    return rc;
}

/* Where a path leads. */
typedef struct zip_place {
    emlio_zip_archive *archive;
    emlio_zip_entry *entry; /* NULL if the archive has no such thing */
} zip_place;

/* EMLIO_END if it leads into no archive. With `as_file`, one that is the path's last name is not
 * entered. */
static emlio_status locate(zip_store *self, const char *given, bool as_file,
                           const emlio_watch *watch, zip_place *place, emlio_error *err)
{
    *place = (zip_place){0};
    char *path = emlio_store_absolute_path(self->reader.inner, given);
    if (!path)
        return emlio_fail_memory(err);
    /* A host's name may end in .zip too. */
    const char *host = self->reader.store.caps.local_paths ? NULL : strstr(path, "://");
    const char *rest = host ? strchrnul(host + strlen("://"), '/') : path;
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && !place->archive && (rest = strcasestr(rest, EMLIO_ZIP_EXTENSION))) {
        rest += strlen(EMLIO_ZIP_EXTENSION);
        if (*rest != '/' && (*rest || as_file))
            continue;
        named_archive *named = find_or_add(self, path, (size_t)(rest - path));
        rc = named ? load_once(self, named, path, watch, err) : emlio_fail_memory(err);
        emlio_zip_directory *directory = rc == EMLIO_OK ? &named->archive.directory : NULL;
        if (directory && directory->entries.count > 0)
            *place = (zip_place){&named->archive,
                                 emlio_zip_find(directory, directory->entries.items, rest)};
    }
    free(path);
    return rc == EMLIO_OK && !place->archive ? EMLIO_END : rc;
}

/* Of what emlio_zip_find gave. The message does not name it. */
static emlio_status check_found(const emlio_zip_entry *entry, emlio_error *err)
{
    emlio_status rc = emlio_zip_check_member(entry, err);
    if (rc == EMLIO_OK && entry->is_link)
        return emlio_fail(err, EMLIO_EDATA,
                          "it is a link that is damaged, or leads out of the archive: unpack that");
    return rc;
}

static bool is_withheld(const zip_store *self, const emlio_zip_entry *entry)
{
    const emlio_store *inner = self->reader.inner;
    return inner->ops->withholds && inner->ops->withholds(inner, entry->size, entry->crc);
}

/* As locate, but fails unless the path leads to something that can be read. */
static emlio_status find(zip_store *self, const char *path, bool as_file, const emlio_watch *watch,
                         zip_place *place, emlio_error *err)
{
    emlio_status rc = locate(self, path, as_file, watch, place, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_status if_absent = as_file ? EMLIO_EDATA : EMLIO_ESOURCE;
    if (!place->entry)
        rc = emlio_fail(err, if_absent, "the zip archive has no such file or folder");
    else if (is_withheld(self, place->entry))
        rc = emlio_fail(err, if_absent,
                        "it is one of the daemon's own secrets, which it never serves");
    else
        rc = check_found(place->entry, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", path);
    return rc;
}

static emlio_status zip_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                             emlio_stat *stat, emlio_error *err)
{
    zip_store *self = (zip_store *)store;
    zip_place place;
    emlio_status rc = find(self, path, false, watch, &place, err);
    if (rc == EMLIO_OK)
        *stat = emlio_zip_member_stat(place.archive, place.archive->stat, place.entry);
    return rc == EMLIO_END ? emlio_store_stat(self->reader.inner, path, watch, stat, err) : rc;
}

static emlio_status zip_open(const emlio_store *store, const char *path, emlio_object **object,
                             emlio_error *err)
{
    zip_store *self = (zip_store *)store;
    zip_place place;
    emlio_status rc = find(self, path, true, NULL, &place, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_END ? emlio_object_open(self->reader.inner, path, object, err) : rc;
    *object = emlio_zip_member_open(&self->reader, place.archive, place.entry);
    return *object ? EMLIO_OK : emlio_fail_memory(err);
}

static const char *name_of(const emlio_zip_entry *entry)
{
    const char *separator = memrchr(entry->key, '\0', entry->key_length);
    return separator ? separator + 1 : entry->key;
}

static bool is_hidden(const emlio_zip_entry *entry)
{
    return *entry->key == '.' || memmem(entry->key, entry->key_length, "\0.", 2);
}

/* A member that cannot be read fails the listing, since leaving it out would change the dataset. A
 * hidden one is no part of that. */
static emlio_status zip_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                             emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    zip_store *self = (zip_store *)store;
    zip_place place;
    emlio_status rc = find(self, path, false, watch, &place, err);
    if (rc == EMLIO_END)
        return emlio_store_list(self->reader.inner, path, watch, visit, context, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!place.entry->is_folder)
        return emlio_fail(err, EMLIO_ESOURCE, "cannot list %s: it is not a folder", path);
    const emlio_zip_directory *directory = &place.archive->directory;
    emlio_zip_entry *entries = directory->entries.items;
    for (emlio_zip_entry *entry = place.entry + 1;
         entry < entries + place.entry->end && rc == EMLIO_OK; entry = entries + entry->end) {
        const char *name = name_of(entry);
        const emlio_zip_entry *found =
            entry->is_link ? emlio_zip_find(directory, place.entry, name) : entry;
        if (found && is_withheld(self, found))
            continue;
        bool readable = !found || check_found(found, err) == EMLIO_OK;
        if (!readable && !is_hidden(entry)) {
            emlio_error_prefix(err, "%.*s/%s", (int)emlio_text_path_length(path), path, name);
            return EMLIO_EDATA;
        }
        emlio_stat stat =
            emlio_zip_member_stat(place.archive, place.archive->stat, readable ? found : NULL);
        rc = visit(context, name, &stat, err);
    }
    return rc;
}

typedef struct outer_visitor {
    emlio_entry_visitor *visit;
    void *context;
} outer_visitor;

/* The inner store's word that an archive is a file would keep a pattern from going into it. */
static emlio_status visit_inner_name(void *context, const char *name, const emlio_stat *stat,
                                     emlio_error *err)
{
    const outer_visitor *outer = context;
    bool is_archive = emlio_text_ends_any(name, (const char *const[]){EMLIO_ZIP_EXTENSION, NULL});
    return outer->visit(outer->context, name, is_archive ? NULL : stat, err);
}

static emlio_status zip_list_names(const emlio_store *store, const char *path,
                                   const emlio_watch *watch, emlio_entry_visitor *visit,
                                   void *context, emlio_error *err)
{
    zip_store *self = (zip_store *)store;
    zip_place place;
    emlio_status rc = locate(self, path, false, watch, &place, err);
    if (rc == EMLIO_END)
        return emlio_store_list_names(self->reader.inner, path, watch, visit_inner_name,
                                      &(outer_visitor){visit, context}, err);
    if (rc != EMLIO_OK)
        return rc;
    if (place.entry && (place.entry->is_link || place.entry->ambiguous))
        return find(self, path, false, watch, &place, err);
    if (!place.entry || !place.entry->is_folder)
        return EMLIO_OK;
    const emlio_zip_entry *entries = place.archive->directory.entries.items;
    rc = visit(context, ".", NULL, err);
    if (rc == EMLIO_OK)
        rc = visit(context, "..", NULL, err);
    for (const emlio_zip_entry *entry = place.entry + 1;
         entry < entries + place.entry->end && rc == EMLIO_OK; entry = entries + entry->end)
        rc = visit(context, name_of(entry), NULL, err);
    return rc;
}

static int64_t zip_latency(const emlio_store *store)
{
    return emlio_store_latency(((const zip_store *)store)->reader.inner);
}

static void free_archive(void *node)
{
    named_archive *named = node;
    emlio_zip_directory_free(&named->archive.directory);
    pthread_mutex_destroy(&named->loading);
    free(named);
}

static void zip_free(emlio_store *store)
{
    zip_store *self = (zip_store *)store;
    tdestroy(self->archives, free_archive);
    pthread_mutex_destroy(&self->lock);
    emlio_zip_reader_free(&self->reader);
    free(self);
}

emlio_status emlio_zip_wrap(const emlio_store **store, emlio_error *err)
{
    static const emlio_store_ops ops = {.stat = zip_stat,
                                        .list = zip_list,
                                        .open = zip_open,
                                        .restat = emlio_zip_member_restat,
                                        .read = emlio_zip_member_read,
                                        .close = emlio_zip_member_close,
                                        .list_names = zip_list_names,
                                        .latency = zip_latency,
                                        .free = zip_free};
    zip_store *self = malloc(sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    *self = (zip_store){.reader = {.store = {.ops = &ops,
                                             .caps = (*store)->caps,
                                             .read_group = &ops,
                                             .references = 1},
                                   .inner = *store,
                                   .lock = PTHREAD_MUTEX_INITIALIZER},
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    self->reader.store.caps.shared_objects = false;
    *store = &self->reader.store;
    return EMLIO_OK;
}
