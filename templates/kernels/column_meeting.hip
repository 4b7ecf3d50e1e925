// How the states of a strip's rows meet in `column`: within a block, and then in a cluster, a resident team or the workspace.

// Shared memory starts with the mailboxes and each layer's slots. Each stage then has a slot for each row from each
// block of the cluster, and where there are several stages each row has one for what they keep.
// A thread's state for one row has the slot column + row in its layer: that sum is never the same twice.
// A layer has an odd number of slots, which spreads a row's states over the banks.
DEVICE u64* mailbox(int stage) { return (u64*)shared_memory() + stage; }
DEVICE Slot* first_slot() { return (Slot*)(shared_memory() + {{ constant("mailbox_bytes") }}); }
DEVICE Slot* layer_slots(const Arguments& a, int layer) { return first_slot() + layer * (int(a.width + a.strip_rows) | 1); }

DEVICE Slot* peer_slots(const Arguments& a, int stage, int row) {
    return layer_slots(a, a.layers) + (stage * int(a.strip_rows) + row) * int(a.parts);
}

DEVICE Kept& kept_of(const Arguments& a, int row) { return peer_slots(a, a.cluster > 1 ? ReductionStages : 0, 0)[row].kept; }

DEVICE int slot_of(const Arguments& a, int row, int element) {
    return u32(row * int(a.interleave) + element) / V + row;
}

// A row's result replaces the first of its states, here and in the workspace.
DEVICE Row& result_of(const Arguments& a, int row) { return layer_slots(a, 0)[slot_of(a, row, 0)].result; }
DEVICE Slot* partials(const Arguments& a, i64 row_index) { return (Slot*)a.workspace + row_index * a.parts * fold(a); }

// Where there are several stages, `kept` has the earlier ones' values and gets this one's.
// get_state() may wait, so it is called once the row's own loads are on their way.
template <class GetState>
DEVICE Row finish_row(const Arguments& a, Index row_index, GetState get_state, bool writes, int stage = 0, Kept* kept = nullptr) {
    const Place place = locate(a.line, row_index * Index(a.interleave));
    Element row = read_row(a, a.line, place, a.length);
    if (stage > 0) (Kept&)row = *kept;
    start_stage(row, stage);
    const Row result = finish(get_state(), row);
    if (LastStage > 0 && kept) *kept = row;
    if (writes) write_rows<1>(a, a.line, place, &row, stage);
    return result;
}

// Puts a thread's states in its slots, merging those of lanes that share a row.
DEVICE void publish(const Arguments& a, const Seat& seat, const Lanes& lanes, State* states) {
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        if (lane + 1 < V && lanes.row_of[lane + 1] == lanes.row_of[lane]) {
            states[lane + 1] = merge_states<Op>(states[lane], states[lane + 1]);
        } else if (seat.live) {
            layer_slots(a, seat.layer)[seat.column + lanes.row_of[lane]].state = states[lane];
        }
    }
}

// A team of lanes merges state_of(row, i) for each i below count(row), and calls use(row, the merge, its member).
template <int Stage, class Count, class StateOf, class Use>
DEVICE void gather_rows(const Arguments& a, int rows, Count count, StateOf state_of, Use use) {
    const int team = a.team;
    const int member = threadIdx.x & (team - 1);
    #pragma unroll 1
    for (int from = 0; from < rows; from += divide_small(BlockSize, a.team_reciprocal)) {
        const int row = from + divide_small(threadIdx.x, a.team_reciprocal);
        State state;
        #pragma unroll 1
        for (int i = member; i < (row < rows ? count(row) : 0); i += team) state = merge_states<Op>(state, state_of(row, i));
        state = merge_lanes<StageMerge<Stage>>(state, team);
        if (row < rows) use(row, state, member);
    }
}

// Finishes one of the strip's rows.
template <class GetState>
DEVICE void conclude(const Arguments& a, const Seat& seat, int stage, int row, GetState get_state) {
    const Unfolded at(a, seat.strip.first_row + row);
    const bool writes = seat.part == 0 && at.line == 0 && runs_phase(a, 2 * stage + 2);
    result_of(a, row) = finish_row(loaded_here(a), at.row, get_state, writes, stage, &kept_of(a, row));
}

