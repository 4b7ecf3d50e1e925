// Packets: a few elements kept in registers exactly as memory holds them.

{% include "kernels/dtypes.hip" %}

template <class Real> DEVICE Real sigmoid(Real x) { return math::rcp(1 + math::exp(-x)); }
// Unlike math::min and math::max, these pass a NaN on.
template <class Real> DEVICE Real minimum(Real a, Real b) { return a < b || a != a ? a : b; }
template <class Real> DEVICE Real maximum(Real a, Real b) { return a > b || a != a ? a : b; }

// Python's // and %. Of integers, a divisor of 0 gives 0.
template <class T>
DEVICE T floored_quotient(T a, T b) {
    if constexpr (is_real<T>) {
        const T rest = math::fmod(a, b);
        return b == 0 ? a / b : math::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    } else {
        // The test reads this, so that it stays before the branch, where it is computed once for all its uses.
        const u32 quick = u32(a) / greater(u32(b), 1u);
        if ((u64(a) | (u64(b) - 1) | quick) >> 31 == 0) return quick;
        if (b == 0 || b == -1) return u64(a) * u64(b);  // Either division could trap.
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
    }
}

template <class T>
DEVICE T modulo(T a, T b) {
    if constexpr (is_real<T>) {
        const T rest = math::fmod(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    } else {
        return (u64(a) - u64(floored_quotient(a, b)) * u64(b)) & -u64(b != 0);
    }
}

// A count that is negative or above 63 shifts every bit out.
DEVICE i64 shifted_left(i64 a, i64 count) { return u64(count) < 64 ? u64(a) << count : 0; }
DEVICE i64 shifted_right(i64 a, i64 count) { return a >> (u64(count) < 64 ? count : 63); }

template <class Real> DEVICE i64 truncated(Real x) { return converted<i64>(x < 0 ? math::ceil(x) : math::floor(x)); }

// `maximum` for results of math::abs, and -infinity. As integers their bits have the same order, with a NaN on top.
template <class Real>
DEVICE Real maximum_magnitude(Real a, Real b) {
#ifdef HARDWARE_MAXIMUM_PASSES_NAN
    if constexpr (sizeof(Real) == 4) return hardware::maximum(a, b);
#else
    if constexpr (sizeof(Real) == 4) return bit_cast<Real>(greater(bit_cast<i32>(a), bit_cast<i32>(b)));
#endif
    else return maximum(a, b);
}

// A value that is written before it is used.
template <class T>
DEVICE T unset() {
    T value;
    return value;
}

template <class T, int N>
struct Packet {
    static constexpr int Words = (sizeof(T) * N + 3) / 4;
    u32 word[Words];
};

// A packet's bits from a lane on, up to the end of that lane's word.
template <class T, int N>
DEVICE u32 bits_from(const Packet<T, N>& packet, int lane) {
    constexpr int InWord = 4 / sizeof(T);
    return packet.word[lane / InWord] >> (lane % InWord * 8 * int(sizeof(T)));
}

// Sets the Bytes bytes from a lane on, which lie in one word.
template <int Bytes, class T, int N>
DEVICE void set_bits(Packet<T, N>& packet, int lane, u32 bits) {
    constexpr int InWord = 4 / sizeof(T);
    const int shift = lane % InWord * 8 * int(sizeof(T));
    const u32 mask = ((1u << 8 * Bytes) - 1) << shift;
    u32& word = packet.word[lane / InWord];
    word = N == 1 ? bits : (word & ~mask) | (bits << shift & mask);
}

template <class Value, class T, int N>
DEVICE Value unpack(const Packet<T, N>& packet, int lane) {
    if constexpr (same_type<T, f16>) {
        return half_to_float(u16(bits_from(packet, lane)));
    } else if constexpr (same_type<T, bf16>) {
        return bit_cast<float>(lane % 2 ? packet.word[lane / 2] & 0xffff0000u : packet.word[lane / 2] << 16);
    } else if constexpr (is_float8<T>) {
        return float8_to_float<T>(packet.word[lane / 4], lane % 4);
    } else if constexpr (same_type<T, e8m0>) {
        return e8m0_to_float(bits_from(packet, lane) & 0xff);
    } else if constexpr (sizeof(T) == 1) {
        return T(u8(bits_from(packet, lane)));
    } else if constexpr (sizeof(T) == 4) {
        return bit_cast<T>(packet.word[lane]);
    } else {
        return bit_cast<T>(u64(packet.word[2 * lane + 1]) << 32 | packet.word[2 * lane]);
    }
}

template <class T, class Value>
DEVICE u32 pack_bytes(Value low, Value high) {
    if constexpr (is_float8<T>) return pack_float8s<T>(low, high);
    else if constexpr (same_type<T, e8m0>) return round_to_e8m0(low) | round_to_e8m0(high) << 8;
    else return u8(converted<T>(low)) | u8(converted<T>(high)) << 8;
}

// Four values as the bytes of a word, or all Count of them if there are fewer.
template <class T, int Count, class Value>
DEVICE u32 pack_word(const Value* values) {
#ifdef HARDWARE_PACKS_OCP_WORDS
    if constexpr (same_type<T, f8e4m3> || same_type<T, f8e5m2>) {
        const float four[] = {float(values[0]), float(values[1 % Count]), float(values[2 % Count]), float(values[3 % Count])};
        return hardware::pack_ocp_word<T::Mantissa>(four, magnitude_of<T>(T::LargestCode));
    }
#endif
    const u32 low = pack_bytes<T>(values[0], values[Count > 1]);
    if constexpr (Count > 2) return low | pack_bytes<T>(values[2], values[3]) << 16;
    else return low;
}

template <class T, int N, class Value>
DEVICE Packet<T, N> pack(const Value* values) {
    Packet<T, N> packet;
#ifdef PACKS_BFLOAT_VECTORS
    if constexpr (same_type<T, bf16> && N % 8 == 0) {
        pack_bfloat_vector<N / 2>(packet.word, values);
        return packet;
    }
#endif
    #pragma unroll
    for (int i = 0; i < packet.Words; ++i) {
        if constexpr (same_type<T, f16>) {
            packet.word[i] = pack_halves(values[2 * i], values[2 * i + (N > 1)]);
        } else if constexpr (same_type<T, bf16>) {
            packet.word[i] = pack_bfloats(values[2 * i], values[2 * i + (N > 1)]);
        } else if constexpr (sizeof(T) == 1) {
            packet.word[i] = pack_word<T, N>(values + 4 * i);
        } else if constexpr (sizeof(T) == 4) {
            packet.word[i] = bit_cast<u32>(converted<T>(values[i]));
        } else {
            packet.word[i] = u32(bit_cast<u64>(converted<T>(values[i / 2])) >> (i % 2 * 32));
        }
    }
    return packet;
}

// A value as it would read after being stored as a T.
template <class T, class Real>
DEVICE Real as_stored(Real value) { return unpack<Real>(pack<T, 1>(&value), 0); }

// Copies Count lanes, whose positions are multiples of Count.
template <int Count, class T, int N, int M>
DEVICE void copy_lanes(Packet<T, N>& to, int to_lane, const Packet<T, M>& from, int from_lane) {
    if constexpr (sizeof(T) * Count < 4) {
        set_bits<sizeof(T) * Count>(to, to_lane, bits_from(from, from_lane));
    } else {
        #pragma unroll
        for (int i = 0; i < Packet<T, Count>::Words; ++i) {
            to.word[to_lane * sizeof(T) / 4 + i] = from.word[from_lane * sizeof(T) / 4 + i];
        }
    }
}

// Drops the first lane and puts `last` at the end of the last word, which lets a rolled loop empty a packet.
template <class T, int N>
DEVICE void shift_in(Packet<T, N>& packet, const Packet<T, 1>& last) {
    constexpr int Step = Packet<T, 1>::Words;
    #pragma unroll
    for (int i = 0; i < packet.Words; ++i) {
        const u32 next = i + Step < packet.Words ? packet.word[i + Step] : last.word[i % Step];
        if constexpr (sizeof(T) >= 4) packet.word[i] = next;
        else packet.word[i] = packet.word[i] >> 8 * sizeof(T) | next << (32 - 8 * sizeof(T));
    }
}

// The first `count` lanes hold `first`, and the others `second`.
template <int N, class T>
DEVICE Packet<T, N> spread(const Packet<T, 1>& first, const Packet<T, 1>& second, int count) {
    Packet<T, N> packet = {};
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        Packet<T, 1> one;
        #pragma unroll
        for (int i = 0; i < one.Words; ++i) one.word[i] = lane < count ? first.word[i] : second.word[i];
        copy_lanes<1>(packet, lane, one, 0);
    }
    return packet;
}

