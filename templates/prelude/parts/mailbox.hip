// A mailbox lets a cluster's blocks send each other words. Every thread opens it, passes
// cluster_wait() before any thread sends, and then waits for the `bytes` that its block is to receive.
// `use` counts a box's earlier uses. Two boxes that take turns can be used without end.
// This is the portable form, which needs only cluster barriers.
DEVICE void mailbox_open(u64* boxes, int count = 1) { cluster_arrive<false>(); }

template <int Count>
DEVICE void mailbox_send(u64* box, u32* slot, int rank, const u32* words) {
    for (int i = 0; i < Count; ++i) *cluster_peer(slot + i, rank) = words[i];
}

DEVICE void mailbox_wait(u64* box, int bytes, u32 use = 0) {
    cluster_arrive();
    cluster_wait();
}
