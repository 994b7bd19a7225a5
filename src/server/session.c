#include "server/session.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <sys/random.h>

#include "server/call_handler.h"
#include "server/read_queue.h"

enum {
    REPLIES_A_TURN = 4
};
#define LARGEST_OPEN (4 * EMLIO_KIB)
#define NO_DATASET SIZE_MAX
#define TIME_TO_LEAVE (20 * EMLIO_SECOND)
/* A client with TLS speaks first and at once. One without waits for us. */
#define TIME_TO_BEGIN_TLS (750 * EMLIO_MS)
/* For a stalled client, while memory is short or the daemon is draining. */
#define SHORT_PATIENCE (3 * EMLIO_SECOND)

struct emlio_session {
    emlio_server_state *service;
    emlio_session_host host;
    emlio_channel channel;
    char peer[EMLIO_ADDRESS_TEXT];
    enum {
        GREETED,
        OPENING,
        SERVING,
        CALLING,
        LEAVING,
        CLOSED
    } state;
    int64_t since; /* when it became GREETED; or LEAVING, and last read something */

    emlio_token_tls tls_policy;
    bool may_begin_tls; /* the client has sent nothing yet */
    uint8_t nonce[EMLIO_NONCE_SIZE];
    emlio_open open;
    unsigned generation; /* of the auth, when that granted the next two */
    emlio_strvec granted;
    bool admin;

    emlio_dataset_watcher *keeper;
    uint64_t look, pulses;
    emlio_dataset_snapshot *edition;
    emlio_cached_dataset *share; /* or NULL */
    emlio_call_handler *desk;    /* or NULL */
    emlio_read_queue queue;

    uint64_t booked,
        held; /* bytes that the clients knows of; and of `out`, that the service does */
    int64_t blocked_since; /* the socket has been full, and the peer has taken nothing; or 0 */
    size_t unacknowledged;
};

/* Sends what has been written, and waits for the client to hang up. */
static void leave(emlio_session *session)
{
    session->state = LEAVING;
    session->since = emlio_now();
}

/* An error cannot be put into the middle of a reply. False if it would have to be. */
static bool say_last(emlio_session *session, const emlio_error *word)
{
    if (emlio_read_queue_is_sending(&session->queue))
        return false;
    emlio_write_error(&session->channel.out, word);
    leave(session);
    return true;
}

static void note_refusal(const emlio_session *session, emlio_refusal_reason kind,
                         const emlio_error *why)
{
    emlio_clients_refusal(session->service->clients, kind, session->peer, why->message);
}

static bool refuse(emlio_session *session, emlio_refusal_reason kind, const emlio_error *why)
{
    note_refusal(session, kind, why);
    return say_last(session, why);
}

static void serve_edition(emlio_session *session, emlio_dataset_snapshot *edition)
{
    session->edition = edition;
    session->state = SERVING;
    /* The members may change while the edition stays. */
    emlio_manifest manifest = *emlio_dataset_snapshot_source(edition)->manifest;
    emlio_peer_table *roster = session->share ? emlio_cached_dataset_peers(session->share) : NULL;
    emlio_names members = roster ? emlio_peer_table_members(roster) : (emlio_names){0};
    manifest.members = (emlio_strvec){(char **)members.items, members.count, 0};
    manifest.member = roster ? emlio_peer_table_self(roster) : 0;
    emlio_write_opened(&session->channel.out, &manifest, emlio_strvec_view(&session->granted),
                       emlio_open_knows(&session->open, &manifest));
    emlio_peer_table_release(roster);
}

static void serve_samples(emlio_session *session, emlio_dataset_watcher *keeper)
{
    const emlio_open *open = &session->open;
    emlio_dataset_snapshot *edition =
        open->has_snapshot ? emlio_dataset_watcher_find(keeper, open) : NULL;
    if (edition) {
        serve_edition(session, edition);
        return;
    }
    session->state = OPENING;
    session->keeper = keeper;
    session->look = emlio_dataset_watcher_request(keeper);
    emlio_write_progress(&session->channel.out, 0, 0);
}

