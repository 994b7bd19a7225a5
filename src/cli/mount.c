/* `emlio mount`, and its side of libfuse, which only the command links.
 *
 * The tree never changes, so the kernel may keep all that it is told for good, and need not tell us
 * of opens. A few reads at a time stay on libfuse's threads, which spares each a wake-up. The rest
 * go to a thread pool: however many are stuck, some threads stay free to list. */
#define FUSE_USE_VERSION 35

#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse_lowlevel.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer_pool.h"
#include "base/files.h"
#include "base/text.h"
#include "base/watch.h"
#include "cache/caching_store.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cluster/remote_store.h"
#include "mount/file_reader.h"

#define FOREVER 1e9 /* seconds */
#define IDLE_BYTES (32 * EMLIO_MIB)
#define MIN_WARNING_GAP (100 * EMLIO_MS)
enum {
    READERS = 64,
    PREFETCH_THREADS = 16,
    MAX_INLINE_READS = 4,
    /* Attributes that come with a listing spare a look-up for each file, and cost the kernel about
     * a kilobyte each. In a larger tree, it asks for them only where they seem to be used. */
    MAX_LISTED_WITH_ATTRIBUTES = 2000000,
    IDLE_THREADS = 10,
    SECTOR = 512,
    PREFERRED_READ = 128 * 1024,
    DOTS = 2
};

typedef struct mount_request {
    cli_call *call;
    int64_t timeout;
    uint64_t buffer;
    bool allow_other;
    char *point;
} mount_request;

typedef struct fuse_mount {
    const emlio_inode_table *inodes;
    emlio_file_reader *reader;
    emlio_thread_pool *readers;
    emlio_buffer_pool *pool;
    struct stat common;
    unsigned capable;
    struct statx point;
    struct fuse_session *session;
    atomic_bool widened;
    atomic_uint inline_reads;
    atomic_int_fast64_t warned_at;
} fuse_mount;

static fuse_mount *signalled;

typedef struct pending_read {
    emlio_task task;
    fuse_req_t request;
    uint32_t inode;
    uint64_t offset;
    size_t size;
    int64_t asked_at;
} pending_read;

static uint32_t number_of(fuse_ino_t inode)
{
    return (uint32_t)(inode - FUSE_ROOT_ID);
}

/* Number 0, the root, is nobody's child: here it stands for a name that does not exist. */
static struct fuse_entry_param entry_of(const fuse_mount *m, uint32_t number)
{
    const emlio_inode *node = &m->inodes->items[number];
    struct stat attr = m->common;
    attr.st_ino = (fuse_ino_t)number + FUSE_ROOT_ID;
    attr.st_mode = node->folder ? S_IFDIR | 0555 : S_IFREG | 0444;
    attr.st_nlink = node->folder ? DOTS + node->folders : 1;
    attr.st_size = node->folder ? 0 : (off_t)node->file->stat.size;
    attr.st_blocks = (blkcnt_t)emlio_div_up((uint64_t)attr.st_size, SECTOR);
    if (node->file && node->file->stat.modified > 0)
        attr.st_atime = attr.st_mtime = attr.st_ctime = node->file->stat.modified;
    return (struct fuse_entry_param){.ino = number ? attr.st_ino : 0,
                                     .attr = attr,
                                     .attr_timeout = FOREVER,
                                     .entry_timeout = FOREVER};
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    fuse_mount *m = context;
    m->capable = connection->capable;
    if (m->inodes->count <= MAX_LISTED_WITH_ATTRIBUTES)
        connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS_AUTO;
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    connection->max_background = connection->congestion_threshold = 4 * READERS;
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    const fuse_mount *m = fuse_req_userdata(request);
    struct fuse_entry_param entry =
        entry_of(m, emlio_inode_table_find(m->inodes, number_of(folder), name));
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)file;
    struct stat attr = entry_of(fuse_req_userdata(request), number_of(inode)).attr;
    fuse_reply_attr(request, &attr, FOREVER);
}

