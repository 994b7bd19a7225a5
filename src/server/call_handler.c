#include "server/call_handler.h"

#define HEARTBEAT (500 * EMLIO_MS)

static void answered(emlio_incoming_call *call)
{
    emlio_call_handler *handler = EMLIO_CONTAINER(call, emlio_call_handler, call);
    handler->ctx->post(handler->ctx->owner, &handler->answered);
}

static void granted(emlio_reservation *reservation)
{
    emlio_incoming_call_submit(
        &EMLIO_CONTAINER(reservation, emlio_call_handler, reservation)->call);
}

emlio_status emlio_call_handler_take(emlio_call_handler *handler, emlio_span body, emlio_error *err)
{
    const emlio_session_ctx *ctx = handler->ctx;
    emlio_incoming_call *call = &handler->call;
    call->done = answered;
    call->call.size = 0;
    emlio_bytes_add(&call->call, body.data, body.size);
    if (call->call.failed)
        return emlio_fail_memory(err);
    handler->busy = true;
    handler->heartbeat_at = emlio_now() + HEARTBEAT;
    atomic_store(&handler->answered, false);

    emlio_reservation_release(&handler->reservation);
    handler->reservation = (emlio_reservation){.client = ctx->client, .granted = granted};
    unsigned op = emlio_take_op(&body);
    bool fetch = op >= EMLIO_OP_FETCH && op <= EMLIO_OP_FETCH_HELD;
    emlio_block_request range;
    for (int i = 0; fetch && i < EMLIO_MAX_BLOCK_RANGES && emlio_take_block_request(&body, &range);
         i++)
        handler->reservation.size += range.size;
    emlio_budget_reserve(ctx->server->budget, ctx->dataset, op, &handler->reservation);
    return EMLIO_OK;
}

void emlio_call_handler_advance(emlio_call_handler *handler)
{
    if (!handler->busy)
        return;
    emlio_channel *channel = &handler->ctx->channel;
    if (!channel->transport) {
        atomic_store(&handler->call.canceled, true);
        handler->busy =
            !emlio_reservation_cancel(&handler->reservation) && !atomic_load(&handler->answered);
        return;
    }
    if (channel->out.size > 0)
        return;
    if (atomic_load(&handler->answered)) {
        emlio_bytes_free(&channel->out);
        channel->out = handler->call.answer;
        handler->call.answer = (emlio_bytes){0};
        handler->busy = false;
    } else if (emlio_now() >= handler->heartbeat_at) {
        emlio_write_progress(&channel->out, 0, 0);
        handler->heartbeat_at = emlio_now() + HEARTBEAT;
    }
}

void emlio_call_handler_clear(emlio_call_handler *handler)
{
    emlio_reservation_release(&handler->reservation);
    emlio_bytes_free(&handler->call.call);
    emlio_bytes_free(&handler->call.answer);
}
