/* One source's files, and the way to their bytes: its stores, or its daemons. Constant once open;
 * any thread. */
#ifndef EMLIO_MOUNT_REMOTE_STORE_H
#define EMLIO_MOUNT_REMOTE_STORE_H

#include "rpc/peer_table.h"

typedef struct emlio_supply {
    emlio_file_list *inventory;
    emlio_peer_table *roster; /* NULL if the files have stores */
} emlio_supply;

typedef struct emlio_supply_setup {
    const char *token, *ca_file; /* either may be NULL */
    int64_t timeout;
    emlio_watch log; /* warned of daemons that fail, on any thread */
} emlio_supply_setup;

/* Close it afterwards, on failure too. */
emlio_status emlio_supply_open(const char *source, const emlio_supply_setup *setup,
                               const emlio_watch *watch, emlio_supply *supply, emlio_error *err);
void emlio_supply_close(emlio_supply *supply);

/* At most EMLIO_MAX_BLOCK_RANGES. It keeps trying daemons until the watch cancels it. On success
 * none is still wanted. */
emlio_status emlio_supply_read(const emlio_supply *supply, emlio_block_range *slices, size_t count,
                               const emlio_watch *watch, emlio_error *err);

#endif
