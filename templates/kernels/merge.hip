// Merging an operator's states across threads. The order is fixed, so the same call gives the same bits.

template <int Step, class State>
DEVICE State exchanged(const State& state) {
    auto words = bit_cast<Packet<u32, sizeof(state) / 4>>(state);
    #pragma unroll
    for (int i = 0; i < words.Words; ++i) words.word[i] = exchange<Step>(words.word[i]);
    return bit_cast<State>(words);
}

// The merge of one stage of a formula exchanges only the states of that stage.
template <class Op, class = void> constexpr bool is_of_a_stage = false;
template <class Op> constexpr bool is_of_a_stage<Op, decltype(void(Op::Stage))> = true;

template <class Op, int Step = 1>
DEVICE typename Op::State merge_by_steps(typename Op::State state, int width) {
    if constexpr (Step < WaveSize) {
        if (Step < width) {
            if constexpr (is_of_a_stage<Op>) state = Op::template merge_across<Step>(state);
            else state = Op::merge(state, exchanged<Step>(state));
            return merge_by_steps<Op, 2 * Step>(state, width);
        }
    }
    return state;
}

struct Union {
    using State = u32;
    static DEVICE u32 merge(u32 a, u32 b) { return a | b; }
};

template <class Op>
RARE typename Op::State merge_marked_lanes(typename Op::State state, int width) {
    const u32 ranges = merge_by_steps<Union>(ranges_of<Op>(state), width);
    return marked<Op>(merge_by_steps<Op>(in_ranges<Op>(state, ranges), width), ranges);
}

// Merges over aligned groups of `width` lanes, a power of two. The whole wave calls it.
template <class Op>
DEVICE typename Op::State merge_lanes(typename Op::State state, int width) {
    if constexpr (scaled_states<Op> > 0) {
        if (__builtin_expect(may_hold_in_wave(is_marked<Op>(state)), false)) return merge_marked_lanes<Op>(state, width);
    }
    return merge_by_steps<Op>(state, width);
}

// Gives every lane the merge of `count` states in shared memory; count is at most 32.
template <class Op>
DEVICE typename Op::State merge_shared(const typename Op::State* states, int count) {
    const int width = count > 16 ? 32 : count > 8 ? 16 : count > 4 ? 8 : count > 2 ? 4 : count;
    const int index = threadIdx.x & (width - 1);
    return merge_lanes<Op>(index < count ? states[index] : typename Op::State(), width);
}

// Merges over teams of `width` neighbouring threads: a power of two, or whole waves. `first` is the team's
// first thread. The whole block calls it, and must pass a barrier before `by_wave` is used again.
template <class Op>
DEVICE typename Op::State merge_threads(typename Op::State state, int width, int first, typename Op::State* by_wave) {
    state = merge_lanes<Op>(state, width);
    if (width <= WaveSize) return state;
    if (threadIdx.x % WaveSize == 0) by_wave[threadIdx.x / WaveSize] = state;
    __syncthreads();
    return merge_shared<Op>(by_wave + first / WaveSize, width / WaveSize);
}

// Merges slots[first], slots[first + step], ... of the `count` that blocks left in the workspace.
// A slot starts with a state. A Batch is loaded at once, since each is a trip to memory.
template <class Op, int Batch = 1, class Slot>
DEVICE typename Op::State merge_partials(const Slot* slots, int count, int first, int step) {
    using State = typename Op::State;
    State state;
    #pragma unroll 1
    for (int from = first; from < count; from += Batch * step) {
        State batch[Batch];
        #pragma unroll
        for (int i = 0; i < Batch; ++i) {
            if (from + i * step < count) batch[i] = *(const State*)(slots + from + i * step);
        }
        #pragma unroll
        for (int i = 0; i < Batch; ++i) state = merge_states<Op>(state, batch[i]);
    }
    return state;
}

// Puts a state into the same slot of the cluster's block `rank`, in as few messages as its size allows.
// A slot starts with a state, and the first of an array of them is aligned to 16 bytes.
template <class Slot, class State>
DEVICE void send_state(u64* mailbox, Slot* slot, int rank, const State& state) {
    constexpr int Sizes = sizeof(State) | sizeof(Slot) | 16;
    constexpr int Count = (Sizes & -Sizes) / 4;
    const auto words = bit_cast<Packet<u32, sizeof(state) / 4>>(state);
    #pragma unroll
    for (int i = 0; i < words.Words; i += Count) mailbox_send<Count>(mailbox, (u32*)slot + i, rank, words.word + i);
}
