// What `window` and `gather` share. A thread takes whole rows, V neighbours at each of its Places, and merges with no other.
// A kernel's Walk says where the elements lie. They are read in batches, with all of a batch's loads in flight together.

constexpr int V = VectorSize;

// An operand moves as a vector, as one value, or else as its strides allow.
struct Cursor {
    const Axes& axes;
    Place place;
{% if operator.has_windows %}
    Frame frame;
    bool is_inside;
{% endif %}

    template <class O>
    DEVICE auto read(const typename O::Type* tensor) const {
        // Unlike the prelude's loads, plain ones from one address can be merged.
        if constexpr (MergesLoads && O::Values > 1) return ((const Held<typename O::Type, V>*)(tensor + place.offset[O::Id]))->get();
        else return Along<V, O::Values ? Aligned : Anyhow>{axes, place}.template read<O>(tensor);
    }

    template <class O>
    DEVICE void write(typename O::Type* tensor, const Packet<typename O::Type, V>& packet) const {
        Along<V, O::Values ? Aligned : Anyhow>{axes, place}.template write<O>(tensor, packet);
    }
};

struct Spot {
    Cursor cursor;
    Index index;  // in the row
    bool exists;
};

// Calls work(each) for each batch. each(visit) calls visit(the place, the spot, its piece) for the batch's elements.
template <class Walk, class Work>
DEVICE void for_batches(const Arguments& a, const Walk& walk, const Element (*rows)[V], Work work) {
    walk.for_batches([&](auto spot_at) {
        Piece<V> pieces[Places][Batch] = {};
        const auto each = [&](auto visit) {
            #pragma unroll
            for (int i = 0; i < Places * Batch; ++i) {
                const Spot spot = spot_at(i / Batch, i % Batch);
                if (spot.exists) visit(i / Batch, spot, pieces[i / Batch][i % Batch]);
            }
        };
        each([&](int, const Spot& spot, Piece<V>& piece) {
{% if operator.has_windows %}
            piece.inside = spot.cursor.is_inside;
{% endif %}
            read_streamed(piece, a, spot.cursor);
            read_early(piece, a, spot.cursor);
            read_late(piece, a, spot.cursor);
        });
        each([&](int p, const Spot& spot, Piece<V>& piece) { read_entries(piece, a, spot.cursor, rows[p][0], spot.index); });
        work(each);
    });
}

DEVICE void read_rows(const Arguments& a, const Cursor& cursor, Element* rows) {
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        rows[lane] = read_row(a, cursor.axes, step_straight(cursor.axes, lane, cursor.place), length_of_row(a));
{% if operator.has_windows %}
        rows[lane].frame = cursor.frame;
{% endif %}
    }
}

template <class Walk>
DEVICE void reduce_rows(const Arguments& a, const Walk& walk, Element (*rows)[V], State (*states)[V]) {
    for_batches(a, walk, rows, [&](auto each) {
        State fresh[Places][V];
        each([&](int p, const Spot& spot, const Piece<V>& piece) {
            anchor<V>(fresh[p], piece, rows[p], spot.index);
        });
        each([&](int p, const Spot& spot, const Piece<V>& piece) {
            add<V>(fresh[p], piece, rows[p], spot.index);
        });
        #pragma unroll
        for (int i = 0; i < Places * V; ++i) {
            State& state = states[i / V][i % V];
            state = Walk::IsOneBatch ? fresh[i / V][i % V] : Op::merge(state, fresh[i / V][i % V]);
        }
    });
}

template <class Walk>
DEVICE void run_rows(const Arguments& a, const Walk& walk) {
    Element rows[Places][V] = {};
    Row results[Places][V];
    #pragma unroll
    for (int p = 0; p < Places; ++p) {
        if (walk.is_live(p)) read_rows(a, walk.row(p), rows[p]);
    }

    #pragma unroll
    for (int stage = 0; stage < ReductionStages; ++stage) {
        State states[Places][V];
        #pragma unroll
        for (int i = 0; i < Places * V; ++i) start_stage(rows[i / V][i % V], stage);
        if constexpr (Reduces) reduce_rows(a, walk, rows, states);
        #pragma unroll
        for (int p = 0; p < Places; ++p) {
            keep_in_range<V>(states[p], rows[p], [&](auto visit) {
                for_batches(a, walk, rows, [&](auto each) {
                    each([&](int own, const Spot& spot, const Piece<V>& piece) {
                        if (own == p) visit(piece, spot.index);
                    });
                });
            });
            #pragma unroll
            for (int lane = 0; lane < V; ++lane) results[p][lane] = finish(states[p][lane], rows[p][lane]);
        }
    }

    #pragma unroll
    for (int p = 0; p < Places; ++p) {
        if (walk.is_live(p)) write_rows<V>(a, walk.row(p).axes, walk.row(p).place, rows[p]);
    }
    if constexpr (Applies) {
        for_batches(a, walk, rows, [&](auto each) {
            each([&](int p, const Spot& spot, const Piece<V>& piece) {
                if (walk.is_live(p)) apply<V>(a, spot.cursor, piece, rows[p], results[p], spot.index);
            });
        });
    }
}
