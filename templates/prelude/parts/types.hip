using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;

// The type of an access of one byte, or else of two.
template <int Bytes> struct NarrowOf { using Type = u16; };
template <> struct NarrowOf<1> { using Type = u8; };
template <int Bytes> using Narrow = typename NarrowOf<Bytes>::Type;

constexpr int WaveSize = {{ target.wave_size }};
constexpr bool HasClusters = {{ (target.cluster_size > 1) | lower }};
constexpr bool ScarceArithmetic = {{ target.scarce_arithmetic | lower }};

template <class To, class From>
DEVICE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
    To to;
    __builtin_memcpy(&to, &from, sizeof(To));
    return to;
}
