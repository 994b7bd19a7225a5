#include "cluster/bootstrap.h"

#include <stdlib.h>

/* What the URL's daemons have said of their cluster. */
typedef struct cluster_view {
    emlio_strvec members;
    const char **addresses; /* for each member, how the URL names it, or NULL */
    size_t seed;            /* the first member that answered, or EMLIO_NO_MEMBER */
    bool mixed;             /* one has answered that is no member */
    bool refused;           /* one has answered with an error */
} cluster_view;

static bool learn_members(cluster_view *view, const json_t *members)
{
    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *name = json_string_value(json_array_get(members, i));
        if (!emlio_strvec_add(&view->members, name ? name : ""))
            return false;
    }
    view->addresses = calloc(view->members.count + 1, sizeof *view->addresses);
    return view->addresses != NULL;
}

static emlio_status ask_status(cluster_view *view, emlio_peer_call *call, const char *address,
                               emlio_error *err)
{
    json_t *status;
    emlio_status rc = emlio_peer_call_json(call, EMLIO_OP_STATUS, &status, err);
    view->refused |= rc != EMLIO_OK && (!call->lost || call->refused);
    if (rc != EMLIO_OK)
        return rc;
    const json_t *members = json_object_get(status, "members");
    size_t own = (size_t)json_integer_value(json_object_get(status, "member"));
    const char *name = json_string_value(json_array_get(members, own));
    if (name && !view->addresses && !learn_members(view, members))
        rc = emlio_fail_memory(err);
    ptrdiff_t member = name ? emlio_names_find(emlio_strvec_view(&view->members), name) : -1;
    view->mixed |= member < 0;
    if (rc == EMLIO_OK && member >= 0) {
        view->addresses[member] = address;
        view->seed = view->seed == EMLIO_NO_MEMBER ? (size_t)member : view->seed;
    }
    json_decref(status);
    return rc;
}

static emlio_status ask_all(cluster_view *view, const emlio_peer_table_setup *setup,
                            const emlio_watch *watch, emlio_error *err)
{
    emlio_names listed = setup->members;
    emlio_peer_table *table = NULL;
    emlio_error *failures = calloc(listed.count, sizeof *failures);
    emlio_status rc = failures ? emlio_peer_table_new(setup, &table, err) : emlio_fail_memory(err);
    for (size_t i = 0; i < listed.count && rc == EMLIO_OK; i++) {
        emlio_peer_call call = {table, i, .watch = watch};
        if (ask_status(view, &call, listed.items[i], &failures[i]) != EMLIO_OK &&
            failures[i].status != EMLIO_ESOURCE)
            rc = emlio_fail_as(err, &failures[i]);
    }
    /* A daemon that is not known to be a member may have files of its own. */
    for (size_t i = 0; i < listed.count && rc == EMLIO_OK; i++)
        if (failures[i].status != EMLIO_OK &&
            (view->mixed ||
             emlio_names_find(emlio_strvec_view(&view->members), listed.items[i]) < 0))
            rc = emlio_fail_as(err, &failures[i]);
    emlio_peer_table_release(table);
    free(failures);
    return rc;
}

emlio_status emlio_bootstrap_connect(emlio_bootstrap *b, const char *token, const char *ca_file,
                                     const emlio_watch *watch, emlio_error *err)
{
    cluster_view view = {.seed = EMLIO_NO_MEMBER};
    emlio_strvec listed = {0};
    emlio_status rc = emlio_urls_addresses(&b->urls, &listed, err);
    if (rc == EMLIO_OK && !b->credentials)
        rc = emlio_urls_credentials(&b->urls, token, ca_file, &b->log, &b->credentials, err);
    emlio_peer_table_setup setup = {.members = emlio_strvec_view(&listed),
                                    .self = EMLIO_NO_MEMBER,
                                    .dataset = b->urls.items->dataset,
                                    .credentials = b->credentials};
    if (rc == EMLIO_OK)
        rc = ask_all(&view, &setup, watch, err);
    b->unreachable = rc == EMLIO_ESOURCE && !view.refused;
    b->end = listed.count;
    if (!view.mixed && view.seed != EMLIO_NO_MEMBER) {
        b->first = view.seed;
        b->end = view.seed + 1;
        setup.members = emlio_strvec_view(&view.members);
        setup.addresses = view.addresses;
    }
    setup.log = b->log;
    if (rc == EMLIO_OK)
        rc = emlio_peer_table_new(&setup, &b->peers, err);
    emlio_strvec_free(&listed);
    emlio_strvec_free(&view.members);
    free(view.addresses);
    return rc;
}

void emlio_bootstrap_free(emlio_bootstrap *b)
{
    emlio_peer_table_release(b->peers);
    emlio_credentials_release(b->credentials);
    emlio_urls_free(&b->urls);
}
