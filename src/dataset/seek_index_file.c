/* A file is a magic number and the shard's stamp, a u32 offset for each record and one for the end,
 * and then for each record that has one a CRC and its seek index. A file for a run with
 * none at all ends after the stamp. */
#include "dataset/seek_index_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/text.h"

#define MAGIC UINT64_C(0x01505243494c4d45) /* "EMLICRP" and the layout's number */
#define SUFFIX ".crops"

enum {
    HEADER = 16,
    OFFSET = 4,
    CRC = 4
};

char *emlio_seek_index_stem(const emlio_shard_file *file, const char *folder)
{
    /* One folder of images may be read with several annotation files. */
    char suffix[32];
    snprintf(suffix, sizeof suffix, "-%016" PRIx64, file->index.fingerprint);
    return emlio_shard_file_stem(file, folder, emlio_shard_format(file)->has_boxes ? suffix : "");
}

static bool path_of(const char *stem, uint32_t run, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s-%" PRIu32 SUFFIX, stem, run) < PATH_MAX;
}

static int open_file(const char *stem, uint32_t run)
{
    char path[PATH_MAX];
    return path_of(stem, run, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

bool emlio_seek_index_file_is_current(const char *stem, const emlio_shard_file *file, uint32_t run,
                                      uint64_t *size)
{
    uint8_t header[HEADER];
    struct stat info;
    int fd = open_file(stem, run);
    *size = fd >= 0 && fstat(fd, &info) == 0 ? (uint64_t)info.st_size : 0;
    if (fd < 0)
        return false;
    bool current = pread(fd, header, sizeof header, 0) == sizeof header &&
                   emlio_load64(header) == MAGIC && emlio_load64(header + 8) == file->stat.stamp;
    close(fd);
    return current;
}

/* It covers the layout's number too, so that loading need not read the header. */
static uint32_t checksum(emlio_span image, emlio_span seek_index)
{
    return emlio_crc32c(emlio_crc32c((uint32_t)(MAGIC >> 32), image.data, image.size),
                        seek_index.data, seek_index.size);
}

static bool read_entry(int fd, uint32_t place, size_t max_size, emlio_bytes *entry)
{
    uint8_t bounds[2 * OFFSET];
    if (pread(fd, bounds, sizeof bounds, HEADER + (off_t)place * OFFSET) != sizeof bounds)
        return false;
    uint32_t start = emlio_load32(bounds), size = emlio_load32(bounds + OFFSET) - start;
    entry->size = 0;
    return size > CRC && size <= max_size && emlio_bytes_extend(entry, size) &&
           pread(fd, entry->data, size, start) == size;
}

bool emlio_seek_index_file_load(const char *stem, uint32_t record, emlio_span image,
                                emlio_bytes *scratch, emlio_span *seek_index)
{
    int fd = open_file(stem, record / EMLIO_SEEK_INDEX_RUN);
    if (fd < 0)
        return false;
    bool found = read_entry(fd, record % EMLIO_SEEK_INDEX_RUN, image.size, scratch);
    close(fd);
    if (!found)
        return false;
    *seek_index = (emlio_span){scratch->data + CRC, scratch->size - CRC};
    return checksum(image, *seek_index) == emlio_load32(scratch->data);
}

size_t emlio_seek_index_budget(emlio_span image)
{
    /* A file may hold just one image. */
    const size_t overhead = HEADER + 2 * OFFSET + CRC;
    return image.size / 25 > overhead ? image.size / 25 - overhead : 0;
}

void emlio_seek_index_draft_add(emlio_seek_index_draft *draft, emlio_span image,
                                emlio_span seek_index)
{
    uint8_t crc[CRC];
    if (seek_index.size > 0 && draft->body.size + seek_index.size < INT32_MAX) {
        emlio_store32(crc, checksum(image, seek_index));
        emlio_bytes_add(&draft->body, crc, sizeof crc);
        emlio_bytes_add(&draft->body, seek_index.data, seek_index.size);
    }
    EMLIO_VEC_PUSH(&draft->ends, (uint32_t)draft->body.size);
}

uint64_t emlio_seek_index_draft_size(const emlio_seek_index_draft *draft)
{
    return HEADER +
           (draft->body.size > 0 ? OFFSET * (1 + draft->ends.count) + draft->body.size : 0);
}

emlio_status emlio_seek_index_draft_save(const emlio_seek_index_draft *draft, const char *stem,
                                         const emlio_shard_file *file, uint32_t run,
                                         emlio_error *err)
{
    char path[PATH_MAX];
    if (!path_of(stem, run, path))
        return emlio_fail_errno(err, EMLIO_ESOURCE, ENAMETOOLONG, "cannot write %s", path);
    uint32_t start = (uint32_t)(emlio_seek_index_draft_size(draft) - draft->body.size);
    emlio_bytes out = {0};
    emlio_bytes_extend(&out, start);
    emlio_bytes_add(&out, draft->body.data, draft->body.size);
    if (out.failed || draft->ends.failed || draft->body.failed) {
        emlio_bytes_free(&out);
        return emlio_fail_memory(err);
    }
    emlio_store64(out.data, MAGIC);
    emlio_store64(out.data + 8, file->stat.stamp);
    for (size_t i = 0; HEADER + i * OFFSET < start; i++)
        emlio_store32(out.data + HEADER + i * OFFSET,
                      start + (i > 0 ? draft->ends.items[i - 1] : 0));
    emlio_status rc = emlio_atomic_write(path, emlio_bytes_span(&out))
                          ? EMLIO_OK
                          : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", path);
    emlio_bytes_free(&out);
    return rc;
}

void emlio_seek_index_draft_free(emlio_seek_index_draft *draft)
{
    free(draft->ends.items);
    emlio_bytes_free(&draft->body);
}

uint64_t emlio_seek_index_files_size(const char *folder)
{
    static const char *const suffix[] = {SUFFIX, NULL};
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    uint64_t size = 0;
    struct stat info;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (emlio_text_ends_any(entry->d_name, suffix) &&
            fstatat(dirfd(listing), entry->d_name, &info, 0) == 0)
            size += (uint64_t)info.st_size;
    closedir(listing);
    return size;
}
