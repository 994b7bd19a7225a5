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

static void linger(emlio_session *self)
{
    self->state = LINGERING;
    self->since = emlio_now();
}

/* An error cannot be put into the middle of a reply. False if it would have to be. */
static bool end_with(emlio_session *self, const emlio_error *error)
{
    if (emlio_read_queue_is_sending(&self->queue))
        return false;
    emlio_write_error(&self->ctx.channel.out, error);
    linger(self);
    return true;
}

static void note_refusal(const emlio_session *self, emlio_refusal_reason reason,
                         const emlio_error *why)
{
    emlio_clients_refusal(self->ctx.server->clients, reason, self->ctx.peer, why->message);
}

static bool refuse(emlio_session *self, emlio_refusal_reason reason, const emlio_error *why)
{
    note_refusal(self, reason, why);
    return end_with(self, why);
}

static void count(const emlio_session *self, emlio_client_counter counter, int64_t amount)
{
    if (self->ctx.dataset != NO_DATASET)
        emlio_clients_add(self->ctx.client, self->ctx.dataset, counter, amount);
}

static emlio_names granted(const emlio_session *self)
{
    return emlio_strvec_view(&self->auth.datasets);
}

static void serve_snapshot(emlio_session *self, emlio_snapshot *snapshot)
{
    self->snapshot = snapshot;
    self->state = SERVING;
    /* The members may change while the snapshot stays. */
    emlio_manifest manifest = *emlio_snapshot_source(snapshot)->manifest;
    emlio_peer_table *peers = self->cached ? emlio_cached_dataset_peers(self->cached) : NULL;
    emlio_names members = peers ? emlio_peer_table_members(peers) : (emlio_names){0};
    manifest.members = (emlio_strvec){.items = (char **)members.items, .count = members.count};
    manifest.member = peers ? emlio_peer_table_self(peers) : 0;
    emlio_write_opened(&self->ctx.channel.out, &manifest, granted(self),
                       emlio_open_knows(&self->open, &manifest));
    emlio_peer_table_release(peers);
}

static void serve_samples(emlio_session *self, emlio_watcher *watcher)
{
    emlio_snapshot *snapshot =
        self->open.has_snapshot ? emlio_watcher_find(watcher, &self->open) : NULL;
    if (snapshot) {
        serve_snapshot(self, snapshot);
        return;
    }
    self->state = OPENING;
    self->watcher = watcher;
    self->rescan = emlio_watcher_request(watcher);
    emlio_write_progress(&self->ctx.channel.out, 0, 0);
}

static void follow_rescan(emlio_session *self)
{
    emlio_error err;
    emlio_rescan rescan = emlio_watcher_poll(self->watcher, self->rescan, &err);
    if (rescan.state == EMLIO_RESCAN_FAILED)
        refuse(self, EMLIO_REFUSED_FAILURE, &err);
    else if (rescan.state == EMLIO_RESCAN_DONE)
        serve_snapshot(self, rescan.snapshot);
    else if (rescan.heartbeats != self->heartbeats && self->ctx.channel.out.size == 0)
        emlio_write_progress(&self->ctx.channel.out, rescan.done, rescan.total);
    self->heartbeats = rescan.heartbeats;
}

static emlio_status serve_calls(emlio_session *self, emlio_error *err)
{
    if (!self->ctx.server->cache_node)
        return emlio_fail(err, EMLIO_ESOURCE, "this is a rank's cache, not a daemon");
    self->call.dataset = self->cached;
    self->call.admin = self->auth.admin;
    self->state = CALLING;
    emlio_write_opened(&self->ctx.channel.out, &(emlio_manifest){0}, (emlio_names){0}, true);
    return EMLIO_OK;
}

static emlio_status open_dataset(emlio_session *self, emlio_error *err)
{
    const emlio_server_state *server = self->ctx.server;
    ptrdiff_t place = emlio_names_find(emlio_strvec_view(&server->names), self->open.dataset);
    if (place < 0) {
        char known[1024];
        emlio_names_summary(granted(self), known, sizeof known);
        return emlio_fail(err, EMLIO_ESOURCE, "there is no dataset '%s'; the daemon serves: %s",
                          self->open.dataset, known);
    }
    self->ctx.dataset = (size_t)place;
    count(self, EMLIO_COUNT_CONNECTIONS, 1);
    self->cached = server->datasets[place].files;
    if (self->open.calls)
        return serve_calls(self, err);
    serve_samples(self, server->datasets[place].watcher);
    return EMLIO_OK;
}

