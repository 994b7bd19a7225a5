/* Reads a tree's files, and fetches ahead into a buffer. Any thread. */
#ifndef EMLIO_MOUNT_FILE_READER_H
#define EMLIO_MOUNT_FILE_READER_H

#include "mount/inode_table.h"

typedef struct emlio_file_reader emlio_file_reader;

/* The nodes are borrowed. `buffer` is a limit in bytes. */
emlio_status emlio_file_reader_new(const emlio_inode_table *nodes, uint64_t buffer, int64_t timeout,
                                   emlio_file_reader **reading, emlio_error *err);

/* Makes reads fail soon, now and from now on. Safe in a signal handler. */
void emlio_file_reader_stop(emlio_file_reader *reading);
/* Once no read is under way. Accepts NULL. */
void emlio_file_reader_free(emlio_file_reader *reading);

/* The range lies within the file. It gives all of it as it was listed, or fails by the timeout
 * after `asked_at`. */
emlio_status emlio_file_reader_read(emlio_file_reader *reading, uint32_t node, uint64_t offset,
                                    size_t size, uint8_t *into, int64_t asked_at, emlio_error *err);

#endif
