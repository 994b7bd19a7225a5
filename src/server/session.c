#include "server/session.h"

#include "server/read_queue.h"

enum {
    REPLIES_PER_TURN = 4
};
#define MAX_OPEN (4 * EMLIO_KIB)
#define NO_DATASET SIZE_MAX
#define HEARTBEAT (500 * EMLIO_MS)
#define LINGER_TIMEOUT (20 * EMLIO_SECOND)
/* For a stalled client, while memory is short or the daemon is draining. */
#define SHORT_TIMEOUT (3 * EMLIO_SECOND)

struct emlio_session {
    emlio_session_ctx ctx;
    enum {
        GREETED,
        OPENING, /* it waits for a rescan */
        SERVING,
        CALLING,
        LINGERING, /* it sends what has been written, and waits for the client to hang up */
        CLOSED
    } state;
    int64_t since;         /* when it became GREETED; or LINGERING, and the client last read */
    size_t unacknowledged; /* while LINGERING */
    emlio_auth_state auth;
    emlio_open open;

    emlio_watcher *watcher;
    uint64_t rescan, heartbeats;
    emlio_snapshot *snapshot;
    emlio_cached_dataset *cached; /* or NULL */
    emlio_read_queue queue;

    emlio_incoming_call call;
    bool in_call; /* from its arrival until its answer has been handed to the channel */
    atomic_bool answered;
    emlio_reservation reservation; /* from a fetch's arrival until its answer has gone */
    int64_t heartbeat_at;

    uint64_t counted; /* bytes written that the client table knows of */
    uint64_t charged; /* to the budget, for the channel's output */
};

static void linger(emlio_session *session)
{
    session->state = LINGERING;
    session->since = emlio_now();
}

/* An error cannot be put into the middle of a reply. False if it would have to be. */
static bool end_with(emlio_session *session, const emlio_error *error)
{
    if (emlio_read_queue_is_sending(&session->queue))
        return false;
    emlio_write_error(&session->ctx.channel.out, error);
    linger(session);
    return true;
}

static void note_refusal(const emlio_session *session, emlio_refusal_reason reason,
                         const emlio_error *why)
{
    emlio_clients_refusal(session->ctx.server->clients, reason, session->ctx.peer, why->message);
}

static bool refuse(emlio_session *session, emlio_refusal_reason reason, const emlio_error *why)
{
    note_refusal(session, reason, why);
    return end_with(session, why);
}

static void count(const emlio_session *session, emlio_client_counter counter, int64_t amount)
{
    if (session->ctx.dataset != NO_DATASET)
        emlio_clients_add(session->ctx.client, session->ctx.dataset, counter, amount);
}

static emlio_names granted(const emlio_session *session)
{
    return emlio_strvec_view(&session->auth.datasets);
}

static void serve_snapshot(emlio_session *session, emlio_snapshot *snapshot)
{
    session->snapshot = snapshot;
    session->state = SERVING;
    /* The members may change while the snapshot stays. */
    emlio_manifest manifest = *emlio_snapshot_source(snapshot)->manifest;
    emlio_peer_table *peers = session->cached ? emlio_cached_dataset_peers(session->cached) : NULL;
    emlio_names members = peers ? emlio_peer_table_members(peers) : (emlio_names){0};
    manifest.members = (emlio_strvec){.items = (char **)members.items, .count = members.count};
    manifest.member = peers ? emlio_peer_table_self(peers) : 0;
    emlio_write_opened(&session->ctx.channel.out, &manifest, granted(session),
                       emlio_open_knows(&session->open, &manifest));
    emlio_peer_table_release(peers);
}

static void serve_samples(emlio_session *session, emlio_watcher *watcher)
{
    emlio_snapshot *snapshot =
        session->open.has_snapshot ? emlio_watcher_find(watcher, &session->open) : NULL;
    if (snapshot) {
        serve_snapshot(session, snapshot);
        return;
    }
    session->state = OPENING;
    session->watcher = watcher;
    session->rescan = emlio_watcher_request(watcher);
    emlio_write_progress(&session->ctx.channel.out, 0, 0);
}

static void follow_rescan(emlio_session *session)
{
    emlio_error err;
    emlio_rescan rescan = emlio_watcher_poll(session->watcher, session->rescan, &err);
    if (rescan.state == EMLIO_RESCAN_FAILED)
        refuse(session, EMLIO_REFUSED_FAILURE, &err);
    else if (rescan.state == EMLIO_RESCAN_DONE)
        serve_snapshot(session, rescan.snapshot);
    else if (rescan.heartbeats != session->heartbeats && session->ctx.channel.out.size == 0)
        emlio_write_progress(&session->ctx.channel.out, rescan.done, rescan.total);
    session->heartbeats = rescan.heartbeats;
}

