// tile: for operands whose fast axes differ. N is the first input's fastest axis; M is the other operand's,
// followed by all remaining axes. A thread takes square cells of the block's MPerBlock x NPerBlock tile,
// moves each operand in vectors along the axis that is contiguous for it, and transposes in registers.

{% include "kernels/operands.hip" %}

constexpr int Side = {{ constant("cell") }};
constexpr int CellsM = MPerThread / Side;
constexpr int CellsN = NPerThread / Side;
constexpr int ThreadsM = MPerBlock / MPerThread;
constexpr int ThreadsN = NPerBlock / NPerThread;
constexpr bool NeighboursAlongM = ThreadClusterArrangeOrder[1] == 0;

DEVICE void run(const Arguments& a) {
    if (block_index() >= a.blocks || threadIdx.x >= ThreadsM * ThreadsN) return;
    const int thread_m = NeighboursAlongM ? threadIdx.x % ThreadsM : threadIdx.x / ThreadsN;
    const int thread_n = NeighboursAlongM ? threadIdx.x / ThreadsM : threadIdx.x % ThreadsN;
    const i64 m_tile = divide(block_index(), a.n_tiles);
    const Index first_m = m_tile * MPerBlock + thread_m * Side;
    const Index first_n = (block_index() - m_tile * a.n_tiles) * NPerBlock + thread_n * Side;
    const Element common = read_row(a, a.fast, {}, 1);
    const Row none = {};

    Place m_places[CellsM];
    #pragma unroll
    for (int i = 0; i < CellsM; ++i) m_places[i] = locate(a.cross, first_m + i * ThreadsM * Side);
    const auto cell_at = [&](int i, int j) {
        const Index n = first_n + j * ThreadsN * Side;
        Place n_place = {};
        #pragma unroll
        for (int o = 0; o < Operands; ++o) n_place.offset[o] = advance(Index(0), n, a.fast.axis[0].step[o]);
        n_place.inner = n;
        const int m_left = lesser(Index(a.cross.size) - first_m - i * ThreadsM * Side, Index(Side));
        const int n_left = lesser(Index(a.fast.size) - n, Index(Side));
        return Cell<Side, Side>{a.cross, a.fast, m_places[i], n_place, m_left, n_left, u32(a.along_fast)};
    };

    Piece<Side * Side> pieces[CellsM * CellsN];
    #pragma unroll
    for (int c = 0; c < CellsM * CellsN; ++c) read_streamed(pieces[c], a, cell_at(c / CellsN, c % CellsN));
    #pragma unroll
    for (int c = 0; c < CellsM * CellsN; ++c) {
        const auto cell = cell_at(c / CellsN, c % CellsN);
        read_late(pieces[c], a, cell);
        apply<1>(a, cell, pieces[c], &common, &none);
    }
}
