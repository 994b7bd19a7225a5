#include "mount/replicas.h"

#include <stdlib.h>

#include "cluster/multi_get.h"
#include "dataset/shard_file.h"
#include "store/outage_watch.h"

enum {
    PIECE_BYTES = 4096,
    MOST_FILES = 4 * EMLIO_MAX_BLOCK_RANGES
};

typedef struct comparison {
    const emlio_supply *supply;
    size_t member, count;
    emlio_block_range theirs[EMLIO_MAX_BLOCK_RANGES], shown[EMLIO_MAX_BLOCK_RANGES];
    uint8_t bytes[2][EMLIO_MAX_BLOCK_RANGES][PIECE_BYTES];
} comparison;

/* The copy that is shown in this file's place, or NULL if that is the file itself. */
static const emlio_listed_file *twin_of(const emlio_supply *supply, const emlio_listed_file *file)
{
    const emlio_listed_file *shown = emlio_file_list_find_name(supply->inventory, file->name);
    return emlio_block_count(file) > 0 && shown->stat.stamp != file->stat.stamp ? shown : NULL;
}

static emlio_block_range middle_of(const emlio_listed_file *file, uint8_t *into)
{
    uint64_t size = EMLIO_MIN(file->stat.size, PIECE_BYTES);
    return emlio_block_range_at(file, (file->stat.size - size) / 2, size, into);
}

static emlio_status flush(comparison *c, const emlio_watch *watch, emlio_error *err)
{
    emlio_multi_get relay = {c->supply->roster, EMLIO_OP_FETCH, .watch = watch};
    for (size_t i = 0; i < c->count; i++)
        emlio_multi_get_add(&relay, c->member, &c->theirs[i]);
    emlio_multi_get_send(&relay);
    emlio_status rc = emlio_multi_get_receive(&relay, err);
    if (rc == EMLIO_OK && relay.missed.status != EMLIO_OK)
        return emlio_fail_as(err, &relay.missed);
    emlio_outage outage;
    emlio_outage_begin(&outage, watch);
    if (rc == EMLIO_OK)
        rc = emlio_supply_read(c->supply, c->shown, c->count, &outage.watch, err);
    if (rc == EMLIO_ECANCELED && emlio_outage_is_cause(&outage))
        return emlio_fail(err, EMLIO_ESOURCE, "%s: no daemon sends it, to compare its copies",
                          c->shown[0].file->name);
    for (size_t i = 0; i < c->count && rc == EMLIO_OK; i++) {
        const emlio_block_range *a = &c->theirs[i], *b = &c->shown[i];
        if (a->state == EMLIO_BLOCK_READ && b->state == EMLIO_BLOCK_READ &&
            memcmp(a->into, b->into, a->size) != 0)
            rc = emlio_fail(err, EMLIO_EDATA,
                            "%s has other bytes on %s than on another daemon: make the copies "
                            "equal, or rename one",
                            a->file->name,
                            emlio_peer_table_members(c->supply->roster).items[c->member]);
    }
    c->count = 0;
    return rc;
}

emlio_status emlio_replicas_compare(const emlio_supply *supply, const emlio_file_list *own,
                                    size_t member, const emlio_watch *watch, emlio_error *err)
{
    size_t twins = 0;
    for (size_t i = 0; i < own->count; i++)
        twins += twin_of(supply, &own->files[i]) != NULL;
    comparison *c = calloc(1, sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    c->supply = supply;
    c->member = member;
    emlio_status rc = EMLIO_OK;
    size_t wanted = EMLIO_MIN(twins, MOST_FILES), passed = 0, taken = 0;
    for (const emlio_listed_file *file = own->files; taken < wanted && rc == EMLIO_OK; file++) {
        const emlio_listed_file *shown = twin_of(supply, file);
        if (!shown || passed++ != emlio_spread(taken, wanted, twins))
            continue;
        c->theirs[c->count] = middle_of(file, c->bytes[0][c->count]);
        c->shown[c->count] = middle_of(shown, c->bytes[1][c->count]);
        taken++;
        if (++c->count == EMLIO_MAX_BLOCK_RANGES || taken == wanted)
            rc = flush(c, watch, err);
    }
    free(c);
    return rc;
}
