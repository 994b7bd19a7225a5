/* Gives an order to every daemon, and follows the loading. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/jansson_io.h"
#include "base/watch.h"
#include "cli/cache.h"
#include "cli/console.h"
#include "cli/output.h"

typedef struct campaign {
    const cli_cache_target *target;
    size_t count;
    bool *lost;
    const char *shortfall; /* the key of what found no room, and concerns this order */
    int64_t date;
} campaign;

typedef struct tally {
    uint64_t done, total, unplaced, changed;
    size_t working;
    emlio_error trouble;
} tally;

static emlio_status note_failure(campaign *c, const emlio_peer_call *d, const emlio_error *failure,
                                 emlio_error *err)
{
    if (!d->lost || failure->status != EMLIO_ESOURCE)
        return emlio_fail_as(err, failure);
    c->lost[d->member] = true;
    for (size_t m = 0; m < c->count; m++) {
        if (!c->lost[m]) {
            emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING,
                            "%s; it will learn of this from the others", failure->message);
            return EMLIO_OK;
        }
    }
    return emlio_fail_as(err, failure);
}

/* All are told before any is heard, since a `sync` may take each of them minutes. */
static emlio_status tell_all(campaign *c, const json_t *order, emlio_error *err)
{
    char *text = emlio_json_dump(order, JSON_COMPACT);
    emlio_peer_call *dialogues = calloc(c->count, sizeof *dialogues);
    emlio_bytes call = {0};
    emlio_status rc = text && dialogues ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        emlio_write_call(&call, EMLIO_OP_ADMIN, emlio_span_of(text));
    emlio_error failure;
    for (size_t m = 0; m < c->count && rc == EMLIO_OK; m++) {
        dialogues[m] = cli_dialogue(c->target, m);
        if (!c->lost[m] && emlio_peer_call_send(&dialogues[m], &call, &failure) != EMLIO_OK)
            rc = note_failure(c, &dialogues[m], &failure, err);
    }
    for (size_t m = 0; dialogues && m < c->count; m++) {
        emlio_peer_call *d = &dialogues[m];
        if (rc == EMLIO_OK && !c->lost[m] && emlio_peer_call_receive(d, &failure) != EMLIO_OK) {
            rc = note_failure(c, d, &failure, err);
        } else if (d->answered && json_is_true(json_object_get(order, "trial"))) {
            json_t *result;
            if (emlio_json_load(d->result, &result, NULL) == EMLIO_ENOMEM)
                rc = emlio_fail_memory(err);
            c->date = EMLIO_MAX(c->date, cli_json_number(result, "time"));
            json_decref(result);
        }
        emlio_peer_call_end(d);
    }
    emlio_bytes_free(&call);
    free(dialogues);
    free(text);
    return rc;
}

static emlio_status poll_all(campaign *c, tally *t, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < c->count && rc == EMLIO_OK; m++) {
        emlio_peer_call d = cli_dialogue(c->target, m);
        emlio_error failure;
        json_t *status = NULL;
        if (!c->lost[m] && emlio_peer_call_json(&d, EMLIO_OP_STATUS, &status, &failure) != EMLIO_OK)
            rc = note_failure(c, &d, &failure, err);
        const json_t *work = json_object_get(status, "work");
        const char *trouble = emlio_text_at(work, "trouble");
        t->done += (uint64_t)cli_json_number(work, "done");
        t->total += (uint64_t)cli_json_number(work, "total");
        t->unplaced += (uint64_t)cli_json_number(work, c->shortfall);
        t->changed += (uint64_t)cli_json_number(work, "changed");
        t->working += work && cli_json_number(work, "settled") < c->date;
        if (*trouble)
            emlio_error_set(&t->trouble, EMLIO_ESOURCE, ": %s: %s",
                            emlio_peer_table_members(c->target->roster).items[m], trouble);
        json_decref(status);
    }
    return rc;
}

static emlio_status conclude(const tally *t, emlio_error *err)
{
    if (t->changed > 0)
        return emlio_fail(
            err, EMLIO_EDATA,
            "%s could not be loaded, since files have changed: run `emlio cache sync`",
            cli_size_of((double)t->changed).text);
    if (t->unplaced > 0)
        return emlio_fail(err, EMLIO_ESTATE, "the cache has no room for %s of the %s",
                          cli_size_of((double)t->unplaced).text,
                          cli_size_of((double)t->total).text);
    return EMLIO_OK;
}

static emlio_status follow(campaign *c, emlio_error *err)
{
    uint64_t furthest = 0;
    for (int64_t since = emlio_now(), pause = 5 * EMLIO_MS;;) {
        tally t = {0};
        emlio_status rc = poll_all(c, &t, err);
        if (rc != EMLIO_OK || t.working == 0)
            return rc == EMLIO_OK ? conclude(&t, err) : rc;
        since = t.done > furthest ? emlio_now() : since;
        furthest = EMLIO_MAX(furthest, t.done);
        if (emlio_now() - since > c->target->timeout)
            return emlio_fail(err, EMLIO_ESOURCE,
                              "no progress for %g s, though the daemons keep trying%s",
                              emlio_seconds(c->target->timeout), t.trouble.message);
        cli_progress("loading", t.done / EMLIO_MIB, t.total / EMLIO_MIB, "MiB");
        poll(NULL, 0, (int)(pause / EMLIO_MS));
        pause = EMLIO_MIN(2 * pause, EMLIO_WATCH_PERIOD);
    }
}

emlio_status cli_cache_admin(const cli_cache_target *target, const char *kind, int64_t value,
                             bool wait, emlio_error *err)
{
    campaign c = {target, .count = emlio_peer_table_members(target->roster).count};
    c.shortfall = strcmp(kind, "load") == 0 ? "unplaced" : "unkept";
    c.lost = calloc(c.count, sizeof *c.lost);
    emlio_status rc = c.lost ? EMLIO_OK : emlio_fail_memory(err);
    for (int trial = 1; trial >= 0 && rc == EMLIO_OK; trial--) {
        json_t *order = json_pack("{ss ss sI sI sb}", "kind", kind, "part", target->part, "value",
                                  (json_int_t)value, "time", (json_int_t)c.date, "trial", trial);
        rc = order ? tell_all(&c, order, err)
                   : emlio_fail(err, EMLIO_EINVAL, "the part's name is not UTF-8: use a pattern");
        json_decref(order);
    }
    if (rc == EMLIO_OK && wait)
        rc = follow(&c, err);
    cli_progress_end();
    free(c.lost);
    return rc;
}
