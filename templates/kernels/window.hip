// window: a thread takes whole windows, for a vector of channels. Neighbouring threads follow memory, and each takes a few
// places down the image, which share their taps.
// Where the outputs are images, a thread takes places of those instead, and adds up the windows that cover each.
//
// A tile may fix the Taps and the Stride of two axes. No load then has a condition, and the compiler merges those that are repeated.
// In an image, a thread then takes cells of Stride x Stride places, so that it knows which taps fall on each.

{% include "kernels/operands.hip" %}

constexpr bool Overlaps = {{ operator.overlaps | lower }};
constexpr int Side = Taps && Overlaps ? Stride : 1;  // of a cell
constexpr int Places = PlacesPerThread * Side * Side;
constexpr int Across = Taps ? (Taps + Side - 1) / Side : 4;  // A batch has so many taps along the last axis, and Down along the one before.
constexpr int Down = Taps ? Across : 1;
constexpr int Batch = Across * Down;
constexpr bool MergesLoads = Taps;
constexpr int ImageAxes = Taps ? 2 : 3;

DEVICE i64 length_of_row(const Arguments& a) { return Taps ? Taps * Taps : a.length; }

{% include "kernels/own_rows.hip" %}

// One axis of a thread's walk.
struct Track {
    Slide slide;
    Index places;  // how many there are for threads to take
    i64 places_reciprocal, stride_reciprocal;
    Index visits;  // the most taps that one of those has
    Index tap_step, window_step;  // from one visit to the next
    Index by_image[Operands], by_window[Operands], by_tap[Operands];

    // Goes to the first visit of a place. Where windows overlap, that is the last window to cover it.
    DEVICE void start(Index place) {
        if constexpr (Overlaps && !Taps) {
            slide.image = place;
            slide.window = divide(place + slide.before, slide.stride, stride_reciprocal);
            slide.tap = place - slide.start();
            if (slide.dilation == 1) return;
            const Index span = slide.size * slide.dilation;
            for (; slide.tap < span && slide.tap % slide.dilation != 0; slide.tap += slide.stride) --slide.window;
            slide.tap /= slide.dilation;
        } else {
            slide.window = place + (Overlaps ? slide.before / Side : 0);
            slide.tap = 0;
            slide.image = slide.start();
        }
    }

    // The slide at one visit, some strides further down and some places into a cell.
    DEVICE Slide at(Index visit, int strides, int within) const {
        Slide moved = slide;
        moved.tap += within + (Overlaps ? visit * tap_step : visit);
        moved.window += strides - (Overlaps ? visit * window_step : 0);
        moved.image += strides * slide.stride + (Overlaps ? within : visit * slide.dilation);
        return moved;
    }
};

{% set rows = operator.inputs | selectattr("spans", "eq", "kept") | map(attribute="name") | list %}
DEVICE Track track_of(const Arguments& a, int axis) {
{% for axis in range(3) %}
    if (axis == {{ axis }} && axis < ImageAxes) {
        return {
            {a.length{{ axis }}, Taps ? Taps : a.size{{ axis }}, Taps ? Stride : a.stride{{ axis }}, Taps ? 1 : a.dilation{{ axis }}, a.before{{ axis }}, a.after{{ axis }},
             a.windows{{ axis }}, a.size{{ axis }}_reciprocal, Taps ? i64(1) << 32 : a.dilation{{ axis }}_reciprocal},
            a.places{{ axis }}, a.places{{ axis }}_reciprocal, a.stride{{ axis }}_reciprocal, Taps ? Across : a.visits{{ axis }},
            Taps ? Stride : a.tap_step{{ axis }}, Taps ? 1 : a.window_step{{ axis }},
{% for group in ("image", "windows", "taps") %}
{% set still = rows if group == "taps" else [] %}
            { {% for o in operands %}{{ "a.%s_%s%d" % (o.field, group, axis) if o.is_image == (group == "image") and o.name not in still else 0 }}, {% endfor %}},
{% endfor %}
        };
    }
{% endfor %}
    return { {1, 1, 1, 1, 0, 0, 1, i64(1) << 32, i64(1) << 32}, 1, i64(1) << 32, i64(1) << 32, 1, 1, 1 };
}

struct Walk {
    static constexpr bool IsOneBatch = Taps > 0;
    const Arguments& a;
    Place base;  // of the plane
    Track tracks[3];