static void reply_to_open(fuse_req_t request, struct fuse_file_info *file, unsigned needless)
{
    file->keep_cache = file->cache_readdir = 1;
    if (((const fuse_mount *)fuse_req_userdata(request))->capable & needless)
        fuse_reply_err(request, ENOSYS);
    else
        fuse_reply_open(request, file);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)inode;
    reply_to_open(request, file, FUSE_CAP_NO_OPEN_SUPPORT);
}

static void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)inode;
    reply_to_open(request, file, FUSE_CAP_NO_OPENDIR_SUPPORT);
}

static void list(fuse_req_t request, uint32_t number, size_t room, uint64_t place, bool plus)
{
    const fuse_mount *m = fuse_req_userdata(request);
    const emlio_inode *folder = &m->inodes->items[number];
    char *out = malloc(room);
    size_t used = 0;
    for (; out && place < DOTS + (uint64_t)folder->children; place++) {
        uint32_t dots[] = {number, folder->parent};
        uint32_t child =
            place < DOTS ? dots[place] : folder->first_child + (uint32_t)(place - DOTS);
        emlio_span span = place < DOTS ? (emlio_span){(const uint8_t *)"..", place + 1}
                                       : m->inodes->items[child].name;
        char name[NAME_MAX + 1];
        *(char *)mempcpy(name, span.data, span.size) = '\0';
        struct fuse_entry_param entry = entry_of(m, child);
        off_t next = (off_t)place + 1;
        size_t size =
            plus ? fuse_add_direntry_plus(request, out + used, room - used, name, &entry, next)
                 : fuse_add_direntry(request, out + used, room - used, name, &entry.attr, next);
        if (size > room - used)
            break;
        used += size;
    }
    if (out)
        fuse_reply_buf(request, out, used);
    else
        fuse_reply_err(request, ENOMEM);
    free(out);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t place,
                       struct fuse_file_info *file)
{
    (void)file;
    list(request, number_of(inode), size, (uint64_t)place, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t size, off_t place,
                           struct fuse_file_info *file)
{
    (void)file;
    list(request, number_of(inode), size, (uint64_t)place, true);
}

static void answer_read(emlio_task *task, unsigned worker)
{
    (void)worker;
    pending_read *read = EMLIO_CONTAINER(task, pending_read, task);
    fuse_mount *m = fuse_req_userdata(read->request);
    emlio_buffer *buffer = emlio_buffer_pool_take(m->pool, read->size);
    emlio_error failure;
    emlio_status rc =
        buffer ? emlio_file_reader_read(m->reader, read->inode, read->offset, read->size,
                                        emlio_buffer_data(buffer), read->asked_at, &failure)
               : emlio_fail_memory(&failure);
    if (rc != EMLIO_OK && rc != EMLIO_ECANCELED &&
        emlio_now() - atomic_load(&m->warned_at) >= MIN_WARNING_GAP) {
        atomic_store(&m->warned_at, emlio_now());
        emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING, "%s", failure.message);
    }
    if (rc == EMLIO_OK)
        fuse_reply_buf(read->request, (const char *)emlio_buffer_data(buffer), read->size);
    else
        fuse_reply_err(read->request, EIO);
    emlio_buffer_release(buffer);
    free(read);
}

/* The kernel asks for at most 128 KiB at a time, so that most photographs take two requests. Only
 * root may raise that, and only once the mount is working. */
