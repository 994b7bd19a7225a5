/* emlio-link: a long wire between two network namespaces.
 *
 * Each namespace has a TUN device named "wire", and every packet that enters one leaves the other
 * half a round trip later. TCP runs from end to end, so windows, slow start and congestion control
 * behave as they do over a real distance. link.py gives the devices their addresses.
 *
 * The namespaces have no names: only this process's descriptors, whose paths it prints, and the
 * processes that enter them keep them alive. However it ends, there is nothing to clean up. It ends
 * by itself when its standard input does. A line there is a new rate cap, in megabytes a second, or
 * "loss SHARE SEED" to lose that share of the packets, which is answered with how many have been.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
    /* With segmentation offload a packet holds up to 64 KB, which is what makes the link cheap. */
    PACKET_BYTES = sizeof(struct virtio_net_hdr) + 65536,
    /* Up to 2 GB in each direction. Beyond that, packets wait in the device's own queue. */
    QUEUE_PACKETS = 32768,
    /* Packets moved in one go, so that a busy direction cannot starve the other. */
    BURST = 16,
    TICKS_PER_DELAY = 25,
    SHORTEST_TICK_NS = 50000,
    BUSY_TICK_NS = 400000,
};

#define NS_PER_S 1000000000
#define NEVER INT64_MAX

typedef struct packet {
    struct packet *next;
    int64_t due_ns;
    size_t size;
    unsigned char bytes[PACKET_BYTES];
} packet;

/* One direction. Due times never decrease along its queue, so nothing is reordered. */
typedef struct lane {
    int from, to;
    int64_t delay_ns;
    double ns_per_byte;    /* 0 without a rate cap */
    int64_t busy_until_ns; /* when the latest packet has been clocked onto the wire */
    double loss;
    unsigned short draws[3];
    uint64_t lost;
    packet *head, *tail;
    size_t count;
    packet *spare; /* a stack, so that the buffer used next is the one most likely in cache */
} lane;

