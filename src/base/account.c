#include "base/account.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/list.h"

typedef struct member {
    emlio_link link;
    emlio_account *account;
    clockid_t clock;
} member;

static pthread_mutex_t books = PTHREAD_MUTEX_INITIALIZER;
static emlio_link members = {&members, &members};
static int64_t all_spent;
static _Thread_local emlio_account *current;

static void close_books(void)
{
    pthread_mutex_unlock(&books);
}

static void hold_books(void)
{
    pthread_mutex_lock(&books);
}

static void begin_afresh(void)
{
    emlio_list_init(&members);
    all_spent = 0;
    close_books();
}

static void watch_forks(void)
{
    pthread_atfork(hold_books, close_books, begin_afresh);
}

static void open_books(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold_books();
}

static void charge(emlio_account *account, int64_t since)
{
    int64_t used = emlio_read_clock(CLOCK_THREAD_CPUTIME_ID) - since;
    account->spent += used;
    all_spent += used;
}

emlio_visit emlio_account_enter(emlio_account *account)
{
    emlio_visit visit = {account, current, emlio_read_clock(CLOCK_THREAD_CPUTIME_ID)};
    current = account;
    return visit;
}

void emlio_account_leave(const emlio_visit *visit)
{
    current = visit->previous;
    if (current)
        return; /* this time is already being counted */
    open_books();
    charge(visit->account, visit->since);
    close_books();
}

int64_t emlio_account_time(const emlio_account *account)
{
    open_books();
    int64_t time = account ? account->spent : all_spent;
    EMLIO_LIST_EACH (link, &members) {
        const member *m = EMLIO_CONTAINER(link, member, link);
        if (!account || m->account == account)
            time += emlio_read_clock(m->clock);
    }
    close_books();
    return time;
}

emlio_account *emlio_account_current(void)
{
    return current;
}

void *emlio_account_run(emlio_account *account, void *(*run)(void *), void *argument)
{
    member self = {.account = current = account};
    if (!account || pthread_getcpuclockid(pthread_self(), &self.clock) != 0)
        return run(argument);
    open_books();
    emlio_list_append(&members, &self.link);
    close_books();
    void *result = run(argument);
    open_books();
    emlio_list_remove(&self.link);
    charge(account, 0);
    close_books();
    return result;
}
