/* How other threads hand work to one thread, tell it of cancellations and ask it to stop. */
#ifndef EMLIO_BASE_MAILBOX_H
#define EMLIO_BASE_MAILBOX_H

#include "base/list.h"
#include "base/thread.h"

typedef struct emlio_mail {
    emlio_link messages;
    bool cancels, stop; /* `stop` comes with `cancels`, and stays set */
} emlio_mail;

typedef struct emlio_mailbox {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    int wakeup;
    emlio_mail mail;
} emlio_mailbox;

/* Mail signals `wakeup`, for a reader that waits on sockets too. With -1, it waits in the take. */
void emlio_mailbox_init(emlio_mailbox *box, int wakeup);
void emlio_mailbox_destroy(emlio_mailbox *box);

void emlio_mailbox_post(emlio_mailbox *box, emlio_link *message);
void emlio_mailbox_post_cancels(emlio_mailbox *box, bool stop);

/* Takes all the mail. If there is none, it first waits until `deadline`, which may be 0 or
 * INT64_MAX. */
void emlio_mailbox_take(emlio_mailbox *box, int64_t deadline, emlio_mail *mail);

#endif
