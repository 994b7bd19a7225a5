/* A spool is a folder of segments: files of plain line protocol, named TIME-ID-LINES-BYTES.lp, so
 * that a listing measures it. Only its maker adds to a segment, and renames it each time.
 *
 * Whoever adds to a segment or sends it holds its flock, for just that long. The kernel drops a
 * dead process's locks. No name is used twice, so a name that exists after the locking shows that
 * the segment is still as it was listed. Where there are no locks, lines may be sent twice, which a
 * database does not notice, but none is lost: a removal fails if the segment was renamed, and a
 * renaming if it was removed. */
#include "energy/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/vec.h"
#include "energy/line_protocol.h"

#define NAME_FORMAT "%" PRIu64 "-%" PRIu64 "-%" PRIu64 "-%" PRIu64 ".lp"
enum {
    MAX_NAME = 96,
    ATTEMPTS = 4
};

typedef struct spool_segment {
    uint64_t time, id, lines, bytes;
} spool_segment;

struct emlio_spool {
    char *folder; /* absolute; NULL if there is no index folder */
    uint64_t id, latest;
    spool_segment own; /* to which we add, unless it has no bytes */

    spool_segment claimed;
    int claim;
    emlio_bytes text;
};

typedef struct segment_path {
    char text[PATH_MAX + MAX_NAME];
} segment_path;

static segment_path path_of(const emlio_spool *spool, const spool_segment *p)
{
    segment_path result;
    snprintf(result.text, sizeof result.text, "%s/" NAME_FORMAT, spool->folder, p->time, p->id,
             p->lines, p->bytes);
    return result;
}

static bool parse_name(const char *name, spool_segment *p)
{
    uint64_t *numbers[] = {&p->time, &p->id, &p->lines, &p->bytes};
    char again[MAX_NAME], *end;
    const char *rest = name;
    for (size_t i = 0; i < EMLIO_COUNT(numbers); i++) {
        *numbers[i] = strtoull(rest, &end, 10);
        rest = end + (*end == '-');
    }
    snprintf(again, sizeof again, NAME_FORMAT, p->time, p->id, p->lines, p->bytes);
    return strcmp(again, name) == 0;
}

static int by_time(const void *a, const void *b)
{
    const spool_segment *first = a, *second = b;
    return EMLIO_COMPARE(first->time, second->time);
}

typedef EMLIO_VEC(spool_segment) spool_listing;

/* The oldest first. */
static spool_listing list_segments(const emlio_spool *spool)
{
    spool_listing all = {0};
    DIR *folder = spool->folder ? opendir(spool->folder) : NULL;
    if (!folder)
        return all;
    spool_segment p;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (parse_name(entry->d_name, &p))
            EMLIO_VEC_PUSH(&all, p);
    closedir(folder);
    EMLIO_VEC_SORT(&all, by_time);
    return all;
}

/* A child that was forked meanwhile shares the lock, so closing alone would not end it. */
static int unlock(int fd)
{
    flock(fd, LOCK_UN);
    return close(fd);
}

/* A descriptor, or -1 with errno set: to EWOULDBLOCK or ENOENT if another sink came first. */
static int lock_segment(const emlio_spool *spool, const spool_segment *p, int flags)
{
    segment_path name = path_of(spool, p);
    int fd = open(name.text, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0666);
    if (fd < 0)
        return -1;
    bool busy = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!busy && access(name.text, F_OK) == 0)
        return fd;
    unlock(fd);
    errno = busy ? EWOULDBLOCK : ENOENT;
    return -1;
}

/* Returns 0 or an errno. A segment without bytes is made first. */
static int extend(emlio_spool *spool, spool_segment *p, emlio_span lines)
{
    if (p->bytes == 0) {
        spool->latest = EMLIO_MAX((uint64_t)emlio_read_clock(CLOCK_REALTIME), spool->latest + 1);
        *p = (spool_segment){.time = spool->latest, .id = spool->id};
        if (!emlio_make_folders(spool->folder))
            return errno;
    }
    int fd = lock_segment(spool, p, p->bytes ? 0 : O_CREAT | O_EXCL);
    if (fd < 0)
        return errno;
    spool_segment longer = {p->time, p->id, p->lines + emlio_lp_count(lines),
                            p->bytes + lines.size};
    segment_path before = path_of(spool, p), after = path_of(spool, &longer);
    bool written = lseek(fd, (off_t)p->bytes, SEEK_SET) >= 0 && emlio_write_all(fd, lines);
    int failure = written && rename(before.text, after.text) == 0 ? 0 : errno;
    if (!failure)
        *p = longer;
    else if (ftruncate(fd, (off_t)p->bytes) == 0 && p->bytes == 0)
        unlink(before.text);
    return unlock(fd) != 0 && !failure ? errno : failure;
}

