#include "net/resolver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_account.h"
#include "base/thread.h"

#define MIN_LIFETIME EMLIO_SECOND
#define CONNECT_TIMEOUT EMLIO_SECOND

typedef struct emlio_lookup {
    emlio_address address;
    int wakeup; /* the thread's own copy */
    /* Set by the thread when it has the answer, and by the resolver when it lets go. The second to
     * do so frees the look-up. */
    atomic_bool released;

    emlio_status status;
    emlio_error failure;
    bool unknown;
    struct addrinfo *list;
    int64_t answered_at;
    bool used; /* the resolver's: the answer has been handed out */
} lookup;

static void release(lookup *l)
{
    if (!atomic_exchange(&l->released, true))
        return;
    if (l->status == EMLIO_OK)
        freeaddrinfo(l->list);
    free(l);
}

static void resolve(lookup *l)
{
    l->status = emlio_address_resolve(&l->address, &l->list, &l->unknown, &l->failure);
    l->answered_at = emlio_now();
}

static void *run(void *argument)
{
    int wakeup = ((lookup *)argument)->wakeup;
    resolve(argument);
    release(argument);
    emlio_wakeup_signal(wakeup);
    close(wakeup);
    return NULL;
}

static emlio_status start_thread(lookup *l, int wakeup, emlio_error *err)
{
    if ((l->wakeup = fcntl(wakeup, F_DUPFD_CLOEXEC, 0)) < 0)
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot resolve %s", l->address.host);
    /* The thread may outlive the caller's account, so it belongs to none. */
    bool accounted = emlio_cpu_account_current() != NULL;
    emlio_cpu_scope scope = emlio_cpu_account_enter(NULL);
    pthread_t thread;
    emlio_status rc = emlio_thread_start(&thread, "emlio-resolve", run, l, err);
    if (accounted)
        emlio_cpu_account_leave(&scope);
    if (rc == EMLIO_OK)
        pthread_detach(thread);
    else
        close(l->wakeup);
    return rc;
}

static emlio_status start(emlio_resolver *resolver, const emlio_address *address, int wakeup,
                          emlio_error *err)
{
    lookup *l = calloc(1, sizeof *l);
    if (!l)
        return emlio_fail_memory(err);
    l->address = *address;
    emlio_status rc = EMLIO_OK;
    if (wakeup < 0 || emlio_host_is_numeric(address->host)) {
        resolve(l);
        l->released = true;
    } else {
        rc = start_thread(l, wakeup, err);
    }
    if (rc == EMLIO_OK)
        resolver->lookup = l;
    else
        free(l);
    return rc;
}

static bool is_outdated(const emlio_resolver *resolver, const emlio_address *address)
{
    const lookup *l = resolver->lookup;
    if (l->address.port != address->port || strcmp(l->address.host, address->host) != 0)
        return true;
    return l->used && !resolver->current && emlio_now() - l->answered_at >= MIN_LIFETIME;
}

emlio_status emlio_resolver_get(emlio_resolver *resolver, const emlio_address *address, int wakeup,
                                const struct addrinfo **found, bool *unknown, emlio_error *err)
{
    *found = NULL;
    *unknown = false;
    if (resolver->lookup && is_outdated(resolver, address))
        emlio_resolver_clear(resolver);
    emlio_status rc = resolver->lookup ? EMLIO_OK : start(resolver, address, wakeup, err);
    lookup *l = resolver->lookup;
    if (rc != EMLIO_OK || !atomic_load(&l->released))
        return rc;
    l->used = true;
    *unknown = l->unknown;
    if (l->status != EMLIO_OK)
        return emlio_fail_as(err, &l->failure);
    if (!resolver->current)
        resolver->current = l->list;
    *found = resolver->current;
    return EMLIO_OK;
}

bool emlio_resolver_advance(emlio_resolver *resolver)
{
    if (resolver->current)
        resolver->current = resolver->current->ai_next;
    return resolver->current != NULL;
}

int64_t emlio_resolver_connect_timeout(const emlio_resolver *resolver)
{
    if (!resolver->current || !resolver->lookup->list->ai_next)
        return INT64_MAX;
    return resolver->current->ai_next ? CONNECT_TIMEOUT : 3 * CONNECT_TIMEOUT;
}

void emlio_resolver_clear(emlio_resolver *resolver)
{
    if (resolver->lookup)
        release(resolver->lookup);
    *resolver = (emlio_resolver){0};
}
