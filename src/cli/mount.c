#include "cli/mount.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "base/watch.h"
#include "cache/caching_store.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cluster/remote_store.h"

enum {
    PREFETCH_THREADS = 16
};

typedef struct request {
    cli_call *call;
    int64_t timeout;
    uint64_t buffer;
    bool allow_other;
    char *point;
} request;

static bool show_listing(void *context, const emlio_event *event)
{
    if (event->kind != EMLIO_EVENT_PROGRESS)
        return cli_show_event(context, event);
    cli_progress(event->text, event->done, event->total, "folders");
    return true;
}

static emlio_status find_point(request *asked, emlio_error *err)
{
    const char *typed = asked->call->operands[1];
    struct stat info;
    if (!typed || asked->call->operands[2])
        return emlio_fail(err, EMLIO_EINVAL, "one source and one folder are needed");
    if (stat(typed, &info) != 0 || !(asked->point = realpath(typed, NULL)))
        return errno == ENOTCONN
                   ? emlio_fail(err, EMLIO_ESOURCE,
                                "%s is a mount whose process has ended: run `fusermount3 -u` on it",
                                typed)
                   : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", typed);
    return S_ISDIR(info.st_mode) ? EMLIO_OK
                                 : emlio_fail(err, EMLIO_ESOURCE, "%s is not a folder", typed);
}

/* Reading such a file would wait for the mount itself. */
static emlio_status check_not_hidden(const emlio_file_list *listing, const char *point,
                                     emlio_error *err)
{
    bool hidden = *listing->root == '/' && emlio_lies_within(listing->root, point);
    char *root = *listing->root == '/' ? realpath(listing->root, NULL) : NULL;
    if (root && !hidden && emlio_lies_within(point, root)) {
        const char *name = point + strlen(root) + 1;
        for (size_t i = 0; i < listing->count && !hidden; i++)
            hidden = emlio_text_starts(listing->files[i].name, name) &&
                     listing->files[i].name[strlen(name)] == '/';
    }
    free(root);
    return hidden ? emlio_fail(err, EMLIO_EINVAL, "a mount on %s would hide its own source", point)
                  : EMLIO_OK;
}

static emlio_status check_one_root(const emlio_file_list *listing, emlio_error *err)
{
    const char *first = listing->count > 0 ? listing->files->name : "";
    const char *last = listing->count > 0 ? listing->files[listing->count - 1].name : "";
    if ((*first != '/' && !emlio_store_is_url(first)) || !emlio_store_is_url(last))
        return EMLIO_OK;
    return emlio_fail(
        err, EMLIO_ESOURCE,
        "its files share no folder, since they lie in different kinds of store: mount "
        "each by itself");
}

/* `*inner` is a store that the listing's files can be read from, and both are yours to release. */
static emlio_status list_source(const request *asked, const char *source, const emlio_store **inner,
                                emlio_file_list **listing, emlio_error *err)
{
    emlio_watch watch = {show_listing, NULL};
    if (!emlio_is_url(source)) {
        emlio_status rc = emlio_file_list_scan((emlio_names){1, &source}, NULL, true,
                                               asked->timeout, &watch, listing, err);
        *inner = rc == EMLIO_OK ? emlio_store_retain((*listing)->stores.items[0]) : NULL;
        return rc;
    }
    char *token = NULL;
    emlio_urls urls;
    emlio_credentials *credentials = NULL;
    emlio_bootstrap daemons = {0};
    emlio_status rc = emlio_urls_parse(source, &urls, err);
    if (rc == EMLIO_OK)
        rc = cli_client_token(asked->call, &token, err);
    if (rc == EMLIO_OK)
        rc = emlio_urls_credentials(&urls, token, cli_client_ca_file(asked->call), &cli_console,
                                    &credentials, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&urls, credentials, cli_console, &watch, &daemons, err);
    char root[sizeof urls.text + 1];
    snprintf(root, sizeof root, "%s/", urls.text);
    if (rc == EMLIO_OK)
        rc = emlio_remote_store_open(&daemons, root, asked->timeout, &watch, inner, listing, err);
    emlio_peer_table_release(daemons.peers);
    emlio_credentials_release(credentials);
    emlio_urls_free(&urls);
    free(token);
    return rc;
}

