// band: as in `row`, a team of threads holds a row in registers; but a block stays resident and walks many rows.
// A thread keeps the same columns throughout, so it reads their weights once and adds up their weight sums on the
// way. A block takes every `phases`-th row, so that rows of an odd length all start at the same place in a vector.
// The blocks of a cluster share long rows. A formula's weights may change from one slab of rows to the next.

{% set summed = operator.summed %}
{% set held_elements = params.VectorsPerThread * params.VectorSize %}
{% include "kernels/operands.hip" %}

{% include "kernels/share.hip" %}

{% if summed %}
{% include "kernels/weight_sums.hip" %}
{% endif %}

enum Step { Walk, AddSegments, AddCopies };
constexpr int Phases = {{ constant("phases") }};
constexpr bool HasSlabs = {{ operator.is_derived | lower }};

DEVICE Index slab_rows(const Arguments& a) { return HasSlabs ? a.slab_rows : a.kept.size; }

// Shared memory starts with this. Successive rows use the two halves in turn, which saves a barrier.
struct Scratch {
    u64 mailboxes[2];
    State by_wave[2][32];
    State by_block[2][16];
};
static_assert(sizeof(Scratch) <= {{ constant("scratch") }}, "the recipe's scratch is too small");

// Which columns of which rows a thread works on.
struct Team {
    int parts, part;
    int slab, band;
    Place origin;  // of the slab
    int index;  // in the block
    int lanes, lane;
    Index first_row;  // of the block's first team, within the slab
};

DEVICE Team place_team(const Arguments& a) {
    Team team;
    team.parts = HasClusters && ClusterSize > 1 ? a.parts : 1;
    team.band = blockIdx.x / u32(team.parts);
    team.part = blockIdx.x - team.band * team.parts;
    team.slab = HasSlabs ? team.band / u32(a.bands) : 0;
    team.band -= team.slab * int(a.bands);
    team.origin = HasSlabs ? locate(a.kept, team.slab * slab_rows(a)) : Place();
    team.lanes = a.lanes;
    team.index = divide_small(threadIdx.x, a.lanes_reciprocal);
    team.lane = threadIdx.x - team.index * team.lanes;
    team.first_row = team.band / Phases * Phases * Index(a.teams) + team.band % Phases;
    return team;
}

// The weight sums of a thread's columns.
struct ColumnSums {
    Real vectors[U][Summed + !Summed][V] = {};
    Real edges[EdgeElements + 1][Summed + !Summed][1] = {};
};

// Gives every thread that works on a row the merge of their states.
template <class Merge>
DEVICE State meet(const Team& team, u32 turn, State state) {
    const int half = turn % 2;
    Scratch& scratch = *(Scratch*)shared_memory();
    state = merge_threads<Merge>(state, team.lanes, team.index * team.lanes, scratch.by_wave[half]);
    if (team.parts == 1) return state;
    u64* mailbox = scratch.mailboxes + half;
    if (team.lane < team.parts) send_state(mailbox, scratch.by_block[half] + team.part, team.lane, state);
    mailbox_wait(mailbox, team.parts * sizeof(State), turn / 2);
    return merge_shared<Merge>(scratch.by_block[half], team.parts);
}

DEVICE Index own_row(const Team& team, Index first_row) { return first_row + team.index * Phases; }

// The same columns of another row. A team past the last row has no elements, but still merges.
DEVICE Share share_of_row(const Arguments& a, const Team& team, Share share, Index row) {
    const bool live = row < slab_rows(a);
    share.base = locate<Prefetches ? 1 : 8>(a.kept, live ? row : 0, team.origin);
    if (!live) share.clear();
    return share;
}

// What is on its way for the next turn, while this one is worked on.
struct Ahead {
    Staging<V> vectors;
    Holding held;  // its edges, and vectors that are too narrow to be staged
    Element row;

    DEVICE void fetch(const Arguments& a, const Team& team, const Share& share) {
        held.for_vectors(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int u, int) {
            if constexpr (V == 1) read_streamed(piece, a, spot.cursor);
            else vectors.hold(u * blockDim.x + threadIdx.x, a, spot.cursor);
        });
        held.for_edges(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int, int) {
            read_streamed(piece, a, spot.cursor);
        });
        row = read_row(a, a.kept, share.base, a.length);
    }

    DEVICE Element take(const Arguments& a, const Team& team, const Share& share, Holding& into) const {
        stage_wait();
        into.for_vectors(share, team.lane, team.lanes, [&](auto& piece, const auto&, int u, int) {
            if constexpr (V == 1) copy_streamed(piece, held.vectors[u]);
            else vectors.take(piece, u * blockDim.x + threadIdx.x, a);
        });
        #pragma unroll
        for (int e = 0; e < EdgeElements; ++e) copy_streamed(into.edges[e], held.edges[e]);
        return row;
    }
};

