#include "cluster/membership.h"

#include <netinet/in.h>
#include <unistd.h>

typedef union endpoint {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} endpoint;

static emlio_span host_of(const endpoint *e)
{
    return e->any.sa_family == AF_INET
               ? (emlio_span){(const uint8_t *)&e->four.sin_addr, sizeof e->four.sin_addr}
               : (emlio_span){(const uint8_t *)&e->six.sin6_addr, sizeof e->six.sin6_addr};
}

static in_port_t *port_of(endpoint *e)
{
    return e->any.sa_family == AF_INET ? &e->four.sin_port : &e->six.sin6_port;
}

/* Only an address of this machine can be bound. */
static bool leads_here(const struct addrinfo *address, endpoint own)
{
    static const uint8_t zeros[sizeof(struct in6_addr)];
    endpoint other = {0};
    memcpy(&other, address->ai_addr, address->ai_addrlen);
    emlio_span host = host_of(&own);
    if (*port_of(&other) != *port_of(&own))
        return false;
    if (memcmp(host.data, zeros, host.size) != 0)
        return emlio_span_equal(host, host_of(&other));
    *port_of(&other) = 0;
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool local = fd >= 0 && bind(fd, &other.any, address->ai_addrlen) == 0;
    if (fd >= 0)
        close(fd);
    return local;
}

static bool is_self(const char *member, endpoint own)
{
    emlio_address address;
    struct addrinfo *list;
    if (emlio_address_parse(emlio_span_of(member), &address, NULL) != EMLIO_OK ||
        address.port != ntohs(*port_of(&own)) ||
        emlio_address_resolve(&address, &list, NULL, NULL) != EMLIO_OK)
        return false;
    bool found = false;
    for (const struct addrinfo *one = list; one; one = one->ai_next)
        found |= leads_here(one, own);
    freeaddrinfo(list);
    return found;
}

static emlio_status add(emlio_strvec *members, const emlio_address *address, emlio_error *err)
{
    char text[EMLIO_ADDRESS_TEXT];
    emlio_address_format(address, text);
    return emlio_strvec_add(members, text) ? EMLIO_OK : emlio_fail_memory(err);
}

/* A daemon with an address of each family must count once. */
static emlio_status look_up(emlio_address address, int family, emlio_strvec *members,
                            emlio_error *err)
{
    struct addrinfo *list;
    emlio_status rc = emlio_address_resolve(&address, &list, NULL, err);
    if (rc != EMLIO_OK)
        return rc;
    bool any = false;
    for (const struct addrinfo *one = list; one; one = one->ai_next)
        any |= one->ai_family == family;
    for (const struct addrinfo *one = list; one && rc == EMLIO_OK; one = one->ai_next)
        if ((!any || one->ai_family == family) &&
            getnameinfo(one->ai_addr, one->ai_addrlen, address.host, sizeof address.host, NULL, 0,
                        NI_NUMERICHOST) == 0)
            rc = add(members, &address, err);
    freeaddrinfo(list);
    return rc;
}

bool emlio_membership_is_dynamic(const char *peers)
{
    return !strchr(peers, ',');
}

emlio_status emlio_membership_find(const char *peers, int listener, emlio_strvec *members,
                                   size_t *self, emlio_error *err)
{
    endpoint own = {0};
    getsockname(listener, &own.any, &(socklen_t){sizeof own});
    bool named = emlio_membership_is_dynamic(peers);
    emlio_status rc = EMLIO_OK;
    for (const char *rest = peers; rest && rc == EMLIO_OK;
         rest = strchr(rest, ','), rest = rest ? rest + 1 : NULL) {
        emlio_address address;
        rc = emlio_address_parse_remote((emlio_span){(const uint8_t *)rest, strcspn(rest, ",")},
                                        &address, err);
        if (rc == EMLIO_OK)
            rc = named ? look_up(address, own.any.sa_family, members, err)
                       : add(members, &address, err);
    }
    emlio_strvec_sort_unique(members);
    *self = SIZE_MAX;
    for (size_t i = 0; i < members->count && rc == EMLIO_OK; i++) {
        if (!is_self(members->items[i], own))
            continue;
        if (*self != SIZE_MAX && !named)
            rc = emlio_fail(err, EMLIO_EINVAL, "%s and %s are both this daemon",
                            members->items[*self], members->items[i]);
        *self = *self == SIZE_MAX ? i : *self;
    }
    if (rc == EMLIO_OK && *self == SIZE_MAX && !named)
        rc = emlio_fail(err, EMLIO_EINVAL,
                        "none is this daemon, on port %u: give every daemon the whole list",
                        ntohs(*port_of(&own)));
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "--peers");
    return rc;
}
