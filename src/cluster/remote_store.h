/* The files of a dataset that daemons serve, as a store. */
#ifndef EMLIO_CLUSTER_REMOTE_STORE_H
#define EMLIO_CLUSTER_REMOTE_STORE_H

#include "cluster/bootstrap.h"

/* It shows the files as they are now, or `as_listed` by the daemons already, each at `root` and its
 * name; `root` ends in a slash. Release the `listing` too; its files are read through the store,
 * which it does not keep open. Reads keep trying the daemons until `timeout` has gone by. */
emlio_status emlio_remote_store_open(const emlio_bootstrap *daemons, const char *root,
                                     bool as_listed, int64_t timeout, const emlio_watch *watch,
                                     const emlio_store **store, emlio_file_list **listing,
                                     emlio_error *err);

#endif
