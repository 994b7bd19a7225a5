#include "mount/remote_store.h"

#include <inttypes.h>
#include <poll.h>

#include "base/watch.h"
#include "cluster/bootstrap.h"
#include "cluster/multi_get.h"
#include "mount/replicas.h"

static emlio_status check_agrees(const emlio_supply *supply, emlio_span listing, size_t member,
                                 const emlio_watch *watch, emlio_error *err)
{
    const emlio_file_list *all = supply->inventory;
    const char *daemon = emlio_peer_table_members(supply->roster).items[member];
    emlio_file_list *own;
    emlio_status rc = emlio_file_list_decode(listing, "", NULL, &own, err);
    if (rc != EMLIO_OK)
        return rc;
    for (const emlio_listed_file *f = own->files; f < own->files + own->count && rc == EMLIO_OK;
         f++) {
        const emlio_stat *chosen = &emlio_file_list_find_name(all, f->name)->stat;
        if (chosen->size != f->stat.size || chosen->kind != f->stat.kind)
            rc =
                emlio_fail(err, EMLIO_EDATA,
                           "%s has %" PRIu64 " bytes on %s and %" PRIu64 " on another daemon: make "
                           "the copies equal, or rename one",
                           f->name, f->stat.size, daemon, chosen->size);
    }
    if (rc == EMLIO_OK)
        rc = emlio_replicas_compare(supply, own, member, watch, err);
    emlio_file_list_release(own);
    return rc;
}

/* Listings that are put end to end are a listing. */
static emlio_status list_members(emlio_supply *supply, size_t first, size_t end,
                                 const emlio_watch *watch, emlio_error *err)
{
    emlio_bytes all = {0}, sizes = {0};
    emlio_status rc = EMLIO_OK;
    for (size_t m = first; m < end && rc == EMLIO_OK; m++) {
        emlio_peer_call d = {supply->roster, m, .watch = watch};
        if ((rc = emlio_peer_call_run(&d, EMLIO_OP_LIST, (emlio_span){0}, err)) == EMLIO_OK) {
            emlio_bytes_add(&all, d.result.data, d.result.size);
            emlio_bytes_add_varint(&sizes, d.result.size);
        }
        emlio_peer_call_end(&d);
    }
    emlio_span rest = emlio_bytes_span(&all), lengths = emlio_bytes_span(&sizes), listing;
    if (rc == EMLIO_OK)
        rc = all.failed || sizes.failed
                 ? emlio_fail_memory(err)
                 : emlio_file_list_decode(rest, "", NULL, &supply->inventory, err);
    for (uint64_t m = first, size;
         end - first > 1 && rc == EMLIO_OK && emlio_span_take_varint(&lengths, &size) &&
         emlio_span_take(&rest, size, &listing);
         m++)
        rc = check_agrees(supply, listing, m, watch, err);
    emlio_bytes_free(&all);
    emlio_bytes_free(&sizes);
    return rc;
}

emlio_status emlio_supply_open(const char *source, const emlio_supply_setup *setup,
                               const emlio_watch *watch, emlio_supply *supply, emlio_error *err)
{
    *supply = (emlio_supply){0};
    if (!emlio_is_url(source))
        return emlio_file_list_scan((emlio_names){1, &source}, NULL, true, setup->timeout, watch,
                                    &supply->inventory, err);
    emlio_urls urls;
    emlio_bootstrap meeting = {0};
    emlio_status rc = emlio_urls_parse(source, &urls, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&urls, setup->token, setup->ca_file, setup->log, watch,
                                     &meeting, err);
    supply->roster = meeting.roster;
    if (rc == EMLIO_OK)
        rc = meeting.spokesman == EMLIO_NO_MEMBER
                 ? list_members(supply, 0, urls.count, watch, err)
                 : list_members(supply, meeting.spokesman, meeting.spokesman + 1, watch, err);
    emlio_urls_free(&urls);
    return rc;
}

void emlio_supply_close(emlio_supply *supply)
{
    emlio_file_list_release(supply->inventory);
    emlio_peer_table_release(supply->roster);
}

/* Asks for each slice down its ranking, since a daemon with another listing lacks the file.
 * `missed` is why some daemon could not be asked, if one could not. */
static emlio_status ask_all(const emlio_supply *supply, emlio_block_range *slices, size_t count,
                            bool insist, const emlio_watch *watch, emlio_error *missed,
                            emlio_error *err)
{
    uint64_t ceilings[EMLIO_MAX_BLOCK_RANGES];
    memset(ceilings, 0xff, sizeof ceilings);
    for (;;) {
        emlio_multi_get relay = {supply->roster, EMLIO_OP_FETCH, .watch = watch};
        for (size_t i = 0; i < count; i++) {
            if (slices[i].state == EMLIO_BLOCK_READ)
                continue;
            size_t member = emlio_peer_table_next(
                supply->roster, emlio_block_range_slot(&slices[i]), &ceilings[i], insist);
            if (member != EMLIO_NO_MEMBER)
                emlio_multi_get_add(&relay, member, &slices[i]);
        }
        if (relay.count == 0)
            return EMLIO_OK;
        emlio_multi_get_send(&relay);
        emlio_status rc = emlio_multi_get_receive(&relay, err);
        if (relay.missed.status != EMLIO_OK)
            *missed = relay.missed;
        if (rc != EMLIO_OK)
            return rc;
    }
}

emlio_status emlio_supply_read(const emlio_supply *supply, emlio_block_range *slices, size_t count,
                               const emlio_watch *watch, emlio_error *err)
{
    if (!supply->roster)
        return emlio_block_ranges_read(slices, count, watch, err);
    for (bool insist = false;; insist = true) {
        emlio_error missed;
        missed.status = EMLIO_OK;
        emlio_status rc = ask_all(supply, slices, count, insist, watch, &missed, err);
        size_t read = 0;
        for (size_t i = 0; i < count; i++)
            read += slices[i].state == EMLIO_BLOCK_READ;
        if (missed.status != EMLIO_OK && read < count)
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", missed.message);
        if (rc != EMLIO_OK || read == count || (insist && missed.status == EMLIO_OK))
            return rc;
        if (insist)
            poll(NULL, 0, EMLIO_WATCH_PERIOD / EMLIO_MS);
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
}
