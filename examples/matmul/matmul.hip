// A block computes one MPerBlock x NPerBlock tile of c. It walks along K in slabs of KPerBlock, which it
// stages in shared memory, padded with zeros. A thread keeps every BlockSize-th result of the tile.

constexpr int PerThread = MPerBlock * NPerBlock / BlockSize;

// Fills a Rows x Columns slab from a row-major matrix.
template <int Rows, int Columns, class T>
DEVICE void fill(Real* slab, const T* corner, i64 pitch, i64 rows_left, i64 columns_left) {
    for (int i = threadIdx.x; i < Rows * Columns; i += BlockSize) {
        const int row = i / Columns;
        const int column = i % Columns;
        const bool inside = row < rows_left && column < columns_left;
        slab[i] = inside ? unpack<Real>(load<1, 1>(corner + row * pitch + column), 0) : Real(0);
    }
}

DEVICE void run(const Arguments& args) {
    const i64 top = block_index() / args.n_tiles * MPerBlock;
    const i64 left = block_index() % args.n_tiles * NPerBlock;
    if (top >= args.m) return;
    Real* a_slab = (Real*)shared_memory();
    Real* b_slab = a_slab + MPerBlock * KPerBlock;

    Real sums[PerThread] = {};
    for (i64 depth = 0; depth < args.k; depth += KPerBlock) {
        fill<MPerBlock, KPerBlock>(a_slab, args.a + top * args.a_pitch + depth, args.a_pitch, args.m - top, args.k - depth);
        fill<KPerBlock, NPerBlock>(b_slab, args.b + depth * args.b_pitch + left, args.b_pitch, args.k - depth, args.n - left);
        __syncthreads();
        #pragma unroll
        for (int own = 0; own < PerThread; ++own) {
            const int row = (own * BlockSize + threadIdx.x) / NPerBlock;
            const int column = (own * BlockSize + threadIdx.x) % NPerBlock;
            for (int k = 0; k < KPerBlock; ++k) sums[own] += a_slab[row * KPerBlock + k] * b_slab[k * NPerBlock + column];
        }
        __syncthreads();
    }

    #pragma unroll
    for (int own = 0; own < PerThread; ++own) {
        const i64 row = top + (own * BlockSize + threadIdx.x) / NPerBlock;
        const i64 column = left + (own * BlockSize + threadIdx.x) % NPerBlock;
        const Real result = args.alpha * sums[own];
        if (row < args.m && column < args.n) store<1>(args.c + row * args.c_pitch + column, pack<tensor_c::Type, 1>(&result));
    }
}
