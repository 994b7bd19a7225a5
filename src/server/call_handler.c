#include "server/call_handler.h"

#include <stdlib.h>

#define HEARTBEAT (500 * EMLIO_MS)
/* Any connection may hold this much without asking. */
#define SMALL_ANSWER (128 * EMLIO_KIB)

struct emlio_desk {
    emlio_incoming_call inquiry;
    const emlio_patron *patron;
    emlio_ration ration; /* from a fetch's arrival until its answer has gone */
    atomic_bool answered;
    bool busy;
    int64_t beat_at;
};

static void answered(emlio_incoming_call *inquiry)
{
    emlio_desk *desk = EMLIO_CONTAINER(inquiry, emlio_desk, inquiry);
    const emlio_session_host *host = desk->patron->host;
    host->post(host->owner, &desk->answered);
}

static void granted(emlio_ration *ration)
{
    emlio_incoming_call_submit(&EMLIO_CONTAINER(ration, emlio_desk, ration)->inquiry);
}

emlio_desk *emlio_desk_new(emlio_cached_dataset *share, bool admin, const emlio_patron *patron)
{
    emlio_desk *desk = malloc(sizeof *desk);
    if (desk)
        *desk = (emlio_desk){{share, admin, .done = answered},
                             patron,
                             .ration = {patron->guest, .granted = granted}};
    return desk;
}

void emlio_desk_free(emlio_desk *desk)
{
    if (!desk)
        return;
    emlio_ration_give_back(&desk->ration);
    emlio_bytes_free(&desk->inquiry.call);
    emlio_bytes_free(&desk->inquiry.answer);
    free(desk);
}

bool emlio_desk_is_busy(const emlio_desk *desk)
{
    return desk && desk->busy;
}

static emlio_pantry *pantry_for(const emlio_desk *desk, unsigned op)
{
    const emlio_patron *patron = desk->patron;
    return &patron->service->pantries[patron->dataset * EMLIO_FETCH_KINDS + op - EMLIO_OP_FETCH];
}

bool emlio_desk_is_in_the_way(const emlio_desk *desk)
{
    /* Another daemon reads its own part from the origin before it reads our answer. */
    return desk && desk->ration.pantry == pantry_for(desk, EMLIO_OP_FETCH) &&
           emlio_ration_is_missed(&desk->ration);
}

static void submit(emlio_desk *desk, emlio_span call)
{
    unsigned op = emlio_take_op(&call);
    bool fetch = op >= EMLIO_OP_FETCH && op <= EMLIO_OP_FETCH_HELD;
    uint64_t size = 0;
    emlio_block_request wish;
    for (int i = 0; fetch && i < EMLIO_MAX_BLOCK_RANGES && emlio_take_block_request(&call, &wish);
         i++)
        size += wish.size;
    emlio_ration_give_back(&desk->ration);
    desk->ration.size = size;
    if (size > SMALL_ANSWER)
        emlio_pantry_ask(pantry_for(desk, op), &desk->ration);
    else
        emlio_incoming_call_submit(&desk->inquiry);
}

emlio_status emlio_desk_take(emlio_desk *desk, emlio_span call, emlio_error *err)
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

void emlio_desk_advance(emlio_desk *desk)
{
    emlio_channel *channel = desk->patron->channel;
    if (channel->fd < 0) {
        atomic_store(&desk->inquiry.canceled, true);
        desk->busy &= !emlio_ration_withdraw(&desk->ration) && !atomic_load(&desk->answered);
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

void emlio_desk_clear(emlio_desk *desk)
{
    if (desk && !desk->busy && desk->patron->channel->out.size == 0)
        emlio_ration_give_back(&desk->ration);
}