static emlio_status serve_calls(emlio_session *session, emlio_error *err)
{
    if (!session->service->shares)
        return emlio_fail(err, EMLIO_ESOURCE, "this is a rank's cache, not a daemon");
    if (session->share && !(session->desk = emlio_call_handler_new(session->share, session->admin,
                                                                   &session->queue.patron)))
        return emlio_fail_memory(err);
    session->state = CALLING;
    emlio_write_opened(&session->channel.out, &(emlio_manifest){0}, (emlio_names){0}, true);
    return EMLIO_OK;
}

static emlio_status authorize(emlio_session *session, emlio_error *err)
{
    emlio_auth *auth = session->service->auth;
    session->generation = emlio_auth_generation(auth);
    emlio_strvec_free(&session->granted);
    return emlio_auth_check(auth, session->nonce, &session->open, &session->granted,
                            &session->admin, err);
}

static void book(const emlio_session *session, emlio_client_counter count, int64_t amount)
{
    const emlio_session_ctx *patron = &session->queue.patron;
    if (patron->dataset != NO_DATASET)
        emlio_clients_add(patron->client, patron->dataset, count, amount);
}

static emlio_status open_dataset(emlio_session *session, emlio_error *err)
{
    const emlio_server_state *service = session->service;
    const emlio_open *open = &session->open;
    ptrdiff_t place = emlio_names_find(emlio_strvec_view(&service->names), open->dataset);
    if (place < 0) {
        char known[1024];
        emlio_names_summary(emlio_strvec_view(&session->granted), known, sizeof known);
        return emlio_fail(err, EMLIO_ESOURCE, "there is no dataset '%s'; the daemon serves: %s",
                          open->dataset, known);
    }
    session->queue.patron.dataset = (size_t)place;
    book(session, EMLIO_COUNT_CONNECTIONS, 1);
    session->share = service->shares ? service->shares[place] : NULL;
    if (open->calls)
        return serve_calls(session, err);
    serve_samples(session, service->keepers[place]);
    return EMLIO_OK;
}

/* Otherwise the holder of one token could pass on a proof that was got from another's holder. */
static bool proves_the_key(const emlio_session *session)
{
    const emlio_tls_session *tunnel = session->channel.tunnel;
    const char *token = tunnel ? emlio_tls_session_token(tunnel) : NULL;
    if (!token)
        return true;
    uint8_t proof[EMLIO_PROOF_SIZE];
    emlio_make_proof(token, session->nonce, session->open.dataset, proof);
    return CRYPTO_memcmp(proof, session->open.proof, sizeof proof) == 0;
}

static emlio_status take_open(emlio_session *session, emlio_span body, emlio_error *err)
{
    emlio_open *open = &session->open;
    emlio_status rc = emlio_read_open(body, open, err);
    if (rc != EMLIO_OK)
        return rc;
    if (open->protocol != EMLIO_PROTOCOL)
        return emlio_fail(err, EMLIO_ESOURCE, "this daemon speaks protocol version %d, not %llu",
                          EMLIO_PROTOCOL, (unsigned long long)open->protocol);
    if (!proves_the_key(session))
        return emlio_fail(err, EMLIO_EAUTH, "the proof is not of the token that TLS began with");
    if ((rc = authorize(session, err)) != EMLIO_OK)
        return rc;
    session->channel.reader.limit = session->service->limits.request_bytes;
    if (*open->dataset)
        return open_dataset(session, err);
    if (open->calls)
        return serve_calls(session, err);
    emlio_write_opened(&session->channel.out, &(emlio_manifest){0},
                       emlio_strvec_view(&session->granted), false);
    leave(session);
    return EMLIO_OK;
}

