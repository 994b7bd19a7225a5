/* Sessions and their read queues, between a fake source and clients that speak frame by frame. */
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/server.h"
#include "support/fakes/source.h"
#include "support/test.h"
#include "wire/control.h"
#include "wire/frame.h"
#include "wire/read_msg.h"

#define TOKEN "0123456789abcdef0123456789abcdef"
#define LARGE_SAMPLE EMLIO_MIB
enum {
    QUEUE_DEPTH = 32, /* as in server/read_queue.c */
    MAX_CLIENTS = 2
};

typedef struct client {
    int fd;
    emlio_frame_reader reader;
} client;

typedef struct served {
    fake_source *fake;
    emlio_server *server;
    client clients[MAX_CLIENTS];
    size_t client_count;
} served;

static void send_and_free(const client *c, emlio_bytes *out)
{
    assert_int_equal(send(c->fd, out->data, out->size, MSG_NOSIGNAL), out->size);
    emlio_bytes_free(out);
}

/* The next frame but for PROGRESS. */
static emlio_span expect_frame(client *c, emlio_frame_type type)
{
    emlio_frame frame = {0};
    while (frame.type == 0 || frame.type == EMLIO_FRAME_PROGRESS) {
        size_t size;
        uint8_t *space = emlio_frame_space(&c->reader, &size);
        assert_int_equal(recv(c->fd, space, size, MSG_WAITALL), size);
        assert_int_equal(emlio_frame_filled(&c->reader, size, &frame, NULL), EMLIO_OK);
    }
    assert_int_equal(frame.type, type);
    return frame.body;
}

static client *connect_client(served *s)
{
    const char *port = strrchr(emlio_server_address(s->server), ':') + 1;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct timeval timeout = {.tv_sec = FAKE_HANG / EMLIO_SECOND};
    client *c = &s->clients[s->client_count++];
    *c = (client){.fd = socket(AF_INET, SOCK_STREAM, 0), .reader = {.limit = EMLIO_MIB}};
    assert_int_equal(setsockopt(c->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), 0);
    assert_int_equal(connect(c->fd, (struct sockaddr *)&address, sizeof address), 0);

    emlio_hello hello;
    assert_int_equal(emlio_read_hello(expect_frame(c, EMLIO_FRAME_HELLO), &hello, NULL), EMLIO_OK);
    emlio_open open = {.protocol = EMLIO_PROTOCOL, .dataset = "fake", .has_proof = true};
    emlio_make_proof(TOKEN, hello.nonce, open.dataset, open.proof);
    emlio_bytes out = {0};
    emlio_write_open(&out, &open);
    send_and_free(c, &out);
    expect_frame(c, EMLIO_FRAME_OPENED);
    return c;
}

static void hang_up(client *c)
{
    if (c->fd >= 0)
        close(c->fd);
    c->fd = -1;
}

/* In one write, so that the session has them all at once. Request i has the id i, and is for
 * `samples` records from i on. */
static void ask(const client *c, uint32_t first, uint32_t requests, uint32_t samples)
{
    emlio_bytes out = {0};
    for (uint32_t id = first; id < first + requests; id++) {
        emlio_sample wanted[16];
        for (uint32_t i = 0; i < samples; i++)
            wanted[i] = (emlio_sample){.record = id + i};
        emlio_write_read(&out, &(emlio_read_head){.id = id, .count = samples, .whole = true},
                         (emlio_names){0}, wanted);
    }
    send_and_free(c, &out);
}

static void expect_reply(client *c, uint32_t id, uint32_t samples)
{
    emlio_data_head head;
    assert_int_equal(emlio_read_data(expect_frame(c, EMLIO_FRAME_DATA), &head, NULL), EMLIO_OK);
    assert_int_equal(head.id, id);
    assert_int_equal(head.count, samples);
    for (uint32_t i = 0; i < samples; i++) {
        static uint8_t payload[LARGE_SAMPLE];
        emlio_sample sample = {0};
        emlio_data_row(&head, i, &sample);
        assert_in_range(sample.size, 1, sizeof payload);
        assert_int_equal(recv(c->fd, payload, sample.size, MSG_WAITALL), sample.size);
        sample.data = payload;
        assert_true(fake_sample_is(&sample, 0, id + i));
    }
}

static int serve(void **state, uint32_t sample_bytes)
{
    static served s;
    s = (served){.fake = fake_source_new((fake_source_setup){.sample_bytes = sample_bytes})};
    fake_source_hold(s.fake);
    emlio_error err;
    if (emlio_server_lend(fake_source_base(s.fake), "fake", "127.0.0.1:0", TOKEN, NULL, &s.server,
                          &err) != EMLIO_OK)
        fail_msg("%s", err.message);
    *state = &s;
    return 0;
}

static int serve_small(void **state)
{
    return serve(state, 0);
}

static int serve_large(void **state)
{
    return serve(state, LARGE_SAMPLE);
}

