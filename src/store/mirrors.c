#include "store/mirrors.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/hashmap.h"

/* A changed file costs this many requests, once. Where versions are known to alternate, even one
 * server in eight is missed only by one request in 10^14. */
enum {
    TRIES = 32,
    TRIES_AMONG_MIRRORS = 256
};

typedef struct copy {
    uint64_t size, version;
    char *target;
    bool replaced; /* so a request that meets this version late is no sign of mirrors */
} copy;

struct emlio_mirrors {
    pthread_mutex_t lock;
    emlio_hashmap copies; /* by the path's hash */
    bool alternating;
};

emlio_mirrors *emlio_mirrors_new(void)
{
    emlio_mirrors *mirrors = calloc(1, sizeof *mirrors);
    if (mirrors)
        pthread_mutex_init(&mirrors->lock, NULL);
    return mirrors;
}

void emlio_mirrors_free(emlio_mirrors *mirrors)
{
    if (!mirrors)
        return;
    for (size_t i = 0; i < mirrors->copies.capacity; i++) {
        copy *c = mirrors->copies.slots[i].value.pointer;
        if (c)
            free(c->target);
        free(c);
    }
    emlio_hashmap_free(&mirrors->copies);
    pthread_mutex_destroy(&mirrors->lock);
    free(mirrors);
}

static uint64_t key_of(const char *path)
{
    return emlio_hash_bytes(0, path, strlen(path));
}

static copy *find(const emlio_mirrors *mirrors, const char *path)
{
    return emlio_hashmap_get(&mirrors->copies, key_of(path)).pointer;
}

static void add(emlio_mirrors *mirrors, const char *path, const emlio_stat *stat)
{
    copy *c = malloc(sizeof *c);
    if (c && emlio_hashmap_put(&mirrors->copies, key_of(path), emlio_hashmap_pointer(c)))
        *c = (copy){.size = stat->size, .version = stat->version};
    else
        free(c);
}

bool emlio_mirrors_accept(emlio_mirrors *mirrors, const char *path, const emlio_stat *stat,
                          unsigned rejected)
{
    pthread_mutex_lock(&mirrors->lock);
    copy *known = find(mirrors, path);
    bool accepted = true;
    if (!known) {
        add(mirrors, path, stat);
    } else if (known->version == stat->version) {
        mirrors->alternating |= rejected > 0 && !known->replaced;
    } else if (known->size == stat->size &&
               rejected < (mirrors->alternating ? TRIES_AMONG_MIRRORS : TRIES)) {
        accepted = false;
    } else {
        free(known->target);
        *known = (copy){.size = stat->size, .version = stat->version, .replaced = true};
    }
    pthread_mutex_unlock(&mirrors->lock);
    return accepted;
}

void emlio_mirrors_set_target(emlio_mirrors *mirrors, const char *path, const char *url)
{
    pthread_mutex_lock(&mirrors->lock);
    copy *c = find(mirrors, path);
    if (c) {
        free(c->target);
        c->target = url ? strdup(url) : NULL;
    }
    pthread_mutex_unlock(&mirrors->lock);
}

char *emlio_mirrors_target(emlio_mirrors *mirrors, const char *path)
{
    pthread_mutex_lock(&mirrors->lock);
    const copy *c = find(mirrors, path);
    char *url = c && c->target ? strdup(c->target) : NULL;
    pthread_mutex_unlock(&mirrors->lock);
    return url;
}
