// row: a team of threads reads a row once, keeps it in registers or shared memory, and writes it once.
// The launch sizes the team to the row: several short rows share a block, and a long row is cut into `parts`,
// whose states meet through a cluster's shared memory. With more parts than a cluster has blocks they meet in the
// workspace, and a later step reads them again, unless they are a resident team. With SumsWeights, each run of a row is one weight's, and the team
// adds up that weight's sums on the way.

{% set held_elements = 0 if params.SharedKB else params.VectorsPerThread * params.VectorSize %}
{% include "kernels/operands.hip" %}

{% include "kernels/share.hip" %}

{% include "kernels/resident.hip" %}

{% if params.get("SumsWeights") %}
{% include "kernels/weight_sums.hip" %}
{% endif %}

enum Step { Reduce, MergeParts, Resume, AddSegments, AddCopies };
constexpr int LastStage = ReductionStages - 1;
constexpr bool Prefetches = U <= 2 && !SharedKB;  // whether there are registers for the weights during the reduction

// Shared memory starts with this; the staged vectors and their weight sums follow.
struct Scratch {
    u64 mailbox[ReductionStages];
    alignas(16) State by_wave[ReductionStages][32];
    State by_block[ReductionStages][16];
};
static_assert(sizeof(Scratch) <= {{ constant("scratch") }}, "the recipe's scratch is too small");

// Which part of which row a thread works on.
struct Team {
    bool resumed;
    bool clustered;
    int parts, part;
    int index;  // in the block
    int lanes, lane;
    Index row;
    bool live;  // a team past the last row has no elements, but still merges
};

DEVICE Team place_team(const Arguments& a, Index block) {
    Team team;
    team.resumed = Applies && MaxSplits > 1 && !Resident && a.step == Resume;
    team.clustered = HasClusters && ClusterSize > 1 && a.cluster > 1;
    team.parts = MaxSplits > 1 ? a.parts : 1;
    Portion portion = {block, 0};  // NVRTC 13.0 leaves an omitted member undefined in a conditional
    if (MaxSplits > 1) portion = portion_of_block(a, block, team.clustered || Resident || !Reduces, team.resumed);
    team.part = portion.part;
    team.lanes = a.lanes;
    team.index = divide_small(threadIdx.x, a.lanes_reciprocal);
    team.lane = threadIdx.x - team.index * team.lanes;
    team.row = portion.rows * a.rows_per_block + team.index;
    team.live = team.row < Index(a.kept.size);
    return team;
}

// A thread's elements: in registers, or staged in shared memory and taken U vectors at a time.
struct Elements {
    const Arguments& a;
    const Team& team;
    const Share& share;
    Staging<V> staging;
{# Zeros cost an instruction for each register. A group needs them, since it computes with absent vectors too. #}
    Holding held{{ " = unset<Holding>()" if target.scarce_arithmetic and not group }};

    DEVICE void load() {
        if constexpr (SharedKB) {
            #pragma unroll 2
            for (int i = team.lane; i < share.vectors.count; i += team.lanes) {
                staging.hold(i, a, share.vector(i).cursor);
            }
        } else {
            take(team.lane, Prefetches);
        }
        held.for_edges(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int, int) {
            read_streamed(piece, a, spot.cursor);
            read_early(piece, a, spot.cursor);
            read_late(piece, a, spot.cursor);
        });
    }

    DEVICE void take(int from, bool late) {
        held.for_vectors(share, from, team.lanes, [&](auto& piece, const auto& spot, int, int i) {
            if constexpr (SharedKB) staging.take(piece, i, a);
            else read_streamed(piece, a, spot.cursor);
            read_early(piece, a, spot.cursor);
            if (late) read_late(piece, a, spot.cursor);
        });
    }

    // Calls work(from) with each U vectors in registers in turn.
    template <class Work>
    DEVICE void for_turns(bool late, Work work) {
        int from = team.lane;
        #pragma unroll 1
        do {
            if constexpr (SharedKB) take(from, late);
            work(from);
            from += U * team.lanes;
        } while (SharedKB && from < share.vectors.count);
    }

