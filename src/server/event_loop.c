#include "server/event_loop.h"

#include "base/thread.h"

typedef struct loop_entry {
    emlio_loop *loop;
    emlio_transport *transport; /* until there is a session */
    emlio_client *client;
    emlio_session *session;
    emlio_link link, ticking;
    emlio_link due; /* in the loop's `due` list, or alone; under its lock */
} loop_entry;

struct emlio_loop {
    emlio_server_state *server;
    pthread_t thread;
    emlio_poller poller;
    emlio_link entries, ticking;
    int64_t tick_at;
    atomic_bool rescanned, wake_all, stopping;

    pthread_mutex_t lock;
    emlio_link due;
    size_t due_count;
    bool asleep;
};

/* Under the lock. */
static void make_due(emlio_loop *loop, loop_entry *entry)
{
    if (!emlio_list_empty(&entry->due))
        return;
    emlio_list_append(&loop->due, &entry->due);
    loop->due_count++;
    if (loop->asleep)
        emlio_wakeup_signal(loop->poller.wakeup);
    loop->asleep = false;
}

static void post(void *owner, atomic_bool *flag)
{
    loop_entry *entry = owner;
    emlio_loop *loop = entry->loop;
    pthread_mutex_lock(&loop->lock);
    make_due(loop, entry);
    if (flag)
        atomic_store(flag, true);
    pthread_mutex_unlock(&loop->lock);
}

static void remove_entry(emlio_loop *loop, loop_entry *entry)
{
    pthread_mutex_lock(&loop->lock);
    loop->due_count -= !emlio_list_empty(&entry->due);
    emlio_list_remove(&entry->due);
    pthread_mutex_unlock(&loop->lock);
    emlio_list_remove(&entry->link);
    if (entry->session)
        emlio_session_free(entry->session);
    else
        emlio_transport_free(entry->transport);
    emlio_clients_release(entry->client);
    free(entry);
}

static void advance(emlio_loop *loop, loop_entry *entry, bool stopping)
{
    if (!entry->session) {
        emlio_list_append(&loop->entries, &entry->link);
        emlio_session_ctx ctx = {.server = loop->server,
                                 .client = entry->client,
                                 .channel.transport = entry->transport,
                                 .post = post,
                                 .owner = entry};
        if (emlio_poller_add(&loop->poller, entry->transport, entry, NULL) == EMLIO_OK)
            entry->session = emlio_session_new(&ctx);
    }
    if (entry->session && stopping)
        emlio_session_close(entry->session);
    emlio_session_need need =
        entry->session ? emlio_session_advance(entry->session) : EMLIO_SESSION_FREE;
    emlio_list_remove(&entry->ticking);
    if (need == EMLIO_SESSION_TICKS)
        emlio_list_append(&loop->ticking, &entry->ticking);
    else if (need == EMLIO_SESSION_TURN)
        post(entry, NULL);
    else if (need == EMLIO_SESSION_FREE)
        remove_entry(loop, entry);
}

static void wait_for_events(emlio_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool asleep = loop->asleep = loop->due_count == 0;
    pthread_mutex_unlock(&loop->lock);
    void *ready[EMLIO_POLLER_EVENTS];
    int64_t until_tick = EMLIO_MAX(loop->tick_at - emlio_now(), 0) / EMLIO_MS + 1;
    int timeout = emlio_list_empty(&loop->ticking) ? -1 : (int)until_tick;
    size_t count = emlio_poller_wait(&loop->poller, asleep ? timeout : 0, ready);

    pthread_mutex_lock(&loop->lock);
    loop->asleep = false;
    for (size_t i = 0; i < count; i++)
        make_due(loop, ready[i]);
    /* Not at every turn, or idle, unauthenticated clients would slow down those who are served. */
    int64_t now = emlio_now();
    if (atomic_exchange(&loop->rescanned, false) || now >= loop->tick_at) {
        loop->tick_at = now + EMLIO_SESSION_TICK;
        EMLIO_LIST_EACH (link, &loop->ticking)
            make_due(loop, EMLIO_CONTAINER(link, loop_entry, ticking));
    }
    pthread_mutex_unlock(&loop->lock);
}

/* Gives one turn to each session that is due now. True once the loop is to end. */
static bool take_turns(emlio_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool stopping = atomic_load(&loop->stopping);
    if (atomic_exchange(&loop->wake_all, false) || stopping)
        EMLIO_LIST_EACH (link, &loop->entries)
            make_due(loop, EMLIO_CONTAINER(link, loop_entry, link));
    for (size_t turns = loop->due_count; turns > 0 && loop->due_count > 0; turns--) {
        loop_entry *entry = EMLIO_CONTAINER(emlio_list_pop(&loop->due), loop_entry, due);
        loop->due_count--;
        pthread_mutex_unlock(&loop->lock);
        advance(loop, entry, stopping);
        pthread_mutex_lock(&loop->lock);
    }
    pthread_mutex_unlock(&loop->lock);
    return stopping && emlio_list_empty(&loop->entries);
}

static void *run(void *argument)
{
    emlio_loop *loop = argument;
    while (!take_turns(loop))
        wait_for_events(loop);
    return NULL;
}

static void destroy(emlio_loop *loop)
{
    emlio_poller_close(&loop->poller);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

emlio_status emlio_loop_new(emlio_server_state *server, emlio_loop **out, emlio_error *err)
{
    emlio_loop *loop = malloc(sizeof *loop);
    if (!loop)
        return emlio_fail_memory(err);
    *loop = (emlio_loop){.server = server, .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_list_init(&loop->entries);
    emlio_list_init(&loop->ticking);
    emlio_list_init(&loop->due);
    emlio_status rc = emlio_poller_open(&loop->poller, err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_start(&loop->thread, "emlio-loop", run, loop, err);
    if (rc != EMLIO_OK) {
        destroy(loop);
        return rc;
    }
    *out = loop;
    return EMLIO_OK;
}

void emlio_loop_adopt(emlio_loop *loop, emlio_transport *transport, emlio_client *client)
{
    loop_entry *entry = malloc(sizeof *entry);
    if (!entry) {
        emlio_transport_free(transport);
        emlio_clients_release(client);
        return;
    }
    *entry = (loop_entry){.loop = loop, .transport = transport, .client = client};
    emlio_list_init(&entry->ticking);
    emlio_list_init(&entry->due);
    post(entry, NULL);
}

void emlio_loop_wake(emlio_loop *loop, bool all)
{
    atomic_store(all ? &loop->wake_all : &loop->rescanned, true);
    emlio_wakeup_signal(loop->poller.wakeup);
}

void emlio_loop_free(emlio_loop *loop)
{
    atomic_store(&loop->stopping, true);
    emlio_loop_wake(loop, true);
    pthread_join(loop->thread, NULL);
    destroy(loop);
}
