// A cluster is one block here.
template <bool Release = true>
DEVICE void cluster_arrive() {}

DEVICE void cluster_wait() { __syncthreads(); }

template <class T>
DEVICE T* cluster_peer(T* shared, int) { return shared; }

{% include "prelude/parts/mailbox.hip" %}
