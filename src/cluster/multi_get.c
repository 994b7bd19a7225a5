#include "cluster/multi_get.h"

typedef struct emlio_multi_get_call member_call;

void emlio_multi_get_add(emlio_multi_get *get, size_t member, emlio_block_range *range)
{
    member_call *c = get->calls;
    while (c < get->calls + get->count && c->call.member != member)
        c++;
    if (c == get->calls + get->count)
        get->calls[get->count++].call = (emlio_peer_call){get->peers, member, .watch = get->watch};
    c->ranges[c->count++] = range;
}

bool emlio_multi_get_add_next(emlio_multi_get *get, emlio_block_range *range, uint64_t *ceiling,
                              bool insist)
{
    size_t member =
        emlio_peer_table_next(get->peers, emlio_block_range_slot(range), ceiling, insist);
    if (member == EMLIO_NO_MEMBER || member == emlio_peer_table_self(get->peers))
        return false;
    emlio_multi_get_add(get, member, range);
    return true;
}

/* EMLIO_ESTATE is from a daemon that has yet to list its files. */
static void note_failure(emlio_multi_get *get, const member_call *c, const emlio_error *failure)
{
    if (c->call.lost || failure->status == EMLIO_ESTATE)
        get->unreachable = *failure;
    else
        get->failure = *failure;
}

void emlio_multi_get_send(emlio_multi_get *get)
{
    emlio_bytes frame = {0};
    while (get->tried < get->count) {
        member_call *c = &get->calls[get->tried++];
        emlio_error failure;
        frame.size = 0;
        emlio_write_fetch(&frame, get->op, c->ranges, c->count);
        c->sent = emlio_peer_call_send(&c->call, &frame, &failure) == EMLIO_OK;
        if (!c->sent)
            note_failure(get, c, &failure);
    }
    emlio_bytes_free(&frame);
}

emlio_status emlio_multi_get_receive(emlio_multi_get *get, emlio_error *err)
{
    emlio_multi_get_send(get);
    for (member_call *c = get->calls; c < get->calls + get->count; c++) {
        emlio_error failure;
        if (c->sent && get->failure.status == EMLIO_OK &&
            (emlio_peer_call_receive(&c->call, &failure) != EMLIO_OK ||
             emlio_read_fetched(c->call.result, c->ranges, c->count, &failure) != EMLIO_OK))
            note_failure(get, c, &failure);
        for (size_t i = 0; i < c->count; i++)
            get->bytes += c->ranges[i]->state == EMLIO_BLOCK_READ ? c->ranges[i]->size : 0;
        emlio_peer_call_end(&c->call);
    }
    return get->failure.status == EMLIO_OK ? EMLIO_OK : emlio_fail_as(err, &get->failure);
}
