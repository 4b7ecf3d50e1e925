// box: for an input, the source, that lies in another order than the output. A block takes a box of three axes,
// sized at launch so that it has long runs in both. It copies the aligned vectors that cover the source's runs to
// shared memory, then walks the output's runs in aligned vectors, each gathered from there lane by lane.
// A store to part of a sector is slow, so a run that starts inside one leaves those elements to the box before
// it, which stages a halo for them. Where there is no such box, they go one by one.
// Any other input is read where it lies, as in `map`. ckgen/kernels/walks/box.py explains the arguments.

{% include "kernels/operands.hip" %}

constexpr int V = VectorSize;
constexpr int Sector = {{ constant("sector") }};  // in elements
constexpr int Inputs = {{ operands | selectattr("spans", "eq", "all") | rejectattr("output") | list | length }};

template <class O>
DEVICE bool is_source(const Arguments& a) { return O::Full && !O::Output && (Inputs == 1 || O::Id == int(a.source)); }

// An array with an index known only at run time would leave the registers.
template <class T>
DEVICE T pick(int which, T first, T second, T third) { return which == 0 ? first : which == 1 ? second : third; }

// A length within a box, ready to divide by. Its reciprocal is rounded up by more than math::rcp can be off.
struct Divisor {
    int length;
    u32 reciprocal;

    DEVICE Divisor(int length) : length(length), reciprocal(math::rcp(float(greater(length, 1))) * 0x1.00001p31f + 1) {}
    DEVICE int quotient(int index) const { return mul_high(u32(index) * 2, reciprocal); }
};

struct Box {
    Index first;                 // the index of its first element, in the output's order
    Index in_stretch;            // the same, from the start of its stretch
    int count0, count1, count2;  // its lengths, which are shorter at the tensor's ends
    int staged0;                 // count0 and the halo
    Divisor period;              // axis 0 starts over after this many elements,
    int phase;                   // of which these lie before the box
};

// The axis with the fewest tiles changes fastest, so that boxes which share a cache line run at nearly one time.
DEVICE Box place_box(const Arguments& a) {
    u32 rest = block_index();
    const auto take = [&rest](u32 length) {
        if (length == 1) return 0u;
        const u32 taken = rest % length;
        rest /= length;
        return taken;
    };
    const u32 fast = take(a.fewest_tiles);
    const u32 between = take(a.more_tiles);
    const u32 slow = take(a.most_tiles);
    const Index middle = take(a.middle);
    const Index start0 = Index(pick(a.turn0, fast, between, slow)) * Index(a.extent0);
    const Index start1 = Index(pick(a.turn1, fast, between, slow)) * Index(a.extent1);
    const Index start2 = Index(pick(a.turn2, fast, between, slow)) * Index(a.extent2);

    const Index plane = middle + Index(a.middle) * (start2 + Index(a.length2) * Index(rest));
    const Index first = start0 + Index(a.length0) * (start1 + Index(a.length1) * plane);
    const Index in_stretch = start0 + start1 * Index(a.stretch_step);
    const int count0 = lesser(Index(a.length0) - start0, Index(a.extent0));
    const int count1 = lesser(Index(a.length1) - start1, Index(a.extent1));
    const int count2 = lesser(Index(a.length2) - start2, Index(a.extent2));
    const int staged0 = lesser(Index(a.stretch) - in_stretch, count0 + Index(a.halo));

    const int period = a.period;
    const int row_left = lesser(Index(a.stored.axis[0].length) - locate<1>(a.stored, first).inner, Index(period));
    return {first, in_stretch, count0, count1, count2, staged0, period, period - row_left};
}

// Deals `slots` slots of each of rows x planes runs to the block's threads, and calls visit(slot, row, plane).
template <class Visit>
DEVICE void for_slots(Divisor slots, Divisor rows, int planes, Visit visit) {
    #pragma unroll 1
    for (int i = threadIdx.x; i < slots.length * rows.length * planes; i += BlockSize) {
        const int run = slots.quotient(i);
        const int plane = rows.quotient(run);
        visit(i - run * slots.length, run - plane * rows.length, plane);
    }
}

