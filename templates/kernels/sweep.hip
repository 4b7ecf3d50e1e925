// sweep and split: a block's threads form an M x K grid, each with a slice of rows and columns, and walk
// the rows tile by tile: forwards to reduce, then backwards to write, starting on the tile still in registers.
// split gives each row's tiles to several blocks; step 0 leaves their states in the workspace for step 1.

{% include "kernels/operands.hip" %}

constexpr bool Split = {{ ("MaxSplits" in params) | lower }};
constexpr bool AlongK = {{ constant("along_k") }};
// A cell is the smallest rectangle that holds whole vectors of every operand.
constexpr int CellM = {{ constant("cell_m") }};
constexpr int CellK = {{ constant("cell_k") }};
constexpr int CellsM = MThreadSliceSize / CellM;
constexpr int CellsK = KThreadSliceSize / CellK;
constexpr int RowsPerStore = {{ constant("rows_per_store") }};

// Merges a state over the threads that share its row.
DEVICE State merge_row(State state, int thread_m, int thread_k) {
    State* by_wave = (State*)shared_memory();
    State* by_thread = by_wave + 32;
    const int first = threadIdx.x / KThreadClusterSize * KThreadClusterSize;
    if constexpr (AlongK || KThreadClusterSize == 1) {
        return merge_threads<Op>(state, KThreadClusterSize, first, by_wave);
    } else {  // those threads are not neighbours, so the states change places and come back
        by_thread[thread_m * KThreadClusterSize + thread_k] = state;
        __syncthreads();
        by_thread[threadIdx.x] = merge_threads<Op>(by_thread[threadIdx.x], KThreadClusterSize, first, by_wave);
        __syncthreads();
        return by_thread[thread_m * KThreadClusterSize];
    }
}

{% if group %}
// Neighbouring threads of a row take one group at a time. They read it for its maxima, and then again to write it.
DEVICE void apply_groups(const Arguments& a, const Place& base, const Element& row, const Row& result, int thread_k, bool live) {
    constexpr int Width = AlongK ? lesser(KThreadClusterSize, WaveSize) : 1;
    #pragma unroll 1
    for (i64 first = 0; first < a.reduced.size; first += i64(KThreadClusterSize / Width) * GroupSize) {
        const i64 start = first + i64(thread_k / Width) * GroupSize;
        const i64 end = live ? lesser(start + GroupSize, a.reduced.size) : 0;
        const auto for_own = [&](auto visit) {
            #pragma unroll 1
            for (i64 k = start + thread_k % Width; k < end; k += Width) {
                const Along<1> cursor = {a.reduced, locate(a.reduced, Index(k), base)};
                Piece<1> piece;
                read_streamed(piece, a, cursor);
                read_early(piece, a, cursor);
                read_late(piece, a, cursor);
                read_entries(piece, a, cursor, row, k);
                visit(cursor, piece, Index(k));
            }
        };
        Peaks::State peaks;
        for_own([&](const auto&, const auto& piece, Index k) { peaks = Peaks::merge(peaks, Peaks::of(piece, row, result, k)); });
        peaks = merge_lanes<Peaks>(peaks, Width);
        for_own([&](const auto& cursor, const auto& piece, Index k) { apply_in_group(a, base, cursor, piece, row, result, k, peaks); });
    }
}

