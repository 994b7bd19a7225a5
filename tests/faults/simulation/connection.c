/* A network that delays, splits, stalls, garbles and cuts, and a daemon that answers in part. */
#include <stdlib.h>

#include "base/hash.h"
#include "world.h"

emlio_span payload_of(const emlio_sample *sample, uint8_t space[MAX_PAYLOAD])
{
    uint64_t key = emlio_hash_number(sample->shard, sample->record);
    size_t size = key % MAX_PAYLOAD;
    for (size_t i = 0; i < size; i++)
        space[i] = (uint8_t)((key >> i % 8 * 8) + i);
    return (emlio_span){space, size};
}

void connection_open(world *w, connection *c, int64_t rtt)
{
    *c = (connection){rtt, .slowness = 1 + (rtt << draw(w, 7)) / 64,
                      .reader.limit = EMLIO_MAX_READ_FRAME};
}

void connection_close(connection *c)
{
    emlio_bytes_free(&c->up.bytes);
    emlio_bytes_free(&c->down.bytes);
    emlio_bytes_free(&c->reader.body);
    *c = (connection){0};
}

static int64_t direction_due(const direction *l)
{
    return l->delivered < l->bytes.size ? l->due : NEVER;
}

int64_t connection_due(const connection *c)
{
    return EMLIO_MIN(direction_due(&c->up), direction_due(&c->down));
}

/* Where to write what is sent now. */
static emlio_bytes *enter(const world *w, const connection *c, direction *l)
{
    if (l->delivered == l->bytes.size)
        l->due = EMLIO_MAX(l->due, w->now + c->rtt / 2);
    return &l->bytes;
}

void connection_send(world *w, connection *c, const emlio_read_head *head,
                     const emlio_sample *samples)
{
    static const char *const fields[] = {"image", "label"};
    emlio_write_read(enter(w, c, &c->up), head, (emlio_names){draw(w, 3), fields}, samples);
}

static emlio_span deliver(world *w, connection *c, direction *l)
{
    if (c->cut || direction_due(l) > w->now)
        return (emlio_span){0};
    size_t waiting = l->bytes.size - l->delivered;
    size_t size = draw(w, 3) ? waiting : 1 + draw(w, draw(w, 2) ? waiting : EMLIO_MIN(waiting, 24));
    uint8_t *start = l->bytes.data + l->delivered;
    l->delivered += size;
    l->due = w->now + (int64_t)draw(w, (uint64_t)c->slowness);
    if (strikes(w, w->flips, FLIP))
        start[draw(w, size)] ^= (uint8_t)(1 + draw(w, 255));
    if (strikes(w, w->stalls, STALL))
        l->due = draw(w, 2) ? NEVER : w->now + (int64_t)draw(w, 3 * (uint64_t)w->timeout);
    c->cut = strikes(w, w->cuts, CUT);
    return (emlio_span){start, size};
}

static void answer(world *w, connection *c, emlio_span request)
{
    emlio_shard shards[SHARDS];
    for (size_t i = 0; i < SHARDS; i++)
        shards[i] = (emlio_shard){.encoding = &emlio_encoding_example, .count = RECORDS};
    const emlio_manifest manifest = {.shards = shards, .shard_count = SHARDS};
    emlio_read_head head;
    emlio_strvec fields = {0};
    emlio_sample *samples;
    EXPECT(w, emlio_read_read(request, &manifest, &head, &fields, &samples, NULL) == EMLIO_OK);
    EXPECT(w, head.id == c->next_id++ && head.count <= MAX_SAMPLES);
    if (head.count > 1 && strikes(w, w->partial_replies, PARTIAL_REPLY))
        head.count = 1 + (uint32_t)draw(w, head.count - 1);
    uint8_t payloads[MAX_SAMPLES][MAX_PAYLOAD];
    for (uint32_t i = 0; i < head.count; i++) {
        samples[i].size = (uint32_t)payload_of(&samples[i], payloads[i]).size;
        samples[i].crc = emlio_crc32c(0, payloads[i], samples[i].size);
    }
    emlio_bytes *out = enter(w, c, &c->down);
    emlio_write_data(out, &(emlio_data_head){head.id, head.count, .cpu_us = draw(w, 2)}, samples);
    for (uint32_t i = 0; i < head.count; i++)
        emlio_bytes_add(out, payloads[i], samples[i].size);
    free(samples);
    emlio_strvec_free(&fields);
}

emlio_status feed(emlio_frame_reader *reader, emlio_span *bytes, emlio_frame *frame)
{
    size_t wanted;
    uint8_t *space = emlio_frame_space(reader, &wanted);
    emlio_span piece = {0};
    emlio_span_take(bytes, EMLIO_MIN(wanted, bytes->size), &piece);
    memcpy(space, piece.data, piece.size);
    return emlio_frame_filled(reader, piece.size, frame, NULL);
}

emlio_span connection_advance(world *w, connection *c)
{
    for (emlio_span arrived = deliver(w, c, &c->up); arrived.size > 0;) {
        emlio_frame frame;
        if (feed(&c->reader, &arrived, &frame) != EMLIO_OK) {
            w->happened[BAD_FRAME]++;
            c->cut = true;
            break;
        }
        if (frame.type) {
            EXPECT(w, frame.type == EMLIO_FRAME_READ);
            answer(w, c, frame.body);
        }
    }
    return deliver(w, c, &c->down);
}