static void widen_read_ahead(const fuse_mount *m)
{
    char path[64];
    snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", m->point.stx_dev_major,
             m->point.stx_dev_minor);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        emlio_write_all(fd, emlio_span_of("1024"));
        close(fd);
    }
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    (void)file;
    fuse_mount *m = fuse_req_userdata(request);
    uint64_t end = m->inodes->items[number_of(inode)].file->stat.size, start = (uint64_t)offset;
    if (start >= end) {
        fuse_reply_buf(request, NULL, 0);
        return;
    }
    pending_read *read = malloc(sizeof *read);
    if (!read) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    *read = (pending_read){.task.run = answer_read,
                           .request = request,
                           .inode = number_of(inode),
                           .offset = start,
                           .size = EMLIO_MIN(size, end - start),
                           .asked_at = emlio_now()};
    if (!atomic_exchange(&m->widened, true))
        widen_read_ahead(m);
    if (atomic_fetch_add(&m->inline_reads, 1) < MAX_INLINE_READS)
        answer_read(&read->task, 0);
    else
        emlio_thread_pool_submit(m->readers, &read->task);
    atomic_fetch_sub(&m->inline_reads, 1);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    (void)inode;
    const emlio_inode_table *inodes = ((const fuse_mount *)fuse_req_userdata(request))->inodes;
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = PREFERRED_READ,
                                                 .f_frsize = SECTOR,
                                                 .f_blocks = emlio_div_up(inodes->bytes, SECTOR),
                                                 .f_files = inodes->count,
                                                 .f_namemax = NAME_MAX});
}

static const struct fuse_lowlevel_ops operations = {.init = on_init,
                                                    .lookup = on_lookup,
                                                    .getattr = on_getattr,
                                                    .open = on_open,
                                                    .read = on_read,
                                                    .opendir = on_opendir,
                                                    .readdir = on_readdir,
                                                    .readdirplus = on_readdirplus,
                                                    .statfs = on_statfs};

/* libfuse's own handlers would leave its threads in their reads. */
static void on_signal(int number)
{
    (void)number;
    emlio_file_reader_stop(signalled->reader);
    fuse_session_exit(signalled->session);
}

