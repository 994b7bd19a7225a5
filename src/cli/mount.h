/* Shows a tree to the kernel. Only the command links libfuse. */
#ifndef EMLIO_CLI_MOUNT_H
#define EMLIO_CLI_MOUNT_H

#include "mount/file_reader.h"

/* Prints `mounted on POINT`, and returns after a signal or an unmount. */
emlio_status cli_fuse_serve(const emlio_inode_table *nodes, emlio_file_reader *reading,
                            const char *point, bool allow_other, emlio_error *err);

#endif
