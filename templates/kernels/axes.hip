// From a flat index to each operand's offset, and the accesses that follow a group of axes.

// A group of a problem's axes, fastest first. An operand's offset is the sum, over the axes, of its `step`
// times the flat index divided by all faster lengths. So a step is the axis's stride less what the
// previous axis covers, it is 0 where the operand is contiguous across the two, and no remainder is needed.
template <int Operands>
struct AxesOf {
    i64 rank;
    i64 size;
    struct {
        i64 length;
        u64 magic;  // 2^(63 + shift) / length, rounded up
        i64 shift;
        i64 step[Operands];
    } axis[8];
};

template <class Axis>
DEVICE i64 quotient(i64 index, const Axis& by) { return mul_high(u64(index) * 2, by.magic) >> int(by.shift); }

template <class Axis>
DEVICE int quotient(int index, const Axis& by) {
    return mul_high(u32(index) * 2, u32(by.magic >> 32) + 1) >> int(by.shift);
}

// offset + count * step. A partial sum may wrap around; the whole sum does not.
DEVICE i64 advance(i64 offset, i64 count, i64 step) { return u64(offset) + u64(count) * u64(step); }
DEVICE int advance(int offset, int count, i64 step) { return u32(offset) + u32(count) * u32(step); }

template <class Index, int Operands>
struct PlaceOf {
    Index offset[Operands];
    Index inner;  // the index along the fastest axis
};

// With a MostAxes of 1 or 2 there is no branch, so the accesses of several places can be in flight together.
template <int MostAxes = 8, class Index, int Operands>
DEVICE PlaceOf<Index, Operands> locate(const AxesOf<Operands>& axes, Index index, PlaceOf<Index, Operands> place = {}) {
    Index outer = quotient(index, axes.axis[0]);
    place.inner = index - outer * Index(axes.axis[0].length);
    #pragma unroll
    for (int o = 0; o < Operands; ++o) place.offset[o] = advance(place.offset[o], index, axes.axis[0].step[o]);
    if (MostAxes == 2 || (MostAxes > 2 && int(axes.rank) > 1)) {
        #pragma unroll
        for (int o = 0; o < Operands; ++o) place.offset[o] = advance(place.offset[o], outer, axes.axis[1].step[o]);
        #pragma unroll 1
        for (int a = 2; MostAxes > 2 && a < int(axes.rank); ++a) {
            outer = quotient(outer, axes.axis[a - 1]);
            #pragma unroll
            for (int o = 0; o < Operands; ++o) place.offset[o] = advance(place.offset[o], outer, axes.axis[a].step[o]);
        }
    }
    return place;
}

// The place `count` elements further on, within the first two axes.
template <class Index, int Operands>
DEVICE PlaceOf<Index, Operands> step_along(const AxesOf<Operands>& axes, int count, PlaceOf<Index, Operands> place) {
    if (count == 0) return place;
    const Index wraps = quotient(place.inner + count, axes.axis[0]);
    place.inner += count - wraps * Index(axes.axis[0].length);
    #pragma unroll
    for (int o = 0; o < Operands; ++o) {
        place.offset[o] = advance(advance(place.offset[o], Index(count), axes.axis[0].step[o]),
                                  wraps, axes.axis[1].step[o]);
    }
    return place;
}

// The same along the fastest axis alone.
template <class Index, int Operands>
DEVICE PlaceOf<Index, Operands> step_straight(const AxesOf<Operands>& axes, i64 count, PlaceOf<Index, Operands> place) {
    #pragma unroll
    for (int o = 0; o < Operands; ++o) place.offset[o] = advance(place.offset[o], Index(count), axes.axis[0].step[o]);
    return place;
}

// What a kernel's rules promise of an operand's vectors.
enum Spacing { Aligned, Adjacent, Anyhow };

