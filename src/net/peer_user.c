/* A socket that has been closed lingers with no inode, and is then shown as root's. */
#include "net/peer_user.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

/* An end of the connection. An IPv4 address is kept in its IPv6 form. */
typedef struct socket_end {
    struct in6_addr address;
    in_port_t port;
} socket_end;

static bool find_endpoint(int fd, bool peer, socket_end *end)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } raw = {.six = {0}};
    socklen_t size = sizeof raw;
    if ((peer ? getpeername(fd, &raw.any, &size) : getsockname(fd, &raw.any, &size)) != 0)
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
    size_t skipped = four ? sizeof peer->address - sizeof(struct in_addr) : 0;
    request.body.sdiag_family = four ? AF_INET : AF_INET6;
    memcpy(request.body.id.idiag_src, peer->address.s6_addr + skipped,
           sizeof peer->address - skipped);
    memcpy(request.body.id.idiag_dst, own->address.s6_addr + skipped,
           sizeof own->address - skipped);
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
static void add_endpoint(char *text, const socket_end *end, bool four)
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
    add_endpoint(wanted, peer, four);
    add_endpoint(wanted, own, four);
    while (!found->idiag_inode && fgets(line, sizeof line, table)) {
        const char *row = strstr(line, wanted);
        if (row && sscanf(row + strlen(wanted), "%*s %*s %*s %*s %15s %*s %23s", user, inode) == 2)
            *found = (struct inet_diag_msg){.idiag_uid = (uint32_t)strtoul(user, NULL, 10),
                                            .idiag_inode = strcmp(inode, "0") != 0};
    }
    fclose(table);
    return EMLIO_OK;
}

emlio_status emlio_peer_user(int diagnostics, int fd, uid_t *user, emlio_error *err)
{
    socket_end peer, own;
    if (!find_endpoint(fd, true, &peer) || !find_endpoint(fd, false, &own))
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