// A vector of a broadcast operand that holds at most two values: `count` lanes of the first, then the second.
// With OnlyFirst, the others are never read. Behind a guard, even a constant `count` would take a register.
template <class T, bool OnlyFirst>
struct TwoValues {
    Packet<T, 1> first, second;
    int count;
};

template <class Value, class T, bool OnlyFirst>
DEVICE Value unpack(const TwoValues<T, OnlyFirst>& two, int lane) {
    return OnlyFirst || lane == 0 || lane < two.count ? unpack<Value>(two.first, 0) : unpack<Value>(two.second, 0);
}

template <class T, bool OnlyFirst>
DEVICE void fill(TwoValues<T, OnlyFirst>& two, const Packet<T, 1>& value) { two = {value, value, 16}; }

template <class T, int N>
DEVICE void fill(Packet<T, N>& packet, const Packet<T, 1>& value) { packet = spread<N>(value, value, N); }

template <class T, bool OnlyFirst>
DEVICE void fill(TwoValues<T, OnlyFirst>& two, double value) { fill(two, pack<T, 1>(&value)); }

template <class T, int N>
DEVICE void fill(Packet<T, N>& packet, double value) { fill(packet, pack<T, 1>(&value)); }

// The bytes in one access of Width elements.
template <class T, int Width> constexpr int access_bytes = sizeof(T) * Width < 16 ? sizeof(T) * Width : 16;