// The N elements of operand O that start at `first`, which is at `inner` along the fastest axis.
template <class O, int N, Spacing Known, class Axes, class Index>
DEVICE Packet<typename O::Type, N> read_vector(const typename O::Type* first, const Axes& axes, Index inner) {
    constexpr int Width = O::Width < N ? O::Width : N;
    if constexpr (N == 1 || Known == Aligned) {
        return load<N, Width, O::NonTemporal>(first);
    } else if constexpr (Known == Adjacent && !O::Full) {
        return load_unaligned<N>(first);  // the rows of a wave differ in alignment, so a test would not pay
    } else {
        const Index length = axes.axis[0].length;
        const Index step = O::Contiguous ? 1 : axes.axis[0].step[O::Id];
        const Index wrap = axes.axis[1].step[O::Id];
        const int left = lesser(length - inner, Index(N));
        if (Known == Adjacent || (step == 1 && (wrap == 0 || left == N))) {
            return is_aligned<Width>(first) ? load<N, Width, O::NonTemporal>(first) : load_unaligned<N>(first);
        }
        if (step == 0 && length >= N) {  // broadcast: the vector holds at most two values
            return spread<N>(load<1, 1>(first), load<1, 1>(left == N ? first : first + wrap), left);
        }
        Packet<typename O::Type, N> packet = {};
        Index offset = 0;
        Index run_ends = length - inner;
        #pragma unroll
        for (int lane = 0; lane < N; ++lane) {  // unrolled, so that all the loads are in flight together
            if (lane == run_ends) {
                offset += wrap;
                run_ends += length;
            }
            copy_lanes<1>(packet, lane, load<1, 1>(first + offset), 0);
            offset += step;
        }
        return packet;
    }
}

// The same, for an operand that keeps its value along the fastest axis, which is at least N long.
template <class O, int N, class Axes, class Index>
DEVICE TwoValues<typename O::Type, O::Values == 1> read_two_values(const typename O::Type* first, const Axes& axes, Index inner) {
    if constexpr (O::Values == 1) {
        const auto value = load<1, 1>(first);
        return {value, value, 16};
    } else {
        const int left = lesser(Index(axes.axis[0].length) - inner, Index(N));
        return {load<1, 1>(first), load<1, 1>(first + (left == N ? 0 : Index(axes.axis[1].step[O::Id]))), left};
    }
}

// How N elements of operand O are kept in registers.
enum Form { AsPacket, AsTwoValues, AsUnshifted, AsWindow };
template <class O, int N>
constexpr Form form_of = 0 < O::Values && O::Values < N ? AsTwoValues
                       : AnyAlignment || !(O::Unaligned && sizeof(typename O::Type) == 2 && N >= 4) ? AsPacket
                       : O::Margins ? AsWindow : AsUnshifted;
template <class O, int N, Form = form_of<O, N>> struct Storage { using Type = Packet<typename O::Type, N>; };
template <class O, int N> struct Storage<O, N, AsTwoValues> { using Type = TwoValues<typename O::Type, O::Values == 1>; };
template <class O, int N> struct Storage<O, N, AsUnshifted> { using Type = Unshifted<typename O::Type, N>; };
template <class O, int N> struct Storage<O, N, AsWindow> { using Type = Window<typename O::Type, N>; };

template <class O, Spacing Known, int N, class Axes, class Index>
DEVICE void write_vector(typename O::Type* first, const Axes& axes, Index inner, Packet<typename O::Type, N> packet) {
    constexpr int Width = O::Width < N ? O::Width : N;
    if constexpr (N == 1 || Known == Aligned) {
        store<Width, O::NonTemporal>(first, packet);
    } else {
        const Index length = axes.axis[0].length;
        const Index step = Known == Adjacent ? 1 : axes.axis[0].step[O::Id];
        const Index wrap = Known == Adjacent ? 0 : axes.axis[1].step[O::Id];
        if (step == 1 && (wrap == 0 || length - inner >= N) && is_aligned<Width>(first)) {
            return store<Width, O::NonTemporal>(first, packet);
        }
        #pragma unroll 1
        for (int lane = 0; lane < N; ++lane) {
            Packet<typename O::Type, 1> one;
            copy_lanes<1>(one, 0, packet, 0);
            store<1>(first, one);
            shift_in(packet, one);
            inner = inner + 1 == length ? 0 : inner + 1;
            first += inner ? step : step + wrap;
        }
    }
}

