/* The CRCs of a shard whose format stores none: an entry for each member of each sample, or for
 * each page of its file, as its container says. They are kept beside the indexes, but unlike those
 * they outlive a change of ctime, since building them again would accept whatever has been
 * corrupted meanwhile. A shard holds its own until it is freed. They are constant; any thread. */
#ifndef EMLIO_DATASET_CHECKSUMS_H
#define EMLIO_DATASET_CHECKSUMS_H

#include "dataset/shard_file.h"

/* The kernel's, so that widening a read to whole pages takes no more from the disk. */
#define EMLIO_CHECKSUM_PAGE (4 * EMLIO_KIB)

typedef struct emlio_checksums emlio_checksums;

/* How many samples the shard has, or pages if its checksums are of those. */
uint64_t emlio_checksum_units(const emlio_shard_file *file);

/* Gives the shard its stored checksums, if they are of these files and are more than it has. Given
 * `fresh`, which means that nobody else has the shard yet, it also gets back the fingerprint that
 * it had then, which a corrupted label would change. */
emlio_status emlio_checksums_load(emlio_shard_file *file, bool fresh, const emlio_watch *watch,
                                  emlio_error *err);

/* NULL if it has none, which the next three accept. */
static inline emlio_checksums *emlio_checksums_of(const emlio_shard_file *file)
{
    return atomic_load(&file->checksums);
}

/* Of all the entries, or 0 unless all are known. */
uint64_t emlio_checksums_digest(const emlio_checksums *checksums);

typedef enum emlio_verdict {
    EMLIO_UNCHECKED,
    EMLIO_PASSED,
    EMLIO_FAILED
} emlio_verdict;

emlio_verdict emlio_checksums_check_member(const emlio_checksums *checksums, uint32_t record,
                                           uint64_t member, emlio_span bytes);
/* `bytes` are whole pages, from `offset` in the file on. */
emlio_verdict emlio_checksums_check_pages(emlio_checksums *checksums, uint64_t offset,
                                          emlio_span bytes);

/* Checksums in the making, which start as a copy of the shard's. NULL if memory runs out. */
emlio_checksums *emlio_checksums_draft(const emlio_shard_file *file);

/* Reads what the draft lacks of a run of samples or pages. Threads may fill different runs. Files
 * that are not as they were listed stay unknown. */
emlio_status emlio_checksums_fill(emlio_checksums *draft, const emlio_shard_file *file,
                                  uint64_t first, uint64_t end, const emlio_watch *watch,
                                  emlio_error *err);

/* Takes the draft and gives it to the shard, even if it was to be stored and could not be. */
emlio_status emlio_checksums_commit(emlio_checksums *draft, emlio_shard_file *file, bool store,
                                    emlio_error *err);

/* Accepts NULL. */
void emlio_checksums_free(emlio_checksums *checksums);

/* Of a file whose ctime has moved, and whose mtime has not. Bit rot harms a sample here and there,
 * so if most of them differ, it was written anew, as by `cp -p`. */
static inline bool emlio_is_rewrite(uint64_t differing, uint64_t compared)
{
    return differing > 1 && 2 * differing > compared;
}

#endif
