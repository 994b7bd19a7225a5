/* This program has a name service of its own, in which every host is 127.0.0.1 and 127.0.0.2. */
#include <arpa/inet.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "net/resolver.h"
#include "rpc/peer_table.h"
#include "source/daemon_client.h"
#include "source/rank_peers.h"
#include "support/test.h"

enum {
    TIMEOUT_MS = 60000
};

static atomic_int lookups;
static sem_t asked, may_answer, freed, completed;

typedef struct answer {
    struct addrinfo list[2];
    struct sockaddr_in places[2];
} answer;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **list)
{
    (void)hints;
    lookups++;
    if (strcmp(host, "slow") == 0) {
        sem_post(&asked);
        sem_wait(&may_answer);
    }
    if (strcmp(host, "missing") == 0)
        return EAI_NONAME;
    answer *a = calloc(1, sizeof *a);
    if (!a)
        return EAI_MEMORY;
    for (uint32_t i = 0; i < 2; i++) {
        a->places[i] = (struct sockaddr_in){AF_INET, htons((uint16_t)strtol(port, NULL, 10)),
                                            .sin_addr = {htonl(INADDR_LOOPBACK + i)}};
        a->list[i] = (struct addrinfo){.ai_family = AF_INET,
                                       .ai_addr = (struct sockaddr *)&a->places[i],
                                       .ai_addrlen = sizeof a->places[i],
                                       .ai_next = i == 0 ? &a->list[1] : NULL};
    }
    *list = a->list;
    return 0;
}

void freeaddrinfo(struct addrinfo *list)
{
    free(list);
    sem_post(&freed);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void await(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, TIMEOUT_MS), 1);
}

/* The last byte of the address that is given, or 0 for a host that does not exist. */
static unsigned next_of(emlio_resolver *resolver, const emlio_address *address, int wakeup)
{
    const struct addrinfo *found;
    bool unknown;
    while (emlio_resolver_get(resolver, address, wakeup, &found, &unknown, NULL) == EMLIO_OK) {
        if (found)
            return ntohl(((struct sockaddr_in *)(void *)found->ai_addr)->sin_addr.s_addr) & 255;
        await(wakeup);
        emlio_wakeup_clear(wakeup);
    }
    assert_true(unknown);
    return 0;
}

static void addresses_are_taken_in_turn_and_seldom_looked_up(void **state)
{
    (void)state;
    emlio_poller poller;
    assert_int_equal(emlio_poller_open(&poller, NULL), EMLIO_OK);
    int wakeup = poller.wakeup;
    emlio_resolver resolver = {0};
    emlio_address host = {"host", 1}, missing = {"missing", 1};
    int64_t start = emlio_now();
    lookups = 0;
    for (int round = 0; round < 100; round++) {
        assert_int_equal(next_of(&resolver, &host, wakeup), 1);
        assert_int_equal(next_of(&resolver, &host, wakeup), 1);
        assert_true(emlio_resolver_advance(&resolver));
        assert_int_equal(next_of(&resolver, &host, wakeup), 2);
        assert_false(emlio_resolver_advance(&resolver));
    }
    for (int round = 0; round < 100; round++)
        assert_int_equal(next_of(&resolver, &missing, wakeup), 0);
    assert_in_range(lookups, 2, 2 + (emlio_now() - start) / EMLIO_SECOND);

    for (int before = lookups; lookups == before; usleep(10000)) {
        next_of(&resolver, &missing, wakeup);
        assert_true(emlio_now() - start < TIMEOUT_MS * EMLIO_MS);
    }
    emlio_resolver_clear(&resolver);
    emlio_poller_close(&poller);
}

static void complete(emlio_request *request, const emlio_error *failure)
{
    (void)request;
    (void)failure;
    sem_post(&completed);
}

static int64_t no_allowance(void *context)
{
    (void)context;
    return 0;
}