// A cursor stands at N elements and moves any operand's values there. This one follows a group of axes.
// What is Known holds for the full-size operands, and for weights that have a value for each lane.
template <int N, Spacing Known, class Index, int Operands>
struct AlongOf {
    const AxesOf<Operands>& axes;
    PlaceOf<Index, Operands> place;

    DEVICE Index along() const { return place.inner; }
    DEVICE AlongOf next() const { return {axes, step_straight(axes, N, place)}; }
    template <class O> DEVICE Index offset() const { return place.offset[O::Id]; }

    template <class O>
    DEVICE typename Storage<O, N>::Type read(const typename O::Type* tensor) const {
        const auto* first = tensor + place.offset[O::Id];
        if constexpr (form_of<O, N> == AsTwoValues) return read_two_values<O, N>(first, axes, place.inner);
        else if constexpr (form_of<O, N> == AsUnshifted) return load_unshifted<N>(first);
        else if constexpr (form_of<O, N> == AsWindow) return load_window<N>(first);
        else return read_vector<O, N, O::Full || O::Values ? Known : Anyhow>(first, axes, place.inner);
    }

    template <class O>
    DEVICE void write(typename O::Type* tensor, const Packet<typename O::Type, N>& packet) const {
        write_vector<O, Known>(tensor + place.offset[O::Id], axes, place.inner, packet);
    }

    // Starts a copy to shared memory.
    template <class O>
    DEVICE void hold(const typename O::Type* tensor, Held<typename O::Type, N>& slot) const {
        const auto* first = tensor + place.offset[O::Id];
        if (Known == Aligned || is_aligned<N>(first)) slot.template fetch<O::NonTemporal>(first);
        else slot.set(load_unaligned<N>(first));
    }
};

// A cursor that stands further on than another, by a distance that all lanes have in common.
// So a thread's cursors share their offsets, and only a scalar is added for each.
template <class Cursor, class Place>
struct Further {
    Cursor from;
    Place by;

    DEVICE auto along() const { return from.along() + by.inner; }
    DEVICE Further next() const { return {from.next(), by}; }
    template <class O> DEVICE auto offset() const { return from.template offset<O>() + by.offset[O::Id]; }

    template <class O>
    DEVICE auto read(const typename O::Type* tensor) const { return from.template read<O>(tensor + by.offset[O::Id]); }

    template <class O, class Packet>
    DEVICE void write(typename O::Type* tensor, const Packet& packet) const {
        from.template write<O>(tensor + by.offset[O::Id], packet);
    }

    template <class O, class Slot>
    DEVICE void hold(const typename O::Type* tensor, Slot& slot) const { from.template hold<O>(tensor + by.offset[O::Id], slot); }
};

// A cursor at M x K elements, lane m * K + k, where each operand moves in vectors along an axis of its own.
template <int M, int K, class Index, int Operands>
struct CellOf {
    using Place = PlaceOf<Index, Operands>;
    const AxesOf<Operands>& m_axes;
    const AxesOf<Operands>& k_axes;
    Place m_place;
    Place k_place;
    int m_left;    // how many of the M and of the K lie inside the tensor
    int k_left;
    u32 along_k;   // a bit for each operand whose direction is left to run time

    DEVICE Index along() const { return k_place.inner; }
    DEVICE CellOf next() const { return {m_axes, k_axes, m_place, step_straight(k_axes, K, k_place), m_left, k_left, along_k}; }
    template <class O> DEVICE Index offset() const { return m_place.offset[O::Id] + k_place.offset[O::Id]; }

