// map: a flat walk in the first input's memory order; neighbouring threads take neighbouring vectors.
// A vector is located once. Each operand then moves it as its own strides and address allow: whole,
// as one or two broadcast values, or lane by lane.

{% include "kernels/operands.hip" %}

constexpr int V = ScalarPerVector;
constexpr int U = MPerThread / V;
constexpr Spacing Known = {{ "Aligned" if params.get("WeightsPerVector") else "Anyhow" }};

DEVICE void run(const Arguments& a) {
    if (block_index() * BlockSize * MPerThread >= a.kept.size) return;
    const Index size = a.kept.size;
    const Index first = (block_index() * BlockSize * U + threadIdx.x) * V;
    const Element common = read_row(a, a.kept, {}, 1);
    const Row none = {};

    Place places[U];
    Piece<V> pieces[U];
    bool whole[U];
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        const Index index = first + u * BlockSize * V;
        places[u] = locate(a.kept, index);
        whole[u] = index + V <= size
                && (Known == Aligned || a.two_axes || places[u].inner + V <= Index(a.kept.axis[0].length));
        if (whole[u]) read_streamed(pieces[u], a, Along<V, Known>{a.kept, places[u]});
    }
    u32 broken = 0;
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        broken |= u32(!whole[u] && first + u * BlockSize * V < size) << u;
        if (!whole[u]) continue;
        const Along<V, Known> cursor = {a.kept, places[u]};
        read_late(pieces[u], a, cursor);
        apply<1>(a, cursor, pieces[u], &common, &none);
    }

    // The tensor's tail, and a vector that crosses into a third axis, go element by element.
    #pragma unroll 1
    for (int i = 0; V > 1 && Known == Anyhow && broken != 0 && i < U * V; ++i) {
        const Index index = first + i / V * BlockSize * V + i % V;
        if (!(broken >> i / V & 1) || index >= size) continue;
        const Along<1> cursor = {a.kept, locate(a.kept, index)};
        Piece<1> piece;
        read_streamed(piece, a, cursor);
        read_late(piece, a, cursor);
        apply<1>(a, cursor, piece, &common, &none);
    }
}