template <int Width, class T>
DEVICE bool is_aligned(const T* address) { return AnyAlignment || u64(address) % access_bytes<T, Width> == 0; }

// N neighbouring elements, in aligned accesses of Width.
template <int N, int Width, bool NonTemporal = false, class T>
DEVICE Packet<T, N> load(const T* address) {
    constexpr int Step = access_bytes<T, Width> / 4;
    Packet<T, N> packet = {};
    if constexpr (Step == 0) {
        constexpr int InWord = 4 / sizeof(T);
        #pragma unroll
        for (int lane = 0; lane < N; lane += Width) {
            const u32 bits = *(const GlobalNarrow<sizeof(T) * Width>*)(address + lane);
            packet.word[lane / InWord] |= bits << (lane % InWord * 8 * int(sizeof(T)));
        }
    } else {
        #pragma unroll
        for (int i = 0; i < packet.Words; i += Step) {
            load_words<Step, NonTemporal>(packet.word + i, (const u32*)address + i);
        }
    }
    return packet;
}

template <int Width, bool NonTemporal = false, class T, int N>
DEVICE void store(T* address, const Packet<T, N>& packet) {
    constexpr int Step = access_bytes<T, Width> / 4;
    if constexpr (Step == 0) {
        #pragma unroll
        for (int lane = 0; lane < N; lane += Width) {
            *(GlobalNarrow<sizeof(T) * Width>*)(address + lane) = bits_from(packet, lane);
        }
    } else {
        #pragma unroll
        for (int i = 0; i < packet.Words; i += Step) {
            store_words<Step, NonTemporal>((u32*)address + i, packet.word + i);
        }
    }
}

// N 16-bit elements from any address, as they were loaded. They are shifted into place only when they are
// used, so that no load is waited for early. All but two of them lie in whole words: those two are at both
// ends if the address is odd, and else the last two.
template <class T, int N>
struct Unshifted {
    Packet<T, N - 2> middle;
    u32 other, last, odd;