// Merges each row's states: the block's, and then the cluster's. It finishes the row, or leaves it in the workspace.
template <int Stage>
DEVICE void meet(const Arguments& a, const Seat& seat) {
    const auto pass_on = [&](int row, const State& state, int member) {
        const Unfolded at(a, seat.strip.first_row + row);
        if (member > 0) return;
{% if params.Resident %}
        letters_of(a, Stage, at.row)[seat.part * fold(a) + at.line].post(state);
{% else %}
        if (seat.finishes) conclude(a, seat, Stage, row, [&] { return state; });
        else partials(a, at.row)[seat.part * fold(a) + at.line].state = state;
{% endif %}
    };
    __syncthreads();
    if (Stage == 0 && seat.clustered) cluster_wait();  // every peer has started
    gather_rows<Stage>(
        a, seat.strip.rows,
        [&](int row) { return (slot_of(a, row, a.interleave - 1) - slot_of(a, row, 0) + 1) * int(a.layers); },
        [&](int row, int i) {
            const int across = divide_small(i, a.layers_reciprocal);
            return layer_slots(a, i - across * int(a.layers))[slot_of(a, row, 0) + across].state;
        },
        [&](int row, const State& state, int member) {
            if (!seat.clustered) return pass_on(row, state, member);
            #pragma unroll 1
            for (int peer = member; peer < seat.parts; peer += int(a.team)) {
                send_state(mailbox(Stage), peer_slots(a, Stage, row) + seat.part, peer, state);
            }
        });
    if (!seat.clustered) return;
    mailbox_wait(mailbox(Stage), seat.strip.rows * seat.parts * sizeof(State));
    gather_rows<Stage>(
        a, seat.strip.rows, [&](int) { return seat.parts; },
        [&](int row, int i) { return peer_slots(a, Stage, row)[i].state; }, pass_on);
}
{% if params.Resident %}

// Where a row has many letters, one block merges them for all. A folded row is in every strip, so all blocks are one team.
template <int Stage>
DEVICE void merge_own_rows(const Arguments& a, const Seat& seat) {
    const int team = a.finish_team, at_once = BlockSize / team;
    const int rows = Folds ? a.rows : seat.strip.rows;
    #pragma unroll 1
    for (int from = (Folds ? seat.block : seat.part) * at_once; from < rows; from += int(a.members) * at_once) {
        const int row = from + threadIdx.x / team, member = threadIdx.x & (team - 1);
        Letter* letters = letters_of(a, Stage, (Folds ? 0 : seat.strip.first_row) + row);
        State* by_wave = (State*)&kept_of(a, LastStage > 0 ? a.strip_rows : 0);
        const State state = merge_letters<StageMerge<Stage>>(letters, row < rows ? a.senders : 0, member, team, by_wave);
        if (row < rows && member == 0) letters[a.senders].post(state);
        __syncthreads();
    }
}

// Finishes the strip's rows from their letters, unless the launch ends before that.
template <int Stage>
DEVICE bool meet_residents(const Arguments& a, const Seat& seat) {
    const auto letters = [&](int row) { return letters_of(a, Stage, Unfolded(a, seat.strip.first_row + row).row); };
    const auto merged = [&](int row) -> State& { return layer_slots(a, 0)[slot_of(a, row, 0)].state; };
    if (a.merges_first && runs_phase(a, 2 * Stage + 1)) merge_own_rows<Stage>(a, seat);
    if (ends_with_phase(a, 2 * Stage) || ends_with_phase(a, 2 * Stage + 1)) return false;
    if (!a.merges_first) {
        gather_rows<Stage>(
            a, seat.strip.rows, [&](int) { return int(a.senders); }, [&](int row, int i) { return letters(row)[i].collect(); },
            [&](int row, const State& state, int member) { if (member == 0) merged(row) = state; });
    }
    __syncthreads();
    #pragma unroll 1
    for (int row = threadIdx.x; row < seat.strip.rows; row += BlockSize) {
        conclude(a, seat, Stage, row, [&] { return a.merges_first ? letters(row)[a.senders].collect() : merged(row); });
    }
    return true;
}
{% endif %}

// Where each lane has a whole row, there is nothing to merge.
DEVICE void finish_lanes(const Arguments& a, const Seat& seat, Lanes& lanes, const State* states, Row* results, int stage) {
    Element rows[V];
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        rows[lane] = lanes.rows[lane];
        results[lane] = finish(states[lane], rows[lane]);
        (Kept&)lanes.rows[lane] = rows[lane];
    }
    if (seat.live) write_rows<V, Anyhow>(a, a.line, seat.base, rows, stage);
}

DEVICE void merge_parts(const Arguments& a) {
    const int team = a.finish_team;
    const int member = threadIdx.x & (team - 1);
    const i64 row_index = block_index() * (BlockSize / team) + threadIdx.x / team;
    const bool live = row_index < a.rows;
    await_predecessor();
    State state = merge_partials<Op, 4>(partials(a, row_index), live ? a.parts * fold(a) : 0, member, team);
    state = merge_threads<Op>(state, team, threadIdx.x - member, (State*)shared_memory());
    if (live && member == 0) partials(a, row_index)->result = finish_row(a, row_index, [&] { return state; }, true);
}