    template <class O, bool AlongK>
    DEVICE Packet<typename O::Type, M * K> read_along(const typename O::Type* tensor) const {
        constexpr int Width = O::Width, Length = AlongK ? K : M;
        Packet<typename O::Type, Width> parts[M * K / Width] = {};
        #pragma unroll
        for (int i = 0; i < M * K; i += Width) {
            const int m = AlongK ? i / Length : i % Length, k = AlongK ? i % Length : i / Length;
            if (m >= m_left || k >= k_left) continue;
            const Place at_m = step_along(m_axes, m, m_place), at_k = step_along(k_axes, k, k_place);
            parts[i / Width] = read_vector<O, Width, O::Full || O::Direction < 0 ? Aligned : Anyhow>(
                tensor + (at_m.offset[O::Id] + at_k.offset[O::Id]),
                AlongK ? k_axes : m_axes, AlongK ? at_k.inner : at_m.inner);
        }
        constexpr int Count = AlongK || K == 1 ? Width : 1;
        Packet<typename O::Type, M * K> cell = {};
        #pragma unroll
        for (int i = 0; i < M * K; i += Count) {
            copy_lanes<Count>(cell, AlongK ? i : i % M * K + i / M, parts[i / Width], i % Width);
        }
        return cell;
    }

    template <class O, bool AlongK>
    DEVICE void write_along(typename O::Type* tensor, const Packet<typename O::Type, M * K>& cell) const {
        constexpr int Width = O::Width, Length = AlongK ? K : M, Count = AlongK || K == 1 ? Width : 1;
        #pragma unroll
        for (int i = 0; i < M * K; i += Width) {
            const int m = AlongK ? i / Length : i % Length, k = AlongK ? i % Length : i / Length;
            Packet<typename O::Type, Width> part = {};
            #pragma unroll
            for (int lane = 0; lane < Width; lane += Count) {
                copy_lanes<Count>(part, lane, cell, m * K + k + lane * (AlongK ? 1 : K));
            }
            if (m >= m_left || k >= k_left) continue;
            const Index offset = step_along(m_axes, m, m_place).offset[O::Id]
                               + step_along(k_axes, k, k_place).offset[O::Id];
            store<Width, O::NonTemporal>(tensor + offset, part);
        }
    }

    template <class O>
    DEVICE Packet<typename O::Type, M * K> read(const typename O::Type* tensor) const {
        if constexpr (O::Direction >= 0 || O::Width == 1) return read_along<O, O::Direction != 0>(tensor);
        else return along_k >> O::Id & 1 ? read_along<O, true>(tensor) : read_along<O, false>(tensor);
    }

    template <class O>
    DEVICE void write(typename O::Type* tensor, const Packet<typename O::Type, M * K>& cell) const {
        if constexpr (O::Direction >= 0 || O::Width == 1) write_along<O, O::Direction != 0>(tensor, cell);
        else if (along_k >> O::Id & 1) write_along<O, true>(tensor, cell);
        else write_along<O, false>(tensor, cell);
    }
};

// A launch of many blocks is folded into two dimensions, so the last few may lie past the end.
DEVICE i64 block_index() { return i64(blockIdx.y) * gridDim.x + blockIdx.x; }

// Divides by a number whose reciprocal, 2^32 / by rounded up, is given. Exact while index * by < 2^32.
DEVICE int divide_small(int index, i64 reciprocal) { return u32(index) * u64(reciprocal) >> 32; }

// The same for any index: the quotient of a large one may be one too high at first.
DEVICE int divide(int index, int by, i64 reciprocal) {
    const int quotient = divide_small(index, reciprocal);
    return quotient - (u32(quotient) * u32(by) > u32(index));
}

// Divides in 32 bits where it can: a 64-bit division is a long routine on every GPU.
DEVICE i64 divide(i64 index, i64 by) { return (index | by) >> 32 ? index / by : u32(index) / u32(by); }
DEVICE i64 divide(i64 index, i64 by, i64) { return divide(index, by); }

// The arguments, loaded where they are used. Hoisted out of a loop, they can overflow AMD's scalar registers.
template <class Arguments>
DEVICE const Arguments& loaded_here(const Arguments& a) {
#ifdef FRESH_ARGUMENTS
    return *(const Arguments*)FRESH_ARGUMENTS;
#else
    return a;
#endif
}
