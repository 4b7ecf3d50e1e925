// A window on an image, and one of its taps.

// How they lie along one axis.
struct Slide {
    Index length, size, stride, dilation, before, after, windows;
    i64 size_reciprocal, dilation_reciprocal;
    Index window, tap, image;  // `image` is where that tap of that window lies

    DEVICE Index start() const { return window * stride - before; }
    DEVICE bool has(Index place) const { return is_below(place, length); }
    DEVICE bool exists() const { return is_below(window, windows); }
    static DEVICE bool is_below(Index place, Index end) { return sizeof(Index) == 4 ? u32(place) < u32(end) : u64(place) < u64(end); }

    // How many of the window's taps lie before a place.
    DEVICE Index taps_before(Index place) const {
        return lesser(size, divide(greater(place - start(), Index(0)) + dilation - 1, dilation, dilation_reciprocal));
    }
};

struct Frame {
    Slide along[3];  // the last axis first

    DEVICE Index covered(bool with_padding) const {
        Index count = 1;
        #pragma unroll
        for (const Slide& s : along) count *= with_padding ? s.taps_before(s.length + s.after) : s.taps_before(s.length) - s.taps_before(0);
        return count;
    }

    // The window's first tap in the image, or 0 if it has none.
    DEVICE Index first_inside() const {
        const Index first = (along[2].taps_before(0) * along[1].size + along[1].taps_before(0)) * along[0].size + along[0].taps_before(0);
        return covered(false) ? first : 0;
    }

    // Where a tap lies among the places of one plane of the image, or -1 in the padding.
    DEVICE i64 image_index(Index tap) const {
        Index index = 0, step = 1;
        bool inside = true;
        #pragma unroll
        for (const Slide& s : along) {
            const Index outer = divide(tap, s.size, s.size_reciprocal);
            const Index place = s.start() + (tap - outer * s.size) * s.dilation;
            inside &= s.has(place);
            index = advance(index, place, step);
            step *= s.length;
            tap = outer;
        }
        return inside ? index : -1;
    }
};
