// choice: a team within a wave reduces a row, and then picks its best elements, one a round. Each thread sorts its
// elements in registers and lists them in shared memory, so a round compares only the heads of the lists.
// With an ElementsPerThread of 0, a thread reads its elements again in every round.
// Where only the best groups of a row may be chosen from, each thread takes its elements from one group.

{% include "kernels/operands.hip" %}

constexpr int Slots = ElementsPerThread > 0 ? ElementsPerThread : 1;

// Keys are compared as integers, in the order of the reals. A NaN comes below -infinity.
using Key = Sizes<Real>::Bits;
constexpr Key LargestKey = ~u64(0) >> (65 - 8 * sizeof(Key)), LeastKey = -LargestKey - 1;

DEVICE Key ordered(Real value) {
    const Key bits = bits_of(value);
    return value != value ? LeastKey : bits < 0 ? LeastKey - bits : bits;
}

template <class T>
struct Greatest {
    using State = T;
    static DEVICE T merge(T a, T b) { return greater(a, b); }

    static DEVICE T of_team(T own, int lanes) {
#ifdef HAS_WAVE_MAXIMUM
        if (sizeof(T) == 4 && lanes == WaveSize) return wave_maximum(own);
#endif
        return merge_lanes<Greatest>(own, lanes);
    }
};

// Of equal keys, the lower index wins. A candidate that stands for no element loses to all others.
struct alignas(2 * sizeof(Key)) Candidate {
    Key key = LeastKey;
    int index = 0x7fffffff;

    // With || and &&, NVRTC would branch.
    DEVICE bool beats(const Candidate& other) const { return (key > other.key) | ((key == other.key) & (index < other.index)); }

    DEVICE Candidate best_of_team(int lanes) const {
        const Key best = Greatest<Key>::of_team(key, lanes);
        return {best, ~Greatest<int>::of_team(~(key == best ? index : Candidate().index), lanes)};
    }
};

// Batcher's odd-even merge sort, best first. Once unrolled, it is a fixed network of exchanges.
template <int Run = 1, int Gap = Run>
DEVICE void sort(Candidate* list) {
    if constexpr (Run < Slots) {
        #pragma unroll
        for (int i = Gap % Run; i + Gap < Slots; ++i) {
            if ((i - Gap % Run) / Gap % 2 || i / (2 * Run) != (i + Gap) / (2 * Run)) continue;
            const Candidate first = list[i], second = list[i + Gap];
            const bool swaps = second.beats(first);
            list[i] = {swaps ? second.key : first.key, swaps ? second.index : first.index};
            list[i + Gap] = {swaps ? first.key : second.key, swaps ? first.index : second.index};
        }
        if constexpr (Gap > 1) sort<Run, Gap / 2>(list);
        else sort<2 * Run>(list);
    }
}

struct Total {
    struct State { Real sum; };
    static DEVICE State merge(const State& a, const State& b) { return {a.sum + b.sum}; }
};

struct Highest {
    struct State { Real level; };
    static DEVICE State merge(const State& a, const State& b) { return {math::max(a.level, b.level)}; }
};

// It passes over a NaN.
struct BestTwo {
    struct State { Real first = -infinity<Real>(), second = -infinity<Real>(); };

    static DEVICE State merge(const State& a, const State& b) {
        return {math::max(a.first, b.first), math::max(math::min(a.first, b.first), math::max(a.second, b.second))};
    }

    static DEVICE void add(State& state, Real key) { state = merge(state, {math::max(key, State().first)}); }
};

// A thread's elements of a row: from, from + step, and so on, up to the end of its group.
struct Candidates {
    const Arguments& a;
    const Place& base;
    const Element& row;
    int lanes, group, from, step, end;
    bool is_out;  // of the top groups
    Piece<1> pieces[Slots];
    Candidate* head;  // of the thread's list, whose entries lie BlockSize apart
    Candidate last;   // the team's last choice

    DEVICE Piece<1> read(int index) const {
        const Along<1> cursor = {a.reduced, step_straight(a.reduced, index, base)};
        Piece<1> piece;
        read_streamed(piece, a, cursor);
        read_early(piece, a, cursor);
        return piece;
    }

    // Calls visit(a slot, its element's index), from the last to the first.
    template <class Visit>
    DEVICE void for_slots(Visit visit) {
        #pragma unroll
        for (int slot = ElementsPerThread - 1; slot >= 0; --slot) visit(slot, slot * step + from);
    }

