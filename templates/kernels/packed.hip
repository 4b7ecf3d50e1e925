// packed: for short rows whose length, or stride, no vector divides. A block relays many rows through shared
// memory, where a thread or a few take each of them, element by element. A dense tensor is a series of slabs, in
// each of which `across` rows interleave. A block takes whole slabs, as one run, or else a strip of one slab.
// With Gathers, inputs may have gaps between their rows, and are fetched element by element.

{% include "kernels/operands.hip" %}

{% include "kernels/relay.hip" %}

constexpr int Lead = {{ constant("lead") }};
constexpr int LongestStretch = ElementsPerThread | 1;
constexpr bool TablesWeights = {{ params.get("LineWeights", 0) }};

// The table of weights lies after the relay's buffers.
DEVICE Weights* weights_table(const Arguments& a) { return (Weights*)(shared_memory() + a.table); }

// Fills the relay's buffers as if the inputs' rows lay end to end.
DEVICE void gather(const Arguments& a, const Strip& strip, const Relay& relay) {
    constexpr int Batch = 8;
    const int count = strip.rows * a.length;
    for_inputs(a, [&](auto operand, const auto* tensor) {
        using O = decltype(operand);
        #pragma unroll 1
        for (int from = threadIdx.x; from < count; from += Batch * BlockSize) {
            Packet<typename O::Type, 1> batch[Batch];
            #pragma unroll
            for (int i = 0; i < Batch; ++i) {
                const int element = lesser(from + i * BlockSize, count - 1);
                const int row = divide_small(element, a.length_reciprocal);
                const Index start = locate<1>(a.kept, strip.first_row + row).offset[O::Id];
                batch[i] = load<1, 1>(tensor + (start + element - row * a.length));
            }
            #pragma unroll
            for (int i = 0; i < Batch; ++i) {
                if (from + i * BlockSize < count) relay.at<O>(relay.origin() + from, i * BlockSize).set(batch[i]);
            }
        }
    });
}

// A thread's part of a row: its elements from `begin` to `end`.
struct Stretch {
    const Arguments& a;
    const Relay& relay;
    Place base;    // of the row
    int position;  // of the row in the relay
    int begin, end;

    DEVICE Relayed<1, Along<1>> at(int k) const {
        return {relay, position, k * int(a.pitch), {a.reduced, step_straight(a.reduced, k, base)}};
    }

    DEVICE Piece<1> read(int k) const {
        Piece<1> piece = {};
        read_streamed(piece, a, at(k));
        if constexpr (TablesWeights) weights_table(a)[k].give(piece);
        else read_early(piece, a, at(k));
        return piece;
    }
};

// These two take a row's stretch through the reductions and `apply`. conclude(state) merges and finishes a stage.
template <class Conclude>
DEVICE void take_in_loops(const Arguments& a, const Stretch& own, const Element& row, Conclude conclude) {
    const int anchored = Op::AnchorsAll ? own.end : lesser(own.begin + 1, own.end);
    const auto read = [&](Piece<1>& piece, int k) {
        piece = own.read(k);
        if constexpr (!TablesWeights) read_weights(piece, a, own.at(k));
    };
    const auto cursor = [&](int k) { return own.at(k); };
    const auto index = [](int k) { return k; };
    Row result;
    #pragma unroll
    for (int stage = 0; stage < ReductionStages; ++stage) {
        State state;
        if constexpr (Streams) {
            apply_each<4, 1, 1>(a, own.begin, own.end, read, cursor, index, &row, &state);
        } else {
            #pragma unroll 4
            for (int k = own.begin; k < anchored; ++k) anchor<1>(&state, own.read(k), &row, k);
            #pragma unroll 4
            for (int k = own.begin; k < own.end; ++k) add<1, false>(&state, own.read(k), &row, k);
        }
        result = conclude(state);
    }
    if constexpr (Applies) apply_each<4, 1, 1>(a, own.begin, own.end, read, cursor, index, &row, &result);
}