    DEVICE void compute_terms(const Element& row) { held.compute_terms(share, team.lane, team.lanes, row); }

    DEVICE State reduce(const Element& row) {
        State state;
        if constexpr (Streams) {
            apply_all(row, state, [](int, const auto&) {});
            return state;
        }
        for_turns(false, [&](int from) {
            const State fresh = held.reduce(share, from, team.lanes, row);
            state = SharedKB ? Op::merge(state, fresh) : fresh;
        });
        const bool added_again = share.keep_in_range_for(team.lane, team.lanes, state, row);
        if (!SharedKB && added_again) {  // Loading the elements again lends their registers to the loops above.
            held = Holding();
            load();
            compute_terms(row);
        }
        return state;
    }

    // Calls keep(item, its weight sums) for each vector, and then for each edge as item `chunk + i`.
    template <class Result, class Keep>
    DEVICE void apply_all(const Element& row, Result& result, Keep keep) {
        for_turns(true, [&](int from) {
            held.for_vectors(share, from, team.lanes, [&](auto& piece, const auto& spot, int, int i) {
                if constexpr (!Prefetches && !SharedKB) read_late(piece, a, spot.cursor);
                Real sums[Summed + 1][V] = {};
                apply<1>(a, spot.cursor, piece, &row, &result, spot.index, sums);
                keep(i, sums);
            });
        });
        held.for_edges(share, team.lane, team.lanes, [&](auto& piece, const auto& spot, int, int i) {
            Real sums[Summed + 1][1] = {};
            apply<1>(a, spot.cursor, piece, &row, &result, spot.index, sums);
            keep(int(a.chunk) + i, sums);
        });
    }
};

// Gives every thread of a cluster the merge of its blocks' states.
template <int Stage>
DEVICE State meet_in_cluster(const Team& team, Scratch& scratch, const State& state) {
    if (Stage == 0) cluster_wait();  // every peer has started
    State* by_block = scratch.by_block[Stage];
    if (team.lane < team.parts) send_state(scratch.mailbox + Stage, by_block + team.part, team.lane, state);
    mailbox_wait(scratch.mailbox + Stage, team.parts * sizeof(State));
    return merge_shared<StageMerge<Stage>>(by_block, team.parts);
}

{% if params.Resident %}
// Gives every thread of a resident team the state of its row, unless the launch ends before that.
template <int Stage>
DEVICE bool meet(const Arguments& a, const Team& team, Scratch& scratch, Elements& elements, const Element& row, State& state) {
    Letter* letters = letters_of(a, Stage, team.row);
    if (runs_phase(a, Stage)) {
        state = merge_threads<StageMerge<Stage>>(elements.reduce(row), team.lanes, 0, scratch.by_wave[Stage]);
        if (Stage == 0) await_clearing(a, team.row * team.parts + team.part);
        if (team.lane == 0) letters[team.part].post(state);
    }
    if (ends_with_phase(a, Stage)) return false;
    __syncthreads();
    state = merge_letters<StageMerge<Stage>>(letters, team.parts, team.lane, team.lanes, scratch.by_wave[Stage]);
    return true;
}
{% else %}
// Gives every thread of a row its state, unless this block must leave its own in the workspace.
template <int Stage>
DEVICE bool meet(const Arguments& a, const Team& team, Scratch& scratch, Elements& elements, const Element& row, State& state) {
    const bool resumed = LastStage == 0 && team.resumed;
    State* partials = (State*)a.workspace + i64(team.row) * team.parts;
    const int saved = a.merges_first ? 1 : team.parts;
    state = resumed ? merge_partials<Op>(partials, saved, team.lane, team.lanes) : elements.reduce(row);
    state = merge_threads<StageMerge<Stage>>(state, team.lanes, team.index * team.lanes, scratch.by_wave[Stage]);
    if (team.clustered) {
        state = meet_in_cluster<Stage>(team, scratch, state);
    } else if (LastStage == 0 && team.parts > 1 && !resumed) {
        if (team.lane == 0) partials[team.part] = state;
        return false;
    }
    return true;
}
{% endif %}

