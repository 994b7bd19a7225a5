/* A load generator: many clients of one daemon, on one thread.
 *
 *     emlio-crowd emlio://HOST:PORT CLIENTS WARM-UP SECONDS [verify]
 *
 * Each client has a connection of its own, keeps as much asked for as a loader's stream does, takes
 * random records and checks every CRC. With `verify` the daemon has to hold the records in memory,
 * as it does images and tar members, and cannot use sendfile.
 *
 * It prints `measuring` after the warm-up. At the end it waits for every reply that is owed, and
 * prints a line of JSON. Any failure ends it with status 1. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/list.h"
#include "rpc/url.h"
#include "wire/read_msg.h"

#define REQUEST_BYTES EMLIO_MIB
#define TURN_BYTES (256 * EMLIO_KIB)
#define LARGEST_MANIFEST (512 * EMLIO_MIB)
enum {
    DEPTH = 8, /* requests */
    EVENTS_A_WAIT = 256,
    PATIENCE_MS = 60000
};

typedef struct client {
    emlio_channel channel;
    emlio_link ready;
    bool opened;
    uint32_t asked, landed;
    uint64_t bytes, samples; /* that have been checked while the clock ran */

    emlio_data_head reply; /* its count is 0 between replies */
    uint32_t row, crc;
    uint64_t taken; /* of that row */
} client;

typedef struct crowd {
    emlio_url url;
    emlio_manifest manifest;
    bool verify, asking, counting;
    uint64_t draws;
    size_t opened, owed;
    int epoll;
    emlio_link ready;
    emlio_error err;
} crowd;

static void check(const crowd *all, emlio_status rc)
{
    if (rc == EMLIO_OK)
        return;
    fprintf(stderr, "emlio-crowd: %s\n", all->err.message);
    exit(1);
}

static void ask(crowd *all, client *c)
{
    static emlio_sample items[EMLIO_MAX_READ_SAMPLES];
    const emlio_manifest *manifest = &all->manifest;
    uint64_t count = REQUEST_BYTES / (manifest->bytes / manifest->samples + 1);
    emlio_read_head head = {c->asked++, (uint32_t)EMLIO_CLAMP(count, 1, EMLIO_MAX_READ_SAMPLES),
                            .whole = true, .verify = all->verify};
    for (emlio_sample *item = items; item < items + head.count; item++) {
        item->shard = (uint32_t)(emlio_mix(++all->draws) % manifest->shard_count);
        item->record = (uint32_t)(emlio_mix(++all->draws) % manifest->shards[item->shard].count);
    }
    emlio_write_read(&c->channel.out, &head, (emlio_names){0}, items);
    all->owed++;
}

static emlio_status answer_hello(crowd *all, client *c, emlio_span body)
{
    emlio_hello hello;
    emlio_open open = {EMLIO_PROTOCOL, .has_snapshot = false};
    memcpy(open.dataset, all->url.dataset, sizeof open.dataset);
    emlio_status rc = emlio_read_hello(body, &hello, &all->err);
    if (rc == EMLIO_OK)
        rc = emlio_answer_hello(&hello, getenv("EMLIO_TOKEN"), &open, &all->err);
    emlio_write_open(&c->channel.out, &open);
    return rc;
}

static emlio_status take_frame(crowd *all, client *c, const emlio_frame *frame)
{
    switch (frame->type) {
    case EMLIO_FRAME_HELLO:
        return answer_hello(all, c, frame->body);
    case EMLIO_FRAME_OPENED:
        c->opened = true;
        return emlio_read_opened(frame->body, "", all->url.windows,
                                 all->opened++ == 0 ? &all->manifest : NULL, &(uint64_t){0},
                                 &(bool){false}, &all->err);
    case EMLIO_FRAME_DATA:
        c->row = 0;
        if (emlio_read_data(frame->body, &c->reply, &all->err) != EMLIO_OK)
            return EMLIO_ESOURCE;
        return c->reply.id == c->landed
                   ? EMLIO_OK
                   : emlio_fail(&all->err, EMLIO_ESOURCE, "a reply came out of turn");
    case EMLIO_FRAME_ERROR:
        return emlio_read_error(frame->body, &all->err);
    default:
        return EMLIO_OK;
    }
}

static emlio_status take_payload(crowd *all, client *c, emlio_span bytes)
{
    while (c->row < c->reply.count) {
        emlio_sample item;
        emlio_span part;
        emlio_data_row(&c->reply, c->row, &item);
        emlio_span_take(&bytes, EMLIO_MIN(item.size - c->taken, bytes.size), &part);
        c->crc = emlio_crc32c(c->crc, part.data, part.size);
        c->reply.bytes -= part.size;
        if ((c->taken += part.size) < item.size)
            return EMLIO_OK;
        if (c->crc != item.crc || item.damaged)
            return emlio_fail(&all->err, EMLIO_EDATA, "a sample is damaged");
        c->bytes += all->counting ? item.size : 0;
        c->samples += all->counting;
        c->crc = 0;
        c->taken = 0;
        c->row++;
    }
    c->reply.count = 0;
    c->landed++;
    all->owed--;
    return EMLIO_OK;
}

