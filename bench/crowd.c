/* A load generator: many clients of one daemon, on one thread.
 *
 *     emlio-crowd emlio://ADDRESS:PORT CLIENTS WARM-UP SECONDS [verify]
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
#include <sys/resource.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/list.h"
#include "rpc/connection.h"
#include "rpc/url.h"

#define REQUEST_BYTES EMLIO_MIB
#define TURN_BYTES (256 * EMLIO_KIB)
enum {
    DEPTH = 8, /* requests */
    TIMEOUT_MS = 60000
};

typedef struct client {
    emlio_conn conn; /* only for the handshake: replies are checked without being kept */
    emlio_link ready;
    bool opened;
    uint32_t asked, replied;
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
    emlio_poller poller;
    emlio_conn_setup setup;
    emlio_endpoint endpoint;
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
    static emlio_sample samples[EMLIO_MAX_READ_SAMPLES];
    const emlio_manifest *manifest = &all->manifest;
    uint64_t count = REQUEST_BYTES / (manifest->bytes / manifest->samples + 1);
    emlio_read_head head = {.id = c->asked++,
                            .count = (uint32_t)EMLIO_CLAMP(count, 1, EMLIO_MAX_READ_SAMPLES),
                            .whole = true,
                            .verify = all->verify};
    for (emlio_sample *sample = samples; sample < samples + head.count; sample++) {
        sample->shard = (uint32_t)(emlio_mix(++all->draws) % manifest->shard_count);
        sample->record =
            (uint32_t)(emlio_mix(++all->draws) % manifest->shards[sample->shard].count);
    }
    emlio_write_read(&c->conn.channel.out, &head, (emlio_names){0}, samples);
    all->owed++;
}

static emlio_status shake_hands(crowd *all, client *c)
{
    emlio_conn_event event;
    emlio_status rc = emlio_conn_next(&c->conn, &event, &all->err);
    if (rc != EMLIO_OK || event.kind != EMLIO_CONN_OPENED)
        return rc;
    c->opened = true;
    return emlio_read_opened(event.body, "", all->url.windows,
                             all->opened++ == 0 ? &all->manifest : NULL, &(uint64_t){0},
                             &(bool){false}, &all->err);
}

static emlio_status take_frame(crowd *all, client *c, const emlio_frame *frame)
{
    if (frame->type == EMLIO_FRAME_ERROR)
        return emlio_read_error(frame->body, &all->err);
    if (frame->type != EMLIO_FRAME_DATA)
        return EMLIO_OK;
    c->row = 0;
    if (emlio_read_data(frame->body, &c->reply, &all->err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    return c->reply.id == c->replied
               ? EMLIO_OK
               : emlio_fail(&all->err, EMLIO_ESOURCE, "a reply came out of turn");
}

static emlio_status take_payload(crowd *all, client *c, emlio_span bytes)
{
    while (c->row < c->reply.count) {
        emlio_sample sample;
        emlio_span part;
        emlio_data_row(&c->reply, c->row, &sample);
        emlio_span_take(&bytes, EMLIO_MIN(sample.size - c->taken, bytes.size), &part);
        c->crc = emlio_crc32c(c->crc, part.data, part.size);
        c->reply.bytes -= part.size;
        if ((c->taken += part.size) < sample.size)
            return EMLIO_OK;
        if (c->crc != sample.crc || sample.damaged)
            return emlio_fail(&all->err, EMLIO_EDATA, "a sample is damaged");
        c->bytes += all->counting ? sample.size : 0;
        c->samples += all->counting;
        c->crc = 0;
        c->taken = 0;
        c->row++;
    }
    c->reply.count = 0;
    c->replied++;
    all->owed--;
    return EMLIO_OK;
}

static void take_turn(crowd *all, client *c)
{
    static uint8_t scratch[TURN_BYTES];
    emlio_frame frame;
    if (!c->opened) {
        check(all, shake_hands(all, c));
    } else if (c->reply.count == 0) {
        check(all, emlio_channel_next(&c->conn.channel, &frame, &all->err));
        check(all, take_frame(all, c, &frame));
    }
    if (c->reply.count > 0) {
        size_t got = 0, wanted = EMLIO_MIN(c->reply.bytes, sizeof scratch);
        if (wanted > 0)
            check(all, emlio_transport_receive(c->conn.channel.transport, scratch, wanted, &got,
                                               &all->err));
        check(all, take_payload(all, c, (emlio_span){scratch, got}));
    }
    while (all->asking && c->opened && c->asked - c->replied < DEPTH)
        ask(all, c);
    check(all, emlio_channel_flush(&c->conn.channel, &all->err));
}

static void make_ready(crowd *all, client *c)
{
    if (emlio_list_empty(&c->ready))
        emlio_list_append(&all->ready, &c->ready);
}

/* Those who have something to read take turns, so that any unfairness is the daemon's. */
static void turn(crowd *all)
{
    void *ready[EMLIO_POLLER_EVENTS];
    bool idle = emlio_list_empty(&all->ready);
    size_t count = emlio_poller_wait(&all->poller, idle ? TIMEOUT_MS : 0, ready);
    if (idle && count == 0)
        check(all, emlio_fail(&all->err, EMLIO_ESOURCE, "the daemon does not answer"));
    for (size_t i = 0; i < count; i++)
        make_ready(all, EMLIO_CONTAINER(ready[i], client, conn));
    for (int turns = 0; turns < DEPTH && !emlio_list_empty(&all->ready); turns++) {
        client *c = EMLIO_CONTAINER(emlio_list_pop(&all->ready), client, ready);
        take_turn(all, c);
        if (emlio_channel_readable(&c->conn.channel))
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
    check(all, emlio_poller_open(&all->poller, &all->err));
    all->endpoint.address = all->url.address;
    all->setup =
        (emlio_conn_setup){.open.protocol = EMLIO_PROTOCOL,
                           .credentials = emlio_credentials_new(getenv("EMLIO_TOKEN"), NULL),
                           .poller = &all->poller};
    if (!all->setup.credentials)
        check(all, emlio_fail_memory(&all->err));
    if (!emlio_host_is_numeric(all->url.address.host))
        check(all, emlio_fail(&all->err, EMLIO_EINVAL, "the daemon's address must be numeric"));
    memcpy(all->setup.open.dataset, all->url.dataset, sizeof all->url.dataset);
    for (client *c = clients; c < clients + count; c++) {
        emlio_list_init(&c->ready);
        emlio_conn_open(&c->conn, &all->setup, &all->endpoint);
        take_turn(all, c);
    }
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
        finished += c->replied > 0 && c->replied == c->asked;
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
        fputs("usage: emlio-crowd emlio://ADDRESS:PORT CLIENTS WARM-UP SECONDS [verify]\n", stderr);
        return 2;
    }
    crowd all = {.verify = argc > 5};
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
        emlio_conn_close(&c->conn);
    emlio_manifest_free(&all.manifest);
    emlio_resolver_clear(&all.endpoint.resolver);
    emlio_credentials_release(all.setup.credentials);
    free(clients);
    return 0;
}
