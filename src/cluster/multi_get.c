#include "cluster/multi_get.h"

typedef struct emlio_multi_get_leg leg;

void emlio_multi_get_add(emlio_multi_get *relay, size_t member, emlio_block_range *slice)
{
    leg *l = relay->legs;
    while (l < relay->legs + relay->count && l->dialogue.member != member)
        l++;
    if (l == relay->legs + relay->count)
        relay->legs[relay->count++] =
            (leg){{relay->roster, member, .watch = relay->watch}, .count = 0};
    l->slices[l->count++] = slice;
}

/* EMLIO_ESTATE is from a daemon that has yet to list its files. */
static void note(emlio_multi_get *relay, const leg *l, const emlio_error *failure)
{
    *(l->dialogue.lost || failure->status == EMLIO_ESTATE ? &relay->missed : &relay->failure) =
        *failure;
}

void emlio_multi_get_send(emlio_multi_get *relay)
{
    emlio_bytes call = {0};
    for (leg *l = relay->legs; l < relay->legs + relay->count; l++) {
        emlio_error failure;
        call.size = 0;
        emlio_write_fetch(&call, relay->op, l->slices, l->count);
        l->sent = emlio_peer_call_send(&l->dialogue, &call, &failure) == EMLIO_OK;
        if (!l->sent)
            note(relay, l, &failure);
    }
    emlio_bytes_free(&call);
}

emlio_status emlio_multi_get_receive(emlio_multi_get *relay, emlio_error *err)
{
    for (leg *l = relay->legs; l < relay->legs + relay->count; l++) {
        emlio_error failure;
        if (l->sent && relay->failure.status == EMLIO_OK &&
            (emlio_peer_call_receive(&l->dialogue, &failure) != EMLIO_OK ||
             emlio_read_fetched(l->dialogue.result, l->slices, l->count, &failure) != EMLIO_OK))
            note(relay, l, &failure);
        for (size_t i = 0; i < l->count; i++)
            relay->bytes += l->slices[i]->state == EMLIO_BLOCK_READ ? l->slices[i]->size : 0;
        emlio_peer_call_end(&l->dialogue);
    }
    return relay->failure.status == EMLIO_OK ? EMLIO_OK : emlio_fail_as(err, &relay->failure);
}
