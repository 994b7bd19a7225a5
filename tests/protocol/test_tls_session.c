/* TLS as a transport, against a client that calls OpenSSL itself. */
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/tls_session.h"
#include "support/test.h"

enum {
    KEY_UPDATES = 5000
};

/* It keeps what it would send, so that all of it can arrive at once. */
static void pass_on(SSL *client, int fd)
{
    char bytes[16384];
    for (int size; (size = BIO_read(SSL_get_wbio(client), bytes, sizeof bytes)) > 0;)
        assert_int_equal(write(fd, bytes, (size_t)size), size);
}

static void records_without_data_cannot_keep_a_daemon_from_others(void **state)
{
    (void)state;
    int ends[2];
    emlio_tls *tls;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_int_equal(emlio_tls_for_secret("secret", &tls, NULL), EMLIO_OK);
    emlio_transport *daemon = emlio_transport_new(ends[0]);
    assert_int_equal(emlio_tls_start(daemon, tls, NULL, NULL), EMLIO_OK);
    emlio_tls_peer peer = {.host = "localhost"};
    SSL *client = emlio_tls_connection(tls, &peer);
    SSL_set_bio(client, BIO_new_socket(ends[1], BIO_CLOSE), BIO_new(BIO_s_mem()));

    uint8_t byte;
    size_t got;
    while (SSL_do_handshake(client) != 1) {
        pass_on(client, ends[1]);
        assert_int_equal(emlio_transport_receive(daemon, &byte, 1, &got, NULL), EMLIO_OK);
    }
    for (int i = 0; i < KEY_UPDATES; i++)
        assert_true(SSL_key_update(client, SSL_KEY_UPDATE_NOT_REQUESTED) &&
                    SSL_do_handshake(client) == 1);
    assert_int_equal(SSL_write(client, "x", 1), 1);
    pass_on(client, ends[1]);

    int turns = 0;
    assert_true(emlio_transport_wait(daemon, 0));
    for (got = 0; got == 0; turns++) {
        assert_true(emlio_transport_state_of(daemon).readable);
        assert_int_equal(emlio_transport_receive(daemon, &byte, 1, &got, NULL), EMLIO_OK);
        emlio_transport_end_turn(daemon);
    }
    assert_int_equal(byte, 'x');
    assert_in_range(turns, 4, 6);
    SSL_free(client);
    emlio_transport_free(daemon);
    emlio_tls_release(tls);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_without_data_cannot_keep_a_daemon_from_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
