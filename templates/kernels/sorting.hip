{% set options = operator.options %}
// sorting: a stable counting sort with no atomics. A block takes a stretch of the choices, a thread's worth a round.
// One step counts each block's choices by expert. The next adds those counts up, ranks the choices again, and places them.
// Where one stretch is all, only that second step runs. Several blocks then rank it alike, and share out the padding.

enum Step { Count, Place };
constexpr int Team = 32, Teams = BlockSize / Team;

struct Ranking {
    const Arguments& a;
    const int experts = a.experts;
    int* ids = (int*)shared_memory();  // of this round
    int* by_team = ids + BlockSize;    // [Teams][experts]
    int* seen = by_team + Teams * experts;

    DEVICE void start() {
        for (int e = threadIdx.x; e < experts; e += BlockSize) seen[e] = 0;
    }

    // How many of the block's earlier choices have this id. An id of -1 stands for none. The whole block calls it.
    DEVICE int rank(int id) {
        const int team = threadIdx.x / Team, lane = threadIdx.x % Team;
        ids[threadIdx.x] = id;
        for (int i = threadIdx.x; i < Teams * experts; i += BlockSize) by_team[i] = 0;
        __syncthreads();
        int before = 0, alike = 0;
        #pragma unroll
        for (int other = 0; other < Team; ++other) {
            const bool is_alike = ids[team * Team + other] == id;
            alike += is_alike;
            before += is_alike & (other < lane);
        }
        if (id >= 0 && before == 0) by_team[team * experts + id] = alike;
        __syncthreads();
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            int sum = seen[e];
            #pragma unroll
            for (int each = 0; each < Teams; ++each) {
                const int count = by_team[each * experts + e];
                by_team[each * experts + e] = sum;
                sum += count;
            }
            seen[e] = sum;
        }
        __syncthreads();
        if (id >= 0) before += by_team[team * experts + id];
        __syncthreads();
        return before;
    }
};

struct Choice {
    u32 index, token, place;  // among all, and among its token's
    int id = -1;
    bool exists;

    DEVICE Choice(const Arguments& a, u32 stretch, int round) {
        index = (stretch * u32(a.rounds) + round) * BlockSize + threadIdx.x;
        exists = index < a.tokens * a.choices;
        if (!exists) return;
        token = index / u32(a.choices);
        place = index - token * u32(a.choices);
        const auto given = a.ids[token * a.ids_pitch0 + place * a.ids_pitch1];
        if (given >= 0 && given < a.experts) id = given;
    }
};

// Where each expert's entries lie.
struct Layout {
    const Arguments& a;
    int* totals;
    const int experts = a.experts;
    int* earlier = totals + experts;  // its choices in the blocks before this one
    int* starts = earlier + experts;  // and, last, where they all end
    int* by_team = starts + experts + 1;

    DEVICE int padded(int e) const { return (u32(totals[e]) + u32(a.block) - 1) / u32(a.block) * u32(a.block); }

    // Loads come in batches, since each trip to memory costs as much as a whole batch.
    DEVICE void add_up(const int* counts, int stretch) {
        constexpr int Batch = BlockSize > 512 ? 32 : 64;
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            int total = 0, before = 0;
            #pragma unroll 1
            for (int first = 0; first < int(a.stretches); first += Batch) {
                int batch[Batch];
                #pragma unroll
                for (int i = 0; i < Batch; ++i) batch[i] = first + i < int(a.stretches) ? counts[(first + i) * experts + e] : 0;
                #pragma unroll
                for (int i = 0; i < Batch; ++i) {
                    total += batch[i];
                    before += first + i < stretch ? batch[i] : 0;
                }
            }
            totals[e] = total;
            earlier[e] = before;
        }
    }

    // `sizes` is scratch, with room for all experts.
    DEVICE void find_starts(int* sizes) {
        for (int e = threadIdx.x; e < experts; e += BlockSize) sizes[e] = padded(e);
        __syncthreads();
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            const int first = e / Team * Team;
            int start = 0;
            #pragma unroll
            for (int i = 0; i < Team - 1; ++i) start += first + i < e ? sizes[first + i] : 0;
            starts[e] = start;
            if (e % Team == Team - 1) by_team[e / Team] = start + sizes[e];
        }
        __syncthreads();
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            int start = starts[e];
            #pragma unroll 8
            for (int team = 0; team < e / Team; ++team) start += by_team[team];
            starts[e] = start;
            if (e == experts - 1) starts[experts] = start + sizes[e];
        }
        __syncthreads();
    }

    DEVICE int expert_at(int row) const {
        int low = 0, high = experts + 1;
        while (high - low > 1) (starts[(low + high) / 2] <= row ? low : high) = (low + high) / 2;
        return low < experts ? low : -1;
    }
};

DEVICE void write_choice(const Arguments& a, const Choice& choice, int row) {
    a.rows[choice.token * a.rows_pitch0 + choice.place * a.rows_pitch1] = row;
    if (row < 0) return;
    a.entries[row * a.entries_pitch0] = {{ "choice.token | choice.place << 24" if options.packed else "choice.index" }};
{% if options.weighted %}
    a.sorted_weights[row * a.sorted_weights_pitch0] = a.weights[choice.token * a.weights_pitch0 + choice.place * a.weights_pitch1];
{% endif %}
}

// All that no choice writes. The blocks share it out.
DEVICE void write_the_rest(const Arguments& a, const Layout& layout) {
    const int thread = block_index() * BlockSize + threadIdx.x, threads = a.blocks * BlockSize;
    const int experts = a.experts, capacity = a.capacity, block = a.block;
    const auto pad = [&](int row) {
        a.entries[row * a.entries_pitch0] = {{ "a.tokens | a.choices << 24" if options.packed else "a.tokens * a.choices" }};
{% if options.weighted %}
        a.sorted_weights[row * a.sorted_weights_pitch0] = {};
{% endif %}
    };
    for (int e = thread / Team; e < experts; e += threads / Team) {
        for (int row = layout.starts[e] + layout.totals[e] + thread % Team; row < layout.starts[e + 1]; row += Team) pad(row);
    }
    for (int row = layout.starts[experts] + thread; row < capacity; row += threads) pad(row);
    for (i64 each = thread; each * block < capacity; each += threads) {
        a.block_experts[each * a.block_experts_pitch0] = layout.expert_at(each * block);
    }
    if (thread == 0) *a.total = layout.starts[experts];
}

DEVICE void run(const Arguments& a) {
    if (block_index() >= a.blocks) return;
    Ranking ranking = {a};
    Layout layout = {a, ranking.seen + ranking.experts};
    int* counts = (int*)a.workspace;
    const bool is_alone = a.stretches == 1;
    const int stretch = is_alone ? 0 : block_index();
    ranking.start();
    #pragma unroll 1
    for (int round = 0; round < int(a.rounds); ++round) {
        const Choice choice(a, stretch, round);
        const int rank = ranking.rank(choice.id);
        if (a.step == Count) continue;
        if (round == 0) {
            for (int e = threadIdx.x; is_alone && e < ranking.experts; e += BlockSize) layout.totals[e] = ranking.seen[e], layout.earlier[e] = 0;
            if (!is_alone) layout.add_up(counts, stretch);
            layout.find_starts(ranking.by_team);
        }
        if (choice.exists && stretch == block_index()) write_choice(a, choice, choice.id < 0 ? -1 : layout.starts[choice.id] + layout.earlier[choice.id] + rank);
    }
    if (a.step == Place) return write_the_rest(a, layout);
    for (int e = threadIdx.x; e < ranking.experts; e += BlockSize) counts[block_index() * a.experts + e] = ranking.seen[e];
}
