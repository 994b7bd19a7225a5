#include "source/cluster.h"

#include <stdlib.h>

#include "source/remote.h"
#include "source/router.h"

static ptrdiff_t place_of(const emlio_manifest *manifest, const emlio_url *url)
{
    char address[EMLIO_ADDRESS_TEXT];
    emlio_address_format(&url->address, address);
    return emlio_names_find(emlio_strvec_view(&manifest->members), address);
}

bool emlio_cluster_lists(const emlio_manifest *manifest, const emlio_url *url)
{
    return place_of(manifest, url) >= 0;
}

bool emlio_cluster_is_same(const emlio_manifest *a, const emlio_manifest *b)
{
    const char *name = emlio_manifest_member(b);
    return a->members.count > 0 && b->members.count > 0 &&
           (a->snapshot == b->snapshot ||
            (name && emlio_names_find(emlio_strvec_view(&a->members), name) >= 0));
}

static bool is_listed(const emlio_urls *urls, emlio_source *const *remotes,
                      const emlio_manifest *first, size_t member)
{
    for (size_t i = 0; i < urls->count; i++) {
        const char *name =
            remotes[i]->manifest ? emlio_manifest_member(remotes[i]->manifest) : NULL;
        if (place_of(first, &urls->items[i]) == (ptrdiff_t)member ||
            (name && strcmp(name, first->members.items[member]) == 0))
            return true;
    }
    return false;
}

static emlio_status add_unlisted(const emlio_urls *urls, const emlio_manifest *first,
                                 emlio_credentials *credentials, int64_t timeout,
                                 emlio_source **all, size_t *count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < first->members.count && rc == EMLIO_OK; m++) {
        emlio_url url = urls->items[0];
        if (is_listed(urls, all, first, m))
            continue;
        rc = emlio_url_move(&url, first->members.items[m], err);
        if (rc == EMLIO_OK)
            rc = emlio_remote_start(&url, credentials, timeout, 1, &all[*count], err);
        *count += rc == EMLIO_OK;
    }
    return rc;
}

emlio_status emlio_cluster_open(const emlio_urls *urls, emlio_source *const *remotes,
                                const emlio_manifest *first, emlio_credentials *credentials,
                                int64_t timeout, emlio_source **source, emlio_error *err)
{
    size_t count = urls->count;
    emlio_source **all = calloc(count + first->members.count, sizeof(emlio_source *));
    if (!all)
        return emlio_fail_memory(err);
    memcpy(all, remotes, count * sizeof(emlio_source *));
    emlio_shard_map map = {0};
    emlio_status rc = add_unlisted(urls, first, credentials, timeout, all, &count, err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_map_for_cluster(&map, urls->text, first, count, err);
    if (rc == EMLIO_OK)
        rc = emlio_router_new(urls->text, &map, all, source, err);
    for (size_t i = urls->count; rc != EMLIO_OK && i < count; i++)
        emlio_source_free(all[i]);
    emlio_shard_map_free(&map);
    free(all);
    return rc;
}