template <int Stage = 0>
DEVICE Row reduce_row(const Team& team, const Share& share, u32 turn, Holding& held, Element& row) {
    start_stage(row, Stage);
    held.compute_terms(share, team.lane, team.lanes, row);
    State state = held.reduce(share, team.lane, team.lanes, row);
    share.keep_in_range_for(team.lane, team.lanes, state, row);
    if constexpr (Reduces) state = meet<StageMerge<Stage>>(team, turn * ReductionStages + Stage, state);
    const Row result = finish(state, row);
    if constexpr (Stage + 1 < ReductionStages) return reduce_row<Stage + 1>(team, share, turn, held, row);
    else return result;
}

DEVICE void take_row(const Arguments& a, const Team& team, const Share& columns, Index row_index, u32 turn,
                     Holding& held, Ahead& ahead, ColumnSums& sums) {
    const Share share = share_of_row(a, team, columns, row_index);
    Element row;
    if constexpr (Prefetches) {
        row = ahead.take(a, team, share, held);
        ahead.fetch(a, team, share_of_row(a, team, columns, row_index + a.bands * a.teams));
    } else {
        held.for_all(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int, int) {
            read_streamed(piece, a, spot.cursor);
        });
        row = read_row(a, a.kept, share.base, a.length);
    }

    const Row result = reduce_row(team, share, turn, held, row);
    if (row_index < slab_rows(a) && team.lane == 0 && team.part == 0) write_rows<1>(a, a.kept, share.base, &row);

    const auto apply_with = [&](auto& own_sums) {
        return [&](auto& piece, const auto& spot, int place, int) {
            read_prior(piece, a, spot.cursor);
            apply<1>(a, spot.cursor, piece, &row, &result, spot.index, own_sums[place]);
        };
    };
    held.for_vectors(share, team.lane, team.lanes, apply_with(sums.vectors));
    held.for_edges(share, team.lane, team.lanes, apply_with(sums.edges));
}

{% if summed %}
// Adds the teams' sums, a window of the block's elements at a time, and leaves them in the workspace.
// The elements of the vectors come first, and then the edges.
DEVICE void save_sums(const Arguments& a, const Team& team, const Share& share, Holding& held, const ColumnSums& sums) {
    Real* by_team = (Real*)(shared_memory() + {{ constant("scratch") }});
    const int window = a.window;
    const int in_vectors = greater(share.vectors.count, 0) * V;
    const int elements = in_vectors + greater(share.edges.count, 0);
    #pragma unroll
    for (int which = 0; which < Summed; ++which) {
        #pragma unroll 1
        for (int from = 0; from < elements; from += window) {
            const auto put = [&](int element, Real sum) {
                if (u32(element - from) < u32(window)) by_team[team.index * window + element - from] = sum;
            };
            __syncthreads();
            held.for_vectors(share, team.lane, team.lanes, [&](auto&, const auto&, int u, int i) {
                #pragma unroll
                for (int lane = 0; lane < V; ++lane) put(i * V + lane, sums.vectors[u][which][lane]);
            });
            held.for_edges(share, team.lane, team.lanes, [&](auto&, const auto&, int e, int i) {
                put(in_vectors + i, sums.edges[e][which][0]);
            });
            __syncthreads();
            #pragma unroll 1
            for (int i = from + threadIdx.x; i < lesser(from + window, elements); i += blockDim.x) {
                const Index column = i < in_vectors ? share.vector(i / V).index + i % V
                                                    : share.edge(i - in_vectors).index;
                copy_of_sum(a, team.band, which)[team.slab * a.length + column] = total<4>(by_team + i - from, a.teams, window);
            }
        }
    }
}
{% endif %}

// Index arithmetic needs no memory, so it is done while the launch before still runs.
DEVICE constexpr bool awaits_itself(const Arguments&) { return true; }

DEVICE void run(const Arguments& a) {
{% if summed %}
    if (a.step != Walk) {
        return add_copies(a, a.step == AddCopies, [&](Index element) {
            if (!HasSlabs) return locate(a.reduced, element);
            const Index slab = divide(element, a.length);
            return locate(a.reduced, Index(element - slab * a.length), locate(a.kept, slab * slab_rows(a)));
        });
    }
{% endif %}
    const Team team = place_team(a);
    if (team.parts > 1) mailbox_open(((Scratch*)shared_memory())->mailboxes, 2);
    const Share share(a, locate(a.kept, lesser(team.first_row, slab_rows(a) - 1), team.origin), team.part);

    Ahead ahead = { {shared_memory() + {{ constant("scratch") }}, U * int(blockDim.x)} };
    await_predecessor();
    if constexpr (Prefetches) ahead.fetch(a, team, share_of_row(a, team, share, own_row(team, team.first_row)));
    Holding held;
    held.for_all(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int, int) {
        read_early(piece, a, spot.cursor);
        read_weights(piece, a, spot.cursor);
    });
    if (team.parts > 1) cluster_wait();  // every peer has started

    ColumnSums sums;
    u32 turn = 0;
    #pragma unroll 1
    for (Index first = team.first_row; first < slab_rows(a); first += Index(a.bands * a.teams)) {
        take_row(a, team, share, own_row(team, first), turn++, held, ahead, sums);
    }
{% if summed %}
    if (a.copies > 0) save_sums(a, team, share, held, sums);
{% endif %}
}