static emlio_status take_open(emlio_session *self, emlio_span body, emlio_error *err)
{
    emlio_session_ctx *ctx = &self->ctx;
    emlio_open *open = &self->open;
    emlio_status rc = emlio_read_open(body, open, err);
    if (rc != EMLIO_OK)
        return rc;
    if (open->protocol != EMLIO_PROTOCOL)
        return emlio_fail(err, EMLIO_ESOURCE, "this daemon speaks protocol version %d, not %llu",
                          EMLIO_PROTOCOL, (unsigned long long)open->protocol);
    rc = emlio_auth_check(ctx->server->auth, &ctx->channel, &self->auth, open, err);
    if (rc != EMLIO_OK)
        return rc;
    ctx->channel.reader.limit = ctx->server->limits.request_bytes;
    if (*open->dataset)
        return open_dataset(self, err);
    if (open->calls)
        return serve_calls(self, err);
    emlio_write_opened(&ctx->channel.out, &(emlio_manifest){0}, granted(self), false);
    linger(self);
    return EMLIO_OK;
}

static void call_answered(emlio_incoming_call *call)
{
    emlio_session *self = EMLIO_CONTAINER(call, emlio_session, call);
    self->ctx.post(self->ctx.owner, &self->answered);
}

static void call_granted(emlio_reservation *reservation)
{
    emlio_incoming_call_submit(&EMLIO_CONTAINER(reservation, emlio_session, reservation)->call);
}

static emlio_status submit_call(emlio_session *self, emlio_span body, emlio_error *err)
{
    emlio_incoming_call *call = &self->call;
    call->done = call_answered;
    call->call.size = 0;
    emlio_bytes_add(&call->call, body.data, body.size);
    if (call->call.failed)
        return emlio_fail_memory(err);
    self->in_call = true;
    self->heartbeat_at = emlio_now() + HEARTBEAT;
    atomic_store(&self->answered, false);

    emlio_reservation *reservation = &self->reservation;
    emlio_reservation_release(reservation);
    *reservation = (emlio_reservation){.client = self->ctx.client, .granted = call_granted};
    unsigned op = emlio_take_op(&body);
    int ranges = op >= EMLIO_OP_FETCH && op <= EMLIO_OP_FETCH_HELD ? EMLIO_MAX_BLOCK_RANGES : 0;
    for (emlio_block_request range; ranges > 0 && emlio_take_block_request(&body, &range); ranges--)
        reservation->size += range.size;
    emlio_budget_reserve(self->ctx.server->budget, self->ctx.dataset, op, reservation);
    return EMLIO_OK;
}

/* Gives the channel the answer, or now and then a sign of life. */
static void follow_call(emlio_session *self)
{
    emlio_bytes *out = &self->ctx.channel.out;
    if (out->size > 0)
        return;
    if (atomic_load(&self->answered)) {
        emlio_bytes_free(out);
        *out = self->call.answer;
        self->call.answer = (emlio_bytes){0};
        self->in_call = false;
    } else if (emlio_now() >= self->heartbeat_at) {
        emlio_write_progress(out, 0, 0);
        self->heartbeat_at = emlio_now() + HEARTBEAT;
    }
}

/* The statistics are answered on this thread, so that they come when all others are stuck. */
static emlio_status take_call(emlio_session *self, emlio_span call, emlio_error *err)
{
    emlio_span argument = call;
    if (emlio_take_op(&argument) != EMLIO_OP_STATS) {
        count(self, EMLIO_COUNT_REQUESTS, 1);
        return self->cached ? submit_call(self, call, err)
                            : emlio_fail(err, EMLIO_ESOURCE, "this call needs a dataset");
    }
    char *stats = emlio_server_state_stats(self->ctx.server, granted(self));
    if (!stats)
        return emlio_fail_memory(err);
    emlio_bytes *out = &self->ctx.channel.out;
    emlio_answer_begin(out);
    emlio_bytes_add_text(out, stats);
    emlio_answer_end(out, NULL);
    free(stats);
    return EMLIO_OK;
}

