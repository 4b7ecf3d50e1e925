// A mailbox lets a cluster's blocks send each other words, once. Every thread opens it, passes
// cluster_wait() before any thread sends, and then waits for the `bytes` that its block is to receive.
// This is the portable form, which needs only cluster barriers.
DEVICE void mailbox_open(u64* box) { cluster_arrive<false>(); }

DEVICE void mailbox_send(u64* box, u32* slot, int rank, u32 word) { *cluster_peer(slot, rank) = word; }

DEVICE void mailbox_wait(u64* box, int bytes) {
    cluster_arrive();
    cluster_wait();
}