/* The statistics are answered on this thread, so that they come when all others are stuck. */
static emlio_status take_call(emlio_session *session, emlio_span call, emlio_error *err)
{
    emlio_span argument = call;
    if (emlio_take_op(&argument) != EMLIO_OP_STATS) {
        book(session, EMLIO_COUNT_REQUESTS, 1);
        return session->desk ? emlio_call_handler_take(session->desk, call, err)
                             : emlio_fail(err, EMLIO_ESOURCE, "this call needs a dataset");
    }
    char *stats = emlio_server_state_stats(session->service, emlio_strvec_view(&session->granted));
    if (!stats)
        return emlio_fail_memory(err);
    emlio_answer_begin(&session->channel.out);
    emlio_bytes_add_text(&session->channel.out, stats);
    emlio_answer_end(&session->channel.out, NULL);
    free(stats);
    return EMLIO_OK;
}

static emlio_status take_frame(emlio_session *session, const emlio_frame *frame, emlio_error *err)
{
    if (frame->type == EMLIO_FRAME_OPEN && session->state == GREETED)
        return take_open(session, frame->body, err);
    if (frame->type == EMLIO_FRAME_READ && session->state == SERVING)
        return emlio_read_queue_take(
            &session->queue, emlio_dataset_snapshot_source(session->edition), frame->body, err);
    if (frame->type == EMLIO_FRAME_CALL && session->state == CALLING)
        return take_call(session, frame->body, err);
    return emlio_fail(err, EMLIO_ESOURCE, "a frame of type %u came out of turn", frame->type);
}

static void follow_look(emlio_session *session)
{
    emlio_error err;
    emlio_rescan look = emlio_dataset_watcher_poll(session->keeper, session->look, &err);
    if (look.state == EMLIO_RESCAN_FAILED)
        refuse(session, EMLIO_REFUSED_FAILURE, &err);
    else if (look.state == EMLIO_RESCAN_DONE)
        serve_edition(session, look.edition);
    else if (look.pulses != session->pulses && session->channel.out.size == 0)
        emlio_write_progress(&session->channel.out, look.done, look.total);
    session->pulses = look.pulses;
}

static bool is_draining(const emlio_session *session)
{
    return atomic_load_explicit(&session->service->draining, memory_order_relaxed);
}

static bool owes_nothing(const emlio_session *session)
{
    return session->queue.count == 0 && !emlio_call_handler_is_busy(session->desk) &&
           session->channel.out.size == 0;
}

/* Requests are taken from the socket only while there is room for their replies. */
static bool wants_frame(const emlio_session *session)
{
    if (is_draining(session))
        return false;
    if (session->state == SERVING)
        return emlio_read_queue_has_room(&session->queue);
    return session->state == GREETED || (session->state == CALLING && owes_nothing(session));
}

/* A damaged frame gets no answer, since the network may be at fault. */
static bool take_failure(emlio_session *session, emlio_error *err)
{
    emlio_channel *channel = &session->channel;
    if (channel->reader.too_large) {
        emlio_error_prefix(err, "%s",
                           session->state == GREETED ? "the opening is too large"
                                                     : "the daemon's --max-request is too small");
        return refuse(session, EMLIO_REFUSED_REQUEST_SIZE, err);
    }
    if (emlio_channel_is_at(channel, EMLIO_TLS_FAILED) && session->state == GREETED) {
        if (err->status == EMLIO_EAUTH) {
            emlio_channel_forgo_tls(channel);
            return refuse(session, EMLIO_REFUSED_TOKEN, err);
        }
        note_refusal(session, EMLIO_REFUSED_TLS, err);
    }
    /* One who spoke first, perhaps in TLS, learns from the greeting what it has reached. */
    if (session->state == GREETED)
        emlio_channel_flush(channel, NULL);
    return false;
}

static emlio_refusal_reason kind_of(emlio_status failure)
{
    return failure == EMLIO_EAUTH    ? EMLIO_REFUSED_TOKEN
           : failure == EMLIO_ENOMEM ? EMLIO_REFUSED_FAILURE
                                     : EMLIO_REFUSED_REQUEST;
}