{% endif %}
DEVICE void run(const Arguments& a) {
    const bool resumed = Split && a.step == 1;
    const int parts = Split && (Applies || !resumed) ? a.parts : 1;
    if (block_index() >= a.row_tiles * parts) return;
    const i64 block = resumed ? a.row_tiles * parts - 1 - block_index() : block_index();
    const i64 row_tile = Split ? divide(block, parts) : block;
    const int part = block - row_tile * parts;
    const int thread_m = AlongK ? threadIdx.x / KThreadClusterSize : threadIdx.x % MThreadClusterSize;
    const int thread_k = AlongK ? threadIdx.x % KThreadClusterSize : threadIdx.x / MThreadClusterSize;
    const Index first_row = (row_tile * MThreadClusterSize + thread_m) * MThreadSliceSize;
    const int live_rows = lesser(a.kept.size - first_row, i64(MThreadSliceSize));
    const Index first_tile = part * a.chunk;
    const Index end_tile = lesser(first_tile + a.chunk, a.tiles);
    const Index length = a.reduced.size;

    Place row_places[CellsM];
    Element rows[MThreadSliceSize];
    #pragma unroll
    for (int i = 0; i < CellsM; ++i) {
        const Place base = locate(a.kept, i * CellM < live_rows ? first_row + i * CellM : 0);
        row_places[i] = in_tables(a, a.kept, base, length);
        #pragma unroll
        for (int m = 0; m < CellM; ++m) {
            rows[i * CellM + m] = read_row(a, a.kept, step_along(a.kept, m, row_places[i]), length);
        }
    }

    Piece<CellM * CellK> pieces[CellsK][CellsM];
    // Calls visit(piece, its first row in the slice, its index along the row, a cursor at it) over a tile.
    const auto for_cells = [&](Index tile, auto visit) {
        #pragma unroll
        for (int j = 0; j < CellsK; ++j) {
            const Index k = ((tile * CellsK + j) * KThreadClusterSize + thread_k) * CellK;
            if (k >= length) continue;
            const Place place = locate(a.reduced, k);
            #pragma unroll
            for (int i = 0; i < CellsM; ++i) {
                const Cell<CellM, CellK> cell = {a.kept, a.reduced, row_places[i], place, CellM, CellK, 0};
                if (i * CellM < live_rows) visit(pieces[j][i], i * CellM, k, cell);
            }
        }
    };
    const auto read = [&](auto& piece, int m, Index k, const auto& cell) {
        read_streamed(piece, a, cell);
        read_early(piece, a, cell);
        read_entries(piece, a, cell, rows[m], k);
    };

    Row results[MThreadSliceSize];
    #pragma unroll
    for (int stage = 0; stage < ReductionStages; ++stage) {
        if (stage > 0) __syncthreads();  // the merge before has done with shared memory
        #pragma unroll
        for (int m = 0; m < MThreadSliceSize; ++m) start_stage(rows[m], stage);

        // Tiles are merged in runs, and then the runs, or a long row's sum would lose its small terms.
        constexpr int Run = 512;
        State states[MThreadSliceSize];
        #pragma unroll 1
        for (Index from = first_tile; from < end_tile && !resumed; from += Run) {
            State run[MThreadSliceSize];
            #pragma unroll 1
            for (Index tile = from; tile < lesser(from + Run, end_tile); ++tile) {
                State fresh[MThreadSliceSize];
                for_cells(tile, read);
                for_cells(tile, [&](auto& piece, int m, Index k, const auto&) {
                    anchor<CellM>(fresh + m, piece, rows + m, k);
                });
                for_cells(tile, [&](auto& piece, int m, Index k, const auto& cell) {
{% if operator.streams %}
                    apply<CellM>(a, cell, piece, rows + m, fresh + m, k);
{% else %}
                    add<CellM>(fresh + m, piece, rows + m, k);
{% endif %}
                });
                #pragma unroll
                for (int m = 0; m < MThreadSliceSize; ++m) run[m] = Op::merge(run[m], fresh[m]);
            }
            #pragma unroll
            for (int m = 0; m < MThreadSliceSize; ++m) {
                keep_in_range<1>(run + m, rows + m, [&](auto visit) {
                    const Place base = step_along(a.kept, m % CellM, row_places[m / CellM]);
                    const Index end = m < live_rows ? lesser(from + Run, end_tile) * KThreadSliceSize : 0;
                    #pragma unroll 1
                    for (Index i = from * KThreadSliceSize; i < end; ++i) {
                        const Index k = (i / CellK * KThreadClusterSize + thread_k) * CellK + i % CellK;
                        if (k >= length) break;
                        const Along<1> cursor = {a.reduced, locate(a.reduced, k, base)};
                        Piece<1> piece = read_reduced<1>(a, cursor);
                        read_entries(piece, a, cursor, rows[m], k);
                        visit(piece, k);
                    }
                });
                states[m] = merge_states<Op>(states[m], run[m]);
            }
        }

        // One row at a time; the states rotate, so that the loop stays rolled and they stay in registers.
        #pragma unroll 1
        for (int m = 0; (Split || KThreadClusterSize > 1) && m < MThreadSliceSize; ++m) {
            State* partials = (State*)a.workspace + (first_row + m) * a.parts;
            State state = states[0];
            if (resumed) state = merge_partials<Op>(partials, m < live_rows ? a.parts : 0, thread_k, KThreadClusterSize);
            if (m > 0 && (!AlongK || KThreadClusterSize > WaveSize)) __syncthreads();
            state = merge_row(state, thread_m, thread_k);
            if (Split && !resumed && thread_k == 0 && m < live_rows) partials[part] = state;
            #pragma unroll
            for (int i = 1; i < MThreadSliceSize; ++i) states[i - 1] = states[i];
            states[MThreadSliceSize - 1] = state;
        }
        if (Split && !resumed) return;

        #pragma unroll
        for (int m = 0; m < MThreadSliceSize; ++m) {
{% if operands | selectattr("updated") | list %}
            // The row is read again, so that no register has held what is only updated.
            rows[m] = read_row(a, a.kept, step_along(a.kept, m % CellM, row_places[m / CellM]), length);
{% endif %}
            results[m] = finish(states[m], rows[m]);
        }
    }
    #pragma unroll
    for (int m = 0; m < MThreadSliceSize; m += RowsPerStore) {
        if (thread_k != 0 || part != 0 || m >= live_rows) continue;
        write_rows<RowsPerStore>(a, a.kept, step_along(a.kept, m % CellM, row_places[m / CellM]), rows + m);
    }

{% if group %}
    #pragma unroll
    for (int m = 0; m < MThreadSliceSize; ++m) apply_groups(a, row_places[m], rows[m], results[m], thread_k, m < live_rows);
{% else %}
    if constexpr (Applies) {
        #pragma unroll 1
        for (Index tile = end_tile - 1; tile >= first_tile; --tile) {
            if (Split || tile != end_tile - 1) for_cells(tile, read);
            for_cells(tile, [&](auto& piece, int m, Index k, const auto& cell) {
                read_late(piece, a, cell);
                apply<CellM>(a, cell, piece, rows + m, results + m, k);
            });
        }
    }
{% endif %}
}
