#include "source/open.h"

#include <inttypes.h>

#include "dataset/identity.h"
#include "dataset/stated_counts.h"
#include "source/checksum_builder.h"
#include "source/cropping.h"
#include "source/local.h"
#include "source/open_daemons.h"
#include "source/router.h"
#include "source/seek_index_builder.h"

/* A daemon may serve token files with no windows, but a reader needs some. */
static emlio_status check_windows(const emlio_source *source, bool chosen, emlio_error *err)
{
    const emlio_manifest *manifest = source->manifest;
    uint64_t longest = 0, length = 0;
    bool tokens = false;
    for (const emlio_shard *s = manifest->shards; s < manifest->shards + manifest->shard_count;
         s++) {
        if (!s->encoding->is_window)
            continue;
        tokens = true;
        longest = EMLIO_MAX(longest, s->tokens.count);
        length = s->tokens.windows.length;
        if (length == 0)
            return emlio_fail(
                err, EMLIO_EINVAL,
                "%s: %s holds %" PRIu64 " %s tokens: choose the length of a window, as "
                "in #length=1025",
                source->name, s->name, s->tokens.count, emlio_dtype_names[s->tokens.dtype]);
    }
    if (chosen && !tokens)
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s has no token files, so length and stride do not apply", source->name);
    if (tokens && manifest->samples == 0)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s: no samples were found: there are no windows of %" PRIu64
                          " tokens in files of at most %" PRIu64,
                          source->name, length, longest);
    return EMLIO_OK;
}

static emlio_status build_crops(emlio_catalog *catalog, const emlio_watch *watch, emlio_error *err)
{
    emlio_seek_index_totals totals = {0};
    emlio_status rc = emlio_seek_index_build(catalog, watch, &totals, err);
    catalog->manifest.crop_images = totals.images;
    catalog->manifest.crop_bytes = totals.bytes;
    return rc;
}

/* Opens one URL, or all the paths up to the next one, and takes them off `names`. `*partial`: its
 * counts are not to be checked. */
static emlio_status open_next(emlio_names *names, const emlio_source_settings *settings,
                              const emlio_watch *watch, emlio_source **source, bool *partial,
                              emlio_error *err)
{
    emlio_names paths = {0, names->items};
    while (paths.count < names->count && !emlio_is_url(paths.items[paths.count]))
        paths.count++;
    size_t taken = EMLIO_MAX(paths.count, 1);
    *names = (emlio_names){names->count - taken, names->items + taken};
    if (paths.count == 0) {
        emlio_urls urls;
        emlio_status rc = emlio_urls_parse(paths.items[0], &urls, err);
        if (rc == EMLIO_OK)
            rc = emlio_daemons_open(&urls, settings, watch, source, err);
        if (rc == EMLIO_OK)
            rc = check_windows(*source, urls.items->windows.length || urls.items->windows.stride,
                               err);
        *partial = urls.partial;
        emlio_urls_free(&urls);
        return rc;
    }
    emlio_catalog *catalog;
    emlio_catalog_setup setup = {settings->index_dir, settings->timeout,
                                 settings->import,    settings->export,
                                 settings->salvage,   .explain = settings->explain};
    emlio_status rc = emlio_catalog_open(paths, &setup, NULL, watch, &catalog, err);
    if (rc == EMLIO_OK && settings->build_crops &&
        (rc = build_crops(catalog, watch, err)) != EMLIO_OK)
        emlio_catalog_free(catalog);
    if (rc == EMLIO_OK)
        rc = emlio_local_source_new(catalog, NULL, NULL, source, err);
    if (rc == EMLIO_OK)
        rc = emlio_cropping_source_wrap(source, catalog->index_dir, NULL, err);
    if (rc == EMLIO_OK)
        rc = emlio_identity_learn((*source)->manifest, false, watch, err);
    if (rc == EMLIO_OK)
        rc = settings->build_checksums
                 ? emlio_checksums_build((*source)->manifest, watch, err)
                 : emlio_checksums_fetch_if_tiny((*source)->manifest, watch, err);
    return rc == EMLIO_OK ? check_windows(*source, false, err) : rc;
}

static emlio_status join(emlio_source *const *members, size_t count, emlio_source **source,
                         emlio_error *err)
{
    const emlio_manifest **manifests = calloc(count, sizeof(emlio_manifest *));
    const char **names = calloc(count, sizeof *names);
    emlio_shard_map map = {0};
    emlio_status rc = manifests && names ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        manifests[i] = members[i]->manifest;
        names[i] = members[i]->name;
    }
    if (rc == EMLIO_OK)
        rc = emlio_shard_map_join(&map, manifests, count, err);
    if (rc == EMLIO_OK) {
        char name[512];
        emlio_names_summary((emlio_names){count, names}, name, sizeof name);
        rc = emlio_router_new(name, &map, members, source, err);
    }
    emlio_shard_map_free(&map);
    free(manifests);
    free(names);
    return rc;
}

static void add_to_verdict(const emlio_findings *findings, bool with_counts,
                           emlio_findings *verdict)
{
    for (size_t i = 0; i < findings->refusals.count; i++)
        emlio_findings_refuse(verdict, findings->refusal_status, "%s", findings->refusals.items[i]);
    for (size_t i = 0; with_counts && i < findings->unmet.count; i++)
        emlio_findings_add_unmet(verdict, &findings->unmet.items[i]);
}

emlio_status emlio_source_open(emlio_names names, const emlio_source_settings *settings,
                               const emlio_watch *watch, emlio_source **source,
                               emlio_findings *verdict, emlio_error *err)
{
    if (names.count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "no source was given");
    emlio_source_settings own = *settings;
    for (size_t i = 0; i < names.count; i++) {
        if (emlio_is_url(names.items[i]) &&
            (own.import || own.export || own.build_crops || own.build_checksums))
            return emlio_fail(
                err, EMLIO_EINVAL,
                "a daemon keeps its own indexes: build, import or export them on its machine");
        own.salvage &= !emlio_is_url(names.items[i]);
    }
    emlio_source **members = calloc(names.count, sizeof(emlio_source *));
    if (!members)
        return emlio_fail_memory(err);
    size_t count = 0;
    emlio_status rc = EMLIO_OK;
    for (size_t all = names.count; names.count > 0 && rc == EMLIO_OK;) {
        own.logins = settings->logins + (all - names.count);
        bool partial = false;
        rc = open_next(&names, &own, watch, &members[count++], &partial, err);
        if (rc == EMLIO_OK)
            add_to_verdict(&members[count - 1]->manifest->findings,
                           settings->check_counts && !partial, verdict);
    }
    if (rc == EMLIO_OK && count == 1)
        *source = members[0];
    else if (rc == EMLIO_OK)
        rc = join(members, count, source, err);
    /* Where daemons are absent, only a saved state can say that the others are enough. */
    if (rc == EMLIO_OK && (*source)->manifest->absent.count == 0)
        emlio_counts_check((*source)->manifest, verdict);
    for (size_t i = 0; rc != EMLIO_OK && i < count; i++)
        emlio_source_free(members[i]);
    free(members);
    return rc;
}
