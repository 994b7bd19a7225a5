/* Compares files that several daemons have under one name. */
#ifndef EMLIO_MOUNT_REPLICAS_H
#define EMLIO_MOUNT_REPLICAS_H

#include "mount/remote_store.h"

/* EMLIO_EDATA if a sample of a member's `own` files differs from the copies that the supply shows,
 * which have the same sizes. */
emlio_status emlio_replicas_compare(const emlio_supply *supply, const emlio_file_list *own,
                                    size_t member, const emlio_watch *watch, emlio_error *err);

#endif