// Where a byte of the staged box lies. Neighbouring threads gather from V rows apart, which with an even pitch is
// one bank, so each eight vectors are shuffled by some higher bits of their position.
template <class T>
DEVICE char* staged(const Arguments& a, u32 byte) {
    return shared_memory() + (byte ^ (byte >> int(a.swizzle) & 7 * u32(sizeof(Held<T, V>))));
}

// Starts copying the vector at `offset`. Of its elements, only those from `low` up to `high` may be read.
template <class T>
DEVICE void stage_vector(Held<T, V>& held, const T* tensor, Index offset, Index low, Index high) {
    if (offset >= low && offset + V <= high) return held.fetch(tensor + offset);
    #pragma unroll 1
    for (Index i = greater(offset, low); i < lesser(offset + V, high); ++i) {
        ((Held<T, 1>*)&held)[i - offset].set(load<1, 1>(tensor + i));
    }
}

// Starts copying the source's part of the box. Gives the position of its first element in shared memory.
template <class T>
DEVICE int stage_box(const Arguments& a, Box box, const T* tensor, Index origin) {
    const int near = pick(a.order_near, box.staged0, box.count1, box.count2);
    const int next = pick(a.order_next, box.staged0, box.count1, box.count2);
    const int far = pick(a.order_far, box.staged0, box.count1, box.count2);
    const int joined = a.source_joined;
    const int length = near * (joined > 1 ? next : 1) * (joined > 2 ? far : 1);
    const int slots = u32(length + 2 * V - 2) / V;
    const int skew = u64(tensor + origin) / sizeof(T) % V;

    for_slots(slots, joined > 1 ? 1 : next, joined > 2 ? 1 : far, [=, &a](int slot, int row, int plane) {
        const int wraps = box.period.quotient(box.phase + pick(a.place0, 0, row, plane));
        const u32 position = skew + row * int(a.pitch_next) + plane * int(a.pitch_far) + wraps * int(a.row_pitch);
        const int along = slot * V - position % V;  // in the run; a vector may start before it
        if (along >= length) return;
        const Index in_rows = advance(advance(origin, Index(row), a.stride_next), Index(plane), a.stride_far);
        const Index start = advance(in_rows, Index(wraps), a.row_stride);
        auto& held = *(Held<T, V>*)staged<T>(a, (position + along) * sizeof(T));
        const bool dense = int(a.dense);
        stage_vector(held, tensor, start + along, dense ? 0 : start, dense ? Index(a.stored.size) : start + length);
    });
    return skew;
}

// An element of the box.
struct Spot {
    Index index;     // in the output's order
    int position;    // in shared memory
    int row_ends;    // after how many elements axis 0 starts over
    int plane_ends;  // and axis 1
};

// A cursor at N neighbouring elements of one of the output's runs, in which the first Wraps axes may start over.
template <int N, int Wraps>
struct InBox {
    const Arguments& a;
    Spot first;

    template <class T>
    DEVICE Packet<T, N> gather() const {
        Packet<T, N> packet = {};
        u32 byte = first.position * sizeof(T);
        int row_ends = first.row_ends;
        int plane_ends = first.plane_ends;
        #pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            copy_lanes<1>(packet, lane, ((const Held<T, 1>*)staged<T>(a, byte))->get(), 0);
            byte += u32(a.pitch0 * sizeof(T));
            if (Wraps > 0 && lane + 1 == row_ends) {
                byte += u32(a.row_pitch * sizeof(T));
                row_ends += int(a.period);
            }
            if (Wraps > 1 && lane + 1 == plane_ends) {
                byte += u32(a.plane_pitch * sizeof(T));
                plane_ends += int(a.plane_step);
            }
        }
        return packet;
    }

    template <class O>
    DEVICE Packet<typename O::Type, N> read(const typename O::Type* tensor) const {
        if (is_source<O>(a)) return gather<typename O::Type>();
        return Along<N, Anyhow>{a.stored, locate(a.stored, first.index)}.template read<O>(tensor);
    }

    template <class O>
    DEVICE void write(typename O::Type* tensor, const Packet<typename O::Type, N>& packet) const {
        store<N, O::NonTemporal>(tensor + first.index, packet);
    }
};

