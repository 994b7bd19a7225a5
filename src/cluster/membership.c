/* Who is in a cluster: a list of addresses, or whatever one DNS name stands for. */
#include <netinet/in.h>
#include <unistd.h>

#include "cluster/state.h"

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} socket_address;

static emlio_span host_of(const socket_address *a)
{
    return a->any.sa_family == AF_INET
               ? (emlio_span){(const uint8_t *)&a->four.sin_addr, sizeof a->four.sin_addr}
               : (emlio_span){(const uint8_t *)&a->six.sin6_addr, sizeof a->six.sin6_addr};
}

static in_port_t *port_of(socket_address *a)
{
    return a->any.sa_family == AF_INET ? &a->four.sin_port : &a->six.sin6_port;
}

/* Only an address of this machine can be bound. */
static bool leads_here(const struct addrinfo *address, socket_address own)
{
    static const uint8_t zeros[sizeof(struct in6_addr)];
    socket_address other = {0};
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

static bool is_self(const char *member, socket_address own)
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

/* The members come sorted. `*self` stays EMLIO_NO_MEMBER if a look-up does not give this daemon. */
static emlio_status find_members(const emlio_cache_node *node, emlio_strvec *members, size_t *self,
                                 emlio_error *err)
{
    if (!node->setup.cache.peers)
        return EMLIO_OK;
    socket_address own = {0};
    getsockname(node->setup.listener, &own.any, &(socklen_t){sizeof own});
    bool dns_name = emlio_peers_is_dns_name(node->setup.cache.peers);
    for (const char *rest = node->setup.cache.peers, *end = ","; *end; rest = end + 1) {
        end = strchrnul(rest, ',');
        emlio_address address;
        emlio_status rc = emlio_address_parse_remote(
            (emlio_span){(const uint8_t *)rest, (size_t)(end - rest)}, &address, err);
        if (rc == EMLIO_OK)
            rc = dns_name ? look_up(address, own.any.sa_family, members, err)
                          : add(members, &address, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    emlio_strvec_sort_unique(members);
    for (size_t i = 0; i < members->count; i++) {
        if (!is_self(members->items[i], own))
            continue;
        if (*self == EMLIO_NO_MEMBER)
            *self = i;
        else if (!dns_name)
            return emlio_fail(err, EMLIO_EINVAL, "%s and %s are both this daemon",
                              members->items[*self], members->items[i]);
    }
    if (*self == EMLIO_NO_MEMBER && !dns_name)
        return emlio_fail(err, EMLIO_EINVAL,
                          "none is this daemon, on port %u: give every daemon the whole list",
                          ntohs(*port_of(&own)));
    return EMLIO_OK;
}

static bool has_members(const emlio_peer_table *table, emlio_names members, size_t self)
{
    emlio_names known = emlio_peer_table_members(table);
    for (size_t i = 0; i < known.count && known.count == members.count; i++)
        if (strcmp(known.items[i], members.items[i]) != 0)
            return false;
    return known.count == members.count && emlio_peer_table_self(table) == self;
}

static emlio_status set_members(emlio_cached_dataset *dataset, emlio_names members, size_t self,
                                emlio_error *err)
{
    emlio_peer_table *old = dataset->peers, *table;
    if (old && has_members(old, members, self))
        return EMLIO_OK;
    emlio_peer_table_setup setup = {.members = members,
                                    .self = self,
                                    .dataset = dataset->name,
                                    .credentials = dataset->credentials,
                                    .log = dataset->node->setup.log};
    emlio_status rc = emlio_peer_table_new(&setup, &table, err);
    if (rc != EMLIO_OK)
        return rc;
    char names[512];
    emlio_names_summary(members, names, sizeof names);
    if (self != EMLIO_NO_MEMBER)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_INFO, "the cluster is %s", names);
    else if (members.count > 0)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_WARNING, "the cluster is %s, without this daemon",
                          names);
    pthread_mutex_lock(&dataset->lock);
    dataset->peers = table;
    pthread_mutex_unlock(&dataset->lock);
    emlio_peer_table_release(old);
    emlio_cached_dataset_notify(dataset);
    return EMLIO_OK;
}

emlio_status emlio_membership_refresh(emlio_cached_dataset *dataset, emlio_error *err)
{
    emlio_strvec members = {0};
    size_t self = EMLIO_NO_MEMBER;
    emlio_error failure;
    emlio_status rc = find_members(dataset->node, &members, &self, &failure);
    /* A name may come to exist only once its daemons are running. */
    bool alone = rc == EMLIO_ESOURCE && !dataset->peers;
    if (alone)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_WARNING, "--peers: %s; alone until it can",
                          failure.message);
    rc = rc == EMLIO_OK || alone ? set_members(dataset, emlio_strvec_view(&members), self, err)
                                 : emlio_fail(err, rc, "--peers: %s", failure.message);
    emlio_strvec_free(&members);
    return rc;
}
