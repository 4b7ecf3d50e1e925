// States that hold squares, for values whose squares would overflow or vanish. A thread first adds its elements as
// they are. Only if that gives a size out of range does it add them again, multiplied by a unit, and mark its state.
// States with different marks are brought to one unit before they merge. So ordinary rows pay for a few tests.
//
// An operator has `Scaled` such states, which its `for_scaled` visits. Their family gives a `mark`, which is a member
// that is otherwise never negative; a `size`; and `times`, the state of the same values multiplied by a factor.

// NVIDIA's compiler can keep one copy of such a function, out of the way of ordinary rows. AMD's would need a stack.
#ifndef RARE
#define RARE DEVICE
#endif

template <class Op, class = void> constexpr int scaled_states = 0;
template <class Op> constexpr int scaled_states<Op, decltype(void(Op::Scaled))> = Op::Scaled;

// Each scaled state has three bits in a set of ranges. The set for a merge is the union of its states' sets.
enum Range : u32 { Tiny = 1, Ordinary = 2, Huge = 4 };
DEVICE u32 range_in(u32 ranges, int which) { return ranges >> 3 * which & 7; }

// A size is ordinary from Least to below Most. Step takes a tiny value, and its reciprocal a huge one, into that range.
template <class Real> struct Sizes;
template <> struct Sizes<f32> { using Bits = i32; static constexpr f32 Least = 0x1p-76f, Most = 0x1p92f, Step = 0x1p80f; };
template <> struct Sizes<f64> { using Bits = i64; static constexpr f64 Least = 0x1p-900, Most = 0x1p988, Step = 0x1p540; };

// What values of a range are multiplied by, or with `inverse` its reciprocal.
template <class Real>
DEVICE Real unit_of(u32 range, bool inverse = false) {
    const Real step = Sizes<Real>::Step;
    return range != Tiny && !(range & Huge) ? 1 : (range == Tiny) != inverse ? step : 1 / step;
}

// A mark is negative in a state that has a unit, and its last bit says whether the values are huge.
template <class Real>
DEVICE auto bits_of(Real mark) { return bit_cast<typename Sizes<Real>::Bits>(mark); }

template <class Op>
DEVICE bool is_marked(typename Op::State state) {
    bool any = false;
    Op::for_scaled(state, [&](auto family, auto& own, int) { any |= bits_of(family.mark(own)) < 0; });
    return any;
}

template <class Op>
DEVICE u32 ranges_of(typename Op::State state) {
    u32 ranges = 0;
    Op::for_scaled(state, [&](auto family, auto& own, int which) {
        const auto bits = bits_of(family.mark(own));
        ranges |= (bits < 0 ? (bits & 1 ? Huge : Tiny) : family.size(own) == 0 ? 0 : Ordinary) << 3 * which;
    });
    return ranges;
}

// The state with no marks, in the units of these ranges.
template <class Op>
DEVICE typename Op::State in_ranges(typename Op::State state, u32 ranges) {
    const u32 before = ranges_of<Op>(state);
    Op::for_scaled(state, [&](auto family, auto& own, int which) {
        auto mark = family.mark(own);
        using Real = decltype(mark);
        if (bits_of(mark) < 0) family.mark(own) = -bit_cast<Real>(bits_of(mark) & -2);
        own = family.times(own, unit_of<Real>(range_in(ranges, which)) * unit_of<Real>(range_in(before, which), true));
    });
    return state;
}

template <class Op>
DEVICE typename Op::State marked(typename Op::State state, u32 ranges) {
    Op::for_scaled(state, [&](auto family, auto& own, int which) {
        const u32 range = range_in(ranges, which);
        const auto mark = -family.mark(own);
        if (range == Tiny || range & Huge) family.mark(own) = bit_cast<decltype(-mark)>((bits_of(mark) & -2) | (range >= Huge));
    });
    return state;
}

template <class Op>
RARE typename Op::State merge_marked(typename Op::State a, typename Op::State b) {
    const u32 ranges = ranges_of<Op>(a) | ranges_of<Op>(b);
    return marked<Op>(Op::merge(in_ranges<Op>(a, ranges), in_ranges<Op>(b, ranges)), ranges);
}

// Op::merge, for states that may be marked.
template <class Op>
DEVICE typename Op::State merge_states(const typename Op::State& a, const typename Op::State& b) {
    if constexpr (scaled_states<Op> > 0) {
        if (__builtin_expect(is_marked<Op>(a) || is_marked<Op>(b), false)) return merge_marked<Op>(a, b);
    }
    return Op::merge(a, b);
}

// The root of square * size^2 + eps is that of `radicand`, times the size if that is not `in_plain_units`.
template <class Real>
DEVICE bool in_plain_units(Real square, Real size, Real eps) {
    const Real plain = square * size * size + eps;
    return size == 1 || (size > 1 ? plain < Sizes<Real>::Most : plain > Sizes<Real>::Least);
}

template <class Real>
DEVICE Real radicand(Real square, Real size, Real eps, Real unit) {
    return in_plain_units(square, size, eps) ? square * size * size + eps : square + eps * unit * unit;
}