static emlio_status take_frame(emlio_session *self, const emlio_frame *frame, emlio_error *err)
{
    if (frame->type == EMLIO_FRAME_OPEN && self->state == GREETED)
        return take_open(self, frame->body, err);
    if (frame->type == EMLIO_FRAME_READ && self->state == SERVING)
        return emlio_read_queue_take(&self->queue, emlio_snapshot_source(self->snapshot),
                                     frame->body, err);
    if (frame->type == EMLIO_FRAME_CALL && self->state == CALLING)
        return take_call(self, frame->body, err);
    return emlio_fail(err, EMLIO_ESOURCE, "a frame of type %u came out of turn", frame->type);
}

static bool is_draining(const emlio_session *self)
{
    return atomic_load_explicit(&self->ctx.server->draining, memory_order_relaxed);
}

static bool owes_nothing(const emlio_session *self)
{
    return self->queue.count == 0 && !self->in_call && self->ctx.channel.out.size == 0;
}

/* Requests are taken from the socket only while there is room for their replies. */
static bool can_receive(const emlio_session *self)
{
    if (is_draining(self) || !emlio_channel_readable(&self->ctx.channel))
        return false;
    if (self->state == SERVING)
        return emlio_read_queue_has_room(&self->queue);
    return self->state == GREETED || (self->state == CALLING && owes_nothing(self));
}

static bool can_reply(emlio_session *self)
{
    return self->state == SERVING && emlio_read_queue_poll(&self->queue) &&
           self->ctx.channel.out.size == 0 && emlio_channel_writable(&self->ctx.channel);
}

/* From here on, false means that the connection has to be dropped. */
static bool refuse_request(emlio_session *self, const emlio_error *why)
{
    return refuse(self, emlio_refusal_for(why->status, EMLIO_REFUSED_REQUEST), why);
}

static bool refuse_outside_tls(emlio_session *self, emlio_refusal_reason reason,
                               const emlio_error *why)
{
    emlio_tls_abandon(self->ctx.channel.transport);
    self->ctx.channel.out.size = 0;
    return refuse(self, reason, why);
}

/* A damaged frame gets no answer, since the network may be at fault. */
static bool take_failure(emlio_session *self, emlio_error *err)
{
    emlio_channel *channel = &self->ctx.channel;
    if (channel->reader.too_large) {
        emlio_error_prefix(err, "%s",
                           self->state == GREETED ? "the opening is too large"
                                                  : "the daemon's --max-request is too small");
        return refuse(self, EMLIO_REFUSED_REQUEST_SIZE, err);
    }
    if (self->state != GREETED)
        return false;
    if (emlio_tls_stage_of(channel->transport) == EMLIO_TLS_FAILED) {
        if (err->status == EMLIO_EAUTH)
            return refuse_outside_tls(self, EMLIO_REFUSED_TOKEN, err);
        note_refusal(self, EMLIO_REFUSED_TLS, err);
    }
    /* One who spoke first, perhaps in TLS, learns from the greeting what it has reached. */
    emlio_channel_flush(channel, NULL);
    return false;
}

static bool receive(emlio_session *self)
{
    emlio_channel *channel = &self->ctx.channel;
    emlio_error err;
    if (self->state == GREETED &&
        emlio_auth_accept_tls(self->ctx.server->auth, channel, &self->auth, &err) != EMLIO_OK)
        return refuse(self, EMLIO_REFUSED_FAILURE, &err);
    while (can_receive(self)) {
        emlio_frame frame;
        if (emlio_channel_next(channel, &frame, &err) != EMLIO_OK)
            return take_failure(self, &err);
        if (!frame.type)
            break;
        if (emlio_auth_check_tls(channel, &self->auth, &err) != EMLIO_OK)
            return refuse(self, EMLIO_REFUSED_TLS, &err);
        if (take_frame(self, &frame, &err) != EMLIO_OK)
            return refuse_request(self, &err);
    }
    return true;
}