template <int N, int Wraps>
DEVICE void apply_at(const Arguments& a, const Element& common, Spot first) {
    const InBox<N, Wraps> cursor = {a, first};
    const Row none = {};
    Piece<N> piece;
    read_streamed(piece, a, cursor);
    read_late(piece, a, cursor);
    apply<1>(a, cursor, piece, &common, &none);
}

// One of the output's runs. Its whole sectors start at `head`, and this box writes it up to `end`.
struct Run {
    Index start;
    int position;
    bool opens;  // it is the first of its stretch, so no other box writes its head
    int head, end;
};

template <int Wraps>
DEVICE void write_box(const Arguments& a, Box box, int skew) {
    const Element common = read_row(a, a.stored, {}, 1);
    const int joined = a.output_joined;
    const int length = box.count0 * (joined > 1 ? box.count1 : 1) * (joined > 2 ? box.count2 : 1);
    const Divisor rows = joined > 1 ? 1 : box.count1;
    const int planes = joined > 2 ? 1 : box.count2;
    const Divisor plane_size = Wraps > 1 ? int(a.plane_step) : 1;
    const Index stretch = joined > 1 ? length : a.stretch;

    const auto run_at = [=, &a](int row, int plane) {
        const Index start = box.first + row * Index(a.length0) + plane * Index(a.plane_step);
        const Index in_stretch = box.in_stretch + row * Index(a.stretch_step);
        const int end = lesser(stretch - in_stretch, length + (-(start + length) & (Sector - 1)));
        const int head = lesser(int(-start & (Sector - 1)), end);
        return Run{start, skew + row * int(a.pitch1) + plane * int(a.pitch2), in_stretch == 0, head, end};
    };
    const auto spot_at = [=, &a](Run run, int along) {
        const int row = Wraps > 0 ? box.period.quotient(box.phase + along) : 0;
        const int plane = Wraps > 1 ? plane_size.quotient(along) : 0;
        return Spot{run.start + along,
                    run.position + along * int(a.pitch0) + row * int(a.row_pitch) + plane * int(a.plane_pitch),
                    (row + 1) * box.period.length - box.phase - along,
                    (plane + 1) * plane_size.length - along};
    };

    // The whole vectors.
    const int slots = u32((length + Sector - 1) & -Sector) / V;
    for_slots(slots, rows, planes, [&](int slot, int row, int plane) {
        const Run run = run_at(row, plane);
        const int along = run.head + slot * V;
        if (along + V <= run.end) apply_at<V, Wraps>(a, common, spot_at(run, along));
    });

    // The ends of stretches, with V threads to a run.
    const Index reached = box.in_stretch + (rows.length - 1) * Index(a.stretch_step) + length + Sector;
    if (!a.ragged || (box.in_stretch > 0 && reached <= stretch)) return;
    for_slots(V, rows, planes, [&](int slot, int row, int plane) {
        const Run run = run_at(row, plane);
        const int body = (run.end - run.head) & -V;
        #pragma unroll 1
        for (int edge = (run.opens ? 0 : run.head) + slot; edge < run.end - body; edge += V) {
            apply_at<1, Wraps>(a, common, spot_at(run, edge < run.head ? edge : edge + body));
        }
    });
}

DEVICE void run(const Arguments& a) {
    if (block_index() >= a.blocks) return;
    const Box box = place_box(a);

    const Place origin = locate(a.stored, box.first);
    int skew = 0;
    for_inputs(a, [&](auto operand, auto* tensor) {
        using O = decltype(operand);
        if (is_source<O>(a)) skew = stage_box(a, box, tensor, origin.offset[O::Id]);
    });
    stage_wait();
    __syncthreads();

    if (a.output_joined > 2) write_box<2>(a, box, skew);
    else if (a.output_joined > 1 || box.phase + box.staged0 > box.period.length) write_box<1>(a, box, skew);
    else write_box<0>(a, box, skew);
}
