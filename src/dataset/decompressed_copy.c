/* A copy is named after its origin's path and stamp, and gets that name only once it is whole. A
 * file beside it holds the version that it had then. */
#include "dataset/decompressed_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "base/unicode.h"

#define INPUT_BYTES (128 * EMLIO_KIB)
#define LOCK_POLL (EMLIO_SECOND / 50)

static const char advice[] = "it has to be decoded into the index folder; name one with room by "
                             "$EMLIO_INDEX_DIR or --index-dir";

typedef struct decoding {
    emlio_shard_reader *origin;
    emlio_bytes *head; /* the output goes here, up to `enough`; or else to `fd` */
    size_t enough;
    int fd;
    size_t token_width; /* as for emlio_decompressed_copy_ensure */
} decoding;

bool emlio_needs_decompressed_copy(emlio_span head)
{
    return emlio_codec_detect(head) || emlio_is_utf16(head);
}

static emlio_status fetch(void *context, uint64_t offset, emlio_span *input, emlio_error *err)
{
    return emlio_reader_view(&((decoding *)context)->origin->buffered, offset, INPUT_BYTES, input,
                             err);
}

static emlio_status store(void *context, emlio_span output, emlio_error *err)
{
    decoding *d = context;
    if (!d->head)
        return emlio_write_all(d->fd, output)
                   ? EMLIO_OK
                   : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", advice);
    emlio_bytes_add(d->head, output.data, output.size);
    if (d->head->failed)
        return emlio_fail_memory(err);
    return d->head->size < d->enough ? EMLIO_OK : EMLIO_END;
}

static void lower_tokens(emlio_span *input, size_t width, emlio_bytes *tokens)
{
    emlio_span taken = {0};
    emlio_span_take(input, EMLIO_MIN(input->size, INPUT_BYTES), &taken);
    emlio_bytes_add(tokens, taken.data, taken.size);
    for (size_t at = 0; at + width <= tokens->size; at += width)
        for (size_t i = 0; i < width && tokens->data[at + i]-- == 0;)
            i++; /* a byte that was 0 borrows from the next */
}

/* Decodes what no codec does, from `offset` on. Without a token width, it is UTF-16 text. */
static emlio_status transcode(decoding *d, uint64_t offset, bool big_endian, emlio_error *err)
{
    emlio_bytes output = {0};
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && offset < d->origin->buffered.file_size) {
        emlio_span input;
        if ((rc = fetch(d, offset, &input, err)) != EMLIO_OK)
            break;
        emlio_span rest = input;
        output.size = 0;
        if (d->token_width == EMLIO_AS_READ)
            rest.size = 0;
        else if (d->token_width > 0)
            lower_tokens(&rest, d->token_width, &output);
        else
            emlio_utf16_convert(&rest, big_endian, &output);
        offset += input.size - rest.size;
        if (output.failed)
            rc = emlio_fail_memory(err);
        else if (rest.size == input.size)
            rc = emlio_fail(err, EMLIO_EDATA, "the UTF-16 text is cut short within a character");
        else
            rc = store(d, d->token_width == EMLIO_AS_READ ? input : emlio_bytes_span(&output), err);
    }
    emlio_bytes_free(&output);
    return rc;
}

static emlio_status decode(decoding *d, emlio_error *err)
{
    if (d->token_width > 0)
        return transcode(d, 0, false, err);
    emlio_span head;
    emlio_status rc = fetch(d, 0, &head, err);
    if (rc != EMLIO_OK)
        return rc;
    if (emlio_is_utf16(head))
        return transcode(d, 2, head.data[0] == 0xfe, err);
    const emlio_decompression work = {.codec = emlio_codec_detect(head),
                                      .fetch = fetch,
                                      .store = store,
                                      .context = d,
                                      .input_size = d->origin->buffered.file_size,
                                      .head_only = d->head != NULL};
    return emlio_decompress(&work, err);
}

emlio_status emlio_decompressed_head(emlio_shard_reader *origin, size_t size, emlio_bytes *head,
                                     emlio_error *err)
{
    return decode(&(decoding){origin, head, size, .fd = -1}, err);
}

static bool stat_file(const char *path, emlio_stat *stat)
{
    return emlio_store_stat(&emlio_file_store, path, NULL, stat, NULL) == EMLIO_OK;
}

/* One that has changed since it was made does not count: most formats could not tell. */
static bool find_copy(emlio_shard_file *file, const char *version_file)
{
    char version[32];
    return stat_file(file->copy, &file->copy_stat) &&
           emlio_read_text(version_file, version, sizeof version) &&
           strtoull(version, NULL, 16) == file->copy_stat.version;
}

