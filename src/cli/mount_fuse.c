/* The tree never changes, so the kernel may keep all that it is told for good, and need not tell us
 * of opens. A few reads at a time stay on libfuse's threads, which spares each a wake-up. The rest
 * go to a crew: however many are stuck, some threads stay free to list. */
#define FUSE_USE_VERSION 35

#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse_lowlevel.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer_pool.h"
#include "base/files.h"
#include "base/thread_pool.h"
#include "base/watch.h"
#include "cli/console.h"
#include "cli/mount.h"

#define FOR_GOOD 1e9 /* seconds */
#define IDLE_BYTES (32 * EMLIO_MIB)
#define LEAST_BETWEEN_WARNINGS (100 * EMLIO_MS)
enum {
    READERS = 64,
    READS_IN_PLACE = 4,
    /* Attributes that come with a listing spare a look-up for each file, and cost the kernel about
     * a kilobyte each. In a larger tree, it asks for them only where they seem to be used. */
    MOST_LISTED_WITH_ATTRIBUTES = 2000000,
    IDLE_THREADS = 10,
    BLOCK = 512,
    GOOD_READ = 128 * 1024,
    DOTS = 2
};

typedef struct mounted {
    const emlio_inode_table *nodes;
    emlio_file_reader *reading;
    emlio_thread_pool *crew;
    emlio_buffer_pool *pool;
    struct stat common;
    unsigned capable;
    struct statx point;
    struct fuse_session *session;
    atomic_bool widened;
    atomic_uint reads_in_place;
    atomic_int_fast64_t warned_at;
} mounted;

static mounted *signalled;

typedef struct pending_read {
    emlio_task task;
    fuse_req_t request;
    uint32_t node;
    uint64_t offset;
    size_t size;
    int64_t asked_at;
} pending_read;

static uint32_t number_of(fuse_ino_t inode)
{
    return (uint32_t)(inode - FUSE_ROOT_ID);
}

/* Number 0, the root, is nobody's child: here it stands for a name that does not exist. */
static struct fuse_entry_param entry_of(const mounted *m, uint32_t number)
{
    const emlio_inode *node = &m->nodes->items[number];
    struct stat attr = m->common;
    attr.st_ino = (fuse_ino_t)number + FUSE_ROOT_ID;
    attr.st_mode = node->folder ? S_IFDIR | 0555 : S_IFREG | 0444;
    attr.st_nlink = node->folder ? DOTS + node->folders : 1;
    attr.st_size = node->folder ? 0 : (off_t)node->file->stat.size;
    attr.st_blocks = (blkcnt_t)emlio_div_up((uint64_t)attr.st_size, BLOCK);
    if (node->file && node->file->stat.modified > 0)
        attr.st_atime = attr.st_mtime = attr.st_ctime = node->file->stat.modified;
    return (struct fuse_entry_param){number ? attr.st_ino : 0, 0, attr, FOR_GOOD, FOR_GOOD};
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    mounted *m = context;
    m->capable = connection->capable;
    if (m->nodes->count <= MOST_LISTED_WITH_ATTRIBUTES)
        connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS_AUTO;
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    connection->max_background = connection->congestion_threshold = 4 * READERS;
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    const mounted *m = fuse_req_userdata(request);
    struct fuse_entry_param entry =
        entry_of(m, emlio_inode_table_find(m->nodes, number_of(folder), name));
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)file;
    struct stat attr = entry_of(fuse_req_userdata(request), number_of(inode)).attr;
    fuse_reply_attr(request, &attr, FOR_GOOD);
}