static emlio_rank_peers *ask(emlio_peer_query *query, const emlio_address *address)
{
    emlio_rank_peers *peers;
    emlio_credentials *credentials = emlio_credentials_new(NULL, NULL);
    emlio_rank_peers_setup setup = {1, "", credentials, .allowance = no_allowance};
    assert_int_equal(emlio_rank_peers_new(&setup, &peers, NULL), EMLIO_OK);
    emlio_credentials_release(credentials);
    emlio_rank_peers_locate(peers, 0, address);
    *query = (emlio_peer_query){.request.complete = complete};
    emlio_rank_peers_ask(peers, query);
    return peers;
}

static void cancel_and_close(emlio_rank_peers *peers, emlio_peer_query *query)
{
    atomic_store(&query->request.canceled, true);
    emlio_rank_peers_notice_cancels(peers);
    sem_wait(&completed);
    emlio_rank_peers_free(peers);
}

/* The thread that was left behind frees its answer. */
static void finish_slow_lookup(void)
{
    while (sem_trywait(&freed) == 0)
        continue;
    sem_post(&may_answer);
    sem_wait(&freed);
}

static void a_lookup_that_hangs_delays_neither_cancel_nor_close(void **state)
{
    (void)state;
    emlio_peer_query query;
    emlio_rank_peers *peers = ask(&query, &(emlio_address){"slow", 1});
    sem_wait(&asked);
    cancel_and_close(peers, &query);
    finish_slow_lookup();
}

static int bound_socket(uint32_t host, struct sockaddr_in *place)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = sizeof *place;
    place->sin_addr.s_addr = htonl(host);
    assert_int_equal(bind(fd, (struct sockaddr *)place, size), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)place, &size), 0);
    return fd;
}

typedef enum first_address {
    REFUSES,
    IS_SILENT,
    IS_NO_DAEMON,
    FIRST_ADDRESS_KINDS
} first_address;

typedef struct two_addresses {
    first_address kind;
    int first, filler, second;
    char host[32];
} two_addresses;

static two_addresses open_addresses(first_address kind, bool second_listens)
{
    struct sockaddr_in place = {.sin_family = AF_INET};
    two_addresses a = {kind, bound_socket(INADDR_LOOPBACK, &place),
                       .filler = socket(AF_INET, SOCK_STREAM, 0)};
    if (kind != REFUSES)
        assert_int_equal(listen(a.first, 0), 0);
    /* A listener whose queue is full ignores new connections, as a firewall does. */
    if (kind == IS_SILENT) {
        assert_int_equal(connect(a.filler, (struct sockaddr *)&place, sizeof place), 0);
        await(a.first);
    }
    a.second = bound_socket(INADDR_LOOPBACK + 1, &place);
    if (second_listens)
        assert_int_equal(listen(a.second, 8), 0);
    snprintf(a.host, sizeof a.host, "host:%u", ntohs(place.sin_port));
    return a;
}

static void close_addresses(const two_addresses *a)
{
    close(a->first);
    close(a->filler);
    close(a->second);
}

static bool has_caller(int listener)
{
    struct pollfd waiting = {listener, POLLIN, 0};
    return poll(&waiting, 1, 5) == 1 && waiting.revents == POLLIN;
}

/* Plays the first address's part. As a watch, it cancels once the second has been reached. */
static bool second_is_unreached(void *context, const emlio_event *event)
{
    (void)event;
    const two_addresses *a = context;
    if (a->kind == IS_NO_DAEMON && has_caller(a->first)) {
        int fd = accept(a->first, NULL, NULL);
        assert_int_equal(send(fd, "SSH-2.0", 7, MSG_NOSIGNAL), 7);
        close(fd);
    }
    return !has_caller(a->second);
}

static void await_second(two_addresses *a)
{
    for (int64_t start = emlio_now(); second_is_unreached(a, NULL);)
        assert_true(emlio_now() - start < TIMEOUT_MS * EMLIO_MS);
}