static bool reply(emlio_session *self)
{
    const emlio_error *failure = emlio_read_queue_failure(&self->queue);
    if (!failure)
        return emlio_read_queue_send(&self->queue);
    emlio_snapshot_repair(self->snapshot);
    return refuse(self, EMLIO_REFUSED_FAILURE, failure);
}

static bool exchange(emlio_session *self)
{
    for (int turn = 0;; turn++) {
        if (!receive(self))
            return false;
        if (self->state == OPENING)
            follow_rescan(self);
        if (self->state == CALLING && self->in_call)
            follow_call(self);
        if (emlio_channel_flush(&self->ctx.channel, NULL) != EMLIO_OK)
            return false;
        if (!can_reply(self) || turn == REPLIES_PER_TURN)
            return true;
        if (!reply(self))
            return false;
    }
}

/* A reload applies to those who are already in. One whose rights have changed connects again. */
static bool check_token_again(emlio_session *self)
{
    emlio_session_ctx *ctx = &self->ctx;
    if (self->state == GREETED || self->state == LINGERING ||
        !emlio_auth_is_stale(ctx->server->auth, &self->auth))
        return true;
    emlio_error err;
    if (emlio_auth_check(ctx->server->auth, &ctx->channel, &self->auth, &self->open, &err) !=
        EMLIO_OK)
        return refuse_request(self, &err);
    return !self->call.dataset || self->call.admin == self->auth.admin;
}

static bool check_handshake(emlio_session *self)
{
    emlio_error err;
    int64_t waited = emlio_now() - self->since;
    int64_t timeout = self->ctx.server->limits.auth_timeout;
    if (emlio_auth_check_silence(&self->ctx.channel, waited, &err) != EMLIO_OK)
        return refuse_outside_tls(self, EMLIO_REFUSED_TLS, &err);
    if (waited < timeout)
        return true;
    emlio_error_set(&err, EMLIO_ESOURCE,
                    "the client did not open a dataset within the daemon's --auth-timeout of %g s",
                    emlio_seconds(timeout));
    /* It has had its time, so it gets the message but no more time to read it. */
    refuse(self, EMLIO_REFUSED_AUTH_TIMEOUT, &err);
    emlio_channel_flush(&self->ctx.channel, NULL);
    return false;
}

static bool check_for_stall(emlio_session *self)
{
    const emlio_server_state *server = self->ctx.server;
    int64_t stalled = emlio_transport_stalled_for(self->ctx.channel.transport);
    int64_t timeout = server->limits.stall_timeout;
    const char *cause = "--stall-timeout";
    if (stalled >= SHORT_TIMEOUT && timeout > SHORT_TIMEOUT &&
        (is_draining(self) || emlio_budget_is_short(server->budget, &self->reservation))) {
        timeout = SHORT_TIMEOUT;
        cause = is_draining(self) ? "the daemon is stopping" : "memory for replies is short";
    }
    if (stalled == 0 || stalled < timeout)
        return true;
    emlio_error err;
    emlio_error_set(&err, EMLIO_ESOURCE, "dropped, having read nothing for %g s (%s)",
                    emlio_seconds(timeout), cause);
    note_refusal(self, EMLIO_REFUSED_STALLED, &err);
    return false;
}

/* Closing over unread requests would reset the connection, and could destroy what was sent last. */
static bool await_hang_up(emlio_session *self)
{
    emlio_channel *channel = &self->ctx.channel;
    if (emlio_channel_flush(channel, NULL) != EMLIO_OK)
        return false;
    if (channel->out.size == 0)
        emlio_transport_end_output(channel->transport);
    bool authenticated = granted(self).count > 0;
    size_t before = self->unacknowledged;
    self->unacknowledged = emlio_transport_unacknowledged(channel->transport);
    if (authenticated && self->unacknowledged != before)
        self->since = emlio_now();
    int64_t waited = emlio_now() - self->since;
    if (is_draining(self) && waited >= EMLIO_SESSION_TICK && channel->out.size == 0 &&
        (waited >= SHORT_TIMEOUT || self->unacknowledged == 0))
        return false;
    return waited < LINGER_TIMEOUT &&
           (authenticated || waited < self->ctx.server->limits.auth_timeout);
}

