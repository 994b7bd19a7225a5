#include "server/acceptor.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/watch.h"
#include "net/peer_user.h"

enum {
    PAUSE_MS = 50
};

/* The message goes in the clear, since a handshake would cost what the limit is there to save. */
static void turn_away(emlio_acceptor *acceptor, int fd, const emlio_error *why)
{
    char peer[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(fd, true, peer);
    emlio_refusal_reason kind =
        why->status == EMLIO_EAUTH ? EMLIO_REFUSED_TOKEN : EMLIO_REFUSED_CONNECTIONS;
    emlio_clients_refusal(acceptor->clients,
                          why->status == EMLIO_ENOMEM ? EMLIO_REFUSED_FAILURE : kind, peer,
                          why->message);
    emlio_channel channel;
    emlio_channel_open(&channel, fd, -1, NULL, 0, NULL);
    channel.writable = true;
    emlio_write_error(&channel.out, why);
    emlio_channel_flush(&channel, NULL);
    emlio_channel_close(&channel);
}

/* EMLIO_END if the client has gone. */
static emlio_status check_user(const emlio_acceptor *acceptor, int fd, emlio_error *err)
{
    static const char rule[] = "without --token-file or --allow-anonymous, the daemon serves only "
                               "its own user and root";
    uid_t user;
    emlio_status rc = emlio_peer_user(acceptor->diagnostics, fd, &user, err);
    if (rc == EMLIO_EAUTH)
        emlio_error_prefix(err, "%s, and it cannot tell who has connected", rule);
    if (rc == EMLIO_OK && user != 0 && user != geteuid())
        return emlio_fail(err, EMLIO_EAUTH, "%s, not user %u", rule, (unsigned)user);
    return rc;
}

static void admit(emlio_acceptor *acceptor, int fd, emlio_loop *loop)
{
    emlio_error why;
    emlio_client *client;
    emlio_address peer = emlio_socket_address(fd, true);
    emlio_status rc = acceptor->owner_only ? check_user(acceptor, fd, &why) : EMLIO_OK;
    if (rc == EMLIO_END)
        close(fd);
    else if (rc == EMLIO_OK &&
             emlio_clients_admit(acceptor->clients, peer.host, &client, &why) == EMLIO_OK)
        emlio_loop_adopt(loop, fd, client);
    else
        turn_away(acceptor, fd, &why);
}

static void *accept_all(void *argument)
{
    emlio_acceptor *acceptor = argument;
    bool starved = false;
    for (size_t next = 0; !atomic_load(&acceptor->shut);) {
        int fd = emlio_socket_accept(acceptor->listener);
        if (fd >= 0) {
            starved = false;
            admit(acceptor, fd, acceptor->loops[next++ % acceptor->loop_count]);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = acceptor->listener, .events = POLLIN}, 1, -1);
        } else if (emlio_is_shortage(errno)) {
            if (!starved)
                emlio_watch_log(acceptor->log, EMLIO_EVENT_WARNING,
                                "no descriptors or memory are left: new clients have to wait");
            starved = true;
            poll(NULL, 0, PAUSE_MS);
        }
    }
    return NULL;
}

emlio_status emlio_acceptor_listen(emlio_acceptor *acceptor, const char *text, bool anywhere,
                                   emlio_error *err)
{
    emlio_address address;
    struct addrinfo *list;
    emlio_status rc = emlio_address_parse(emlio_span_of(text), &address, err);
    if (rc == EMLIO_OK)
        rc = emlio_address_resolve(&address, &list, NULL, err);
    if (rc == EMLIO_OK) {
        if (anywhere || emlio_address_is_loopback(list->ai_addr))
            rc = emlio_socket_listen(list, &acceptor->listener, err);
        else
            rc = emlio_fail(err, EMLIO_EINVAL,
                            "other machines could read the data: give --token-file, or "
                            "--allow-anonymous if they may");
        freeaddrinfo(list);
    }
    acceptor->owner_only = !anywhere;
    if (rc == EMLIO_OK && acceptor->owner_only)
        acceptor->diagnostics = emlio_peer_user_open();
    if (rc == EMLIO_OK)
        emlio_socket_name(acceptor->listener, false, acceptor->address);
    else
        emlio_error_prefix(err, "%s", text);
    return rc;
}

emlio_status emlio_acceptor_start(emlio_acceptor *acceptor, emlio_error *err)
{
    emlio_status rc =
        emlio_thread_start(&acceptor->thread, "emlio-accept", accept_all, acceptor, err);
    acceptor->started = rc == EMLIO_OK;
    return rc;
}

void emlio_acceptor_stop(emlio_acceptor *acceptor)
{
    if (atomic_exchange(&acceptor->shut, true) || !acceptor->started)
        return;
    shutdown(acceptor->listener, SHUT_RDWR); /* ends the thread's poll */
    pthread_join(acceptor->thread, NULL);
}