    DEVICE Packet<T, N> packet() const {
        Packet<T, N> packet;
        u32 previous = other << 16;
        #pragma unroll
        for (int i = 0; i < N / 2; ++i) {
            const u32 word = i < N / 2 - 1 ? middle.word[i % (N / 2 - 1)] : (other | last << 16) >> (16 * odd);
            packet.word[i] = (u64(word) << 32 | previous) >> (32 - 16 * odd);
            previous = word;
        }
        return packet;
    }
};

template <int N, class T>
DEVICE Unshifted<T, N> load_unshifted(const T* address) {
    const u32 odd = u32(u64(address)) >> 1 & 1;
    return {load<N - 2, 2>(address + odd), address[odd ? 0 : N - 2].bits, address[N - 1].bits, odd};
}

template <class Value, class T, int N>
DEVICE Value unpack(const Unshifted<T, N>& unshifted, int lane) { return unpack<Value>(unshifted.packet(), lane); }

template <class T, int N>
DEVICE void fill(Unshifted<T, N>& unshifted, double value) {
    fill(unshifted.middle, value);
    unshifted.other = unshifted.last = unshifted.middle.word[0] >> 16;
    unshifted.odd = 0;
}

// The same from the two aligned vectors around them: fewer loads, where the caller knows both to lie in the tensor.
template <class T, int N>
struct Window {
    Packet<T, N> low, high;
    u32 skipped;

    DEVICE Packet<T, N> packet() const {
        u32 words[N];
        #pragma unroll
        for (int i = 0; i < N; ++i) words[i] = (i < N / 2 ? low : high).word[i % (N / 2)];
        #pragma unroll
        for (int step = N / 4; step > 0; step /= 2) {
            #pragma unroll
            for (int i = 0; i < N / 2 + step; ++i) words[i] = skipped & 2 * step ? words[i + step] : words[i];
        }
        Packet<T, N> packet;
        #pragma unroll
        for (int i = 0; i < N / 2; ++i) packet.word[i] = (u64(words[i + 1]) << 32 | words[i]) >> (skipped % 2 * 16);
        return packet;
    }
};

template <int N, class T>
DEVICE Window<T, N> load_window(const T* address) {
    const u32 skipped = u32(u64(address)) / 2 % N;
    return {load<N, N>(address - skipped), load<N, N>(address - skipped + N), skipped};
}

template <class Value, class T, int N>
DEVICE Value unpack(const Window<T, N>& window, int lane) { return unpack<Value>(window.packet(), lane); }

template <class T, int N>
DEVICE void fill(Window<T, N>& window, double value) {
    fill(window.low, value);
    window = {window.low, window.low, 0};
}

// N neighbouring elements at any address. Nothing outside them is read.
template <int N, class T>
DEVICE Packet<T, N> load_unaligned(const T* address) {
    if constexpr (AnyAlignment) return load<N, N>(address);
    else if constexpr (sizeof(T) != 2 || N < 4) return load<N, 1>(address);
    else return load_unshifted<N>(address).packet();
}

// A packet in shared memory.
template <class T, int N>
struct alignas(access_bytes<T, N>) Held {
    using Part = Narrow<sizeof(T) * N>;
    Part parts[sizeof(T) * N / sizeof(Part)];

    DEVICE Packet<T, N> get() const {
        if constexpr (sizeof(T) * N < 4) return {parts[0]};
        else return bit_cast<Packet<T, N>>(Held(*this));
    }
    DEVICE void set(const Packet<T, N>& packet) {
        if constexpr (sizeof(T) * N < 4) parts[0] = packet.word[0];
        else *this = bit_cast<Held>(packet);
    }
    // Complete after stage_wait().
    template <bool NonTemporal = false>
    DEVICE void fetch(const T* aligned) {
        constexpr int Bytes = access_bytes<T, N>;
        #pragma unroll
        for (int i = 0; i < sizeof(Held); i += Bytes) stage<Bytes, NonTemporal>((char*)this + i, (const char*)aligned + i);
    }
};
