// gather: a thread takes whole rows, in which each element has an index into tables. Its vector lies along their entries.

{% include "kernels/operands.hip" %}

constexpr int Places = 1;
constexpr bool MergesLoads = false;
constexpr int Batch = ElementsPerBatch;

DEVICE i64 length_of_row(const Arguments& a) { return a.reduced.size; }

{% include "kernels/own_rows.hip" %}

struct Walk {
    static constexpr bool IsOneBatch = false;
    const Arguments& a;
    Place base;

    DEVICE bool is_live(int) const { return true; }
    DEVICE Cursor row(int) const { return {a.kept, base}; }

    template <class Visit>
    DEVICE void for_batches(Visit visit) const {
        const Index length = a.reduced.size;
        #pragma unroll 1
        for (Index first = 0; first < length; first += Batch) {
            visit([&](int, int i) {
                Place place = locate<2>(a.reduced, first + i, base);
                place.inner = base.inner;
                return Spot{ {a.kept, place}, first + i, i == 0 || first + i < length };
            });
        }
    }
};

DEVICE void run(const Arguments& a) {
    const i64 row = (block_index() * BlockSize + threadIdx.x) * V;
    if (row < a.kept.size) run_rows(a, Walk{a, locate(a.kept, Index(row))});
}
