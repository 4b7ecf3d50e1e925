// choice: a team within a wave reduces a row, and then picks its best elements, one a round. Each thread holds
// its elements' keys in registers. With an ElementsPerThread of 0, it reads them again in every round.

{% include "kernels/operands.hip" %}

constexpr int Slots = ElementsPerThread > 0 ? ElementsPerThread : 1;

// Keys are compared as integers, in the order of the reals. Below -infinity come a NaN, and then no element at all.
using Key = Sizes<Real>::Bits;
constexpr Key LargestKey = ~u64(0) >> (65 - 8 * sizeof(Key)), NoKey = -LargestKey - 1;

DEVICE Key ordered(Real value) {
    const Key bits = bits_of(value);
    return value != value ? NoKey + 1 : bits < 0 ? NoKey - bits : bits;
}

// The candidates of a team merge as an operator's states do. Of equal keys, the lower index wins.
struct Best {
    struct State {
        Key key = NoKey + 1;
        int index = 0x7fffffff;
    };

    static DEVICE bool beats(const State& a, const State& b) { return a.key > b.key || (a.key == b.key && a.index < b.index); }
    static DEVICE State merge(const State& a, const State& b) { return beats(a, b) ? a : b; }

    static DEVICE State of_team(const State& own, int lanes) {
#ifdef HAS_WAVE_MAXIMUM
        if (sizeof(Key) == 4 && lanes == WaveSize) {
            const Key key = wave_maximum(own.key);
            return {key, ~wave_maximum(~(own.key == key ? own.index : State().index))};
        }
#endif
        return merge_lanes<Best>(own, lanes);
    }
};

struct Total {
    struct State { Real sum; };
    static DEVICE State merge(const State& a, const State& b) { return {a.sum + b.sum}; }
};

struct Highest {
    struct State { Real level; };
    static DEVICE State merge(const State& a, const State& b) { return {math::max(a.level, b.level)}; }
};

// A thread's elements of a row: lane, lane + lanes, and so on.
struct Candidates {
    const Arguments& a;
    const Place& base;
    const Element& row;
    int lane, lanes, length;
    Piece<1> pieces[Slots];
    Key keys[Slots];  // NoKey where there is no element, or it has been chosen
    Best::State last;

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
        for (int slot = ElementsPerThread - 1; slot >= 0; --slot) visit(slot, slot * lanes + lane);
    }

    DEVICE State reduce() {
        State state;
        for_slots([&](int slot, int i) { pieces[slot] = read(lesser(i, length - 1)); });
        for_slots([&](int slot, int i) { anchor<1>(&state, pieces[slot], &row, i); });
        for_slots([&](int slot, int i) { if (i < length) add<1>(&state, pieces[slot], &row, i); });
        for (u32 i = lane; !ElementsPerThread && i < length; i += lanes) {
            State fresh;
            anchor<1>(&fresh, read(i), &row, i);
            add<1>(&fresh, read(i), &row, i);
            state = Op::merge(state, fresh);
        }
        return merge_lanes<Op>(state, lanes);
    }

    DEVICE Key key_of(const Piece<1>& piece, int index, const Row& result) const {
        return ordered(Op::key(element(piece, 0, row, index), result));
    }

    DEVICE void start(const Row& result) {
        last = {LargestKey, -1};
        for_slots([&](int slot, int i) { keys[slot] = i < length ? key_of(pieces[slot], i, result) : NoKey; });
    }

    // The index of the best that is left. The whole wave calls it.
    DEVICE int next(const Row& result) {
        Best::State best;
        for_slots([&](int slot, int i) { if (keys[slot] >= best.key) best = {keys[slot], i}; });
        for (u32 i = lane; !ElementsPerThread && i < length; i += lanes) {
            const Best::State candidate = {key_of(read(i), i, result), int(i)};
            if (Best::beats(last, candidate)) best = Best::merge(best, candidate);
        }
        last = Best::of_team(best, lanes);
        for_slots([&](int slot, int i) { if (i == last.index) keys[slot] = NoKey; });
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
    Candidates candidates = {a, base, row, lane, lanes, length};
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
