/* Reads a tree's files, and fetches ahead into a buffer. Any thread. */
#ifndef EMLIO_MOUNT_FILE_READER_H
#define EMLIO_MOUNT_FILE_READER_H

#include "mount/inode_table.h"

typedef struct emlio_reading emlio_reading;

/* The nodes are borrowed. `buffer` is a limit in bytes. */
emlio_status emlio_reading_new(const emlio_nodes *nodes, uint64_t buffer, int64_t timeout,
                               emlio_reading **reading, emlio_error *err);

/* Makes reads fail soon, now and from now on. Safe in a signal handler. */
void emlio_reading_stop(emlio_reading *reading);
/* Once no read is under way. Accepts NULL. */
void emlio_reading_free(emlio_reading *reading);

/* The range lies within the file. It gives all of it as it was listed, or fails by the timeout
 * after `asked_at`. */
emlio_status emlio_reading_read(emlio_reading *reading, uint32_t node, uint64_t offset, size_t size,
                                uint8_t *into, int64_t asked_at, emlio_error *err);

#endif
