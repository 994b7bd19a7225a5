#include "support/fakes/store.h"

#include "base/hash.h"
#include "base/util.h"

#define NO_VERSION UINT64_MAX

typedef struct fake_object {
    emlio_object base;
    char *path;
    uint64_t version; /* of its reads: 0 before the first, and NO_VERSION if they differed */
} fake_object;

static fake_store *fake_of(const emlio_store *store)
{
    return (fake_store *)(uintptr_t)store; /* NOLINT(performance-no-int-to-ptr) */
}

static fake_file *find_file(fake_store *store, const char *path)
{
    EMLIO_VEC_EACH (file, &store->files)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

/* What follows "FOLDER/" in a path, or NULL. */
static const char *below(const char *folder, const char *path)
{
    size_t length = strlen(folder);
    length -= length > 0 && folder[length - 1] == '/';
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static emlio_stat stat_of(const char *path, size_t length, const fake_file *file)
{
    emlio_stat stat = {
        .kind = EMLIO_ENTRY_FOLDER, .identity = emlio_hash_bytes(0, path, length), .modified = -1};
    if (file) {
        stat.kind = EMLIO_ENTRY_FILE;
        stat.size = file->size;
        stat.version = stat.stamp = file->version;
    }
    return stat;
}

static emlio_status stat_path(const emlio_store *base, const char *path, const emlio_watch *watch,
                              emlio_stat *stat, emlio_error *err)
{
    fake_store *store = fake_of(base);
    emlio_status rc = fake_gate_pass(&store->stats, watch, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&store->lock);
    const fake_file *file = find_file(store, path);
    bool found = file;
    EMLIO_VEC_EACH (other, &store->files)
        found = found || below(path, other->path);
    *stat = stat_of(path, strlen(path), file);
    pthread_mutex_unlock(&store->lock);
    return found ? EMLIO_OK : emlio_fail(err, EMLIO_ESOURCE, "%s: no such file or folder", path);
}

typedef struct listed_entry {
    char *name;
    emlio_stat stat;
} listed_entry;

static emlio_status list_folder(const emlio_store *base, const char *path, const emlio_watch *watch,
                                emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    fake_store *store = fake_of(base);
    emlio_status rc = fake_gate_pass(&store->lists, watch, err);
    if (rc != EMLIO_OK)
        return rc;

    /* A copy, since the visitor may call the store. */
    EMLIO_VEC(listed_entry) entries = {0};
    pthread_mutex_lock(&store->lock);
    EMLIO_VEC_EACH (file, &store->files) {
        const char *name = below(path, file->path);
        if (!name)
            continue;
        const char *end = strchrnul(name, '/');
        emlio_stat stat = stat_of(file->path, (size_t)(end - file->path), *end ? NULL : file);
        bool listed = false;
        EMLIO_VEC_EACH (entry, &entries)
            listed |= entry->stat.identity == stat.identity;
        if (listed)
            continue;
        listed_entry entry = {strndup(name, (size_t)(end - name)), stat};
        fake_require(entry.name && EMLIO_VEC_PUSH(&entries, entry), "memory");
    }
    pthread_mutex_unlock(&store->lock);

    if (entries.count == 0)
        rc = emlio_fail(err, EMLIO_ESOURCE, "%s: no such folder", path);
    EMLIO_VEC_EACH (entry, &entries) {
        if (rc == EMLIO_OK)
            rc = visit(context, entry->name, &entry->stat, err);
        free(entry->name);
    }
    free(entries.items);
    return rc;
}

/* As a store on a network does, it leaves it to restat to find that the file is not there. */
static emlio_status open_object(const emlio_store *base, const char *path, emlio_object **opened,
                                emlio_error *err)
{
    fake_store *store = fake_of(base);
    emlio_status rc = fake_gate_pass(&store->opens, NULL, err);
    if (rc != EMLIO_OK)
        return rc;
    fake_object *object = malloc(sizeof *object);
    fake_require(object, "memory");
    *object = (fake_object){.base = {.store = base, .fd = -1}, .path = strdup(path)};
    fake_require(object->path, "memory");
    store->open_objects++;
    *opened = &object->base;
    return EMLIO_OK;
}

static emlio_status restat_object(emlio_object *base, const emlio_watch *watch, emlio_stat *stat,
                                  emlio_error *err)
{
    fake_object *object = EMLIO_CONTAINER(base, fake_object, base);
    fake_store *store = fake_of(base->store);
    emlio_status rc = fake_gate_pass(&store->restats, watch, err);
    pthread_mutex_lock(&store->lock);
    const fake_file *file = find_file(store, object->path);
    *stat = stat_of(object->path, strlen(object->path), file);
    stat->kind = EMLIO_ENTRY_FILE;
    if (!file || (object->version && object->version != file->version))
        stat->version = stat->stamp = NO_VERSION;
    pthread_mutex_unlock(&store->lock);
    return rc;
}

static void read_range(fake_store *store, emlio_range *range)
{
    fake_object *object = EMLIO_CONTAINER(range->object, fake_object, base);
    const fake_file *file = find_file(store, object->path);
    bool same = file && (object->version == 0 || object->version == file->version);
    object->version = same ? file->version : NO_VERSION;
    range->got = 0;
    if (file && range->offset < file->size && range->size > 0) {
        fake_require(range->into, "memory to read into, since it has no descriptors");
        range->got = EMLIO_MIN(range->size, file->size - range->offset);
        memcpy(range->into, file->data + range->offset, range->got);
    }
    store->ranges_read++;
    store->bytes_read += range->got;
}

static emlio_status read_ranges(emlio_range *ranges, size_t count, const emlio_watch *watch,
                                size_t *failed, emlio_error *err)
{
    fake_store *store = fake_of(ranges[0].object->store);
    emlio_status rc = fake_gate_pass(&store->reads, watch, err);
    if (rc != EMLIO_OK) {
        *failed = 0;
        return rc;
    }
    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i < count; i++)
        read_range(store, &ranges[i]);
    pthread_mutex_unlock(&store->lock);
    return EMLIO_OK;
}

static void close_object(emlio_object *base)
{
    fake_object *object = EMLIO_CONTAINER(base, fake_object, base);
    fake_of(base->store)->open_objects--;
    free(object->path);
    free(object);
}

static void free_store(emlio_store *base)
{
    fake_store *store = fake_of(base);
    fake_require(store->open_objects == 0, "every object to be closed before its store is freed");
    EMLIO_VEC_EACH (file, &store->files) {
        free(file->path);
        free(file->data);
    }
    free(store->files.items);
    free(store);
}

fake_store *fake_store_new(void)
{
    static const emlio_store_ops ops = {.stat = stat_path,
                                        .list = list_folder,
                                        .open = open_object,
                                        .restat = restat_object,
                                        .read = read_ranges,
                                        .close = close_object,
                                        .free = free_store};
    fake_store *store = malloc(sizeof *store);
    fake_require(store, "memory");
    *store = (fake_store){.base = {.ops = &ops, .caps = {.high_latency = true}, .references = 1},
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    fake_gate *gates[] = {&store->stats, &store->lists, &store->opens, &store->restats,
                          &store->reads};
    for (size_t i = 0; i < EMLIO_COUNT(gates); i++)
        fake_gate_init(gates[i]);
    return store;
}

/* Under the lock. */
static void remove_file(fake_store *store, const char *path)
{
    fake_file *file = find_file(store, path);
    if (!file)
        return;
    free(file->path);
    free(file->data);
    *file = store->files.items[--store->files.count];
}

void fake_store_put(fake_store *store, const char *path, const void *data, size_t size)
{
    fake_file file = {.path = strdup(path), .data = malloc(size + 1), .size = size};
    fake_require(file.path && file.data, "memory");
    memcpy(file.data, data, size);
    pthread_mutex_lock(&store->lock);
    remove_file(store, path);
    file.version = ++store->versions;
    fake_require(EMLIO_VEC_PUSH(&store->files, file), "memory");
    pthread_mutex_unlock(&store->lock);
}

uint8_t fake_byte(uint64_t seed, uint64_t offset)
{
    return (uint8_t)((offset + (seed << 40)) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

void fake_store_put_pattern(fake_store *store, const char *path, size_t size, uint64_t seed)
{
    uint8_t *data = malloc(size + 1);
    fake_require(data, "memory");
    for (size_t i = 0; i < size; i++)
        data[i] = fake_byte(seed, i);
    fake_store_put(store, path, data, size);
    free(data);
}

void fake_store_remove(fake_store *store, const char *path)
{
    pthread_mutex_lock(&store->lock);
    remove_file(store, path);
    pthread_mutex_unlock(&store->lock);
}

static emlio_status open_store(void *context, const char *location, int64_t timeout,
                               const emlio_store **store, char **path, emlio_error *err)
{
    (void)timeout;
    (void)err;
    *path = strdup(location);
    fake_require(*path, "memory");
    *store = emlio_store_retain(&((fake_store *)context)->base);
    return EMLIO_OK;
}

emlio_store_scheme fake_store_scheme(fake_store *store)
{
    return (emlio_store_scheme){.name = "fake", .open = open_store, .context = store};
}
