// Resident teams. Every block of the launch is on the chip at once, so any number of them can hold a row's parts while
// their states meet in the workspace. Each takes the work of several ordinary blocks in turn.
// A driver may refuse such a launch. The kernel is then launched once for each phase, and `step` is the phase's complement.
// A phase ends where a block would wait for another, so it needs no peer beside it. It adds in the same order.
// Two things do not pay on an H100. Bulk copies into shared memory are 5% slower than each thread's own, and loading
// the next item into the cache during a meeting gains at most a point.

DEVICE bool runs_phase(const Arguments& a, int phase) { return !Resident || a.step == 0 || ~a.step == phase; }
DEVICE bool ends_with_phase(const Arguments& a, int phase) { return Resident && ~a.step == phase; }

{% if params.Resident %}
// A state on its way to other blocks. Each of its words carries a mark, so it needs no fence and no counter.
// A letter is cleared when the launch starts, and written once.
struct alignas(16) Letter {
    static constexpr int Pairs = (sizeof(State) + 7) / 8;
    u32 marked[{{ constant("letter_bytes") }} / 16][4];

    DEVICE void post(const State& state) {
        const auto words = bit_cast<Packet<u32, sizeof(State) / 4>>(state);
        #pragma unroll
        for (int i = 0; i < Pairs; ++i) post_pair(marked[i], words.word[2 * i], words.word[(2 * i + 1) % words.Words]);
    }

    DEVICE State collect() const {
        Packet<u32, sizeof(State) / 4> words;
        for (;; await_posts()) {
            bool has_arrived = true;
            #pragma unroll
            for (int i = 0; i < Pairs; ++i) {
                has_arrived &= take_pair(marked[i], words.word[2 * i], words.word[(2 * i + 1) % words.Words]);
            }
            if (has_arrived) return bit_cast<State>(words);
        }
    }
};

// A row has a letter from each of its parts in each stage, and then one for their merge.
DEVICE Letter* letters_of(const Arguments& a, int stage, Index row) {
    return (Letter*)a.workspace + (i64(row) * ReductionStages + stage) * (a.senders + 1);
}

// Gives a team of `width` threads the merge of `count` letters. The whole block calls it.
template <class Merge>
DEVICE State merge_letters(const Letter* letters, int count, int member, int width, State* by_wave) {
    State state;
    #pragma unroll 1
    for (int i = member; i < count; i += width) state = merge_states<Op>(state, letters[i].collect());
    return merge_threads<Merge>(state, width, threadIdx.x - member, by_wave);
}

// Shared memory starts with a cluster's mailbox, which a resident team does not need.
DEVICE u32& ticket() { return *(u32*)shared_memory(); }

// The workspace may hold anything, so the blocks clear it between them.
DEVICE void clear_letters(const Arguments& a) {
    const u32 zeros[4] = {};
    #pragma unroll 1
    for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < a.states_bytes / 16; i += gridDim.x * blockDim.x) {
        store_words<4, false>(a.workspace + 16 * i, zeros);
    }
    __syncthreads();
    if (threadIdx.x == 0) ticket() = grid_arrive();
}

// A block calls this before it touches a letter, and then passes a barrier. Any earlier, the wait would hold up its loads.
DEVICE void await_clearing(const Arguments& a, Index block) {
    if (a.step == 0 && block == blockIdx.x && threadIdx.x == 0) grid_wait(ticket());
}

// The grid is a multiple of a team's blocks, so the members of a team always take the same turn.
template <class Work>
DEVICE void for_blocks(const Arguments& a, Work work) {
    await_predecessor();
    if (a.step == 0) clear_letters(a);
    #pragma unroll 1
    for (Index block = blockIdx.x; block < a.blocks; block += gridDim.x) {
        work(block);
        __syncthreads();
    }
}
{% else %}
DEVICE void await_clearing(const Arguments&, Index) {}

template <class Work>
DEVICE void for_blocks(const Arguments& a, Work work) {
    if (Index(block_index()) < a.blocks) work(Index(block_index()));
}
{% endif %}