/* From here on, false means that the connection has to be dropped. */
static bool begin_tls_if_asked(emlio_session *session)
{
    bool asked;
    if (!emlio_channel_detect_tls(&session->channel, &asked))
        return true;
    session->may_begin_tls = false;
    if (!asked)
        return true;
    emlio_error err;
    emlio_tls *tls;
    emlio_status rc = emlio_auth_token_tls(session->service->auth, &tls, &err);
    if (rc == EMLIO_OK)
        rc = emlio_channel_secure(&session->channel, tls, NULL, &err);
    emlio_tls_release(tls);
    return rc == EMLIO_OK || refuse(session, EMLIO_REFUSED_FAILURE, &err);
}

static bool receive(emlio_session *session)
{
    static const emlio_error plain = {
        EMLIO_EAUTH, "beyond loopback the daemon takes a token only with TLS: upgrade this client, "
                     "or start the daemon with --plaintext"};
    if (session->may_begin_tls && session->channel.readable && !begin_tls_if_asked(session))
        return false;
    while (wants_frame(session) && session->channel.readable) {
        emlio_error err;
        emlio_frame frame;
        if (emlio_channel_next(&session->channel, &frame, &err) != EMLIO_OK)
            return take_failure(session, &err);
        if (frame.type && session->tls_policy == EMLIO_TOKEN_TLS_REQUIRED &&
            !session->channel.tunnel)
            return refuse(session, EMLIO_REFUSED_TLS, &plain);
        emlio_status rc = frame.type ? take_frame(session, &frame, &err) : EMLIO_OK;
        if (rc != EMLIO_OK)
            return refuse(session, kind_of(rc), &err);
    }
    return true;
}

static bool can_reply(emlio_session *session)
{
    return session->state == SERVING && emlio_read_queue_review(&session->queue) &&
           session->channel.out.size == 0 && session->channel.writable;
}

static bool exchange(emlio_session *session)
{
    emlio_channel *channel = &session->channel;
    for (int turn = 0;; turn++) {
        if (!receive(session))
            return false;
        if (session->state == OPENING)
            follow_look(session);
        if (session->state == CALLING && session->desk)
            emlio_call_handler_advance(session->desk);
        if (emlio_channel_flush(channel, NULL) != EMLIO_OK)
            return false;
        if (!can_reply(session) || turn == REPLIES_A_TURN)
            return true;
        const emlio_error *failure = emlio_read_queue_failure(&session->queue);
        if (failure)
            emlio_dataset_snapshot_repair(session->edition);
        if (!(failure ? refuse(session, EMLIO_REFUSED_FAILURE, failure)
                      : emlio_read_queue_send(&session->queue)))
            return false;
    }
}

/* A reload applies to those who are already in. One whose rights have changed connects again. */
static bool check_token_again(emlio_session *session)
{
    if (session->state == GREETED || session->state == LEAVING ||
        session->generation == emlio_auth_generation(session->service->auth))
        return true;
    emlio_error err;
    bool admin = session->admin;
    emlio_status rc = authorize(session, &err);
    return rc == EMLIO_OK ? !session->desk || admin == session->admin
                          : refuse(session, kind_of(rc), &err);
}

static bool check_handshake(emlio_session *session)
{
    static const emlio_error plain = {EMLIO_EAUTH, "the daemon takes only TLS: write emlios://"};
    emlio_channel *channel = &session->channel;
    int64_t waited = emlio_now() - session->since, allowed = session->service->limits.auth_timeout;
    if (emlio_channel_is_at(channel, EMLIO_TLS_WAITING) && waited >= TIME_TO_BEGIN_TLS) {
        emlio_channel_forgo_tls(channel);
        return refuse(session, EMLIO_REFUSED_TLS, &plain);
    }
    if (waited < allowed)
        return true;
    emlio_error err;
    emlio_error_set(&err, EMLIO_ESOURCE,
                    "the client did not open a dataset within the daemon's --auth-timeout of %g s",
                    emlio_seconds(allowed));
    /* It has had its time, so it gets the message but no more time to read it. */
    refuse(session, EMLIO_REFUSED_AUTH_TIMEOUT, &err);
    emlio_channel_flush(channel, NULL);
    return false;
}