static void take_turn(crowd *all, client *c)
{
    static uint8_t scratch[TURN_BYTES];
    emlio_frame frame;
    if (c->reply.count == 0) {
        check(all, emlio_channel_next(&c->channel, &frame, &all->err));
        check(all, take_frame(all, c, &frame));
    }
    if (c->reply.count > 0) {
        size_t got = 0, wanted = EMLIO_MIN(c->reply.bytes, sizeof scratch);
        if (wanted > 0)
            check(all, emlio_channel_receive(&c->channel, scratch, wanted, &got, &all->err));
        check(all, take_payload(all, c, (emlio_span){scratch, got}));
    }
    while (all->asking && c->opened && c->asked - c->landed < DEPTH)
        ask(all, c);
    check(all, emlio_channel_flush(&c->channel, &all->err));
}

static void make_ready(crowd *all, client *c)
{
    if (emlio_list_empty(&c->ready))
        emlio_list_append(&all->ready, &c->ready);
}

/* Those who have something to read take turns, so that any unfairness is the daemon's. */
static void turn(crowd *all)
{
    struct epoll_event events[EVENTS_A_WAIT];
    bool idle = emlio_list_empty(&all->ready);
    int count = epoll_wait(all->epoll, events, EVENTS_A_WAIT, idle ? PATIENCE_MS : 0);
    if (idle && count == 0)
        check(all, emlio_fail(&all->err, EMLIO_ESOURCE, "the daemon does not answer"));
    for (int i = 0; i < count; i++) {
        client *c = events[i].data.ptr;
        emlio_channel_note(&c->channel, events[i].events);
        make_ready(all, c);
    }
    for (int turns = 0; turns < DEPTH && !emlio_list_empty(&all->ready); turns++) {
        client *c = EMLIO_CONTAINER(emlio_list_pop(&all->ready), client, ready);
        take_turn(all, c);
        if (c->channel.readable)
            make_ready(all, c);
    }
}

static double run_for(crowd *all, double seconds)
{
    int64_t began = emlio_now();
    while (emlio_seconds(emlio_now() - began) < seconds)
        turn(all);
    return emlio_seconds(emlio_now() - began);
}

static void connect_all(crowd *all, client *clients, size_t count)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    struct addrinfo *address;
    check(all, emlio_address_resolve(&all->url.address, &address, NULL, &all->err));
    for (client *c = clients; c < clients + count; c++) {
        int fd;
        emlio_list_init(&c->ready);
        check(all, emlio_socket_connect(address, &fd, &all->err));
        check(all, emlio_channel_open(&c->channel, fd, all->epoll, c, LARGEST_MANIFEST, &all->err));
    }
    freeaddrinfo(address);
    while (all->opened < count)
        turn(all);
}

static void report(const client *clients, size_t count, double seconds)
{
    uint64_t bytes = 0, samples = 0, least = UINT64_MAX, finished = 0;
    for (const client *c = clients; c < clients + count; c++) {
        bytes += c->bytes;
        samples += c->samples;
        least = EMLIO_MIN(least, c->bytes);
        finished += c->landed > 0 && c->landed == c->asked;
    }
    printf("{\"seconds\": %f, \"bytes\": %" PRIu64 ", \"samples\": %" PRIu64
           ", \"least_bytes\": %" PRIu64 ", \"finished\": %" PRIu64 "}\n",
           seconds, bytes, samples, least, finished);
}

int main(int argc, char **argv)
{
    size_t count = argc >= 5 ? strtoul(argv[2], NULL, 10) : 0;
    client *clients = count > 0 ? calloc(count, sizeof *clients) : NULL;
    if (!clients) {
        fputs("usage: emlio-crowd emlio://HOST:PORT CLIENTS WARM-UP SECONDS [verify]\n", stderr);
        return 2;
    }
    crowd all = {.verify = argc > 5, .epoll = epoll_create1(0)};
    emlio_urls urls;
    check(&all, emlio_urls_parse(argv[1], &urls, &all.err));
    all.url = urls.items[0];
    emlio_urls_free(&urls);
    emlio_list_init(&all.ready);
    connect_all(&all, clients, count);

    all.asking = true;
    for (client *c = clients; c < clients + count; c++)
        take_turn(&all, c); /* so that each asks, however short the run */
    run_for(&all, strtod(argv[3], NULL));
    puts("measuring");
    fflush(stdout);
    all.counting = true;
    double seconds = run_for(&all, strtod(argv[4], NULL));
    all.asking = all.counting = false;
    while (all.owed > 0)
        turn(&all);

    report(clients, count, seconds);
    for (client *c = clients; c < clients + count; c++)
        emlio_channel_close(&c->channel);
    emlio_manifest_free(&all.manifest);
    free(clients);
    return 0;
}
