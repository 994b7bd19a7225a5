#include "server/call_handler.h"

#include <stdlib.h>

#define HEARTBEAT (500 * EMLIO_MS)
/* Any connection may hold this much without asking. */
#define SMALL_ANSWER (128 * EMLIO_KIB)

struct emlio_call_handler {
    emlio_incoming_call inquiry;
    const emlio_session_ctx *patron;
    emlio_reservation ration; /* from a fetch's arrival until its answer has gone */
    atomic_bool answered;
    bool busy;
    int64_t beat_at;
};

static void answered(emlio_incoming_call *inquiry)
{
    emlio_call_handler *desk = EMLIO_CONTAINER(inquiry, emlio_call_handler, inquiry);
    const emlio_session_host *host = desk->patron->host;
    host->post(host->owner, &desk->answered);
}

static void granted(emlio_reservation *ration)
{
    emlio_incoming_call_submit(&EMLIO_CONTAINER(ration, emlio_call_handler, ration)->inquiry);
}

emlio_call_handler *emlio_call_handler_new(emlio_cached_dataset *share, bool admin,
                                           const emlio_session_ctx *patron)
{
    emlio_call_handler *desk = malloc(sizeof *desk);
    if (desk)
        *desk = (emlio_call_handler){{share, admin, .done = answered},
                                     patron,
                                     .ration = {patron->client, .granted = granted}};
    return desk;
}

void emlio_call_handler_free(emlio_call_handler *desk)
{
    if (!desk)
        return;
    emlio_reservation_give_back(&desk->ration);
    emlio_bytes_free(&desk->inquiry.call);
    emlio_bytes_free(&desk->inquiry.answer);
    free(desk);
}

bool emlio_call_handler_is_busy(const emlio_call_handler *desk)
{
    return desk && desk->busy;
}

static emlio_budget *pantry_for(const emlio_call_handler *desk, unsigned op)
{
    const emlio_session_ctx *patron = desk->patron;
    return &patron->service->pantries[patron->dataset * EMLIO_FETCH_KINDS + op - EMLIO_OP_FETCH];
}

bool emlio_call_handler_is_in_the_way(const emlio_call_handler *desk)
{
    /* Another daemon reads its own part from the origin before it reads our answer. */
    return desk && desk->ration.pantry == pantry_for(desk, EMLIO_OP_FETCH) &&
           emlio_reservation_is_missed(&desk->ration);
}

static void submit(emlio_call_handler *desk, emlio_span call)
{
    unsigned op = emlio_take_op(&call);
    bool fetch = op >= EMLIO_OP_FETCH && op <= EMLIO_OP_FETCH_HELD;
    uint64_t size = 0;
    emlio_block_request wish;
    for (int i = 0; fetch && i < EMLIO_MAX_BLOCK_RANGES && emlio_take_block_request(&call, &wish);
         i++)
        size += wish.size;
    emlio_reservation_give_back(&desk->ration);
    desk->ration.size = size;
    if (size > SMALL_ANSWER)
        emlio_budget_ask(pantry_for(desk, op), &desk->ration);
    else
        emlio_incoming_call_submit(&desk->inquiry);
}

emlio_status emlio_call_handler_take(emlio_call_handler *desk, emlio_span call, emlio_error *err)
{
    desk->inquiry.call.size = 0;
    emlio_bytes_add(&desk->inquiry.call, call.data, call.size);
    if (desk->inquiry.call.failed)
        return emlio_fail_memory(err);
    desk->busy = true;
    desk->beat_at = emlio_now() + HEARTBEAT;
    atomic_store(&desk->answered, false);
    submit(desk, call);
    return EMLIO_OK;
}

void emlio_call_handler_advance(emlio_call_handler *desk)
{
    emlio_channel *channel = desk->patron->channel;
    if (channel->fd < 0) {
        atomic_store(&desk->inquiry.canceled, true);
        desk->busy &= !emlio_reservation_withdraw(&desk->ration) && !atomic_load(&desk->answered);
        return;
    }
    if (channel->out.size > 0)
        return;
    emlio_bytes_free(&channel->out);
    if (desk->busy && atomic_load(&desk->answered)) {
        channel->out = desk->inquiry.answer;
        desk->inquiry.answer = (emlio_bytes){0};
        desk->busy = false;
    } else if (desk->busy && emlio_now() >= desk->beat_at) {
        emlio_write_progress(&channel->out, 0, 0);
        desk->beat_at = emlio_now() + HEARTBEAT;
    }
}

void emlio_call_handler_clear(emlio_call_handler *desk)
{
    if (desk && !desk->busy && desk->patron->channel->out.size == 0)
        emlio_reservation_give_back(&desk->ration);
}
