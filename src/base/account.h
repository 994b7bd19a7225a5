/* Whose CPU time is whose. A thread that emlio_thread_start makes belongs to the account that its
 * maker had entered, if any. Any thread may call these. */
#ifndef EMLIO_BASE_ACCOUNT_H
#define EMLIO_BASE_ACCOUNT_H

#include <stdint.h>

/* All zeros is a new one. It must outlive its threads. */
typedef struct emlio_account {
    int64_t spent; /* by threads that have ended, and by visits */
} emlio_account;

/* A caller's thread, for as long as it works for an account. */
typedef struct emlio_visit {
    emlio_account *account, *previous;
    int64_t since;
} emlio_visit;

emlio_visit emlio_account_enter(emlio_account *account);
void emlio_account_leave(const emlio_visit *visit);

/* Nanoseconds so far. NULL stands for all accounts that this process has ever had. */
int64_t emlio_account_time(const emlio_account *account);

/* For emlio_thread_start: the calling thread's account, and running a new thread's body in one. */
emlio_account *emlio_account_current(void);
void *emlio_account_run(emlio_account *account, void *(*run)(void *), void *argument);

#endif