// For a few elements, whose loops would cost more than they do.
template <class Conclude>
DEVICE void take_in_registers(const Arguments& a, const Stretch& own, const Element& row, Conclude conclude) {
    Piece<1> pieces[LongestStretch];
    const auto for_each = [&](auto visit) {
        #pragma unroll
        for (int i = 0; i < LongestStretch; ++i) {
            if (own.begin + i < own.end) visit(pieces[i], own.begin + i, i == 0);
        }
    };
    Row result;
    #pragma unroll
    for (int stage = 0; stage < ReductionStages; ++stage) {
        State state;
        for_each([&](Piece<1>& piece, int k, bool first) {
            if (stage == 0) piece = own.read(k);
            if (Op::AnchorsAll || first) anchor<1>(&state, piece, &row, k);
        });
        for_each([&](const Piece<1>& piece, int k, bool) {
            if constexpr (Streams) apply<1>(a, own.at(k), piece, &row, &state, k);
            else add<1, false>(&state, piece, &row, k);
        });
        result = conclude(state);
    }
    if constexpr (Streams) return;

    if constexpr (!TablesWeights) for_each([&](Piece<1>& piece, int k, bool) { read_weights(piece, a, own.at(k)); });
    if (blends(a)) for_each([&](Piece<1>& piece, int k, bool) { read_prior(piece, a, own.at(k)); });
    for_each([&](const Piece<1>& piece, int k, bool) { apply<1>(a, own.at(k), piece, &row, &result, k); });
}

// Index arithmetic needs no memory, so it is done while the launch before still runs.
DEVICE constexpr bool awaits_itself(const Arguments&) { return true; }

DEVICE void run(const Arguments& a) {
    if (Index(block_index()) >= a.blocks) return;
    const Strip strip = strip_at(a, block_index());
    const int length = a.length;
    const Index first = Gathers ? strip.first_row * length : locate(a.kept, strip.first_row).offset[Lead];
    const Runs runs = a.whole_slabs ? Runs{first, strip.rows * length, 1, 0, 0}
                                    : Runs{first, strip.rows, length, a.across, int(a.pitch)};
    const Relay relay = {shared_memory(), int(a.room), Index(a.kept.size * length), runs};
    await_predecessor();
    if constexpr (Gathers) gather(a, strip, relay);
    else relay.fetch(a);
    #pragma unroll 1
    for (int k = threadIdx.x; TablesWeights && k < length; k += BlockSize) {
        weights_table(a)[k].read(a, {a.reduced, locate<1>(a.reduced, Index(k))});
    }
    relay.arrive();

    const int team = divide_small(threadIdx.x, a.lanes_reciprocal);
    const int lane = threadIdx.x & (a.lanes - 1);
    const int begin = lane * int(a.chunk);
    #pragma unroll 1
    for (int from = 0; from < strip.rows; from += int(a.teams)) {
        const bool live = from + team < strip.rows;  // a team past the last row has no elements, but still merges
        const int own_row = live ? from + team : 0;
        const int slab = divide_small(own_row, a.across_reciprocal);
        const int position = relay.origin() + own_row + slab * int(a.across) * (length - 1);
        const Place base = locate(a.kept, strip.first_row + own_row);
        const Stretch own = {a, relay, base, position, begin, live ? lesser(begin + int(a.chunk), length) : 0};

        Element row = read_row(a, a.kept, base, length);
        const auto conclude = [&](State state) {
            Op::count(state, greater(own.end - begin, 0));
            keep_in_range<1>(&state, &row, [&](auto visit) {
                #pragma unroll 1
                for (int k = own.begin; k < own.end; ++k) visit(own.read(k), k);
            });
            const Row result = finish(merge_lanes<Op>(state, a.lanes), row);
            if (stage_of(row) < ReductionStages - 1) start_stage(row, stage_of(row) + 1);
            else if (live && lane == 0) write_rows<1>(a, a.kept, base, &row);
            return result;
        };
        if constexpr (LongestStretch < 16) take_in_registers(a, own, row, conclude);
        else take_in_loops(a, own, row, conclude);
    }
    if constexpr (Applies || Streams) relay.flush(a);
}
