#include "base/mailbox.h"

void emlio_mailbox_init(emlio_mailbox *box, int wakeup)
{
    *box = (emlio_mailbox){.lock = PTHREAD_MUTEX_INITIALIZER, .wakeup = wakeup};
    emlio_cond_init(&box->posted);
    emlio_list_init(&box->mail.messages);
}

void emlio_mailbox_destroy(emlio_mailbox *box)
{
    pthread_cond_destroy(&box->posted);
    pthread_mutex_destroy(&box->lock);
}

static bool is_empty(const emlio_mailbox *box)
{
    return emlio_list_empty(&box->mail.messages) && !box->mail.cancels;
}

/* Only the first mail wakes the reader, which takes the rest with it. */
static void deliver(emlio_mailbox *box, emlio_link *message, bool stop)
{
    pthread_mutex_lock(&box->lock);
    int wakeup = is_empty(box) ? box->wakeup : -1;
    if (message)
        emlio_list_append(&box->mail.messages, message);
    box->mail.cancels |= !message;
    box->mail.stop |= stop;
    pthread_cond_signal(&box->posted);
    pthread_mutex_unlock(&box->lock);
    if (wakeup >= 0)
        emlio_wakeup_signal(wakeup);
}

void emlio_mailbox_post(emlio_mailbox *box, emlio_link *message)
{
    deliver(box, message, false);
}

void emlio_mailbox_post_cancels(emlio_mailbox *box, bool stop)
{
    deliver(box, NULL, stop);
}

void emlio_mailbox_take(emlio_mailbox *box, int64_t deadline, emlio_mail *mail)
{
    pthread_mutex_lock(&box->lock);
    if (is_empty(box) && deadline == INT64_MAX)
        pthread_cond_wait(&box->posted, &box->lock);
    else if (is_empty(box) && deadline > 0)
        emlio_cond_wait_until(&box->posted, &box->lock, deadline);
    *mail = (emlio_mail){.cancels = box->mail.cancels, .stop = box->mail.stop};
    emlio_list_init(&mail->messages);
    emlio_list_move(&mail->messages, &box->mail.messages);
    box->mail.cancels = false;
    pthread_mutex_unlock(&box->lock);
}