static void handle_signals(void (*handler)(int))
{
    static const int stops[] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < EMLIO_COUNT(stops); i++) {
        struct sigaction old;
        /* So that nohup works. */
        if (sigaction(stops[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(stops[i], &(struct sigaction){.sa_handler = handler}, NULL);
    }
}

/* libfuse has printed the cause of its own failures. */
static emlio_status run_session(fuse_mount *m, const char *point, emlio_error *err)
{
    if (fuse_session_mount(m->session, point) != 0)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "cannot mount on %s: that needs /dev/fuse, and root or the fuse3 package",
                          point);
    if (statx(AT_FDCWD, point, AT_STATX_DONT_SYNC, 0, &m->point) != 0)
        m->widened = true;
    printf("mounted on %s\n", point);
    fflush(stdout);
    clearerr(stdout);
    struct fuse_loop_config threads = {.max_idle_threads = IDLE_THREADS};
    int result = fuse_session_loop_mt(m->session, &threads);
    emlio_file_reader_stop(m->reader);
    emlio_thread_pool_free(m->readers);
    m->readers = NULL;
    fuse_session_unmount(m->session);
    return result >= 0 ? EMLIO_OK : emlio_fail_errno(err, EMLIO_ESOURCE, -result, "%s", point);
}

/* Returns after a signal or an unmount. */
static emlio_status serve(const emlio_inode_table *inodes, const mount_request *asked,
                          emlio_error *err)
{
    fuse_mount m = {
        .inodes = inodes,
        .reader = emlio_file_reader_new(inodes, asked->buffer, asked->timeout),
        .pool = emlio_buffer_pool_new(IDLE_BYTES),
        .common = {.st_uid = getuid(), .st_gid = getgid(), .st_blksize = PREFERRED_READ}};
    m.common.st_atime = m.common.st_mtime = m.common.st_ctime = time(NULL);
    char *words[] = {"emlio", "-oro,fsname=emlio,subtype=emlio", "-oallow_other"};
    struct fuse_args arguments = FUSE_ARGS_INIT(asked->allow_other ? 3 : 2, words);
    m.session = fuse_session_new(&arguments, &operations, sizeof operations, &m);
    emlio_status rc = m.session && m.pool && m.reader
                          ? emlio_thread_pool_new("emlio-mount", READERS, &m.readers, err)
                          : emlio_fail_memory(err);
    signalled = &m;
    if (rc == EMLIO_OK) {
        handle_signals(on_signal);
        rc = run_session(&m, asked->point, err);
        handle_signals(SIG_IGN);
    }
    signalled = NULL;
    emlio_thread_pool_free(m.readers);
    if (m.session)
        fuse_session_destroy(m.session);
    fuse_opt_free_args(&arguments);
    emlio_buffer_pool_close(m.pool);
    free(m.reader);
    return rc;
}

static emlio_status find_point(mount_request *asked, emlio_error *err)
{
    const char *typed = asked->call->operands[1];
    struct stat info;
    if (!typed || asked->call->operands[2])
        return emlio_fail(err, EMLIO_EINVAL, "one source and one folder are needed");
    asked->point = stat(typed, &info) == 0 ? realpath(typed, NULL) : NULL;
    if (!asked->point && errno == ENOTCONN)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s is a mount whose process has ended: run `fusermount3 -u` on it",
                          typed);
    if (!asked->point)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", typed);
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
static emlio_status list_source(const mount_request *asked, const char *source,
                                const emlio_store **inner, emlio_file_list **listing,
                                emlio_error *err)
{
    emlio_watch watch = {cli_show_event, "folders"};
    if (!emlio_is_url(source)) {
        const emlio_store_registry stores = {.archives_as_files = true};
        emlio_status rc = emlio_file_list_scan((emlio_names){1, &source}, &stores, true,
                                               asked->timeout, &watch, listing, err);
        *inner = rc == EMLIO_OK ? emlio_store_retain((*listing)->stores.items[0]) : NULL;
        return rc;
    }
    emlio_bootstrap daemons = {.log = cli_console};
    emlio_status rc = emlio_urls_parse(source, &daemons.urls, err);
    char *token = NULL, root[sizeof daemons.urls.text + 1];
    snprintf(root, sizeof root, "%s/", daemons.urls.text);
    if (rc == EMLIO_OK)
        rc = cli_client_token(asked->call, &token, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&daemons, token, cli_client_ca_file(asked->call), &watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_remote_store_open(&daemons, root, false, asked->timeout, &watch, inner, listing,
                                     err);
    emlio_bootstrap_free(&daemons);
    free(token);
    return rc;
}

static emlio_status open_tree(const mount_request *asked, const char *source,
                              emlio_read_through *buffer, emlio_mount_tree *tree, emlio_error *err)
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

/* Each source's store is read through one buffer for reading ahead. */
static emlio_status mount_sources(const mount_request *asked, emlio_names sources,
                                  emlio_names names, emlio_error *err)
{
    emlio_read_through buffer = {0};
    emlio_inode_table inodes = {0};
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
        rc = emlio_inode_table_make(trees, names, &inodes, err);
    if (rc == EMLIO_OK && inodes.omitted > 0)
        emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING,
                        "%" PRIu64 " entries are left out: they are no files or folders, or have "
                        "names that those cannot have",
                        inodes.omitted);
    if (rc == EMLIO_OK)
        rc = serve(&inodes, asked, err);
    free(inodes.items);
    atomic_store(&buffer.stopping, true);
    emlio_thread_pool_free(buffer.prefetchers);
    for (size_t i = 0; trees && i < sources.count; i++)
        emlio_store_release(trees[i].store);
    emlio_block_cache_free(cache);
    free(trees);
    return rc;
}

#define AT(member) EMLIO_OPTION_AT(mount_request, member)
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
    mount_request asked = {.call = call};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc != EMLIO_OK)
        return rc;
    cli_log_without_waiting();
    cli_raise_descriptor_limit();
    emlio_strvec urls = {0}, names = {0};
    emlio_names sources = {1, call->operands};
    rc = find_point(&asked, err);
    if (rc == EMLIO_OK && emlio_is_url(*sources.items)) {
        rc = cli_client_expand_url(call, *sources.items, false, &urls, &names, err);
        sources = emlio_strvec_view(&urls);
    }
    if (rc == EMLIO_OK)
        rc = mount_sources(&asked, sources, emlio_strvec_view(&names), err);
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