static emlio_status serve_calls(emlio_session *session, emlio_error *err)
{
    if (!session->ctx.server->cache_node)
        return emlio_fail(err, EMLIO_ESOURCE, "this is a rank's cache, not a daemon");
    session->call.dataset = session->cached;
    session->call.admin = session->auth.admin;
    session->state = CALLING;
    emlio_write_opened(&session->ctx.channel.out, &(emlio_manifest){0}, (emlio_names){0}, true);
    return EMLIO_OK;
}

static emlio_status open_dataset(emlio_session *session, emlio_error *err)
{
    const emlio_server_state *server = session->ctx.server;
    ptrdiff_t place = emlio_names_find(emlio_strvec_view(&server->names), session->open.dataset);
    if (place < 0) {
        char known[1024];
        emlio_names_summary(granted(session), known, sizeof known);
        return emlio_fail(err, EMLIO_ESOURCE, "there is no dataset '%s'; the daemon serves: %s",
                          session->open.dataset, known);
    }
    session->ctx.dataset = (size_t)place;
    count(session, EMLIO_COUNT_CONNECTIONS, 1);
    session->cached = server->datasets[place].files;
    if (session->open.calls)
        return serve_calls(session, err);
    serve_samples(session, server->datasets[place].watcher);
    return EMLIO_OK;
}

static emlio_status take_open(emlio_session *session, emlio_span body, emlio_error *err)
{
    emlio_session_ctx *ctx = &session->ctx;
    emlio_open *open = &session->open;
    emlio_status rc = emlio_read_open(body, open, err);
    if (rc != EMLIO_OK)
        return rc;
    if (open->protocol != EMLIO_PROTOCOL)
        return emlio_fail(err, EMLIO_ESOURCE, "this daemon speaks protocol version %d, not %llu",
                          EMLIO_PROTOCOL, (unsigned long long)open->protocol);
    rc = emlio_auth_check(ctx->server->auth, &ctx->channel, &session->auth, open, err);
    if (rc != EMLIO_OK)
        return rc;
    ctx->channel.reader.limit = ctx->server->limits.request_bytes;
    if (*open->dataset)
        return open_dataset(session, err);
    if (open->calls)
        return serve_calls(session, err);
    emlio_write_opened(&ctx->channel.out, &(emlio_manifest){0}, granted(session), false);
    linger(session);
    return EMLIO_OK;
}

static void call_answered(emlio_incoming_call *call)
{
    emlio_session *session = EMLIO_CONTAINER(call, emlio_session, call);
    session->ctx.post(session->ctx.owner, &session->answered);
}

static void call_granted(emlio_reservation *reservation)
{
    emlio_incoming_call_submit(&EMLIO_CONTAINER(reservation, emlio_session, reservation)->call);
}

static emlio_status submit_call(emlio_session *session, emlio_span body, emlio_error *err)
{
    emlio_incoming_call *call = &session->call;
    call->done = call_answered;
    call->call.size = 0;
    emlio_bytes_add(&call->call, body.data, body.size);
    if (call->call.failed)
        return emlio_fail_memory(err);
    session->in_call = true;
    session->heartbeat_at = emlio_now() + HEARTBEAT;
    atomic_store(&session->answered, false);

    emlio_reservation *reservation = &session->reservation;
    emlio_reservation_release(reservation);
    *reservation = (emlio_reservation){.client = session->ctx.client, .granted = call_granted};
    unsigned op = emlio_take_op(&body);
    int ranges = op >= EMLIO_OP_FETCH && op <= EMLIO_OP_FETCH_HELD ? EMLIO_MAX_BLOCK_RANGES : 0;
    for (emlio_block_request range; ranges > 0 && emlio_take_block_request(&body, &range); ranges--)
        reservation->size += range.size;
    emlio_budget_reserve(session->ctx.server->budget, session->ctx.dataset, op, reservation);
    return EMLIO_OK;
}

/* Gives the channel the answer, or now and then a sign of life. */
static void follow_call(emlio_session *session)
{
    emlio_bytes *out = &session->ctx.channel.out;
    if (out->size > 0)
        return;
    if (atomic_load(&session->answered)) {
        emlio_bytes_free(out);
        *out = session->call.answer;
        session->call.answer = (emlio_bytes){0};
        session->in_call = false;
    } else if (emlio_now() >= session->heartbeat_at) {
        emlio_write_progress(out, 0, 0);
        session->heartbeat_at = emlio_now() + HEARTBEAT;
    }
}

