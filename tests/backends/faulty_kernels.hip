// One kernel whose `mode` picks a mistake that the CPU back end must show.
struct Arguments {
    u32* values;
    u64 mode;
};

enum Mode {
{% for mode in modes %}
    {{ mode }},
{% endfor %}
};

DEVICE void misbehave(const Arguments& a) {
    __shared__ u32 fixed[128];
    u32* shared = (u32*)shared_memory();
    const u32 thread = threadIdx.x;
    u32& value = a.values[blockIdx.x * blockDim.x + thread];
    switch (a.mode) {
    case Increment:
        value += 1;
        break;
    case ReadUnwritten:
        value = shared[thread] & fixed[thread];
        shared[thread] = fixed[thread] = 0;
        break;
    case NoBarrier:
        shared[thread] = 7;
        value = exchange<1>(0) + shared[0];
        break;
    case NoStageWait:
        stage<4>(shared + thread, &value);
        value = shared[thread];
        break;
    case PeerLeaves:
        shared[thread] = 7;
        shared = cluster_peer(shared, 1 - blockIdx.x);
        cluster_arrive();
        cluster_wait();
        value = shared[thread];
        break;
    case PeerLeft:
        cluster_arrive();
        cluster_wait();
        value = *cluster_peer(shared, 1 - blockIdx.x);
        break;
    case NoSuchPeer:
        value = *cluster_peer(shared, 2);
        break;
    case TwoBarriers:
        if (thread < 64) {
            __syncthreads();
        } else {
            __syncthreads();
        }
        break;
    case Deadlock:
        if (thread == 0) {
            __syncthreads();
        }
        cluster_arrive();
        cluster_wait();
        break;
    case NoArrive:
        cluster_wait();
        break;
    case TwoArrives:
        cluster_arrive();
        cluster_arrive();
        break;
    case WideExchange:
        value = exchange<WaveSize>(value);
        break;
    case MixedSteps:
        value = thread % 2 ? exchange<1>(value) : exchange<2>(value);
        break;
    case WritePastShared:
        shared[thread + 1] = 0;
        break;
    case WriteBeforeShared:
        shared[int(thread) - 1] = 0;
        break;
    case StagePastShared:
        stage<4>(shared + thread + 1, &value);
        break;
    case MisalignedStage:
        stage<8>(shared + 1, a.values);
        break;
    }
}
KERNEL(faulty, misbehave, 256, 1)