// Takes a row through this stage and the later ones, and gives the state of the last. It says whether the block goes on.
template <int Stage = 0>
DEVICE bool reduce_row(const Arguments& a, const Team& team, Scratch& scratch, Elements& elements, Element& row, State& state) {
    if (!meet<Stage>(a, team, scratch, elements, row, state)) return false;
    if constexpr (Stage < LastStage) {
        finish(state, row);
        start_stage(row, Stage + 1);
        elements.compute_terms(row);
        return reduce_row<Stage + 1>(a, team, scratch, elements, row, state);
    }
    return true;
}

// A block merges the states that a row's parts left in the workspace, and leaves the merge in place of the first.
DEVICE void merge_parts(const Arguments& a) {
    if (block_index() >= a.kept.size) return;
    State* partials = (State*)a.workspace + block_index() * a.parts;
    await_predecessor();
    State state = merge_partials<Op, 4>(partials, a.parts, threadIdx.x, a.lanes);
    state = merge_threads<Op>(state, a.lanes, 0, ((Scratch*)shared_memory())->by_wave[0]);
    if (threadIdx.x > 0) return;
    if constexpr (Applies) {
        *partials = state;
    } else {
        const Place base = locate(a.kept, Index(block_index()));
        Element row = read_row(a, a.kept, base, a.length);
        finish(state, row);
        write_rows<1>(a, a.kept, base, &row);
    }
}

{% if params.get("SumsWeights") %}
// Weight sums merge across lanes as an operator's states do.
struct RunSums {
    struct State { Real sum[Summed] = {}; };

    static DEVICE State merge(State a, const State& b) {
        #pragma unroll
        for (int which = 0; which < Summed; ++which) a.sum[which] += b.sum[which];
        return a;
    }

    // A group of `width` lanes adds those of `items` that belong to a run, which has `each` of them.
    static DEVICE State of_run(const State* by_item, const Items& items, Index each, Index run, int member, int width) {
        const Index start = (run - items.first_run) * each - items.first_within;
        const int end = greater(lesser(start + each, Index(items.count)), Index(0));
        State state;
        #pragma unroll 4
        for (int i = lesser(greater(start, Index(0)), Index(end)) + member; i < end; i += width) {
            state = merge(state, by_item[i]);
        }
        return state;
    }
};

// Leaves each run's sums in the workspace.
DEVICE void sum_runs(const Arguments& a, const Team& team, const Share& share, const RunSums::State* by_item) {
    const int width = a.run_lanes;
    const int member = team.lane & (width - 1);
    const Index repeat = divide(team.row, a.row_period, a.row_period_reciprocal);
    const Index first_element = (team.row - repeat * a.row_period) * a.runs;
    __syncthreads();
    #pragma unroll 1
    for (Index from = 0; from < Index(a.runs); from += divide_small(team.lanes, a.run_lanes_reciprocal)) {
        const Index run = from + divide_small(team.lane, a.run_lanes_reciprocal);
        auto sums = RunSums::of_run(by_item, share.vectors, a.run_vectors, run, member, width);
        if constexpr (EdgeElements > 0) {
            const auto of_edges = RunSums::of_run(by_item + a.chunk, share.edges, a.run_edges, run, member, width);
            sums = RunSums::merge(sums, of_edges);
        }
        sums = merge_lanes<RunSums>(sums, width);
        if (!team.live || member > 0 || run >= a.runs) continue;
        #pragma unroll
        for (int which = 0; which < Summed; ++which) {
            copy_of_sum(a, repeat * team.parts + team.part, which)[first_element + run] = sums.sum[which];
        }
    }
}

