#include "source/zero_copy.h"

#include <fcntl.h>
#include <unistd.h>

#include "source/sample_reader.h"

enum {
    PIPE_BYTES = 1 << 20, /* the most that Linux grants by default */
    /* Half of what Linux allows a user before it makes all their new pipes tiny. */
    MAX_OPEN = 32,
    PROBES = 8,
    /* Below this mean size, a copy costs less than a reference to a page. */
    MIN_RECORD = 2048,
};

static atomic_int open_pipes;

typedef struct pipe_writer {
    emlio_request *request;
    int write_end;
    uint64_t page, free_pages;
} pipe_writer;

/* Whether all are records that their files have the CRCs of, and have sizes that suit a pipe. */
static bool suits_pipes(const emlio_catalog *catalog, const emlio_request *request)
{
    uint64_t bytes = 0;
    for (const emlio_sample *s = request->items; s < request->items + request->count; s++) {
        const emlio_index *index = &catalog->files.items[s->shard]->index;
        if (!index->container->file_has_crcs)
            return false;
        bytes += emlio_index_record(index, s->record)->size;
    }
    uint64_t mean = bytes / request->count;
    return mean >= MIN_RECORD && mean < EMLIO_SENDFILE_BYTES &&
           (!request->enough_bytes || bytes <= request->enough_bytes);
}

static bool locate_records(const emlio_catalog *catalog, emlio_fd_cache *fds,
                           emlio_request *request)
{
    emlio_read_plan plan = {0};
    uint32_t i = 0;
    for (; i < request->count; i++) {
        emlio_sample *sample = &request->items[i];
        const emlio_index *index = &catalog->files.items[sample->shard]->index;
        emlio_object *object = emlio_fd_cache_get(fds, sample->shard);
        if (!object || object->fd < 0 ||
            !emlio_read_plan_make(&plan, index, sample->record, request->selection))
            break;
        emlio_sample_describe(sample, &plan);
        sample->fd = object->fd;
        /* Pipes fill one record after another, which would leave a disk idle. */
        if (i < PROBES && !emlio_file_is_cached(object->fd, sample->fd_offset + sample->size / 2))
            break;
    }
    emlio_read_plan_free(&plan);
    return i == request->count;
}

static bool next_pipe(pipe_writer *f)
{
    emlio_request *request = f->request;
    if (f->write_end >= 0)
        close(f->write_end);
    f->write_end = -1;
    int ends[2];
    if (request->pipe_count == EMLIO_COUNT(request->pipes))
        return false;
    if (atomic_fetch_add(&open_pipes, 1) >= MAX_OPEN || pipe2(ends, O_CLOEXEC) != 0) {
        atomic_fetch_sub(&open_pipes, 1);
        return false;
    }
    request->pipes[request->pipe_count++] = ends[0];
    f->write_end = ends[1];
    f->free_pages = PIPE_BYTES / f->page;
    return fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES) >= PIPE_BYTES;
}

static bool pipe_sample(pipe_writer *f, emlio_sample *sample)
{
    uint64_t pages = emlio_div_up(sample->fd_offset % f->page + sample->size, f->page);
    if ((f->write_end < 0 || pages > f->free_pages) && (!next_pipe(f) || pages > f->free_pages))
        return false;
    f->free_pages -= pages;
    off_t from = (off_t)sample->fd_offset;
    if (splice(sample->fd, &from, f->write_end, NULL, sample->size, SPLICE_F_NONBLOCK) !=
        sample->size)
        return false;
    sample->fd = f->request->pipes[f->request->pipe_count - 1];
    sample->fd_offset = EMLIO_IN_PIPE;
    return true;
}

bool emlio_zero_copy_fill(const emlio_catalog *catalog, emlio_fd_cache *fds, emlio_request *request)
{
    if (!request->forwarding || !request->selection->whole ||
        atomic_load(&open_pipes) + 1 >= MAX_OPEN || !suits_pipes(catalog, request) ||
        !locate_records(catalog, fds, request))
        return false;
    pipe_writer f = {request, .write_end = -1, .page = (uint64_t)sysconf(_SC_PAGESIZE)};
    uint32_t piped = 0;
    while (piped < request->count && pipe_sample(&f, &request->items[piped]))
        piped++;
    if (f.write_end >= 0)
        close(f.write_end);
    if (piped < request->count) {
        emlio_zero_copy_close(request);
        return false;
    }
    request->answered = piped;
    return true;
}

void emlio_zero_copy_close(emlio_request *request)
{
    for (; request->pipe_count > 0; atomic_fetch_sub(&open_pipes, 1))
        close(request->pipes[--request->pipe_count]);
}