/* Whoever has been promised something gets it first. */
static bool drain(emlio_session *self)
{
    static const emlio_error stopping = {EMLIO_ESOURCE, "the daemon is stopping"};
    if (self->state == GREETED || self->state == OPENING)
        return false;
    if (self->state == LINGERING || !owes_nothing(self))
        return true;
    if (self->state == CALLING && emlio_transport_unacknowledged(self->ctx.channel.transport) == 0)
        return false;
    return end_with(self, &stopping);
}

/* Reads of a store that is down could take every thread, and starve those who read another. */
static void add_readers_if_blocked(const emlio_session *self)
{
    int64_t since = self->queue.idle_since;
    if (self->ctx.server->readers &&
        (self->in_call || (since && emlio_now() - since > EMLIO_SESSION_TICK)))
        emlio_thread_pool_grow_if_blocked(self->ctx.server->readers);
}

static bool work(emlio_session *self)
{
    if (self->state != GREETED && emlio_transport_state_of(self->ctx.channel.transport).hung_up)
        return false;
    if (!check_token_again(self) || !exchange(self))
        return false;
    if (is_draining(self) && !drain(self))
        return false;
    if (self->state == GREETED && !check_handshake(self))
        return false;
    if (self->state == LINGERING)
        return await_hang_up(self);
    add_readers_if_blocked(self);
    return check_for_stall(self);
}

static void count_written(emlio_session *self)
{
    uint64_t written = emlio_transport_state_of(self->ctx.channel.transport).written;
    count(self, EMLIO_COUNT_BYTES, (int64_t)(written - self->counted));
    self->counted = written;
}

/* Manifests and answers can be large, and a connection may then be idle for hours. */
static void charge_output(emlio_session *self)
{
    emlio_bytes *out = &self->ctx.channel.out;
    if (out->size == 0 && !out->failed)
        emlio_bytes_free(out);
    if (out->size == 0 && !self->in_call)
        emlio_reservation_release(&self->reservation);
    emlio_budget_charge(self->ctx.server->budget, &self->charged, out->size);
}

emlio_session_need emlio_session_advance(emlio_session *self)
{
    if (self->state != CLOSED && !work(self))
        emlio_session_close(self);
    emlio_transport_end_turn(self->ctx.channel.transport);
    count_written(self);
    charge_output(self);
    if (self->state == CLOSED) {
        emlio_read_queue_sweep(&self->queue);
        if (emlio_reservation_cancel(&self->reservation) || atomic_load(&self->answered))
            self->in_call = false;
        return owes_nothing(self) ? EMLIO_SESSION_FREE : EMLIO_SESSION_EVENT;
    }
    if (can_reply(self) || can_receive(self))
        return EMLIO_SESSION_TURN;
    bool settled = (self->state == SERVING && !self->queue.idle_since) ||
                   (self->state == CALLING && !self->in_call);
    return settled && emlio_channel_writable(&self->ctx.channel) ? EMLIO_SESSION_EVENT
                                                                 : EMLIO_SESSION_TICKS;
}

void emlio_session_close(emlio_session *self)
{
    count_written(self);
    self->counted = 0;
    self->state = CLOSED;
    emlio_channel_close(&self->ctx.channel);
    atomic_store(&self->call.canceled, true);
    emlio_read_queue_cancel(&self->queue);
}

emlio_session *emlio_session_new(const emlio_session_ctx *ctx)
{
    emlio_session *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (emlio_session){.ctx = *ctx, .since = emlio_now(), .queue.ctx = &self->ctx};
    self->ctx.dataset = NO_DATASET;
    self->ctx.channel.reader.limit = MAX_OPEN;
    emlio_list_init(&self->queue.reads);
    emlio_address peer = emlio_transport_peer(ctx->channel.transport);
    emlio_address_format(&peer, self->ctx.peer);
    if (!emlio_auth_greet(ctx->server->auth, &self->ctx.channel, &self->auth))
        emlio_session_close(self);
    return self;
}

void emlio_session_free(emlio_session *self)
{
    count(self, EMLIO_COUNT_CONNECTIONS, -1);
    emlio_snapshot_release(self->snapshot);
    emlio_reservation_release(&self->reservation);
    emlio_bytes_free(&self->call.call);
    emlio_bytes_free(&self->call.answer);
    emlio_strvec_free(&self->auth.datasets);
    free(self);
}
