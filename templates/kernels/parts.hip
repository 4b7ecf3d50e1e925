// Operands that are not simply a value for each element: the two parts of pairs, and a list for each row.

// Every second lane of two packets.
template <int Parity, class T, int N>
DEVICE Packet<T, N> alternate_lanes(const Packet<T, N>& low, const Packet<T, N>& high) {
    Packet<T, N> packet = {};
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) copy_lanes<1>(packet, lane, 2 * lane < N ? low : high, (2 * lane + Parity) % N);
    return packet;
}

template <class> constexpr int lanes_in = 0;
template <class T, int N> constexpr int lanes_in<Packet<T, N>> = N;

// One part of the pairs at a cursor. Several pairs are contiguous, and both parts read the same two vectors.
template <class O, int Parity, class Cursor>
DEVICE auto read_paired(const Cursor& cursor, const typename O::Type* part) {
    constexpr int N = lanes_in<decltype(cursor.template read<O>(part))>;
    if constexpr (N == 1) return cursor.template read<O>(part);
    else return alternate_lanes<Parity>(cursor.template read<O>(part - Parity), cursor.template read<O>(part - Parity + N));
}

template <class O, int N, class Cursor, class Value>
DEVICE void write_paired(const Cursor& cursor, typename O::Type* tensor, i64 odd_start, const Value* even, const Value* odd) {
    Value both[2 * N];
    #pragma unroll
    for (int lane = 0; lane < 2 * N; ++lane) both[lane] = (lane % 2 ? odd : even)[lane / 2];
    cursor.template write<O>(tensor, pack<typename O::Type, N>(both));
    cursor.template write<O>(tensor + (N == 1 ? odd_start : N), pack<typename O::Type, N>(both + N));
}

template <class T>
struct Listed {
    const T* first;
    i64 pitch, entries;

    template <class Value>
    DEVICE Value at(i64 entry) const { return unpack<Value>(load<1, 1>(first + entry * pitch), 0); }
};

// The sum of the values that `places` gives to an index.
template <class Real, class T, class Place>
DEVICE Real placed(const Listed<T>& values, const Listed<Place>& places, i64 index) {
    Real sum = 0;
    #pragma unroll 1
    for (i64 entry = 0; entry < places.entries; ++entry) {
        if (places.template at<i64>(entry) == index) sum += values.template at<Real>(entry);
    }
    return sum;
}