static void read_as_rank(two_addresses *a)
{
    emlio_address address;
    emlio_peer_query query;
    assert_int_equal(emlio_address_parse(emlio_span_of(a->host), &address, NULL), EMLIO_OK);
    emlio_rank_peers *peers = ask(&query, &address);
    await_second(a);
    cancel_and_close(peers, &query);
}

static void open_as_loader(two_addresses *a)
{
    emlio_url url = {0};
    emlio_source *source;
    emlio_credentials *credentials = emlio_credentials_new(NULL, NULL);
    assert_int_equal(emlio_url_move(&url, a->host, NULL), EMLIO_OK);
    assert_int_equal(
        emlio_daemon_client_start(&url, credentials, 600 * EMLIO_SECOND, 1, &source, NULL),
        EMLIO_OK);
    await_second(a);
    /* An address that is skipped is no failure of the daemon's. */
    emlio_source_health health;
    emlio_source_report(source, &health);
    assert_int_equal(health.failures, 0);
    emlio_source_free(source);
    emlio_credentials_release(credentials);
}

static emlio_error call_with(const char *host, const emlio_watch *watch)
{
    emlio_error err;
    emlio_peer_table *table;
    emlio_peer_table_setup setup = {.members = {1, &host},
                                    .self = EMLIO_NO_MEMBER,
                                    .dataset = "",
                                    .credentials = emlio_credentials_new(NULL, NULL)};
    assert_int_equal(emlio_peer_table_new(&setup, &table, NULL), EMLIO_OK);
    emlio_peer_call c = {table, 0, .watch = watch};
    assert_int_not_equal(emlio_peer_call_run(&c, EMLIO_OP_STATS, emlio_span_of(""), &err),
                         EMLIO_OK);
    emlio_peer_call_end(&c);
    emlio_peer_table_release(table);
    emlio_credentials_release(setup.credentials);
    return err;
}

static emlio_error call(two_addresses *a)
{
    return call_with(a->host, &(emlio_watch){second_is_unreached, a});
}

static bool until_asked(void *context, const emlio_event *event)
{
    (void)context;
    (void)event;
    return sem_trywait(&asked) != 0;
}

static void a_lookup_that_hangs_does_not_keep_a_call_from_its_watch(void **state)
{
    (void)state;
    emlio_error err = call_with("slow:1", &(emlio_watch){.notify = until_asked});
    assert_int_equal(err.status, EMLIO_ECANCELED);
    finish_slow_lookup();
}

static void make_call(two_addresses *a)
{
    assert_int_equal(call(a).status, EMLIO_ECANCELED);
}

static void every_client_reaches_a_hosts_second_address(void **state)
{
    (void)state;
    void (*const clients[])(two_addresses *) = {read_as_rank, open_as_loader, make_call};
    for (size_t i = 0; i < EMLIO_COUNT(clients); i++) {
        for (first_address kind = 0; kind < FIRST_ADDRESS_KINDS; kind++) {
            two_addresses a = open_addresses(kind, true);
            clients[i](&a);
            close_addresses(&a);
        }
    }
}

static void an_address_that_answers_explains_the_failure(void **state)
{
    (void)state;
    two_addresses a = open_addresses(IS_NO_DAEMON, false);
    emlio_error err = call(&a);
    assert_non_null(strstr(err.message, "does not speak EMLIO's protocol"));
    close_addresses(&a);
}

int main(void)
{
    sem_init(&asked, 0, 0);
    sem_init(&may_answer, 0, 0);
    sem_init(&freed, 0, 0);
    sem_init(&completed, 0, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_taken_in_turn_and_seldom_looked_up),
        cmocka_unit_test(a_lookup_that_hangs_delays_neither_cancel_nor_close),
        cmocka_unit_test(a_lookup_that_hangs_does_not_keep_a_call_from_its_watch),
        cmocka_unit_test(every_client_reaches_a_hosts_second_address),
        cmocka_unit_test(an_address_that_answers_explains_the_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