/* The statistics are answered on this thread, so that they come when all others are stuck. */
static emlio_status take_call(emlio_session *session, emlio_span call, emlio_error *err)
{
    emlio_span argument = call;
    if (emlio_take_op(&argument) != EMLIO_OP_STATS) {
        count(session, EMLIO_COUNT_REQUESTS, 1);
        return session->cached ? submit_call(session, call, err)
                               : emlio_fail(err, EMLIO_ESOURCE, "this call needs a dataset");
    }
    char *stats = emlio_server_state_stats(session->ctx.server, granted(session));
    if (!stats)
        return emlio_fail_memory(err);
    emlio_bytes *out = &session->ctx.channel.out;
    emlio_answer_begin(out);
    emlio_bytes_add_text(out, stats);
    emlio_answer_end(out, NULL);
    free(stats);
    return EMLIO_OK;
}

static emlio_status take_frame(emlio_session *session, const emlio_frame *frame, emlio_error *err)
{
    if (frame->type == EMLIO_FRAME_OPEN && session->state == GREETED)
        return take_open(session, frame->body, err);
    if (frame->type == EMLIO_FRAME_READ && session->state == SERVING)
        return emlio_read_queue_take(&session->queue, emlio_snapshot_source(session->snapshot),
                                     frame->body, err);
    if (frame->type == EMLIO_FRAME_CALL && session->state == CALLING)
        return take_call(session, frame->body, err);
    return emlio_fail(err, EMLIO_ESOURCE, "a frame of type %u came out of turn", frame->type);
}

static bool is_draining(const emlio_session *session)
{
    return atomic_load_explicit(&session->ctx.server->draining, memory_order_relaxed);
}

static bool owes_nothing(const emlio_session *session)
{
    return session->queue.count == 0 && !session->in_call && session->ctx.channel.out.size == 0;
}

/* Requests are taken from the socket only while there is room for their replies. */
static bool can_receive(const emlio_session *session)
{
    if (is_draining(session) || !emlio_channel_readable(&session->ctx.channel))
        return false;
    if (session->state == SERVING)
        return emlio_read_queue_has_room(&session->queue);
    return session->state == GREETED || (session->state == CALLING && owes_nothing(session));
}

static bool can_reply(emlio_session *session)
{
    return session->state == SERVING && emlio_read_queue_poll(&session->queue) &&
           session->ctx.channel.out.size == 0 && emlio_channel_writable(&session->ctx.channel);
}

/* From here on, false means that the connection has to be dropped. */
static bool refuse_request(emlio_session *session, const emlio_error *why)
{
    return refuse(session, emlio_refusal_for(why->status, EMLIO_REFUSED_REQUEST), why);
}

static bool refuse_outside_tls(emlio_session *session, emlio_refusal_reason reason,
                               const emlio_error *why)
{
    emlio_tls_abandon(session->ctx.channel.transport);
    session->ctx.channel.out.size = 0;
    return refuse(session, reason, why);
}

/* A damaged frame gets no answer, since the network may be at fault. */
static bool take_failure(emlio_session *session, emlio_error *err)
{
    emlio_channel *channel = &session->ctx.channel;
    if (channel->reader.too_large) {
        emlio_error_prefix(err, "%s",
                           session->state == GREETED ? "the opening is too large"
                                                     : "the daemon's --max-request is too small");
        return refuse(session, EMLIO_REFUSED_REQUEST_SIZE, err);
    }
    if (session->state != GREETED)
        return false;
    if (emlio_tls_stage_of(channel->transport) == EMLIO_TLS_FAILED) {
        if (err->status == EMLIO_EAUTH)
            return refuse_outside_tls(session, EMLIO_REFUSED_TOKEN, err);
        note_refusal(session, EMLIO_REFUSED_TLS, err);
    }
    /* One who spoke first, perhaps in TLS, learns from the greeting what it has reached. */
    emlio_channel_flush(channel, NULL);
    return false;
}

