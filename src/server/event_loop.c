#include "server/event_loop.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/thread.h"

enum {
    EVENTS_A_WAIT = 64
};

typedef struct seat {
    emlio_loop *loop;
    int fd; /* until there is a session */
    emlio_client *client;
    emlio_session *session;
    uint32_t events;
    emlio_link seated, ticking;
    emlio_link due; /* in the loop's `due` list, or alone; under its lock */
} seat;

struct emlio_loop {
    emlio_server_state *service;
    pthread_t thread;
    int epoll, bell;
    emlio_link seats, ticking;
    int64_t tick_at;
    atomic_bool news, roused;

    pthread_mutex_t lock;
    emlio_link due;
    size_t due_count;
    bool asleep, stopping;
};

/* Under the lock. */
static void make_due(emlio_loop *loop, seat *s)
{
    if (!emlio_list_empty(&s->due))
        return;
    emlio_list_append(&loop->due, &s->due);
    loop->due_count++;
    if (loop->asleep)
        emlio_wakeup_signal(loop->bell);
    loop->asleep = false;
}

static void post(void *owner, atomic_bool *flag)
{
    seat *s = owner;
    emlio_loop *loop = s->loop;
    pthread_mutex_lock(&loop->lock);
    make_due(loop, s);
    if (flag)
        atomic_store(flag, true);
    pthread_mutex_unlock(&loop->lock);
}

static void unseat(emlio_loop *loop, seat *s)
{
    pthread_mutex_lock(&loop->lock);
    loop->due_count -= !emlio_list_empty(&s->due);
    emlio_list_remove(&s->due);
    pthread_mutex_unlock(&loop->lock);
    emlio_list_remove(&s->seated);
    if (s->session)
        emlio_session_free(s->session);
    emlio_clients_release(s->client);
    free(s);
}

static void advance(emlio_loop *loop, seat *s, bool stopping)
{
    if (!s->session) {
        emlio_list_append(&loop->seats, &s->seated);
        s->session = emlio_session_new(s->fd, s->client, loop->service,
                                       &(emlio_session_host){loop->epoll, s, post});
    }
    if (s->session && stopping)
        emlio_session_close(s->session);
    emlio_session_need need =
        s->session ? emlio_session_advance(s->session, s->events) : EMLIO_SESSION_FREE;
    s->events = 0;
    emlio_list_remove(&s->ticking);
    if (need == EMLIO_SESSION_TICKS)
        emlio_list_append(&loop->ticking, &s->ticking);
    else if (need == EMLIO_SESSION_TURN)
        post(s, NULL);
    else if (need == EMLIO_SESSION_FREE)
        unseat(loop, s);
}

static void wait_for_events(emlio_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool asleep = loop->asleep = loop->due_count == 0;
    pthread_mutex_unlock(&loop->lock);
    struct epoll_event events[EVENTS_A_WAIT];
    int64_t until_tick = EMLIO_MAX(loop->tick_at - emlio_now(), 0) / EMLIO_MS + 1;
    int timeout = emlio_list_empty(&loop->ticking) ? -1 : (int)until_tick;
    int count = epoll_wait(loop->epoll, events, EVENTS_A_WAIT, asleep ? timeout : 0);

    pthread_mutex_lock(&loop->lock);
    loop->asleep = false;
    for (int i = 0; i < count; i++) {
        seat *s = events[i].data.ptr;
        if (s) {
            s->events |= events[i].events;
            make_due(loop, s);
        } else {
            emlio_wakeup_clear(loop->bell);
        }
    }
    /* Not at every turn, or idle strangers would slow down those who are served. */
    int64_t now = emlio_now();
    if (atomic_exchange(&loop->news, false) || now >= loop->tick_at) {
        loop->tick_at = now + EMLIO_SESSION_TICK;
        EMLIO_LIST_EACH (link, &loop->ticking)
            make_due(loop, EMLIO_CONTAINER(link, seat, ticking));
    }
    pthread_mutex_unlock(&loop->lock);
}

/* Gives one turn to each session that is due now. True once the loop is to end. */
static bool take_turns(emlio_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool stopping = loop->stopping;
    if (atomic_exchange(&loop->roused, false) || stopping)
        EMLIO_LIST_EACH (link, &loop->seats)
            make_due(loop, EMLIO_CONTAINER(link, seat, seated));
    for (size_t turns = loop->due_count; turns > 0 && loop->due_count > 0; turns--) {
        seat *s = EMLIO_CONTAINER(emlio_list_pop(&loop->due), seat, due);
        loop->due_count--;
        pthread_mutex_unlock(&loop->lock);
        advance(loop, s, stopping);
        pthread_mutex_lock(&loop->lock);
    }
    pthread_mutex_unlock(&loop->lock);
    return stopping && emlio_list_empty(&loop->seats);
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
    emlio_poller_close(loop->epoll, loop->bell);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

emlio_status emlio_loop_new(emlio_server_state *service, emlio_loop **out, emlio_error *err)
{
    emlio_loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return emlio_fail_memory(err);
    loop->service = service;
    pthread_mutex_init(&loop->lock, NULL);
    emlio_list_init(&loop->seats);
    emlio_list_init(&loop->ticking);
    emlio_list_init(&loop->due);
    emlio_status rc = emlio_poller_open(&loop->epoll, &loop->bell, err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_start(&loop->thread, "emlio-loop", run, loop, err);
    if (rc != EMLIO_OK) {
        destroy(loop);
        return rc;
    }
    *out = loop;
    return EMLIO_OK;
}

void emlio_loop_adopt(emlio_loop *loop, int fd, emlio_client *client)
{
    seat *s = malloc(sizeof *s);
    if (!s) {
        close(fd);
        emlio_clients_release(client);
        return;
    }
    *s = (seat){.loop = loop, .fd = fd, .client = client};
    emlio_list_init(&s->ticking);
    emlio_list_init(&s->due);
    post(s, NULL);
}

void emlio_loop_wake(emlio_loop *loop)
{
    atomic_store(&loop->news, true);
    emlio_wakeup_signal(loop->bell);
}

void emlio_loop_wake_all(emlio_loop *loop)
{
    atomic_store(&loop->roused, true);
    emlio_wakeup_signal(loop->bell);
}

void emlio_loop_free(emlio_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    loop->stopping = true;
    pthread_mutex_unlock(&loop->lock);
    emlio_loop_wake(loop);
    pthread_join(loop->thread, NULL);
    destroy(loop);
}