static _Noreturn void die(const char *action)
{
    (void)fprintf(stderr, "emlio-link: cannot %s: %s\n", action, strerror(errno));
    exit(1);
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* Moves into a new namespace, prints a path to it, and returns its device. */
static int open_end(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        die("make a network namespace");
    int space = open("/proc/self/ns/net", O_RDONLY);
    if (space < 0)
        die("open the network namespace");
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (device < 0)
        die("open /dev/net/tun");
    struct ifreq request = {.ifr_name = "wire", .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    if (ioctl(device, TUNSETIFF, &request) != 0)
        die("make a TUN device");
    if (ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO_ECN) != 0)
        die("switch on segmentation offload");
    printf("/proc/%d/fd/%d\n", (int)getpid(), space);
    return device;
}

static void lane_recycle(lane *way, packet *item)
{
    item->next = way->spare;
    way->spare = item;
}

static packet *lane_take_spare(lane *way)
{
    packet *item = way->spare;
    if (item)
        way->spare = item->next;
    else
        item = malloc(sizeof *item);
    if (!item)
        die("hold another packet");
    return item;
}

static void lane_append(lane *way, packet *item)
{
    int64_t now = now_ns();
    int64_t start = way->busy_until_ns > now ? way->busy_until_ns : now;
    way->busy_until_ns = start + (int64_t)((double)item->size * way->ns_per_byte);
    item->due_ns = way->busy_until_ns + way->delay_ns;
    item->next = NULL;
    *(way->head ? &way->tail->next : &way->head) = item;
    way->tail = item;
    way->count++;
}

/* Returns whether more packets may be waiting. */
static bool lane_admit(lane *way)
{
    for (int i = 0; i < BURST; i++) {
        if (way->count == QUEUE_PACKETS)
            return false;
        packet *item = lane_take_spare(way);
        ssize_t size = read(way->from, item->bytes, sizeof item->bytes);
        if (size < 0) {
            if (errno != EAGAIN)
                die("read a packet");
            lane_recycle(way, item);
            return false;
        }
        item->size = (size_t)size;
        if (way->loss > 0 && erand48(way->draws) < way->loss) {
            way->lost++;
            lane_recycle(way, item);
        } else {
            lane_append(way, item);
        }
    }
    return true;
}

static int64_t lane_due(const lane *way)
{
    return way->head ? way->head->due_ns : NEVER;
}

/* Returns whether more packets are due. */
static bool lane_deliver(lane *way)
{
    int64_t now = now_ns();
    for (int i = 0; i < BURST && lane_due(way) <= now; i++) {
        packet *item = way->head;
        /* EIO means that the far device is not up yet. */
        if (write(way->to, item->bytes, item->size) < 0 && errno != EIO)
            die("deliver a packet");
        way->head = item->next;
        way->count--;
        lane_recycle(way, item);
    }
    return lane_due(way) <= now;
}

static bool parse_number(const char *text, double least, double most, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && *value >= least && *value <= most;
}

/* Packets that are waiting for the wire slow down or speed up with it. */
static void lane_set_rate(lane *way, double megabytes_per_s)
{
    int64_t now = now_ns();
    way->ns_per_byte = 1e3 / megabytes_per_s;
    way->busy_until_ns = now;
    for (packet *item = way->head; item; item = item->next) {
        if (item->due_ns - way->delay_ns > now) {
            way->busy_until_ns += (int64_t)((double)item->size * way->ns_per_byte);
            item->due_ns = way->busy_until_ns + way->delay_ns;
        }
    }
}

static void set_loss(lane ways[2], char *words)
{
    double share, seed;
    if (!parse_number(strsep(&words, " "), 0, 1, &share) || !words ||
        !parse_number(words, 0, UINT32_MAX, &seed)) {
        errno = EINVAL;
        die("read a loss");
    }
    for (int i = 0; i < 2; i++) {
        ways[i].loss = share;
        ways[i].draws[0] = (unsigned short)i;
        ways[i].draws[1] = (unsigned short)((uint32_t)seed >> 16);
        ways[i].draws[2] = (unsigned short)(uint32_t)seed;
    }
    if (printf("%" PRIu64 "\n", ways[0].lost + ways[1].lost) < 0 || fflush(stdout) != 0)
        die("print the losses");
}

/* Returns false once standard input has ended. */
static bool take_command(lane ways[2])
{
    char line[64] = "";
    if (read(STDIN_FILENO, line, sizeof line - 1) <= 0)
        return false;
    line[strcspn(line, "\n")] = '\0';
    static const char loss[] = "loss ";
    if (strncmp(line, loss, strlen(loss)) == 0) {
        set_loss(ways, line + strlen(loss));
        return true;
    }
    double megabytes_per_s;
    if (!parse_number(line, 1e-3, 1e6, &megabytes_per_s)) {
        errno = EINVAL;
        die("read a rate");
    }
    for (int i = 0; i < 2; i++)
        lane_set_rate(&ways[i], megabytes_per_s);
    return true;
}

/* Sleeps until there may be work. Returns false once standard input has ended.
 *
 * Waking costs more than moving a packet does. So while a long link holds packets it wakes once a
 * tick, not for every arrival and departure. That can make a packet late, but never early. */
static bool wait_for_work(lane ways[2], int64_t tick_ns)
{
    int64_t due = lane_due(&ways[0]) < lane_due(&ways[1]) ? lane_due(&ways[0]) : lane_due(&ways[1]);
    bool ticking = tick_ns >= SHORTEST_TICK_NS && due != NEVER;
    struct pollfd watched[3] = {{.fd = STDIN_FILENO, .events = POLLIN}};
    for (int i = 0; i < 2; i++) {
        int device = ways[i].count < QUEUE_PACKETS ? ways[i].from : -1;
        watched[1 + i] = (struct pollfd){.fd = device, .events = POLLIN};
    }
    int64_t wait = ticking ? tick_ns : due - now_ns();
    if (wait <= 0)
        return true;
    struct timespec timeout = {.tv_sec = wait / NS_PER_S, .tv_nsec = wait % NS_PER_S};
    if (ppoll(watched, ticking ? 1 : 3, due == NEVER ? NULL : &timeout, NULL) < 0 && errno != EINTR)
        die("wait for packets");
    return watched[0].revents == 0 || take_command(ways);
}

/* Each tick interrupts a thread that is being measured, so ticks are as rare as the delay allows.
 * Heavy traffic gets more, so that its packets do not leave in bursts. */
static int64_t tick_of(const lane ways[2])
{
    int64_t rarest = ways[0].delay_ns / TICKS_PER_DELAY;
    int64_t one_burst = ways[0].delay_ns * BURST / (int64_t)(ways[0].count + ways[1].count + 1);
    int64_t wanted = one_burst > BUSY_TICK_NS ? one_burst : BUSY_TICK_NS;
    return wanted < rarest ? wanted : rarest;
}

static void carry(lane ways[2])
{
    bool behind;
    do {
        /* Deliveries come first, since they give rise to acknowledgements at once. */
        behind = false;
        for (int i = 0; i < 2; i++)
            behind |= lane_deliver(&ways[i]);
        for (int i = 0; i < 2; i++)
            behind |= lane_admit(&ways[i]);
    } while (behind || wait_for_work(ways, tick_of(ways)));
}

/* A wire does not wait for a CPU. Without priority, decoding threads would add milliseconds. */
static void keep_time(void)
{
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) != 0) {
        (void)fputs("emlio-link: no real-time priority; delays will grow under load\n", stderr);
        prctl(PR_SET_TIMERSLACK, 1UL);
    }
}

int main(int argc, char **argv)
{
    double rtt_ms, megabytes_per_s = 0;
    if (argc < 2 || argc > 3 || !parse_number(argv[1], 0, 1e4, &rtt_ms) ||
        (argc == 3 && !parse_number(argv[2], 1e-3, 1e6, &megabytes_per_s))) {
        (void)fputs("usage: emlio-link ROUND_TRIP_MS [MEGABYTES_PER_SECOND]\n", stderr);
        return 2;
    }

    static lane ways[2];
    for (int i = 0; i < 2; i++) {
        ways[i].from = ways[1 - i].to = open_end();
        ways[i].delay_ns = (int64_t)(rtt_ms * 1e6 / 2);
        ways[i].ns_per_byte = megabytes_per_s > 0 ? 1e3 / megabytes_per_s : 0;
    }
    keep_time();
    if (fflush(stdout) != 0)
        die("print the namespaces");
    carry(ways);
    return 0;
}
