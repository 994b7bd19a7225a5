#include "net/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/options.h"

static emlio_status split_address(char *text, emlio_address *address, emlio_error *err)
{
    char *host = text, *rest = text + strcspn(text, ":");
    if (*text == '[' && strchr(text, ']')) {
        host++;
        rest = strchr(text, ']');
        *rest++ = '\0';
    }
    int64_t port = EMLIO_DEFAULT_PORT;
    if (*rest == ':' && !strchr(rest + 1, ':')) {
        *rest = '\0';
        if (emlio_parse_int("the port", rest + 1, 0, UINT16_MAX, &port, err) != EMLIO_OK)
            return EMLIO_EINVAL;
    }
    if (*rest || strlen(host) >= sizeof address->host || strpbrk(host, "[]/@ "))
        return emlio_fail(err, EMLIO_EINVAL, "an address must be HOST, HOST:PORT or [IPV6]:PORT");
    snprintf(address->host, sizeof address->host, "%s", host);
    address->port = (unsigned)port;
    return EMLIO_OK;
}

emlio_status emlio_address_parse(emlio_span text, emlio_address *address, emlio_error *err)
{
    char *copy = emlio_span_to_text(text);
    emlio_status rc = copy ? split_address(copy, address, err) : emlio_fail_memory(err);
    free(copy);
    return rc;
}

emlio_status emlio_address_parse_remote(emlio_span text, emlio_address *address, emlio_error *err)
{
    emlio_status rc = emlio_address_parse(text, address, err);
    if (rc == EMLIO_OK && (!*address->host || address->port == 0))
        return emlio_fail(err, EMLIO_EINVAL, "an address needs a host, and a port other than 0");
    return rc;
}

void emlio_address_format(const emlio_address *address, char text[EMLIO_ADDRESS_TEXT])
{
    bool six = strchr(address->host, ':') != NULL;
    snprintf(text, EMLIO_ADDRESS_TEXT, "%s%s%s:%u", six ? "[" : "", address->host, six ? "]" : "",
             address->port);
}

emlio_status emlio_address_resolve(const emlio_address *address, struct addrinfo **list,
                                   bool *unknown, emlio_error *err)
{
    char port[16];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    int failure = getaddrinfo(*address->host ? address->host : NULL, port, &hints, list);
    if (unknown)
        *unknown = failure == EAI_NONAME;
    if (failure)
        return emlio_fail(err, EMLIO_ESOURCE, "cannot resolve %s: %s", address->host,
                          gai_strerror(failure));
    return EMLIO_OK;
}

bool emlio_address_is_loopback(const struct sockaddr *address)
{
    const struct sockaddr_in *four = (const void *)address;
    const struct sockaddr_in6 *six = (const void *)address;
    if (address->sa_family == AF_INET)
        return ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return address->sa_family == AF_INET6 && (IN6_IS_ADDR_LOOPBACK(&six->sin6_addr) ||
                                              (IN6_IS_ADDR_V4MAPPED(&six->sin6_addr) &&
                                               six->sin6_addr.s6_addr[12] == IN_LOOPBACKNET));
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* Keepalives hold a NAT's entry open while the trainer pauses, and reap peers that have vanished.
 * Accepted sockets inherit all of this from their listener. */
static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 15);
    }
    return fd;
}

static emlio_status fail_socket(int *fd, const char *action, emlio_error *err)
{
    emlio_error_set_errno(err, EMLIO_ESOURCE, errno, "cannot %s", action);
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return EMLIO_ESOURCE;
}

