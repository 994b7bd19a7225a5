#include "net/resolver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_account.h"
#include "base/mailbox.h"
#include "base/watch.h"

#define MIN_LIFETIME EMLIO_SECOND
#define CONNECT_TIMEOUT EMLIO_SECOND

typedef struct emlio_lookup {
    emlio_address address;
    emlio_mailbox mailbox; /* `answer` is posted to it; its wakeup is the thread's own copy */
    atomic_bool released;  /* by the thread or the resolver; the second to let go frees it */
    bool used;             /* the resolver's: it has taken the answer */

    emlio_link answer;
    emlio_error failure;
    bool unknown;
    struct addrinfo *list; /* NULL after a failure */
    int64_t answered_at;
} lookup;

static void release(lookup *l)
{
    if (!atomic_exchange(&l->released, true))
        return;
    if (l->list)
        freeaddrinfo(l->list);
    emlio_mailbox_destroy(&l->mailbox);
    free(l);
}

static void resolve(lookup *l)
{
    struct addrinfo *list;
    if (emlio_address_resolve(&l->address, &list, &l->unknown, &l->failure) == EMLIO_OK)
        l->list = list;
    l->answered_at = emlio_now();
    emlio_mailbox_post(&l->mailbox, &l->answer);
}

static void *run(void *argument)
{
    lookup *l = argument;
    resolve(l);
    if (l->mailbox.wakeup >= 0)
        close(l->mailbox.wakeup);
    release(l);
    return NULL;
}

static emlio_status start_thread(lookup *l, int wakeup, emlio_error *err)
{
    if (wakeup >= 0 && (l->mailbox.wakeup = fcntl(wakeup, F_DUPFD_CLOEXEC, 0)) < 0)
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
    else if (wakeup >= 0)
        close(l->mailbox.wakeup);
    return rc;
}

static emlio_status start(emlio_resolver *self, const emlio_address *address, int wakeup,
                          emlio_error *err)
{
    lookup *l = calloc(1, sizeof *l);
    if (!l)
        return emlio_fail_memory(err);
    l->address = *address;
    emlio_mailbox_init(&l->mailbox, -1);
    if (emlio_host_is_numeric(address->host)) {
        resolve(l);
        l->released = true;
    } else if (start_thread(l, wakeup, err) != EMLIO_OK) {
        emlio_mailbox_destroy(&l->mailbox);
        free(l);
        return EMLIO_ENOMEM;
    }
    self->lookup = l;
    return EMLIO_OK;
}

static bool is_outdated(const emlio_resolver *self, const emlio_address *address)
{
    const lookup *l = self->lookup;
    if (l->address.port != address->port || strcmp(l->address.host, address->host) != 0)
        return true;
    return l->used && !self->current && emlio_now() - l->answered_at >= MIN_LIFETIME;
}

emlio_status emlio_resolver_get(emlio_resolver *self, const emlio_address *address, int wakeup,
                                const struct addrinfo **found, bool *unknown, emlio_error *err)
{
    *found = NULL;
    *unknown = false;
    if (self->lookup && is_outdated(self, address))
        emlio_resolver_clear(self);
    if (!self->lookup && start(self, address, wakeup, err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    lookup *l = self->lookup;
    if (!l->used) {
        emlio_mail mail;
        emlio_mailbox_take(&l->mailbox, wakeup < 0 ? emlio_now() + EMLIO_WATCH_PERIOD : 0, &mail);
        if (emlio_list_empty(&mail.messages))
            return EMLIO_OK;
        l->used = true;
    }
    *unknown = l->unknown;
    if (!l->list)
        return emlio_fail_as(err, &l->failure);
    if (!self->current)
        self->current = l->list;
    *found = self->current;
    return EMLIO_OK;
}

bool emlio_resolver_advance(emlio_resolver *self)
{
    if (self->current)
        self->current = self->current->ai_next;
    return self->current != NULL;
}

int64_t emlio_resolver_connect_timeout(const emlio_resolver *self)
{
    if (!self->current || !self->lookup->list->ai_next)
        return INT64_MAX;
    return self->current->ai_next ? CONNECT_TIMEOUT : 3 * CONNECT_TIMEOUT;
}

void emlio_resolver_clear(emlio_resolver *self)
{
    if (self->lookup)
        release(self->lookup);
    *self = (emlio_resolver){0};
}