static bool receive(emlio_session *session)
{
    emlio_channel *channel = &session->ctx.channel;
    emlio_error err;
    if (session->state == GREETED &&
        emlio_auth_accept_tls(session->ctx.server->auth, channel, &session->auth, &err) != EMLIO_OK)
        return refuse(session, EMLIO_REFUSED_FAILURE, &err);
    while (can_receive(session)) {
        emlio_frame frame;
        if (emlio_channel_next(channel, &frame, &err) != EMLIO_OK)
            return take_failure(session, &err);
        if (!frame.type)
            break;
        if (emlio_auth_check_tls(channel, &session->auth, &err) != EMLIO_OK)
            return refuse(session, EMLIO_REFUSED_TLS, &err);
        if (take_frame(session, &frame, &err) != EMLIO_OK)
            return refuse_request(session, &err);
    }
    return true;
}

static bool reply(emlio_session *session)
{
    const emlio_error *failure = emlio_read_queue_failure(&session->queue);
    if (!failure)
        return emlio_read_queue_send(&session->queue);
    emlio_snapshot_repair(session->snapshot);
    return refuse(session, EMLIO_REFUSED_FAILURE, failure);
}

static bool exchange(emlio_session *session)
{
    for (int turn = 0;; turn++) {
        if (!receive(session))
            return false;
        if (session->state == OPENING)
            follow_rescan(session);
        if (session->state == CALLING && session->in_call)
            follow_call(session);
        if (emlio_channel_flush(&session->ctx.channel, NULL) != EMLIO_OK)
            return false;
        if (!can_reply(session) || turn == REPLIES_PER_TURN)
            return true;
        if (!reply(session))
            return false;
    }
}

/* A reload applies to those who are already in. One whose rights have changed connects again. */
static bool check_token_again(emlio_session *session)
{
    emlio_session_ctx *ctx = &session->ctx;
    if (session->state == GREETED || session->state == LINGERING ||
        !emlio_auth_is_stale(ctx->server->auth, &session->auth))
        return true;
    emlio_error err;
    if (emlio_auth_check(ctx->server->auth, &ctx->channel, &session->auth, &session->open, &err) !=
        EMLIO_OK)
        return refuse_request(session, &err);
    return !session->call.dataset || session->call.admin == session->auth.admin;
}

static bool check_handshake(emlio_session *session)
{
    emlio_error err;
    int64_t waited = emlio_now() - session->since;
    int64_t timeout = session->ctx.server->limits.auth_timeout;
    if (emlio_auth_check_silence(&session->ctx.channel, waited, &err) != EMLIO_OK)
        return refuse_outside_tls(session, EMLIO_REFUSED_TLS, &err);
    if (waited < timeout)
        return true;
    emlio_error_set(&err, EMLIO_ESOURCE,
                    "the client did not open a dataset within the daemon's --auth-timeout of %g s",
                    emlio_seconds(timeout));
    /* It has had its time, so it gets the message but no more time to read it. */
    refuse(session, EMLIO_REFUSED_AUTH_TIMEOUT, &err);
    emlio_channel_flush(&session->ctx.channel, NULL);
    return false;
}

static bool check_for_stall(emlio_session *session)
{
    const emlio_server_state *server = session->ctx.server;
    int64_t stalled = emlio_transport_stalled_for(session->ctx.channel.transport);
    int64_t timeout = server->limits.stall_timeout;
    const char *cause = "--stall-timeout";
    if (stalled >= SHORT_TIMEOUT && timeout > SHORT_TIMEOUT &&
        (is_draining(session) || emlio_budget_is_short(server->budget, &session->reservation))) {
        timeout = SHORT_TIMEOUT;
        cause = is_draining(session) ? "the daemon is stopping" : "memory for replies is short";
    }
    if (stalled == 0 || stalled < timeout)
        return true;
    emlio_error err;
    emlio_error_set(&err, EMLIO_ESOURCE, "dropped, having read nothing for %g s (%s)",
                    emlio_seconds(timeout), cause);
    note_refusal(session, EMLIO_REFUSED_STALLED, &err);
    return false;
}

/* Closing over unread requests would reset the connection, and could destroy what was sent last. */
static bool await_hang_up(emlio_session *session)
{
    emlio_channel *channel = &session->ctx.channel;
    if (emlio_channel_flush(channel, NULL) != EMLIO_OK)
        return false;
    if (channel->out.size == 0)
        emlio_transport_end_output(channel->transport);
    bool authenticated = granted(session).count > 0;
    size_t before = session->unacknowledged;
    session->unacknowledged = emlio_transport_unacknowledged(channel->transport);
    if (authenticated && session->unacknowledged != before)
        session->since = emlio_now();
    int64_t waited = emlio_now() - session->since;
    if (is_draining(session) && waited >= EMLIO_SESSION_TICK && channel->out.size == 0 &&
        (waited >= SHORT_TIMEOUT || session->unacknowledged == 0))
        return false;
    return waited < LINGER_TIMEOUT &&
           (authenticated || waited < session->ctx.server->limits.auth_timeout);
}

