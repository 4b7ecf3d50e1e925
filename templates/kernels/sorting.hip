{% set options = operator.options %}
// sorting: a stable counting sort with no atomics. A block takes a stretch of the choices, a thread's worth a round.
// One step counts each block's choices by expert. The next adds those counts up, ranks the choices again, and places them.
// A lone block needs only that second step.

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

    DEVICE Choice(const Arguments& a, int round) {
        index = (u32(block_index()) * u32(a.rounds) + round) * BlockSize + threadIdx.x;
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

    DEVICE void add_up(const int* counts) {
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            int total = 0, before = 0;
            #pragma unroll 16
            for (int block = 0; block < int(a.blocks); ++block) {
                const int count = counts[block * experts + e];
                total += count;
                before += block < int(block_index()) ? count : 0;
            }
            totals[e] = total;
            earlier[e] = before;
            starts[e] = padded(e);
        }
        __syncthreads();
        for (int first = threadIdx.x * Team; first < experts; first += BlockSize * Team) {
            int sum = 0;
            for (int e = first; e < lesser(first + Team, experts); ++e) {
                const int count = starts[e];
                starts[e] = sum;
                sum += count;
            }
            by_team[first / Team] = sum;
        }
        __syncthreads();
        for (int e = threadIdx.x; e < experts; e += BlockSize) {
            int start = starts[e];
            for (int team = 0; team < e / Team; ++team) start += by_team[team];
            starts[e] = start;
            if (e == experts - 1) starts[experts] = start + padded(e);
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
    ranking.start();
    #pragma unroll 1
    for (int round = 0; round < int(a.rounds); ++round) {
        const Choice choice(a, round);
        const int rank = ranking.rank(choice.id);
        if (a.step == Count) continue;
        if (round == 0) layout.add_up(a.blocks > 1 ? counts : ranking.seen);
        if (choice.exists) write_choice(a, choice, choice.id < 0 ? -1 : layout.starts[choice.id] + layout.earlier[choice.id] + rank);
    }
    if (a.step == Place) return write_the_rest(a, layout);
    for (int e = threadIdx.x; e < ranking.experts; e += BlockSize) counts[block_index() * a.experts + e] = ranking.seen[e];
}