/* The fake aborts if the server leaves one of its requests behind. */
static int stop_serving(void **state)
{
    served *s = *state;
    emlio_server_stop(s->server);
    emlio_source_free(fake_source_base(s->fake));
    for (size_t i = 0; i < s->client_count; i++) {
        hang_up(&s->clients[i]);
        emlio_bytes_free(&s->clients[i].reader.body);
    }
    return 0;
}

static void replies_keep_the_order_of_requests_whatever_that_of_the_reads(void **state)
{
    static const unsigned orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                         {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    served *s = *state;
    client *c = connect_client(s);
    for (uint32_t round = 0; round < EMLIO_COUNT(orders); round++) {
        ask(c, 3 * round, 3, 2);
        for (size_t i = 0; i < 3; i++)
            fake_source_answer(s->fake, 3 * round + orders[round][i]);
        for (uint32_t i = 0; i < 3; i++)
            expect_reply(c, 3 * round + i, 2);
    }
}

/* `depth` requests are read ahead, and each reply that has gone makes room for one more. */
static void expect_read_ahead(served *s, uint32_t depth, uint32_t samples)
{
    client *c = connect_client(s);
    ask(c, 0, depth + 6, samples);
    for (uint32_t sent = 0; sent < 4; sent++) {
        fake_source_await(s->fake, depth + sent - 1);
        assert_int_equal(fake_source_count(s->fake).requests, depth + sent);
        fake_source_answer(s->fake, sent);
        expect_reply(c, sent, samples);
    }
}

static void the_read_ahead_is_bounded_in_requests(void **state)
{
    expect_read_ahead(*state, QUEUE_DEPTH, 1);
}

static void the_read_ahead_is_bounded_in_bytes(void **state)
{
    expect_read_ahead(*state, 4, 2); /* 8 MiB */
}

static void a_large_request_gets_the_part_that_fills_a_reply(void **state)
{
    served *s = *state;
    client *c = connect_client(s);
    ask(c, 0, 1, 16);
    fake_source_answer(s->fake, 0);
    expect_reply(c, 0, 4);
}

static void a_read_that_hangs_holds_up_no_other_client(void **state)
{
    served *s = *state;
    client *stuck = connect_client(s);
    ask(stuck, 0, 1, 1);
    fake_source_await(s->fake, 0);
    client *other = connect_client(s);
    ask(other, 5, 1, 1);
    fake_source_answer(s->fake, 1);
    expect_reply(other, 5, 1);
    fake_source_answer(s->fake, 0);
    expect_reply(stuck, 0, 1);
}

static void a_failed_read_is_told_after_the_replies_before_it(void **state)
{
    served *s = *state;
    client *c = connect_client(s);
    ask(c, 0, 3, 1);
    fake_source_answer(s->fake, 2);
    fake_source_fail(s->fake, 1, EMLIO_EDATA);
    fake_source_answer(s->fake, 0);
    expect_reply(c, 0, 1);
    emlio_error err;
    assert_int_equal(emlio_read_error(expect_frame(c, EMLIO_FRAME_ERROR), &err), EMLIO_EDATA);
    assert_non_null(strstr(err.message, "an injected fault"));
    assert_int_equal(recv(c->fd, &(char){0}, 1, 0), 0);
}

static void a_request_for_a_record_past_the_end_never_reaches_the_source(void **state)
{
    served *s = *state;
    client *c = connect_client(s);
    ask(c, 99, 1, 2);
    expect_frame(c, EMLIO_FRAME_ERROR);
    assert_int_equal(fake_source_count(s->fake).requests, 0);
}

static void hanging_up_cancels_the_reads_that_are_left(void **state)
{
    served *s = *state;
    client *c = connect_client(s);
    ask(c, 0, 4, 1);
    fake_source_await(s->fake, 3);
    fake_source_answer(s->fake, 2);
    hang_up(c);
    fake_source_await_completed(s->fake, 4);
    assert_int_equal(fake_source_count(s->fake).canceled, 3);
}

static void stopping_cancels_the_reads_of_clients_that_stay(void **state)
{
    served *s = *state;
    ask(connect_client(s), 0, 2, 1);
    fake_source_await(s->fake, 1);
    emlio_server_stop(s->server);
    s->server = NULL;
    assert_int_equal(fake_source_count(s->fake).canceled, 2);
}

#define ON(setup, test) cmocka_unit_test_setup_teardown(test, setup, stop_serving)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON(serve_small, replies_keep_the_order_of_requests_whatever_that_of_the_reads),
        ON(serve_small, the_read_ahead_is_bounded_in_requests),
        ON(serve_large, the_read_ahead_is_bounded_in_bytes),
        ON(serve_large, a_large_request_gets_the_part_that_fills_a_reply),
        ON(serve_small, a_read_that_hangs_holds_up_no_other_client),
        ON(serve_small, a_failed_read_is_told_after_the_replies_before_it),
        ON(serve_small, a_request_for_a_record_past_the_end_never_reaches_the_source),
        ON(serve_small, hanging_up_cancels_the_reads_that_are_left),
        ON(serve_small, stopping_cancels_the_reads_of_clients_that_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
