/* Reads an inode table's files from their stores, and asks those to fetch ahead. Any thread. */
#ifndef EMLIO_MOUNT_FILE_READER_H
#define EMLIO_MOUNT_FILE_READER_H

#include "mount/inode_table.h"

typedef struct emlio_file_reader emlio_file_reader;

/* The table is borrowed. Its stores can hold `buffer` bytes ahead. For free(), or NULL if
 * memory runs out. */
emlio_file_reader *emlio_file_reader_new(const emlio_inode_table *inodes, uint64_t buffer,
                                         int64_t timeout);

/* Makes reads fail soon, now and from now on. Safe in a signal handler. */
void emlio_file_reader_stop(emlio_file_reader *reader);

/* The range lies within the file. It gives all of it as it was listed, or fails by the timeout
 * after `asked_at`. */
emlio_status emlio_file_reader_read(emlio_file_reader *reader, uint32_t inode, uint64_t offset,
                                    size_t size, uint8_t *into, int64_t asked_at, emlio_error *err);

#endif