emlio_status emlio_socket_listen(const struct addrinfo *address, int *fd, emlio_error *err)
{
    *fd = open_socket(address);
    if (*fd < 0)
        return fail_socket(fd, "listen", err);
    set_option(*fd, SOL_SOCKET, SO_REUSEADDR, 1);
    /* Loopback has no queue to protect, and where BBR is the default, its pacing timers cost as
     * much as the transfer. Every kernel has Reno. After the accept, pacing would stay on. */
    if (emlio_address_is_loopback(address->ai_addr))
        setsockopt(*fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    if (bind(*fd, address->ai_addr, address->ai_addrlen) != 0 || listen(*fd, SOMAXCONN) != 0)
        return fail_socket(fd, "listen", err);
    return EMLIO_OK;
}

emlio_status emlio_socket_connect(const struct addrinfo *address, int *fd, emlio_error *err)
{
    *fd = open_socket(address);
    if (*fd < 0 ||
        (connect(*fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
        return fail_socket(fd, "connect", err);
    return EMLIO_OK;
}

int emlio_socket_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

bool emlio_host_is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

typedef union raw_address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} raw_address;

static bool get_name(int fd, bool peer, raw_address *raw)
{
    socklen_t size = sizeof *raw;
    *raw = (raw_address){.six = {0}};
    return (peer ? getpeername(fd, &raw->any, &size) : getsockname(fd, &raw->any, &size)) == 0;
}

bool emlio_socket_is_loopback(int fd, bool peer)
{
    raw_address raw;
    return get_name(fd, peer, &raw) && emlio_address_is_loopback(&raw.any);
}

emlio_address emlio_socket_address(int fd, bool peer)
{
    raw_address raw;
    emlio_address address = {"unknown", 0};
    if (get_name(fd, peer, &raw) && getnameinfo(&raw.any, sizeof raw, address.host,
                                                sizeof address.host, NULL, 0, NI_NUMERICHOST) == 0)
        address.port = ntohs(raw.any.sa_family == AF_INET ? raw.four.sin_port : raw.six.sin6_port);
    return address;
}

void emlio_socket_name(int fd, bool peer, char text[EMLIO_ADDRESS_TEXT])
{
    emlio_address address = emlio_socket_address(fd, peer);
    emlio_address_format(&address, text);
}

/* An end of the connection. An IPv4 address is kept in its IPv6 form. */
typedef struct socket_end {
    struct in6_addr address;
    in_port_t port;
} socket_end;

static bool find_end(int fd, bool peer, socket_end *end)
{
    raw_address raw;
    if (!get_name(fd, peer, &raw))
        return false;
    if (raw.any.sa_family == AF_INET6)
        *end = (socket_end){raw.six.sin6_addr, raw.six.sin6_port};
    else
        *end = (socket_end){.address.s6_addr32 = {0, 0, htonl(0xffff), raw.four.sin_addr.s_addr},
                            .port = raw.four.sin_port};
    return true;
}

int emlio_peer_user_open(void)
{
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

/* False if the kernel has no such socket, or no way to say. It has answered when send returns. */
static bool ask_kernel(int diagnostics, const socket_end *peer, const socket_end *own,
                       struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header = {sizeof request, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_protocol = IPPROTO_TCP,
                 .id = {peer->port, own->port,
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    bool four = IN6_IS_ADDR_V4MAPPED(&peer->address);
    size_t size = four ? sizeof(struct in_addr) : sizeof peer->address;
    size_t skipped = sizeof peer->address - size;
    request.body.sdiag_family = four ? AF_INET : AF_INET6;
    memcpy(request.body.id.idiag_src, peer->address.s6_addr + skipped, size);
    memcpy(request.body.id.idiag_dst, own->address.s6_addr + skipped, size);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    if (send(diagnostics, &request, sizeof request, 0) < 0 ||
        recv(diagnostics, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *found = reply.body;
    return found->id.idiag_sport == peer->port && found->id.idiag_dport == own->port;
}

/* As /proc shows it: each word of the address in this machine's byte order. */
static void add_end(char *text, const socket_end *end, bool four)
{
    for (size_t word = four ? 3 : 0; word < 4; word++)
        snprintf(text + strlen(text), 9, "%08X", end->address.s6_addr32[word]);
    snprintf(text + strlen(text), 7, ":%04X ", ntohs(end->port));
}

static emlio_status search_table(bool four, const socket_end *peer, const socket_end *own,
                                 struct inet_diag_msg *found, emlio_error *err)
{
    const char *path = four ? "/proc/self/net/tcp" : "/proc/self/net/tcp6";
    FILE *table = fopen(path, "re");
    if (!table && !four && errno == ENOENT)
        return EMLIO_OK;
    if (!table)
        return emlio_fail_errno(err, emlio_is_shortage(errno) ? EMLIO_ENOMEM : EMLIO_EAUTH, errno,
                                "%s", path);
    char wanted[96] = " ", line[512], user[16], inode[24];
    add_end(wanted, peer, four);
    add_end(wanted, own, four);
    while (!found->idiag_inode && fgets(line, sizeof line, table)) {
        const char *row = strstr(line, wanted);
        if (row && sscanf(row + strlen(wanted), "%*s %*s %*s %*s %15s %*s %23s", user, inode) == 2)
            *found = (struct inet_diag_msg){.idiag_uid = (uint32_t)strtoul(user, NULL, 10),
                                            .idiag_inode = strcmp(inode, "0") != 0};
    }
    fclose(table);
    return EMLIO_OK;
}

/* A socket that has been closed lingers with no inode, and is then shown as root's. */
emlio_status emlio_peer_user(int diagnostics, int fd, uid_t *user, emlio_error *err)
{
    socket_end peer, own;
    if (!find_end(fd, true, &peer) || !find_end(fd, false, &own))
        return EMLIO_END;
    struct inet_diag_msg found = {0};
    emlio_status rc = EMLIO_OK;
    /* Reading the tables takes as long as there are sockets, but gVisor and systemd's
     * RestrictAddressFamilies leave no other way. An IPv6 socket can connect to IPv4 too. */
    if (!ask_kernel(diagnostics, &peer, &own, &found)) {
        found.idiag_inode = 0;
        if (IN6_IS_ADDR_V4MAPPED(&peer.address))
            rc = search_table(true, &peer, &own, &found, err);
        if (rc == EMLIO_OK && !found.idiag_inode)
            rc = search_table(false, &peer, &own, &found, err);
    }
    *user = found.idiag_uid;
    return rc == EMLIO_OK && !found.idiag_inode ? EMLIO_END : rc;
}