/* Since it was last asked. Epoll speaks only when a third of the socket is free, which on a slow
 * link takes long. */
static bool peer_has_read(emlio_session *session)
{
    size_t before = session->unacknowledged;
    session->unacknowledged = emlio_channel_unacknowledged(&session->channel);
    return session->unacknowledged != before;
}

static bool check_for_stall(emlio_session *session)
{
    const emlio_channel *channel = &session->channel;
    bool blocked = !channel->writable && (channel->out.size > 0 || session->queue.count > 0);
    if (!blocked || !session->blocked_since || channel->written != session->booked) {
        session->blocked_since = blocked ? emlio_now() : 0;
        return true;
    }
    int64_t now = emlio_now(), patience = session->service->limits.stall_timeout;
    if (peer_has_read(session))
        session->blocked_since = now;
    bool hurried = patience > SHORT_PATIENCE &&
                   (is_draining(session) || emlio_call_handler_is_in_the_way(session->desk) ||
                    atomic_load(&session->service->held_bytes) >= EMLIO_SERVER_STATE_CEILING);
    if (now - session->blocked_since < (hurried ? SHORT_PATIENCE : patience))
        return true;
    emlio_error err;
    emlio_error_set(&err, EMLIO_ESOURCE, "dropped, having read nothing for %g s (%s)",
                    emlio_seconds(hurried ? SHORT_PATIENCE : patience),
                    !hurried               ? "--stall-timeout"
                    : is_draining(session) ? "the daemon is stopping"
                                           : "memory for replies is short");
    note_refusal(session, EMLIO_REFUSED_STALLED, &err);
    return false;
}

/* Closing over unread requests would reset the connection, and could destroy what was sent last. */
static bool await_hang_up(emlio_session *session)
{
    if (session->channel.out.size == 0)
        emlio_channel_end_output(&session->channel);
    bool stranger = session->granted.count == 0;
    if (peer_has_read(session) && !stranger)
        session->since = emlio_now();
    int64_t waited = emlio_now() - session->since;
    if (is_draining(session) && waited >= EMLIO_SESSION_TICK && session->channel.out.size == 0 &&
        (waited >= SHORT_PATIENCE || session->unacknowledged == 0))
        return false;
    return waited < TIME_TO_LEAVE && !(stranger && waited >= session->service->limits.auth_timeout);
}

/* Whoever has been promised something gets it first. */
static bool drain(emlio_session *session)
{
    static const emlio_error stopping = {EMLIO_ESOURCE, "the daemon is stopping"};
    if (session->state == GREETED || session->state == OPENING)
        return false;
    if (session->state == LEAVING || !owes_nothing(session))
        return true;
    if (session->state == CALLING && emlio_channel_unacknowledged(&session->channel) == 0)
        return false;
    return say_last(session, &stopping);
}

/* Reads of a store that is down could take every thread, and starve those who read another. */
static void find_readers(const emlio_session *session)
{
    int64_t since = session->queue.idle_since;
    if (session->service->readers && (emlio_call_handler_is_busy(session->desk) ||
                                      (since && emlio_now() - since > EMLIO_SESSION_TICK)))
        emlio_thread_pool_grow_if_blocked(session->service->readers);
}

static bool work(emlio_session *session)
{
    /* In a crowd, a tick can come before the event that announces the client's first bytes. */
    session->channel.readable |= emlio_channel_is_at(&session->channel, EMLIO_TLS_WAITING);
    if ((session->channel.hung_up && session->state != GREETED) || !check_token_again(session) ||
        !exchange(session) || (is_draining(session) && !drain(session)) ||
        (session->state == GREETED && !check_handshake(session)))
        return false;
    if (session->state == LEAVING)
        return emlio_channel_flush(&session->channel, NULL) == EMLIO_OK && await_hang_up(session);
    find_readers(session);
    return check_for_stall(session);
}

