/* The raw-socket ceiling: the fabric's traffic over the fabric's veths, with no protocol at all.
 * In each round every link carries two full frames: those of one link latency at line rate.
 * They have real headers and addresses, since the kernel's work depends on those. */
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

enum { PER_LINK = 2, MAX_BATCH = 64, SLOT_BYTES = 4494, MAC_BYTES = 6, ETHERTYPE_IPV6 = 0x86DD };

/* Sorted by sender or by receiver. */
struct hop {
    int sender, ifindex, receiver;
    uint8_t mac[8]; /* of the receiving port, and padding */
};

/* Aligned as the engine's frames are. */
static struct {
    _Alignas(64) uint8_t padding[50];
    uint8_t bytes[SLOT_BYTES];
} frames[MAX_BATCH];
static struct mmsghdr headers[MAX_BATCH];
static struct iovec vectors[MAX_BATCH];
static struct sockaddr_ll addresses[MAX_BATCH];

static void describe(int index, size_t length, int ifindex)
{
    vectors[index] = (struct iovec){frames[index].bytes, length};
    addresses[index] = (struct sockaddr_ll){
        .sll_family = AF_PACKET, .sll_protocol = htons(ETHERTYPE_IPV6), .sll_ifindex = ifindex};
    headers[index].msg_hdr = (struct msghdr){.msg_name = &addresses[index],
                                             .msg_namelen = sizeof addresses[index],
                                             .msg_iov = &vectors[index],
                                             .msg_iovlen = 1};
}

/* One call for each run of hops that have the same sender. */
static void send_all(const struct hop *hops, int count, size_t length)
{
    for (int first = 0, next = 0; first < count; first = next) {
        int batch = 0;
        for (; next < count && hops[next].sender == hops[first].sender && batch < MAX_BATCH; next++)
            for (int copy = 0; copy < PER_LINK; copy++) {
                memcpy(frames[batch].bytes, hops[next].mac, MAC_BYTES);
                describe(batch++, length, hops[next].ifindex);
            }
        sendmmsg(hops[first].sender, headers, (unsigned)batch, 0);
    }
}

static long receive(int socket, int wanted)
{
    for (int index = 0; index < wanted; index++)
        describe(index, SLOT_BYTES, 0);
    int count = recvmmsg(socket, headers, (unsigned)wanted, MSG_DONTWAIT, NULL);
    return count > 0 ? count : 0;
}

/* Returns how many frames were read. Both orders are offered, as either may be the faster:
 * every node sends and then every node reads, or each receiver is served in turn. */
long ceiling(const struct hop *by_sender, const struct hop *by_receiver, int count, int windows,
             const uint8_t *frame, int length, bool in_turn)
{
    long read = 0;
    for (int index = 0; index < MAX_BATCH; index++)
        memcpy(frames[index].bytes, frame, (size_t)length);
    for (int window = 0; window < windows; window++) {
        if (!in_turn)
            send_all(by_sender, count, (size_t)length);
        for (int first = 0, next = 0; first < count; first = next) {
            while (next < count && by_receiver[next].receiver == by_receiver[first].receiver &&
                   (next - first) * PER_LINK < MAX_BATCH)
                next++;
            if (in_turn)
                send_all(by_receiver + first, next - first, (size_t)length);
            read += receive(by_receiver[first].receiver, (next - first) * PER_LINK);
        }
    }
    return read;
}
