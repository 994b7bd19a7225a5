/* What a receiver reads before it has admitted a sender: the greeting, and ZAP's requests. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "push/pull_conn.h"

static const emlio_push_auth *receiver_access(void)
{
    static emlio_push_auth access = {.anonymous = true, .plaintext = true};
    if (!access.has_token)
        access.token = "token";
    REQUIRE(emlio_push_auth_derive_keys(&access, NULL) == EMLIO_OK);
    return &access;
}

static void *answer_all(void *socket)
{
    while (emlio_zmq.poll(&(zmq_pollitem_t){socket, 0, ZMQ_POLLIN, 0}, 1, -1) >= 0 ||
           errno == EINTR)
        emlio_zap_answer(socket, receiver_access());
    return NULL;
}

/* It has a ZAP handler, and lasts as long as the process. */
static void *receiver_context(void)
{
    static void *context;
    if (context)
        return context;
    void *zap;
    pthread_t thread;
    signal(SIGPIPE, SIG_IGN); /* which the product's own threads block */
    receiver_access();
    REQUIRE(emlio_zmq_load(NULL) == EMLIO_OK);
    context = emlio_zmq.ctx_new();
    REQUIRE(context && emlio_zap_open(context, &zap, NULL) == EMLIO_OK);
    REQUIRE(pthread_create(&thread, NULL, answer_all, zap) == 0);
    return context;
}

static bool holds(emlio_span bytes, const char *text)
{
    return bytes.size > 0 && memmem(bytes.data, bytes.size, text, strlen(text));
}

/* All that a peer says before it hangs up. */
static bool admit(emlio_span bytes)
{
    enum {
        MAJOR_VERSION = 10
    };
    static atomic_uint_fast64_t progress;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(write(ends[1], bytes.data, bytes.size) >= 0 && shutdown(ends[1], SHUT_WR) == 0);
    emlio_pull_conn *inlet;
    emlio_error err = {0};
    REQUIRE(emlio_pull_conn_open(receiver_context(), ends[0], &progress, &inlet, &err) == EMLIO_OK);
    emlio_status rc = emlio_pull_conn_admit(inlet, receiver_access(), &err);
    bool admitted = rc != EMLIO_END && fuzz_ok(rc, &err);
    REQUIRE(!admitted || bytes.data[MAJOR_VERSION] < 3 || holds(bytes, "NULL") ||
            holds(bytes, receiver_access()->password));
    emlio_pull_conn_close(inlet);
    close(ends[0]);
    close(ends[1]);
    return admitted;
}

static bool is_credential(emlio_span frame)
{
    uint8_t key[32];
    REQUIRE(emlio_zmq.z85_decode(key, receiver_access()->public_key));
    return emlio_span_equal(frame, emlio_span_of(receiver_access()->password)) ||
           emlio_span_equal(frame, (emlio_span){key, sizeof key});
}

/* The frames of a request, each with its size in front. */
static bool ask_zap(emlio_span bytes)
{
    enum {
        STATUS = 2,
        REPLY_FRAMES = 6
    };
    static void *socket;
    if (!socket) {
        socket = emlio_zmq.socket(receiver_context(), ZMQ_REQ);
        REQUIRE(socket && emlio_zmq.connect(socket, "inproc://zeromq.zap.01") == 0);
    }
    emlio_span last;
    if (!emlio_span_take_sized(&bytes, &last))
        return false;
    for (emlio_span next; emlio_span_take_sized(&bytes, &next); last = next)
        REQUIRE(emlio_zmq.send(socket, last.data, last.size, ZMQ_SNDMORE) >= 0);
    REQUIRE(emlio_zmq.send(socket, last.data, last.size, 0) >= 0);
    char reply[REPLY_FRAMES][4] = {0};
    for (size_t i = 0; i < REPLY_FRAMES; i++)
        while (emlio_zmq.recv(socket, reply[i], sizeof *reply - 1, 0) < 0)
            REQUIRE(errno == EINTR);
    bool admitted = strcmp(reply[STATUS], "200") == 0;
    REQUIRE(admitted ? is_credential(last) : strcmp(reply[STATUS], "400") == 0);
    return admitted;
}

const fuzz_parser fuzz_push[] = {{'g', admit}, {'z', ask_zap}, {0}};