/* Manifests and answers can be large, and a connection may then be idle for hours. */
static void keep_books(emlio_session *session)
{
    emlio_channel *channel = &session->channel;
    book(session, EMLIO_COUNT_BYTES, (int64_t)(channel->written - session->booked));
    session->booked = channel->written;
    if (channel->out.size == 0 && !channel->out.failed)
        emlio_bytes_free(&channel->out);
    emlio_call_handler_clear(session->desk);
    if (channel->out.size != session->held)
        atomic_fetch_add(&session->service->held_bytes, channel->out.size - session->held);
    session->held = channel->out.size;
}

emlio_session_need emlio_session_advance(emlio_session *session, uint32_t events)
{
    emlio_channel_note(&session->channel, events);
    if (session->state != CLOSED && !work(session))
        emlio_session_close(session);
    emlio_channel_end_turn(&session->channel);
    keep_books(session);
    if (session->state == CLOSED) {
        emlio_read_queue_sweep(&session->queue);
        if (session->desk)
            emlio_call_handler_advance(session->desk);
        return owes_nothing(session) ? EMLIO_SESSION_FREE : EMLIO_SESSION_EVENT;
    }
    if (can_reply(session) || (wants_frame(session) && session->channel.readable))
        return EMLIO_SESSION_TURN;
    bool settled = (session->state == SERVING && !session->queue.idle_since) ||
                   (session->state == CALLING && !emlio_call_handler_is_busy(session->desk));
    return settled && !session->blocked_since ? EMLIO_SESSION_EVENT : EMLIO_SESSION_TICKS;
}

void emlio_session_close(emlio_session *session)
{
    keep_books(session);
    session->state = CLOSED;
    session->booked = 0;
    emlio_channel_close(&session->channel);
    emlio_read_queue_cancel(&session->queue);
}

static bool greet(emlio_session *session)
{
    emlio_auth *auth = session->service->auth;
    emlio_hello hello = {EMLIO_PROTOCOL, EMLIO_PROTOCOL,
                         .needs_token = emlio_auth_needs_token(auth), .calls = true, .stats = true};
    if (getrandom(hello.nonce, sizeof hello.nonce, 0) != sizeof hello.nonce)
        return false;
    memcpy(session->nonce, hello.nonce, sizeof hello.nonce);
    hello.clock = (uint64_t)emlio_read_clock(CLOCK_REALTIME);
    hello.tls = session->tls_policy = emlio_auth_tls_policy(auth, session->channel.fd);
    emlio_write_hello(&session->channel.out, &hello);
    if (hello.tls) {
        /* It has to be gone before TLS can begin, and a new socket has room. */
        session->may_begin_tls = session->channel.writable = true;
        return emlio_channel_flush(&session->channel, NULL) == EMLIO_OK &&
               session->channel.out.size == 0;
    }
    emlio_tls *tls = emlio_auth_tls(auth);
    emlio_status rc = tls ? emlio_channel_secure(&session->channel, tls, NULL, NULL) : EMLIO_OK;
    emlio_tls_release(tls);
    return rc == EMLIO_OK;
}

emlio_session *emlio_session_new(int fd, emlio_client *client, emlio_server_state *service,
                                 const emlio_session_host *host)
{
    emlio_channel channel;
    if (emlio_channel_open(&channel, fd, host->epoll, host->owner, LARGEST_OPEN, NULL) != EMLIO_OK)
        return NULL;
    emlio_session *session = malloc(sizeof *session);
    if (!session) {
        emlio_channel_close(&channel);
        return NULL;
    }
    *session = (emlio_session){service, *host, channel, .since = emlio_now()};
    session->queue.patron = (emlio_session_ctx){service, &session->host, &session->channel,
                                                client,  session->peer,  NO_DATASET};
    emlio_list_init(&session->queue.jobs);
    emlio_socket_name(fd, true, session->peer);
    if (!greet(session))
        emlio_session_close(session);
    return session;
}

void emlio_session_free(emlio_session *session)
{
    book(session, EMLIO_COUNT_CONNECTIONS, -1);
    emlio_dataset_snapshot_release(session->edition);
    emlio_call_handler_free(session->desk);
    emlio_strvec_free(&session->granted);
    free(session);
}