    DEVICE State reduce() {
        State state;
        for_slots([&](int slot, int i) { pieces[slot] = read(lesser(i, end - 1)); });
        for_slots([&](int slot, int i) { anchor<1>(&state, pieces[slot], &row, i); });
        for_slots([&](int slot, int i) { if (i < end) add<1>(&state, pieces[slot], &row, i); });
        for (u32 i = from; !ElementsPerThread && i < end; i += step) {
            State fresh;
            anchor<1>(&fresh, read(i), &row, i);
            add<1>(&fresh, read(i), &row, i);
            state = Op::merge(state, fresh);
        }
        return merge_lanes<Op>(state, lanes);
    }

    DEVICE Real key_of(const Piece<1>& piece, int index, const Row& result) const {
        return Op::key(element(piece, 0, row, index), result);
    }

    DEVICE bool is_in_top_groups(const Row& result) {
        BestTwo::State two;
        for_slots([&](int slot, int i) { if (i < end) BestTwo::add(two, key_of(pieces[slot], i, result)); });
        for (u32 i = from; !ElementsPerThread && i < end; i += step) BestTwo::add(two, key_of(read(i), i, result));
        two = merge_lanes<BestTwo>(two, step);
        Candidate own = group < Op::Groups ? Candidate{ordered(Op::group_key(two.first, two.second)), group} : Candidate();
        #pragma unroll 1
        for (int round = 0; round < Op::TopGroups; ++round) {
            if (own.best_of_team(lanes).index == group) own = Candidate();
        }
        return own.index != group;
    }

    DEVICE void start(const Row& result) {
        last = {LargestKey, -1};
        is_out = Op::Groups > 1 && !is_in_top_groups(result);
        if constexpr (ElementsPerThread > 0) {
            Candidate list[Slots + 1];
            for_slots([&](int slot, int i) { if (i < end && !is_out) list[slot] = {ordered(key_of(pieces[slot], i, result)), i}; });
            sort(list);
            head = (Candidate*)shared_memory() + threadIdx.x;
            #pragma unroll
            for (int slot = 0; slot <= Slots; ++slot) head[slot * BlockSize] = list[slot];
        }
    }

    // The index of the best that is left. The whole wave calls it.
    DEVICE int next(const Row& result) {
        Candidate best = ElementsPerThread ? *head : Candidate();
        for (u32 i = from; !ElementsPerThread && !is_out && i < end; i += step) {
            const Candidate candidate = {ordered(key_of(read(i), i, result)), int(i)};
            if (last.beats(candidate) && candidate.beats(best)) best = candidate;
        }
        last = best.best_of_team(lanes);
        if (ElementsPerThread && last.index == best.index) head += BlockSize;
        return last.index;
    }
};

DEVICE void run(const Arguments& a) {
    if (block_index() >= a.blocks) return;
    const int lanes = a.lanes, picks = a.picks, length = a.reduced.size;
    const int lane = threadIdx.x & (lanes - 1);
    const i64 index = block_index() * a.rows_per_block + divide_small(threadIdx.x, a.lanes_reciprocal);
    const bool live = index < a.kept.size;  // a team past the end repeats the first row, and writes nothing
    const Place base = locate(a.kept, Index(live ? index : 0));
    Element row = read_row(a, a.kept, base, length);
    const int step = a.group_lanes, size = length / Op::Groups;
    const int group = Op::Groups > 1 ? divide_small(lane, a.group_lanes_reciprocal) : 0;  // Spare lanes get no elements.
    const int from = lesser(group, Op::Groups) * size + lane - group * step;
    Candidates candidates = {a, base, row, lanes, group, from, step, lesser(group + 1, Op::Groups) * size};
    const Row result = Op::finish(candidates.reduce(), row);

    // Each lane writes one choice of a batch. With several batches, a first pass only adds up their scores.
    // Those are relative to exp(level), which is near the highest of them, so that they cannot all vanish.
    Real total = 0;
    Real level = Exponentials::State().max;
    #pragma unroll 1
    for (int pass = picks <= lanes; pass < 2; ++pass) {
        candidates.start(result);
        #pragma unroll 1
        for (i64 first = 0; first < picks; first += lanes) {
            const int batch = lesser(picks - first, i64(lanes));
            int own = 0;
            #pragma unroll 1
            for (int round = 0; round < batch; ++round) {
                const int best = candidates.next(result);
                if (round == lane) own = best;
            }
            Element e = element(candidates.read(own), 0, row, own);
            const bool adds = pass == 0 || picks <= lanes;
            if (adds) {
                const Real highest = math::max(level, merge_lanes<Highest>({lane < batch ? Op::level(e) : level}, lanes).level);
                total *= math::exp(level - highest);
                level = highest;
            }
            const Real relative = lane < batch ? Op::relative_score(e, result, level) : 0;
            if (adds) total += merge_lanes<Total>({relative}, lanes).sum;
            Op::choose(e, result, total == 0 ? 0 : relative / total);
            if (pass == 1 && live && lane < batch) write_entry(a, base, first + lane, e);
        }
    }
}
