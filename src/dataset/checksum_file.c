#include "dataset/checksum_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/files.h"

#define MAGIC UINT64_C(0x014d5553494c4d45) /* "EMLISUM" and the layout's number */
#define READ_BYTES (64 * EMLIO_KIB)

char *emlio_checksum_file_path(const emlio_shard_file *shard)
{
    /* One path may be read in several ways, each with entries of its own. */
    const emlio_index *index = &shard->index;
    uint64_t view = emlio_hash_number(
        emlio_hash_number(emlio_container_number(index->container), index->of_copy),
        index->tokens.dtype);
    if (index->container->format->has_boxes)
        view = emlio_hash_number(view, index->count);
    if (shard->masks.path)
        view = emlio_hash_bytes(view, shard->masks.path, strlen(shard->masks.path));
    char suffix[32];
    snprintf(suffix, sizeof suffix, "-%016" PRIx64 ".checksums", view);
    return emlio_shard_file_stem(shard, shard->index_dir, suffix);
}

static uint64_t hash_of(const emlio_checksum_header *header)
{
    return emlio_hash_bytes(0, header, offsetof(emlio_checksum_header, hash));
}

emlio_status emlio_checksum_file_open(const char *path, emlio_checksum_header *header, int *fd,
                                      emlio_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC);
    if (*fd < 0)
        return emlio_is_shortage(errno)
                   ? emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot open %s", path)
                   : EMLIO_END;
    struct stat info;
    if (pread(*fd, header, sizeof *header, 0) == sizeof *header && header->magic == MAGIC &&
        header->hash == hash_of(header) && fstat(*fd, &info) == 0 &&
        header->count <= (uint64_t)info.st_size / sizeof(uint32_t))
        return EMLIO_OK;
    close(*fd);
    return EMLIO_END;
}

static bool read_section(int fd, uint64_t offset, uint64_t size, uint32_t expected, uint8_t *into)
{
    uint8_t scratch[READ_BYTES];
    uint32_t crc = 0;
    for (uint64_t done = 0; done < size; done += READ_BYTES) {
        size_t wanted = EMLIO_MIN(size - done, READ_BYTES);
        uint8_t *bytes = into ? into + done : scratch;
        if (pread(fd, bytes, wanted, (off_t)(offset + done)) != (ssize_t)wanted)
            return false;
        crc = emlio_crc32c(crc, bytes, wanted);
    }
    return crc == expected;
}

static uint64_t offset_of(uint64_t entry)
{
    return sizeof(emlio_checksum_header) + entry * sizeof(uint32_t);
}

bool emlio_checksum_file_entries(int fd, const emlio_checksum_header *header, uint32_t *entries)
{
    return read_section(fd, offset_of(0), header->count * sizeof *entries, header->entries_crc,
                        (uint8_t *)entries);
}

bool emlio_checksum_file_keys(int fd, const emlio_checksum_header *header, uint64_t *keys)
{
    return read_section(fd, offset_of(header->count), header->count * sizeof *keys,
                        header->keys_crc, (uint8_t *)keys);
}

bool emlio_checksum_file_some(int fd, uint64_t first, size_t count, uint32_t *entries)
{
    size_t size = count * sizeof *entries;
    return pread(fd, entries, size, (off_t)offset_of(first)) == (ssize_t)size;
}

emlio_status emlio_checksum_file_save(const char *path, emlio_checksum_header *header,
                                      const uint32_t *entries, const uint64_t *keys,
                                      emlio_error *err)
{
    size_t entry_bytes = header->count * sizeof *entries;
    size_t key_bytes = keys ? header->count * sizeof *keys : 0;
    header->magic = MAGIC;
    header->entries_crc = emlio_crc32c(0, entries, entry_bytes);
    header->keys_crc = emlio_crc32c(0, keys, key_bytes);
    header->hash = hash_of(header);
    emlio_bytes file = {0};
    emlio_bytes_add(&file, header, sizeof *header);
    emlio_bytes_add(&file, entries, entry_bytes);
    if (keys)
        emlio_bytes_add(&file, keys, key_bytes);
    emlio_status rc = file.failed ? emlio_fail_memory(err) : EMLIO_OK;
    if (rc == EMLIO_OK && !emlio_atomic_write(path, emlio_bytes_span(&file)))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", path);
    emlio_bytes_free(&file);
    return rc;
}

void emlio_checksum_file_restamp(const char *path, emlio_checksum_header header, uint64_t stamp)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    header.stamp = stamp;
    header.hash = hash_of(&header);
    emlio_write_all(fd, (emlio_span){(const uint8_t *)&header, sizeof header});
    close(fd);
}
