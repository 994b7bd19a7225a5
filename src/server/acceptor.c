#include "server/acceptor.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/watch.h"

enum {
    PAUSE_MS = 50
};

/* The message goes in the clear, since a handshake would cost what the limit is there to save. */
static void refuse(emlio_acceptor *self, emlio_transport *transport, const emlio_address *address,
                   const emlio_error *why)
{
    char peer[EMLIO_ADDRESS_TEXT];
    emlio_address_format(address, peer);
    emlio_clients_refusal(self->clients, emlio_refusal_for(why->status, EMLIO_REFUSED_CONNECTIONS),
                          peer, why->message);
    emlio_channel channel = {.transport = transport};
    emlio_write_error(&channel.out, why);
    emlio_channel_flush(&channel, NULL);
    emlio_channel_close(&channel);
}

/* EMLIO_END if the client has gone. */
static emlio_status check_user(const emlio_acceptor *self, int fd, emlio_error *err)
{
    static const char rule[] = "without --token-file or --allow-anonymous, the daemon serves only "
                               "its own user and root";
    uid_t user;
    emlio_status rc = emlio_peer_user(self->diagnostics, fd, &user, err);
    if (rc == EMLIO_EAUTH)
        emlio_error_prefix(err, "%s, and it cannot tell who has connected", rule);
    if (rc == EMLIO_OK && user != 0 && user != geteuid())
        return emlio_fail(err, EMLIO_EAUTH, "%s, not user %u", rule, (unsigned)user);
    return rc;
}

static void admit(emlio_acceptor *self, int fd, emlio_loop *loop)
{
    emlio_transport *transport = emlio_transport_new(fd);
    if (!transport)
        return;
    emlio_error why;
    emlio_client *client;
    emlio_address peer = emlio_transport_peer(transport);
    emlio_status rc = self->owner_only ? check_user(self, fd, &why) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_clients_admit(self->clients, peer.host, &client, &why);
    if (rc == EMLIO_OK)
        emlio_loop_adopt(loop, transport, client);
    else if (rc == EMLIO_END)
        emlio_transport_free(transport);
    else
        refuse(self, transport, &peer, &why);
}

static void *accept_all(void *argument)
{
    emlio_acceptor *self = argument;
    bool starved = false;
    for (size_t next = 0; !atomic_load(&self->stopped);) {
        int fd = emlio_socket_accept(self->listener);
        if (fd >= 0) {
            starved = false;
            admit(self, fd, self->loops[next++ % self->loop_count]);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = self->listener, .events = POLLIN}, 1, -1);
        } else if (emlio_is_shortage(errno)) {
            if (!starved)
                emlio_watch_log(self->log, EMLIO_EVENT_WARNING,
                                "no descriptors or memory are left: new clients have to wait");
            starved = true;
            poll(NULL, 0, PAUSE_MS);
        }
    }
    return NULL;
}

emlio_status emlio_acceptor_listen(emlio_acceptor *self, const char *text, bool anywhere,
                                   emlio_error *err)
{
    emlio_address address;
    struct addrinfo *list;
    emlio_status rc = emlio_address_parse(emlio_span_of(text), &address, err);
    if (rc == EMLIO_OK)
        rc = emlio_address_resolve(&address, &list, NULL, err);
    if (rc == EMLIO_OK) {
        rc = anywhere || emlio_address_is_loopback(list->ai_addr)
                 ? emlio_socket_listen(list, &self->listener, err)
                 : emlio_fail(err, EMLIO_EINVAL,
                              "other machines could read the data: give --token-file, or "
                              "--allow-anonymous if they may");
        freeaddrinfo(list);
    }
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "%s", text);
        return rc;
    }
    self->owner_only = !anywhere;
    if (self->owner_only)
        self->diagnostics = emlio_peer_user_open();
    emlio_socket_name(self->listener, false, self->address);
    return EMLIO_OK;
}

emlio_status emlio_acceptor_start(emlio_acceptor *self, emlio_error *err)
{
    emlio_status rc = emlio_thread_start(&self->thread, "emlio-accept", accept_all, self, err);
    self->started = rc == EMLIO_OK;
    return rc;
}

void emlio_acceptor_stop(emlio_acceptor *self)
{
    if (atomic_exchange(&self->stopped, true) || !self->started)
        return;
    shutdown(self->listener, SHUT_RDWR); /* ends the thread's poll */
    pthread_join(self->thread, NULL);
}