DEVICE void apply_row(const Arguments& a, Elements& elements, const Element& row, const Row& result) {
    const int items = a.chunk + a.edge_chunk;
    auto* by_item = (RunSums::State*)(shared_memory() + a.item_sums) + elements.team.index * items;
    elements.apply_all(row, result, [&](int item, const auto& by_lane) {
        RunSums::State sums;
        #pragma unroll
        for (int which = 0; which < Summed; ++which) {
            for (const Real value : by_lane[which]) sums.sum[which] += value;
        }
        by_item[item] = sums;
    });
    if (a.copies > 0) sum_runs(a, elements.team, elements.share, by_item);
}
{% elif group %}
// A group lies in neighbouring lanes. Those past the row's end take part in its merge too, as a whole wave must.
DEVICE void apply_row(const Arguments& a, Elements& elements, const Element& row, const Row& result) {
    const Team& team = elements.team;
    const Share& share = elements.share;
    int first = 0;
    #pragma unroll 1
    do {
        if constexpr (SharedKB) elements.take(first + team.lane, true);
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            const int i = first + u * team.lanes + team.lane;
            const bool live = i < share.vectors.count;
            const Spot<V> spot = share.vector(i);
            Piece<V>& piece = elements.held.vectors[u];
            if (live && !Prefetches && !SharedKB) read_late(piece, a, spot.cursor);
            Peaks::State peaks = Peaks::of(piece, row, result, spot.index);
            if (!live) peaks = Peaks::State();
            peaks = merge_lanes<Peaks>(peaks, GroupSize / V);
            if (live) apply_in_group(a, share.base, spot.cursor, piece, row, result, spot.index, peaks);
        }
        first += U * team.lanes;
    } while (SharedKB && first < share.vectors.count);
}
{% else %}
DEVICE void apply_row(const Arguments&, Elements& elements, const Element& row, Row result) {
    elements.apply_all(row, result, [](int, const auto&) {});
}
{% endif %}

DEVICE void run_block(const Arguments& a, Index block) {
    const Team team = place_team(a, block);
    Scratch& scratch = *(Scratch*)shared_memory();
    if (team.clustered) mailbox_open(scratch.mailbox, ReductionStages);

    Share share(a, locate(a.kept, team.live ? team.row : 0), team.part);
    if (!team.live) share.clear();
    Elements elements = {a, team, share, {shared_memory() + {{ constant("scratch") }}, int(a.chunk)}};
    // The step before writes no input, so a second read need not wait for it either.
    if (!Resident && !team.resumed) await_predecessor();
    // Where tables are only written, plain loads need not wait for the indices. The others note their places for the stores.
    constexpr bool LooksUpFirst = {{ operator.inputs | selectattr("is_table") | list | count }} || EdgeElements || RunByRun || SharedKB;
    if (LooksUpFirst) share.base = in_tables(a, a.kept, share.base, a.length);
    hoist_addresses(a);
    elements.load();
    if (!LooksUpFirst) share.base = in_tables(a, a.kept, share.base, a.length);
    if (team.resumed) await_predecessor();
    Element row = read_row(a, a.kept, share.base, a.length);
    hoist_values(row);
    if constexpr (SharedKB) stage_wait();
    else await_streamed<U>(elements.held.vectors);
    elements.compute_terms(row);
    State state;
    if constexpr (Reduces) {
        if (!reduce_row(a, team, scratch, elements, row, state)) return;
    }

    const Row result = finish(state, row);
    if (team.live && team.lane == 0 && team.part == 0) {
{% if operands | selectattr("updated") | list %}
        row = read_row(a, a.kept, share.base, a.length);  // so that no register holds what is only updated
        finish(state, row);
{% endif %}
        write_rows<1>(a, a.kept, share.base, &row);
    }
    if constexpr (Applies) apply_row(a, elements, row, result);
}

// Index arithmetic needs no memory, so it is done while the launch before still runs.
DEVICE constexpr bool awaits_itself(const Arguments&) { return true; }

DEVICE void run(const Arguments& a) {
{% if params.get("SumsWeights") %}
    if (a.step >= AddSegments) {
        return add_copies(a, a.step == AddCopies, [&](Index element) {
            const Index row = divide(element, a.runs);
            return locate(a.reduced, Index((element - row * a.runs) * a.run_length), locate(a.kept, row));
        });
    }
{% endif %}
    if (MaxSplits > 1 && !Resident && a.step == MergeParts) return merge_parts(a);
    for_blocks(a, [&](Index block) { run_block(a, block); });
}