static emlio_status open_tree(const request *asked, const char *source, emlio_read_through *buffer,
                              emlio_mount_tree *tree, emlio_error *err)
{
    const emlio_store *inner;
    emlio_file_list *listing;
    emlio_status rc = list_source(asked, source, &inner, &listing, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = check_not_hidden(listing, asked->point, err);
    if (rc == EMLIO_OK)
        rc = check_one_root(listing, err);
    if (rc == EMLIO_OK)
        rc = emlio_caching_store_new(buffer, listing, inner, &tree->store, err);
    tree->listing = listing;
    emlio_file_list_release(listing);
    emlio_store_release(inner);
    return rc;
}

static emlio_status serve_trees(const request *asked, const emlio_mount_tree *trees,
                                emlio_names names, emlio_error *err)
{
    emlio_inode_table inodes;
    emlio_file_reader *reader = NULL;
    emlio_status rc = emlio_inode_table_make(trees, names, &inodes, err);
    if (rc == EMLIO_OK && inodes.omitted > 0)
        emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING,
                        "%" PRIu64 " entries are left out: they are no files or folders, or have "
                        "names that those cannot have",
                        inodes.omitted);
    if (rc == EMLIO_OK) {
        reader = emlio_file_reader_new(&inodes, asked->buffer, asked->timeout);
        rc = reader ? cli_fuse_serve(&inodes, reader, asked->point, asked->allow_other, err)
                    : emlio_fail_memory(err);
    }
    emlio_file_reader_free(reader);
    free(inodes.items);
    return rc;
}

/* Each source's store is read through one buffer for reading ahead. */
static emlio_status open_and_show(const request *asked, emlio_names sources, emlio_names names,
                                  emlio_error *err)
{
    emlio_read_through buffer = {0};
    emlio_mount_tree *trees = calloc(sources.count, sizeof *trees);
    emlio_block_cache *cache = emlio_block_cache_new(
        &(emlio_block_cache_setup){.ram = asked->buffer, .eviction = emlio_eviction_named("lru")});
    emlio_status rc = trees && cache ? emlio_block_cache_add_partition(cache, 0, NULL, NULL,
                                                                       &buffer.partition, err)
                                     : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_pool_new("emlio-prefetch", PREFETCH_THREADS, &buffer.prefetchers, err);
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = open_tree(asked, sources.items[i], &buffer, &trees[i], err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = serve_trees(asked, trees, names, err);
    atomic_store(&buffer.stopping, true);
    emlio_thread_pool_free(buffer.prefetchers);
    for (size_t i = 0; trees && i < sources.count; i++)
        emlio_store_release(trees[i].store);
    emlio_block_cache_free(cache);
    free(trees);
    return rc;
}

#define AT(member) EMLIO_OPTION_AT(request, member)
static const emlio_option options[] = {{"timeout", EMLIO_OPTION_TIME, AT(timeout), .initial = "30s",
                                        .help = "a read fails with EIO after this long"},
                                       {"buffer", EMLIO_OPTION_SIZE, AT(buffer), .initial = "256M",
                                        .help = "memory for what is fetched ahead"},
                                       {"allow_other", EMLIO_OPTION_BOOL, AT(allow_other),
                                        .help = "let every user of this machine read it"},
                                       {0}};

static const cli_flag flags[] = {
    {.table = options}, CLI_COMMON_FLAG("token_file"), CLI_DATASET_FLAG("ca_file"), {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    request asked = {.call = call};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc != EMLIO_OK)
        return rc;
    cli_log_without_waiting();
    cli_raise_descriptor_limit();
    emlio_strvec urls = {0}, names = {0};
    emlio_names sources = {1, call->operands};
    if ((rc = find_point(&asked, err)) == EMLIO_OK && emlio_is_url(*sources.items)) {
        rc = cli_client_expand_url(call, *sources.items, false, &urls, &names, err);
        sources = emlio_strvec_view(&urls);
    }
    if (rc == EMLIO_OK)
        rc = open_and_show(&asked, sources, emlio_strvec_view(&names), err);
    emlio_strvec_free(&urls);
    emlio_strvec_free(&names);
    free(asked.point);
    return rc;
}

const cli_command cli_mount = {
    .name = "mount",
    .summary = "show a source's files as a read-only folder",
    .usage = "SOURCE DIR",
    .needs = "a source and a folder",
    .about = "Lists the source, prints `mounted on DIR`, and serves its files as they were then,\n"
             "until SIGTERM, SIGINT or an unmount. The source may be a cluster of daemons, one\n"
             "daemon, a bucket, a web server or a path. For emlio://HOST, where there is no\n"
             "`default` dataset, each dataset is a folder.",
    .example = "emlio mount emlio://cache1/train /mnt/train",
    .flags = flags,
    .run = run,
};