/* Whoever has been promised something gets it first. */
static bool drain(emlio_session *session)
{
    static const emlio_error stopping = {EMLIO_ESOURCE, "the daemon is stopping"};
    if (session->state == GREETED || session->state == OPENING)
        return false;
    if (session->state == LINGERING || !owes_nothing(session))
        return true;
    if (session->state == CALLING &&
        emlio_transport_unacknowledged(session->ctx.channel.transport) == 0)
        return false;
    return end_with(session, &stopping);
}

/* Reads of a store that is down could take every thread, and starve those who read another. */
static void add_readers_if_blocked(const emlio_session *session)
{
    int64_t since = session->queue.idle_since;
    if (session->ctx.server->readers &&
        (session->in_call || (since && emlio_now() - since > EMLIO_SESSION_TICK)))
        emlio_thread_pool_grow_if_blocked(session->ctx.server->readers);
}

static bool work(emlio_session *session)
{
    if (session->state != GREETED &&
        emlio_transport_state_of(session->ctx.channel.transport).hung_up)
        return false;
    if (!check_token_again(session) || !exchange(session))
        return false;
    if (is_draining(session) && !drain(session))
        return false;
    if (session->state == GREETED && !check_handshake(session))
        return false;
    if (session->state == LINGERING)
        return await_hang_up(session);
    add_readers_if_blocked(session);
    return check_for_stall(session);
}

static void count_written(emlio_session *session)
{
    uint64_t written = emlio_transport_state_of(session->ctx.channel.transport).written;
    count(session, EMLIO_COUNT_BYTES, (int64_t)(written - session->counted));
    session->counted = written;
}

/* Manifests and answers can be large, and a connection may then be idle for hours. */
static void charge_output(emlio_session *session)
{
    emlio_bytes *out = &session->ctx.channel.out;
    if (out->size == 0 && !out->failed)
        emlio_bytes_free(out);
    if (out->size == 0 && !session->in_call)
        emlio_reservation_release(&session->reservation);
    emlio_budget_charge(session->ctx.server->budget, &session->charged, out->size);
}

emlio_session_need emlio_session_advance(emlio_session *session)
{
    if (session->state != CLOSED && !work(session))
        emlio_session_close(session);
    emlio_transport_end_turn(session->ctx.channel.transport);
    count_written(session);
    charge_output(session);
    if (session->state == CLOSED) {
        emlio_read_queue_sweep(&session->queue);
        if (emlio_reservation_cancel(&session->reservation) || atomic_load(&session->answered))
            session->in_call = false;
        return owes_nothing(session) ? EMLIO_SESSION_FREE : EMLIO_SESSION_EVENT;
    }
    if (can_reply(session) || can_receive(session))
        return EMLIO_SESSION_TURN;
    bool settled = (session->state == SERVING && !session->queue.idle_since) ||
                   (session->state == CALLING && !session->in_call);
    return settled && emlio_channel_writable(&session->ctx.channel) ? EMLIO_SESSION_EVENT
                                                                    : EMLIO_SESSION_TICKS;
}

void emlio_session_close(emlio_session *session)
{
    count_written(session);
    session->counted = 0;
    session->state = CLOSED;
    emlio_channel_close(&session->ctx.channel);
    atomic_store(&session->call.canceled, true);
    emlio_read_queue_cancel(&session->queue);
}

emlio_session *emlio_session_new(const emlio_session_ctx *ctx)
{
    emlio_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (emlio_session){.ctx = *ctx, .since = emlio_now(), .queue.ctx = &session->ctx};
    session->ctx.dataset = NO_DATASET;
    session->ctx.channel.reader.limit = MAX_OPEN;
    emlio_list_init(&session->queue.reads);
    emlio_address peer = emlio_transport_peer(ctx->channel.transport);
    emlio_address_format(&peer, session->ctx.peer);
    if (!emlio_auth_greet(ctx->server->auth, &session->ctx.channel, &session->auth))
        emlio_session_close(session);
    return session;
}

void emlio_session_free(emlio_session *session)
{
    count(session, EMLIO_COUNT_CONNECTIONS, -1);
    emlio_snapshot_release(session->snapshot);
    emlio_reservation_release(&session->reservation);
    emlio_bytes_free(&session->call.call);
    emlio_bytes_free(&session->call.answer);
    emlio_strvec_free(&session->auth.datasets);
    free(session);
}