    DEVICE Cursor cursor(int p, Index across, Index down, Index deep) const {
        const Frame frame = { {tracks[0].at(across, 0, p % Side), tracks[1].at(down, p / Side / Side, p / Side % Side), tracks[2].at(deep, 0, 0)} };
        Cursor cursor = {a.planes, base, frame, true};
        #pragma unroll
        for (int axis = 0; axis < ImageAxes; ++axis) {
            const Slide& slide = frame.along[axis];
            const Track& track = tracks[axis];
            const Index image = !Taps || slide.has(slide.image) ? slide.image : 0;
            const Index window = !Taps || slide.exists() ? slide.window : 0;
            cursor.is_inside &= Overlaps || slide.has(slide.image);
            #pragma unroll
            for (int o = 0; o < Operands; ++o) {
                Index& offset = cursor.place.offset[o];
                offset = advance(advance(advance(offset, image, track.by_image[o]), window, track.by_window[o]), slide.tap, track.by_tap[o]);
            }
        }
        return cursor;
    }

    DEVICE Cursor row(int p) const { return cursor(p, 0, 0, 0); }

    DEVICE bool is_live(int p) const {
        const Frame frame = row(p).frame;
        const Slide &across = frame.along[0], &down = frame.along[1];
        return Overlaps ? across.has(across.image) & down.has(down.image) : p == 0 || down.exists();
    }

    DEVICE bool has_any() const {
        const Slide& down = tracks[1].slide;
        return Overlaps ? down.image < down.length : down.exists();
    }

    DEVICE Spot spot(int p, Index across, Index down, Index deep) const {
        Spot spot = {cursor(p, across, down, deep), 0, Taps || is_live(p)};
        #pragma unroll
        for (int axis = ImageAxes - 1; axis >= 0; --axis) {
            const Slide& slide = spot.cursor.frame.along[axis];
            spot.index = spot.index * slide.size + slide.tap;
            if (Overlaps || axis == 0) spot.exists &= slide.tap < slide.size;
            if (Overlaps && !Taps) spot.exists &= slide.exists();
        }
        return spot;
    }

    template <class Visit>
    DEVICE void for_batches(Visit visit) const {
        #pragma unroll 1
        for (Index deep = 0; deep < tracks[2].visits; ++deep) {
            #pragma unroll 1
            for (Index down = 0; down < tracks[1].visits; down += Down) {
                #pragma unroll 1
                for (Index across = 0; across < tracks[0].visits; across += Across) {
                    visit([&](int p, int i) { return spot(p, across + i % Across, down + i / Across, deep); });
                }
            }
        }
    }
};
{% if operator.overlaps %}

DEVICE void run_places(const Arguments& a, const Walk& walk) {
    const Element none[Places][V] = {};
    Real sums[Places][Summed][V] = {};
    for_batches(a, walk, none, [&](auto each) {
        each([&](int p, const Spot& spot, const Piece<V>& piece) {
            const Slide* along = spot.cursor.frame.along;
            const bool counts = !Taps || along[0].exists() & along[1].exists();
            Element rows[V];
            Row results[V] = {};
            Real terms[Summed][V];
            #pragma unroll
            for (int i = 0; i < Summed * V; ++i) terms[i / V][i % V] = -0.0f;  // Adding to this costs nothing.
            read_rows(a, spot.cursor, rows);
            apply<V>(a, spot.cursor, piece, rows, results, spot.index, terms);
            #pragma unroll
            for (int i = 0; i < Summed * V; ++i) sums[p][i / V][i % V] += counts ? terms[i / V][i % V] : 0;
        });
    });
    #pragma unroll
    for (int p = 0; p < Places; ++p) {
        if (walk.is_live(p)) write_sums<V>(a, walk.row(p), sums[p]);
    }
}
{% else %}

DEVICE void run_places(const Arguments& a, const Walk& walk) { run_rows(a, walk); }
{% endif %}

// A thread's number gives, from its lowest digit: its vector if channels lie together, its places, and its plane.
DEVICE void run(const Arguments& a) {
    const i64 thread = block_index() * BlockSize + threadIdx.x;
    if (thread >= a.threads) return;
    Index rest = thread;
    const auto digit = [&](Index base, i64 reciprocal) {
        const Index whole = rest;
        rest = divide(whole, base, reciprocal);
        return whole - rest * base;
    };
    Walk walk = {a, {}, {track_of(a, 0), track_of(a, 1), track_of(a, 2)}};
    const Index vector = digit(a.vectors, a.vectors_reciprocal);
    #pragma unroll
    for (int axis = 0; axis < ImageAxes; ++axis) {
        Track& track = walk.tracks[axis];
        Index place = digit(track.places, track.places_reciprocal);
        if (axis == 1) {  // Its later places have the same taps, which in an image takes a gap of a stride.
            const bool has_gaps = Overlaps && !Taps;
            const Index band = has_gaps ? divide(place, track.slide.stride, track.stride_reciprocal) : place;
            place += band * (has_gaps ? track.slide.stride : 1) * (PlacesPerThread - 1);
        }
        track.start(place);
    }
    walk.base = locate(a.planes, (rest * a.vectors + vector) * V);
    if (walk.has_any()) run_places(a, walk);
}
