#include "cluster/bootstrap.h"

#include <stdlib.h>

typedef struct gathering {
    emlio_strvec listed, members;
    const char **aliases; /* for each member, how the URL names it, or NULL */
    size_t spokesman;
    emlio_error *failures; /* for each that is listed */
    const char *outsider;  /* one that answered, and is not of the first one's cluster */
} gathering;

static bool learn_members(gathering *g, const json_t *members)
{
    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *name = json_string_value(json_array_get(members, i));
        if (!emlio_strvec_add(&g->members, name ? name : ""))
            return false;
    }
    return (g->aliases = calloc(g->members.count, sizeof *g->aliases)) != NULL;
}

static emlio_status note_status(gathering *g, const char *address, const json_t *status,
                                emlio_error *err)
{
    const json_t *members = json_object_get(status, "members");
    size_t own = (size_t)json_integer_value(json_object_get(status, "member"));
    const char *name = json_string_value(json_array_get(members, own));
    if (name && !g->aliases && !learn_members(g, members))
        return emlio_fail_memory(err);
    ptrdiff_t place = name ? emlio_names_find(emlio_strvec_view(&g->members), name) : -1;
    if (place < 0) {
        g->outsider = address;
        return EMLIO_OK;
    }
    g->aliases[place] = address;
    g->spokesman = g->spokesman == EMLIO_NO_MEMBER ? (size_t)place : g->spokesman;
    return EMLIO_OK;
}

static emlio_status call_roll(gathering *g, emlio_peer_table *listed, const emlio_watch *watch,
                              emlio_error *err)
{
    for (size_t i = 0; i < g->listed.count; i++) {
        json_t *status;
        emlio_status rc = emlio_peer_call_json(&(emlio_peer_call){listed, i, .watch = watch},
                                               EMLIO_OP_STATUS, &status, &g->failures[i]);
        if (rc != EMLIO_OK && rc != EMLIO_ESOURCE)
            return emlio_fail_as(err, &g->failures[i]);
        rc = status ? note_status(g, g->listed.items[i], status, err) : EMLIO_OK;
        json_decref(status);
        if (rc != EMLIO_OK)
            return rc;
    }
    /* A daemon that is not known to be a member may have files of its own. */
    for (size_t i = 0; i < g->listed.count; i++)
        if (g->failures[i].status != EMLIO_OK &&
            (g->outsider ||
             emlio_names_find(emlio_strvec_view(&g->members), g->listed.items[i]) < 0))
            return emlio_fail_as(err, &g->failures[i]);
    return EMLIO_OK;
}

emlio_status emlio_bootstrap_connect(const emlio_urls *urls, const char *token, const char *ca_file,
                                     emlio_watch log, const emlio_watch *watch,
                                     emlio_bootstrap *meeting, emlio_error *err)
{
    gathering g = {.spokesman = EMLIO_NO_MEMBER,
                   .failures = calloc(urls->count, sizeof *g.failures)};
    emlio_status rc =
        g.failures ? emlio_urls_addresses(urls, &g.listed, err) : emlio_fail_memory(err);
    emlio_peer_table *listed = NULL;
    emlio_peer_table_setup setup = {emlio_strvec_view(&g.listed), .self = EMLIO_NO_MEMBER,
                                    .dataset = urls->items[0].dataset};
    if (rc == EMLIO_OK)
        rc = emlio_urls_credentials(urls, token, ca_file, &log, &setup.credentials, err);
    if (rc == EMLIO_OK && (rc = emlio_peer_table_new(&setup, &listed, err)) == EMLIO_OK)
        rc = call_roll(&g, listed, watch, err);
    meeting->spokesman = g.outsider ? EMLIO_NO_MEMBER : g.spokesman;
    if (meeting->spokesman != EMLIO_NO_MEMBER) {
        setup.members = emlio_strvec_view(&g.members);
        setup.addresses = g.aliases;
    }
    setup.log = log;
    if (rc == EMLIO_OK)
        rc = emlio_peer_table_new(&setup, &meeting->roster, err);
    emlio_peer_table_release(listed);
    emlio_credentials_release(setup.credentials);
    emlio_strvec_free(&g.listed);
    emlio_strvec_free(&g.members);
    free(g.aliases);
    free(g.failures);
    return rc;
}