emlio_status emlio_spool_add(emlio_spool *spool, emlio_span lines, emlio_error *err)
{
    if (!spool->folder)
        return emlio_fail(err, EMLIO_ESOURCE, "there is no spool: set spool_dir or $HOME");
    if (spool->own.bytes + lines.size > EMLIO_SPOOL_MAX_SEGMENT)
        spool->own.bytes = 0;
    int failure = 0;
    for (int i = 0; i < ATTEMPTS; i++) {
        if (!(failure = extend(spool, &spool->own, lines)))
            return EMLIO_OK;
        spool->own.bytes = 0;
        if (failure != EWOULDBLOCK && failure != ENOENT)
            break;
    }
    return emlio_fail_errno(err, EMLIO_ESOURCE, failure, "cannot spool to %s", spool->folder);
}

emlio_spool_size emlio_spool_measure(emlio_spool *spool)
{
    spool_listing all = list_segments(spool);
    emlio_spool_size size = {0};
    EMLIO_VEC_EACH (p, &all) {
        size.lines += p->lines;
        size.bytes += p->bytes;
    }
    free(all.items);
    return size;
}

static bool read_all(int fd, emlio_bytes *text)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    void *data = emlio_bytes_extend(text, (size_t)info.st_size);
    return data && pread(fd, data, text->size, 0) == info.st_size;
}

static void end_claim(emlio_spool *spool)
{
    unlock(spool->claim);
    spool->claim = -1;
    emlio_bytes_free(&spool->text);
}

bool emlio_spool_claim(emlio_spool *spool, emlio_span *lines)
{
    spool_listing all = list_segments(spool);
    for (size_t i = 0; i < all.count && spool->claim < 0; i++) {
        spool->claimed = all.items[i];
        spool->claim = lock_segment(spool, &all.items[i], 0);
        if (spool->claim >= 0 && !read_all(spool->claim, &spool->text))
            end_claim(spool);
    }
    free(all.items);
    *lines = emlio_lp_whole(emlio_bytes_span(&spool->text));
    return spool->claim >= 0;
}

uint64_t emlio_spool_release(emlio_spool *spool, size_t consumed)
{
    emlio_span text = emlio_bytes_span(&spool->text), rest = emlio_lp_whole(text), front;
    uint64_t begun = EMLIO_MAX(spool->claimed.lines, emlio_lp_count(text));
    uint64_t lost = begun - emlio_lp_count(rest);
    emlio_span_take(&rest, consumed, &front);
    /* The rest becomes a segment of its own, or a database that takes only so much at a time would
     * be sent the same front for ever. */
    spool_segment remainder = {0};
    bool spent = rest.size == 0 || (consumed > 0 && extend(spool, &remainder, rest) == 0);
    segment_path name = path_of(spool, &spool->claimed);
    bool removed = spent && unlink(name.text) == 0;
    end_claim(spool);
    return removed ? lost : 0;
}

/* Absolute, since the program may change its directory. */
static char *folder_for(const char *parent, const char *within, const char *database)
{
    char *here = *parent == '/' ? NULL : getcwd(NULL, 0);
    char *folder =
        emlio_text_format("%s%s%s/%s%016" PRIx64, here ? here : "", here ? "/" : "", parent, within,
                          emlio_hash_bytes(0, database, strlen(database)));
    free(here);
    return folder;
}

emlio_status emlio_spool_open(const char *folder, const char *database, emlio_spool **out,
                              emlio_error *err)
{
    emlio_spool *spool = calloc(1, sizeof *spool);
    if (!spool)
        return emlio_fail_memory(err);
    spool->claim = -1;
    if (getrandom(&spool->id, sizeof spool->id, 0) != sizeof spool->id)
        spool->id = emlio_hash_number((uint64_t)emlio_now(), (uint64_t)getpid());
    bool chosen = folder && *folder;
    char *parent = emlio_index_dir(folder);
    spool->folder = parent ? folder_for(parent, chosen ? "" : "spool/", database) : NULL;
    emlio_status rc = (parent || chosen) && !spool->folder ? emlio_fail_memory(err) : EMLIO_OK;
    if (rc == EMLIO_OK && chosen &&
        (!emlio_make_folders(spool->folder) || access(spool->folder, W_OK) != 0))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot spool to %s", folder);
    free(parent);
    if (rc != EMLIO_OK) {
        emlio_spool_close(spool);
        return rc;
    }
    *out = spool;
    return EMLIO_OK;
}

void emlio_spool_close(emlio_spool *spool)
{
    if (!spool)
        return;
    free(spool->folder);
    free(spool);
}
