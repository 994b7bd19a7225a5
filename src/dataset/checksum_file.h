/* The file that keeps a shard's checksums, in this machine's byte order: a header, a u32 for each
 * entry, and for a folder a u64 for each too, which names the file and version that it is of. */
#ifndef EMLIO_DATASET_CHECKSUM_FILE_H
#define EMLIO_DATASET_CHECKSUM_FILE_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

typedef struct emlio_checksum_header {
    uint64_t magic;
    uint64_t layout, version, stamp; /* of the shard that they were last known to describe */
    uint64_t fingerprint;
    emlio_identity identity;
    uint64_t count, known; /* entries */
    uint32_t entries_crc, keys_crc;
    uint64_t hash; /* of all the rest */
} emlio_checksum_header;

/* In its index folder. A new string, or NULL. */
char *emlio_checksum_file_path(const emlio_shard_file *file);

/* Gives a descriptor. EMLIO_END if the file is missing or damaged. */
emlio_status emlio_checksum_file_open(const char *path, emlio_checksum_header *header, int *fd,
                                      emlio_error *err);

/* These three are false if the file is damaged. `entries` may be NULL, to learn only that. */
bool emlio_checksum_file_entries(int fd, const emlio_checksum_header *header, uint32_t *entries);
bool emlio_checksum_file_keys(int fd, const emlio_checksum_header *header, uint64_t *keys);
/* Damage to the entries themselves goes unseen here. */
bool emlio_checksum_file_some(int fd, uint64_t first, size_t count, uint32_t *entries);

/* Completes the header. `keys` may be NULL. The file appears whole or not at all. */
emlio_status emlio_checksum_file_save(const char *path, emlio_checksum_header *header,
                                      const uint32_t *entries, const uint64_t *keys,
                                      emlio_error *err);

/* Notes a new stamp in the file, if it can be written. */
void emlio_checksum_file_restamp(const char *path, emlio_checksum_header header, uint64_t stamp);

#endif
