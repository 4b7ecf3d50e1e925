// packed: for short rows whose length, or stride, no vector divides. A block relays many rows through shared
// memory, where a thread or a few take each of them, element by element. A dense tensor is a series of slabs, in
// each of which `across` rows interleave. A block takes whole slabs, as one run, or else a strip of one slab.

{% include "kernels/operands.hip" %}

{% include "kernels/relay.hip" %}

// A thread's part of a row: its elements from `begin` to `end`.
struct Stretch {
    const Arguments& a;
    const Relay& relay;
    Place base;    // of the row
    int position;  // of the row in the relay
    int begin, end;

    DEVICE Relayed<1, Along<1>> at(int k) const {
        Place place = base;
        #pragma unroll
        for (int o = 0; o < Operands; ++o) place.offset[o] = advance(base.offset[o], Index(k), a.reduced.axis[0].step[o]);
        return {relay, position + k * int(a.pitch), {a.reduced, place}};
    }

    DEVICE Piece<1> read(int k) const {
        Piece<1> piece;
        read_streamed(piece, a, at(k));
        read_early(piece, a, at(k));
        return piece;
    }
};

DEVICE State reduce(const Stretch& own, const Element& row) {
    State state;
    const int anchored = Op::AnchorsAll ? own.end : lesser(own.begin + 1, own.end);
    #pragma unroll 4
    for (int k = own.begin; k < anchored; ++k) anchor<1>(&state, own.read(k), &row, k);
    #pragma unroll 4
    for (int k = own.begin; k < own.end; ++k) add<1, false>(&state, own.read(k), &row, k);
    Op::count(state, greater(own.end - own.begin, 0));
    return state;
}

DEVICE void apply_stretch(const Arguments& a, const Stretch& own, const Element& row, const Row& result) {
    in_batches<4, Piece<1>>(
        own.begin, own.end,
        [&](Piece<1>& piece, int k) {
            piece = own.read(k);
            read_late(piece, a, own.at(k));
        },
        [&](const Piece<1>& piece, int k) { apply<1>(a, own.at(k), piece, &row, &result, k); });
}

DEVICE void run(const Arguments& a) {
    if (block_index() >= a.blocks) return;
    const Strip strip = strip_at(block_index(), a.strips_per_slab, a.slab_rows, a.rows_per_block);
    const int length = a.length;
    const Index first = locate(a.kept, strip.first_row).offset[{{ constant("lead") }}];
    const Runs runs = a.whole_slabs ? Runs{first, strip.rows * length}
                                    : Runs{first, strip.rows, length, Index(a.across), int(a.pitch)};
    const Relay relay = {shared_memory(), int(a.room), Index(a.kept.size * length), runs};
    relay.fetch(a);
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
        const Row result = Op::finish(merge_lanes<Op>(reduce(own, row), a.lanes), row);
        if (live && lane == 0) write_rows<1>(a, a.kept, base, &row);
        if constexpr (Applies) apply_stretch(a, own, row, result);
    }
    if constexpr (Applies) relay.flush(a);
}