static bool publish(emlio_shard_file *file, int fd, const char *draft, const char *version_file)
{
    char version[32];
    if (!stat_file(draft, &file->copy_stat))
        return false;
    snprintf(version, sizeof version, "%016" PRIx64 "\n", file->copy_stat.version);
    return emlio_atomic_write(version_file, emlio_span_of(version)) &&
           emlio_atomic_publish(fd, AT_FDCWD, draft, file->copy);
}

/* The lock ends with its process, so a killed one leaves nothing to wait for. */
static emlio_status lock_draft(const char *draft, emlio_parallel *run, int *fd, emlio_error *err)
{
    for (;;) {
        *fd = open(draft, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
        if (*fd < 0)
            return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s: %s", advice, draft);
        struct stat held, named;
        if (flock(*fd, LOCK_EX | LOCK_NB) != 0 && errno != EWOULDBLOCK)
            return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s: cannot lock %s", advice, draft);
        /* Its last holder may have renamed it between the two calls. */
        if (flock(*fd, LOCK_EX | LOCK_NB) == 0 && fstat(*fd, &held) == 0 &&
            stat(draft, &named) == 0 && held.st_ino == named.st_ino)
            return EMLIO_OK;
        close(*fd);
        *fd = -1;
        nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL}, NULL);
        emlio_status rc = emlio_parallel_heartbeat(run, err);
        if (rc != EMLIO_OK)
            return rc;
    }
}

static void remove_older_copies(const char *stem)
{
    emlio_bytes pattern = {0};
    emlio_text_add_glob_literal(&pattern, stem, strlen(stem));
    emlio_bytes_add_text(&pattern, "-*.plain");
    glob_t found = {0};
    if (!pattern.failed && glob((const char *)pattern.data, GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            unlink(found.gl_pathv[i]);
    globfree(&found);
    emlio_bytes_free(&pattern);
}

static emlio_status write_draft(emlio_shard_file *file, size_t token_width, int fd,
                                emlio_parallel *run, emlio_error *err)
{
    emlio_shard_reader origin;
    emlio_status rc =
        emlio_shard_reader_open(&origin, file->store, file->path, &file->stat, run, err);
    if (rc == EMLIO_OK && ftruncate(fd, 0) != 0)
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", advice);
    if (rc == EMLIO_OK) {
        emlio_object_settle(origin.object);
        rc = decode(&(decoding){&origin, .fd = fd, .token_width = token_width}, err);
    }
    if (rc == EMLIO_OK)
        rc = emlio_shard_reader_check(&origin, err);
    emlio_shard_reader_close(&origin);
    return rc;
}

static emlio_status make_copy(emlio_shard_file *file, size_t token_width, const char *stem,
                              const char *version_file, emlio_parallel *run, emlio_error *err)
{
    char *draft = emlio_text_format("%s.draft", stem);
    int fd = -1;
    emlio_status rc = draft ? lock_draft(draft, run, &fd, err) : emlio_fail_memory(err);
    bool locked = rc == EMLIO_OK, renamed = false;
    if (locked && !find_copy(file, version_file)) {
        remove_older_copies(stem);
        rc = write_draft(file, token_width, fd, run, err);
        renamed = rc == EMLIO_OK && publish(file, fd, draft, version_file);
        if (rc == EMLIO_OK && (!renamed || !stat_file(file->copy, &file->copy_stat)))
            rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s: %s", advice, file->copy);
    }
    if (locked && !renamed)
        unlink(draft);
    if (fd >= 0)
        close(fd);
    free(draft);
    return rc;
}

emlio_status emlio_decompressed_copy_ensure(emlio_shard_file *file, size_t token_width,
                                            const char *folder, emlio_parallel *run,
                                            emlio_error *err)
{
    if (!folder)
        return emlio_fail(err, EMLIO_ESOURCE, "%s", advice);
    char *stem = emlio_shard_file_stem(file, folder, "");
    free(file->copy);
    file->copy = stem ? emlio_text_format("%s-%016" PRIx64 ".plain", stem, file->stat.stamp) : NULL;
    char *version_file = file->copy ? emlio_text_format("%s.seal", stem) : NULL;
    emlio_status rc = version_file ? EMLIO_OK : emlio_fail_memory(err);
    if (version_file && !find_copy(file, version_file)) {
        emlio_make_folders(folder);
        rc = make_copy(file, token_width, stem, version_file, run, err);
    }
    free(version_file);
    free(stem);
    return rc;
}

bool emlio_decompressed_copy_is_intact(const emlio_shard_file *file)
{
    emlio_stat now;
    return !file->copy || (stat_file(file->copy, &now) && now.version == file->copy_stat.version);
}