static void reply_to_open(fuse_req_t request, struct fuse_file_info *file, unsigned needless)
{
    file->keep_cache = file->cache_readdir = 1;
    if (((const mounted *)fuse_req_userdata(request))->capable & needless)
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
    const mounted *m = fuse_req_userdata(request);
    const emlio_inode *folder = &m->nodes->items[number];
    char *out = malloc(room);
    size_t used = 0;
    for (; out && place < DOTS + (uint64_t)folder->children; place++) {
        uint32_t child = place == 0   ? number
                         : place == 1 ? folder->parent
                                      : folder->first_child + (uint32_t)(place - DOTS);
        emlio_span span = place < DOTS ? (emlio_span){(const uint8_t *)"..", place + 1}
                                       : m->nodes->items[child].name;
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

static void warn(mounted *m, const emlio_error *failure)
{
    int64_t now = emlio_now();
    if (failure->status == EMLIO_ECANCELED ||
        now - atomic_load(&m->warned_at) < LEAST_BETWEEN_WARNINGS)
        return;
    atomic_store(&m->warned_at, now);
    emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING, "%s", failure->message);
}

static void answer_read(emlio_task *task, unsigned worker)
{
    (void)worker;
    pending_read *read = EMLIO_CONTAINER(task, pending_read, task);
    mounted *m = fuse_req_userdata(read->request);
    emlio_buffer *buffer = emlio_buffer_pool_take(m->pool, read->size);
    emlio_error failure;
    emlio_status rc =
        buffer ? emlio_file_reader_read(m->reading, read->node, read->offset, read->size,
                                        emlio_buffer_data(buffer), read->asked_at, &failure)
               : emlio_fail_memory(&failure);
    if (rc == EMLIO_OK) {
        fuse_reply_buf(read->request, (const char *)emlio_buffer_data(buffer), read->size);
    } else {
        warn(m, &failure);
        fuse_reply_err(read->request, EIO);
    }
    emlio_buffer_release(buffer);
    free(read);
}

/* The kernel asks for at most 128 KiB at a time, so that most photographs take two requests. Only
 * root may raise that, and only once the mount is working. */
static void widen_read_ahead(const mounted *m)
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

static void start_read(mounted *m, pending_read *read)
{
    if (!atomic_exchange(&m->widened, true))
        widen_read_ahead(m);
    if (atomic_fetch_add(&m->reads_in_place, 1) < READS_IN_PLACE)
        answer_read(&read->task, 0);
    else
        emlio_thread_pool_submit(m->crew, &read->task);
    atomic_fetch_sub(&m->reads_in_place, 1);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    (void)file;
    mounted *m = fuse_req_userdata(request);
    uint64_t end = m->nodes->items[number_of(inode)].file->stat.size, start = (uint64_t)offset;
    pending_read *read = start < end ? malloc(sizeof *read) : NULL;
    if (read) {
        *read = (pending_read){{.run = answer_read},         request,    number_of(inode), start,
                               EMLIO_MIN(size, end - start), emlio_now()};
        start_read(m, read);
    } else if (start < end) {
        fuse_reply_err(request, ENOMEM);
    } else {
        fuse_reply_buf(request, NULL, 0);
    }
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    (void)inode;
    const emlio_inode_table *nodes = ((const mounted *)fuse_req_userdata(request))->nodes;
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = GOOD_READ,
                                                 .f_frsize = BLOCK,
                                                 .f_blocks = emlio_div_up(nodes->bytes, BLOCK),
                                                 .f_files = nodes->count,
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
    emlio_file_reader_stop(signalled->reading);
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
static emlio_status run_session(mounted *m, const char *point, emlio_error *err)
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
    emlio_file_reader_stop(m->reading);
    emlio_thread_pool_free(m->crew);
    m->crew = NULL;
    fuse_session_unmount(m->session);
    return result >= 0 ? EMLIO_OK : emlio_fail_errno(err, EMLIO_ESOURCE, -result, "%s", point);
}

emlio_status cli_fuse_serve(const emlio_inode_table *nodes, emlio_file_reader *reading,
                            const char *point, bool allow_other, emlio_error *err)
{
    mounted m = {nodes, reading, .pool = emlio_buffer_pool_new(IDLE_BYTES),
                 .common = {.st_uid = getuid(), .st_gid = getgid(), .st_blksize = GOOD_READ}};
    m.common.st_atime = m.common.st_mtime = m.common.st_ctime = time(NULL);
    char *words[] = {"emlio", "-oro,fsname=emlio,subtype=emlio", "-oallow_other"};
    struct fuse_args arguments = FUSE_ARGS_INIT(allow_other ? 3 : 2, words);
    m.session = fuse_session_new(&arguments, &operations, sizeof operations, &m);
    emlio_status rc = m.session && m.pool
                          ? emlio_thread_pool_new("emlio-mount", READERS, &m.crew, err)
                          : emlio_fail_memory(err);
    signalled = &m;
    if (rc == EMLIO_OK) {
        handle_signals(on_signal);
        rc = run_session(&m, point, err);
        handle_signals(SIG_IGN);
    }
    signalled = NULL;
    emlio_thread_pool_free(m.crew);
    if (m.session)
        fuse_session_destroy(m.session);
    fuse_opt_free_args(&arguments);
    emlio_buffer_pool_close(m.pool);
    return rc;
}
