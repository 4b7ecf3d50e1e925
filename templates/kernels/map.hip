// map: a flat walk in the output's memory order (the input's, if there are weights); neighbouring threads take
// neighbouring vectors. A vector is located once. Each operand then moves it as its own strides and address
// allow: whole, as one or two broadcast values, or lane by lane.
// With Dense and no WeightsPerVector, a thread's vectors lie a multiple of the weights' period apart instead,
// so that it gathers its weights once.

{% include "kernels/operands.hip" %}

constexpr int V = ScalarPerVector;
constexpr int U = MPerThread / V;

// The way of the tensor's tail, and of a vector that crosses into a third axis.
DEVICE void map_element(const Arguments& a, const Element& common, Index index) {
    const Along<1> cursor = {a.walk, locate(a.walk, index)};
    const Row none = {};
    Piece<1> piece;
    read_streamed(piece, a, cursor);
    read_late(piece, a, cursor);
    apply<1>(a, cursor, piece, &common, &none);
}

{% if params.get("Dense") and not params.WeightsPerVector %}
// A cursor that locates each lane by itself, and so may cross any number of axes.
struct EachLane {
    Place places[V];

    DEVICE EachLane(const Axes& axes, Index first) {
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) places[lane] = locate(axes, first + lane);
    }

    template <class O>
    DEVICE Packet<typename O::Type, V> read(const typename O::Type* tensor) const {
        Packet<typename O::Type, V> packet = {};
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) {
            copy_lanes<1>(packet, lane, load<1, 1>(tensor + places[lane].offset[O::Id]), 0);
        }
        return packet;
    }
};

// The full-size operands are dense and lie alike, so an index is its own offset in each.
DEVICE Along<V> dense_at(const Arguments& a, Index index) {
    Place place = {};
    #pragma unroll
    for (int o = 0; o < Operands; ++o) place.offset[o] = index;
    return {a.walk, place};
}

DEVICE void run(const Arguments& a) {
    const Element common = read_row(a, a.walk, {}, 1);
    const Row none = {};

    // The tail.
    const i64 thread = block_index() * BlockSize + threadIdx.x;
    const i64 end = a.walk.size / V * V;
    for (i64 index = end + thread; index < a.walk.size; index += BlockSize * gridDim.x) map_element(a, common, index);

    // Place. Threads lie side by side across one gap, and the next such team starts where this one ends.
    const i64 team = divide(thread, a.gap / V);
    const i64 first = thread * V + team * a.gap * (U - 1);
    if (first >= end) return;

    // Load.
    Piece<V> pieces[U] = {};
    read_weights(pieces[0], a, EachLane(a.walk, first));
    #pragma unroll
    for (int u = 1; u < U; ++u) pieces[u] = pieces[0];
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        if (first + u * a.gap < end) read_streamed(pieces[u], a, dense_at(a, first + u * a.gap));
    }

    // Apply.
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        if (first + u * a.gap >= end) break;
        const Along<V> cursor = dense_at(a, first + u * a.gap);
        read_prior(pieces[u], a, cursor);
        apply<1>(a, cursor, pieces[u], &common, &none);
    }
}
{% else %}
constexpr Spacing Known = {{ "Aligned" if params.get("WeightsPerVector") else "Anyhow" }};
constexpr bool AllWhole = V == 1 || (Known == Aligned && !{{ params.get("Dense", 0) }});

DEVICE bool crosses_third_axis(const Axes& axes, Index first) {
    const auto plane = [&](Index index) { return quotient(quotient(index, axes.axis[0]), axes.axis[1]); };
    return plane(first) != plane(first + V - 1);
}

DEVICE void run(const Arguments& a) {
    if (block_index() * BlockSize * MPerThread >= a.walk.size) return;
    const Index size = a.walk.size;
    const Index first = (block_index() * BlockSize * U + threadIdx.x) * V;
    const Element common = read_row(a, a.walk, {}, 1);
    const Row none = {};

    // Place and load.
    Place places[U];
    Piece<V> pieces[U];
    bool whole[U];
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        const Index index = first + u * BlockSize * V;
        places[u] = locate(a.walk, index);
        whole[u] = index + V <= size && (AllWhole || a.two_axes || !crosses_third_axis(a.walk, index));
        if (whole[u]) read_streamed(pieces[u], a, Along<V, Known>{a.walk, places[u]});
    }

    // Apply.
    u32 broken = 0;
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        broken |= u32(!whole[u] && first + u * BlockSize * V < size) << u;
        if (!whole[u]) continue;
        const Along<V, Known> cursor = {a.walk, places[u]};
        read_late(pieces[u], a, cursor);
        apply<1>(a, cursor, pieces[u], &common, &none);
    }

    // The vectors that are not whole.
    #pragma unroll 1
    for (int i = 0; !AllWhole && broken != 0 && i < U * V; ++i) {
        const Index index = first + i / V * BlockSize * V + i % V;
        if (broken >> i / V & 1 && index < size) map_element(a, common, index);
    }
}
{% endif %}
