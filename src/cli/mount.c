#include "cli/mount.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "base/watch.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/process.h"
#include "rpc/url.h"

typedef struct request {
    cli_client client;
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
    const char *typed = asked->client.sources[1];
    struct stat info;
    if (!typed || asked->client.sources[2])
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
static emlio_status check_not_hidden(const emlio_file_list *inventory, const char *point,
                                     emlio_error *err)
{
    bool hidden = *inventory->root == '/' && emlio_lies_within(inventory->root, point);
    char *root = *inventory->root == '/' ? realpath(inventory->root, NULL) : NULL;
    if (root && !hidden && emlio_lies_within(point, root)) {
        const char *name = point + strlen(root) + 1;
        for (size_t i = 0; i < inventory->count && !hidden; i++)
            hidden = emlio_text_starts(inventory->files[i].name, name) &&
                     inventory->files[i].name[strlen(name)] == '/';
    }
    free(root);
    return hidden ? emlio_fail(err, EMLIO_EINVAL, "a mount on %s would hide its own source", point)
                  : EMLIO_OK;
}

static emlio_status check_one_root(const emlio_file_list *inventory, emlio_error *err)
{
    const char *first = inventory->count > 0 ? inventory->files->name : "";
    const char *last = inventory->count > 0 ? inventory->files[inventory->count - 1].name : "";
    if ((*first != '/' && !emlio_store_is_url(first)) || !emlio_store_is_url(last))
        return EMLIO_OK;
    return emlio_fail(
        err, EMLIO_ESOURCE,
        "its files share no folder, since they lie in different kinds of store: mount "
        "each by itself");
}

static emlio_status show(const request *asked, const emlio_supply *supplies, emlio_names names,
                         emlio_error *err)
{
    emlio_inode_table nodes;
    emlio_file_reader *reading = NULL;
    emlio_status rc = emlio_inode_table_make(supplies, names, &nodes, err);
    if (rc == EMLIO_OK && nodes.omitted > 0)
        emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING,
                        "%" PRIu64 " entries are left out: they are no files or folders, or have "
                        "names that those cannot have",
                        nodes.omitted);
    if (rc == EMLIO_OK)
        rc = emlio_file_reader_new(&nodes, asked->buffer, asked->timeout, &reading, err);
    if (rc == EMLIO_OK)
        rc = cli_fuse_serve(&nodes, reading, asked->point, asked->allow_other, err);
    emlio_file_reader_free(reading);
    emlio_inode_table_free(&nodes);
    return rc;
}

static emlio_status open_and_show(const request *asked, emlio_names sources, emlio_names names,
                                  emlio_error *err)
{
    char *token = NULL;
    emlio_supply *supplies = calloc(sources.count + 1, sizeof *supplies);
    emlio_status rc =
        supplies ? cli_client_token(&asked->client, &token, err) : emlio_fail_memory(err);
    emlio_supply_setup setup = {token, asked->client.ca_file, asked->timeout, cli_console};
    size_t opened = 0;
    for (; opened < sources.count && rc == EMLIO_OK; opened++) {
        rc = emlio_supply_open(sources.items[opened], &setup, &(emlio_watch){show_listing, NULL},
                               &supplies[opened], err);
        if (rc == EMLIO_OK)
            rc = check_not_hidden(supplies[opened].inventory, asked->point, err);
        if (rc == EMLIO_OK)
            rc = check_one_root(supplies[opened].inventory, err);
    }
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = show(asked, supplies, names, err);
    while (opened > 0)
        emlio_supply_close(&supplies[--opened]);
    free(supplies);
    free(token);
    return rc;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {.timeout = 30 * EMLIO_SECOND, .buffer = 256 * EMLIO_MIB};
    const cli_flag flags[] = {
        {{"--timeout", EMLIO_OPTION_TIME, .target = &asked.timeout},
         "TIME",
         "a read fails with EIO after this long (default 30s)"},
        {{"--buffer", EMLIO_OPTION_SIZE, .target = &asked.buffer},
         "SIZE",
         "memory for what is fetched ahead (default 256M)"},
        CLI_TOKEN_FILE_FLAG(&asked.client),
        CLI_CA_FILE_FLAG(&asked.client),
        CLI_SWITCH("--allow-other", &asked.allow_other, "let every user of this machine read it"),
    };
    emlio_status rc =
        cli_parse(&cli_mount, flags, EMLIO_COUNT(flags), argc, argv, &asked.client.sources, err);
    if (rc != EMLIO_OK)
        return rc;
    cli_log_without_waiting();
    cli_raise_descriptor_limit();
    emlio_strvec urls = {0}, names = {0};
    emlio_names sources = {1, asked.client.sources};
    if ((rc = find_point(&asked, err)) == EMLIO_OK && emlio_is_url(*sources.items)) {
        rc = cli_client_expand_url(&asked.client, false, &urls, &names, err);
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
    .run = run,
};
