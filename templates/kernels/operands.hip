{# Joins an operator to a kernel: everything that names an operand is here, so that no kernel has to. #}
{% set kept = operands | selectattr("spans", "eq", "kept") | list %}
{% set counters = kept | selectattr("addressing.kind", "eq", "counter") | list %}
{% set listed = kept | selectattr("is_listed") | list %}
{% set by_row = kept | reject("in", counters + listed) | list %}
{% set summed = operands | selectattr("spans", "eq", "weights") | selectattr("output") | list %}
{% set summed = operands | selectattr("output") | list if operator.overlaps else summed %}
{% set by_element = operands | reject("in", kept + summed) | list %}
{% set inputs = by_element | rejectattr("output") | list %}
{% set outputs = by_element | selectattr("output") | list %}
{% set packed = outputs | selectattr("is_packed") | list %}
{% set streamed = inputs | selectattr("spans", "eq", "all") | rejectattr("is_gathered") | list %}
{% set weights = inputs | selectattr("spans", "eq", "weights") | list %}
{# A thread spares these registers for the terms of its `held_elements`. On NVIDIA, more would cost too many resident blocks. #}
{% set spare_registers = 64 if target.scarce_arithmetic else 32 %}
{% set terms = formula.passes.kept(spare_registers // held_elements) if formula is defined and held_elements | default(0) else 0 %}
{% macro if_written(o) %}{{ "if (" ~ access[o.field].is_written ~ ") " if access[o.field].is_written }}{% endmacro %}
{% macro read(o, target) %}
{% set own = access[o.field] %}
{% if own.is_read %}
fill({{ target }}, {{ own.fill }});
    if ({{ own.is_read }}) {{ target }} = {{ own.read }};
{%- else %}
{{ target }} = {{ own.read }};
{%- endif %}
{% endmacro %}
{% if operator.has_parts or listed %}
{% include "kernels/parts.hip" %}

{% endif %}
{% if packed or (formula is defined and "f4e2m1" in operator.program.atoms("rounded")) %}
{% include "kernels/nibbles.hip" %}

{% endif %}
{% if operator.has_windows %}
{% include "kernels/frames.hip" %}

{% endif %}
using Place = PlaceOf<Index, Operands>;
template <int N, Spacing Known = Aligned>
using Along = AlongOf<N, Known, Index, Operands>;
template <int M, int K>
using Cell = CellOf<M, K, Index, Operands>;

constexpr bool Applies = {{ operator.applies | lower }};  // whether a result for each element follows any reductions
// Whether those results need no reduction. Then `apply` takes the place of `add`, and is given the State as its Row.
constexpr bool Streams = {{ operator.streams | lower }};
constexpr bool Reduces = {{ reduces | lower }};  // whether a row has a state
constexpr int Summed = {{ summed | length }};  // outputs that are sums over the rows
// Whether a thread meets the same weights again and again, so that it pays to combine them with a row's values.
constexpr bool WeightsRecur = {{ params.get("SameWeights", distinct.values() | unique | list == [1]) | int }};
// So many values of an element that several of a formula's passes need are computed once, and kept in registers.
constexpr int KeptTerms = {{ terms }};
constexpr int StateBytes = {{ state_bytes }};

// How far an operand's offset moves from one element of a contiguous row to the next.
DEVICE constexpr int spacing_of(int id) { return 1{% for o in operands if o.addressing.is_paired %} + (id == tensor_{{ o.field }}::Id){% endfor %}; }

// What a row's earlier stages leave for the later ones.
struct Kept {
{% for member in (formula.kept if stages > 1 else []) %}
    {{ member }};
{% endfor %}
};

// All that the operator sees of one element, or of one row.
struct Element : Kept {
{% for o in operands %}
{% if o.is_listed and not o.output %}
    Listed<{{ dtypes[o.role] }}> {{ o.field }};
{% else %}
    {{ "i64" if o.field in integers else "Real" }} {{ o.field }};
{% endif %}
{% endfor %}
{% for scalar in scalars %}
    {{ "i64" if scalar in integer_scalars else "Real" }} {{ scalar }};
{% endfor %}
    Real count;   // of the row's elements
    Index index;  // of this one among them
    struct { Real unit = 1, size = 1; } scaling_[{{ scaled_states or 1 }}];  // of each scaled state; see kernels/ranges.hip
{% if formula is defined %}
    int lane;     // in its vector
    i64 length;   // the count, exactly
{% endif %}
{% if formula is defined and formula.passes.terms %}
    Real terms[{{ formula.passes.terms | length }}];
{% endif %}
{% for member in table_lengths %}
    i64 {{ member }};
{% endfor %}
{% for o in counters %}
    i64 {{ o.field }}_length;
{% endfor %}
{% if operator.has_windows %}
    Frame frame;
    bool inside;
{% endif %}
{% if group %}
    Real of_group[{{ formula.group_values }}];  // the maxima over its group, and what follows from them
{% endif %}
{% if stages > 1 %}
    int stage;
{% endif %}
};

// Where reductions depend on earlier ones, a kernel reduces and finishes a row once for each stage.
// The row's Element carries the results from one to the next.
constexpr int ReductionStages = {{ stages }};
DEVICE int stage_of(const Element& row) { return {{ "row.stage" if stages > 1 else 0 }}; }
DEVICE void start_stage(Element& row, int stage) { {{ "row.stage = stage; " if stages > 1 }}}

DEVICE Real epilogue(const Element& e, Real x) { return {{ epilogue }}; }
DEVICE Real epilogue_slope(const Element& e, Real x) { return {{ epilogue_slope }}; }

// What an operator may leave out.
struct Steps {
    struct State { Real unused = 0; };
    struct Row { Real unused; };
    static constexpr bool AnchorsAll = false;  // else a kernel may show `anchor` only one element of a state
    static DEVICE void load(Element&) {}
    template <class S, class E> static DEVICE void anchor(S&, const E&) {}
    template <class S> static DEVICE void count(S&, int) {}
    template <class R> static DEVICE void apply(Element&, const R&) {}
};

{% include operator.template %}

{% if stages == 1 %}
template <int Stage> using StageMerge = Op;
{% endif %}
using State = Op::State;
using Row = Op::Row;
static_assert(sizeof(State) <= StateBytes && sizeof(Row) <= StateBytes, "the operator's state_size is too small");

// The inputs at a cursor's N elements.
template <int N>
struct Piece {
{% for o in by_element if o.prior or not o.output %}
    typename Storage<tensor_{{ o.field }}, N>::Type {{ o.field }};
{% endfor %}
{% if operator.has_windows %}
    bool inside;
{% endif %}
{% if terms %}
    Real terms[N][{{ terms }}];
{% endif %}
};

{% for name, comment, group in [
    ("streamed", "The full-size inputs.", streamed),
    ("early", "The broadcast inputs that the reduction needs.", weights | selectattr("early") | list),
    ("weights", "The broadcast inputs that only `apply` needs.", weights | rejectattr("early") | list),
    ("prior", "The old values of outputs that are blended into.", outputs | selectattr("prior") | list)] %}
// {{ comment }}
template <int N, class Cursor>
DEVICE void read_{{ name }}(Piece<N>& piece, const Arguments& a, const Cursor& cursor) {
{% for o in group %}
    {{ read(o, "piece." ~ o.field) }}
{% endfor %}
}

{% endfor %}
template <int N, class Cursor>
DEVICE void read_late(Piece<N>& piece, const Arguments& a, const Cursor& cursor) {
    read_weights(piece, a, cursor);
    read_prior(piece, a, cursor);
}

// One value of each weight. A table of them in shared memory saves every thread the trips for its own.
struct alignas({{ 8 if weights | length is even else 4 }}) Weights {
{% for o in weights %}
    Packet<{{ dtypes[o.role] }}, 1> own_{{ o.field }};
{% endfor %}

    DEVICE void read(const Arguments& a, const Along<1>& cursor) {
{% for o in weights %}
        {{ read(o, "own_" ~ o.field) | indent }}
{% endfor %}
    }

    template <int N>
    DEVICE void give(Piece<N>& piece) const {
        const Weights copy = *this;
{% for o in weights %}
        fill(piece.{{ o.field }}, copy.own_{{ o.field }});
{% endfor %}
    }
};
{% if weights %}
static_assert(sizeof(Weights) == {{ weight_bytes }}, "the recipes reserve this much for each entry of a table");
{% endif %}

template <int N>
DEVICE void copy_streamed(Piece<N>& to, const Piece<N>& from) {
{% for o in streamed %}
    to.{{ o.field }} = from.{{ o.field }};
{% endfor %}
}

// Shared memory for the full-size inputs of a number of pieces. A thread reads only the slots that it filled.
template <int N>
struct Staging {
{% for o in streamed %}
    Held<{{ dtypes[o.role] }}, N>* own_{{ o.field }};
{% endfor %}

    DEVICE Staging(char* memory, int slots) {
{% for o in streamed %}
        own_{{ o.field }} = (Held<{{ dtypes[o.role] }}, N>*)memory;
        memory += (slots * sizeof(*own_{{ o.field }}) + 15) / 16 * 16;
{% endfor %}
    }

    template <class Cursor>
    DEVICE void hold(int slot, const Arguments& a, const Cursor& cursor) const {
{% for o in streamed %}
        {{ "if (a." ~ members[o.field] ~ ") " if o.optional }}cursor.template hold<tensor_{{ o.field }}>({{ access[o.field].pointer }}, own_{{ o.field }}[slot]);
{% endfor %}
    }

    DEVICE void put(int slot, const Piece<N>& piece) const {
{% for o in streamed %}
        own_{{ o.field }}[slot].set(piece.{{ o.field }});
{% endfor %}
    }

    DEVICE void take(Piece<N>& piece, int slot, const Arguments& a) const {
{% for o in streamed %}
        piece.{{ o.field }} = own_{{ o.field }}[slot].get();
{% if o.optional %}
        if (!{{ access[o.field].tensor }}) fill(piece.{{ o.field }}, {{ o.fill }});
{% endif %}
{% endfor %}
    }
};

// What the elements of a row have in common.
DEVICE Element read_row(const Arguments& a, const Axes& axes, const Place& place, i64 count) {
    const Along<1> cursor = {axes, place};
    Element row = {};
{% for o in by_row if o.prior or not o.output %}
    Packet<{{ dtypes[o.role] }}, 1> value_{{ o.field }};
    {{ read(o, "value_" ~ o.field) }}
    row.{{ o.field }} = unpack<decltype(row.{{ o.field }})>(value_{{ o.field }}, 0);
{% endfor %}
{% for scalar in scalars %}
    row.{{ scalar }} = a.{{ members[scalar] }};
{% endfor %}
{% for member in table_lengths %}
    row.{{ member }} = a.{{ member }};
{% endfor %}
{% for o in counters %}
    row.{{ o.field }} = place.offset[tensor_{{ o.field }}::Id];
    row.{{ o.field }}_length = a.{{ o.field }}_length;
{% endfor %}
{% for o in listed if not o.output %}
    row.{{ o.field }} = { {{ access[o.field].tensor }} + place.offset[tensor_{{ o.field }}::Id], a.{{ o.field }}_pitch, a.{{ o.field }}_entries};
{% endfor %}
    row.count = Real(count);
{% if formula is defined %}
    row.length = count;
{% endif %}
    return row;
}

{% include "kernels/hints.hip" %}

// A row's place, moved to the entry that the row takes of each table. It reads memory.
DEVICE Place in_tables(const Arguments& a, const Axes& axes, Place place, i64 count) {
{% if formula is defined and formula.look_up %}
    Op::look_up(a, read_row(a, axes, place, count), place);
{% endif %}
    return place;
}

// Writes the results of N neighbouring rows: all, or those that one stage gives.
template <int N, Spacing Known = Aligned>
DEVICE void write_rows(const Arguments& a, const Axes& axes, const Place& place, const Element* rows, int stage = -1) {
{% for o in by_row if o.written %}
    if ({{ access[o.field].is_written or "true" }}{{ " && (stage < 0 || stage == %d)" % formula.row_stages[o.field] if stages > 1 }}) {
        decltype(rows->{{ o.field }}) values[N];
        #pragma unroll
        for (int i = 0; i < N; ++i) values[i] = rows[i].{{ o.field }};
        const Along<N, {{ "Anyhow" if o.updated else "Known" }}> cursor = {axes, place};
        cursor.template write<tensor_{{ o.field }}>({{ access[o.field].tensor }}, pack<{{ dtypes[o.role] }}, N>(values));
    }
{% endfor %}
}

template <int N>
DEVICE Element element(const Piece<N>& piece, int lane, Element e, Index index) {
{% for o in by_element if o.prior or not o.output %}
    e.{{ o.field }} = {{ "!piece.inside ? 0 : " if o.addressing.kind == "windows" }}unpack<decltype(e.{{ o.field }})>(piece.{{ o.field }}, lane);
{% endfor %}
    e.index += index;
{% if operator.has_windows %}
    e.inside = piece.inside;
{% endif %}
{% if formula is defined %}
    e.lane = lane;
{% endif %}
{% for term in range(terms) %}
    e.terms[{{ term }}] = piece.terms[lane][{{ term }}];
{% endfor %}
    Op::load(e);
    return e;
}

// The entries of tables that a piece's elements take, once its other inputs are read. Its lanes share their indices.
template <int N, class Cursor>
DEVICE void read_entries(Piece<N>& piece, const Arguments& a, const Cursor& cursor, const Element& row, Index index) {
{% for field in (formula.gathers if formula is defined else []) %}
    piece.{{ field }} = {{ access[field].read }};
{% endfor %}
}

// Computes the terms that the row's present stage is the first to know.
template <int N>
DEVICE void keep_terms(Piece<N>& piece, const Element& row, Index index) {
{% if terms %}
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) Op::keep_terms(element(piece, lane, row, index + lane), piece.terms[lane]);
{% endif %}
}

// In the three functions below, a piece's lanes belong to Rows rows, N / Rows neighbours to each.
// `index` is the place in its row of each row's first lane, less the `index` that the row's Element has.
template <int Rows, int N>
DEVICE void anchor(State* states, const Piece<N>& piece, const Element* rows, Index index) {
    #pragma unroll
    for (int lane = 0; lane < N; lane += Op::AnchorsAll ? 1 : N / Rows) {
        const int row = lane / (N / Rows);
        Op::anchor(states[row], element(piece, lane, rows[row], index + lane % (N / Rows)));
    }
}

template <int Rows, bool Counts = true, int N, class Own = Op>
DEVICE void add(State* states, const Piece<N>& piece, const Element* rows, Index index) {
    #pragma unroll
    for (int row = 0; Counts && row < Rows; ++row) Op::count(states[row], N / Rows);
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        const int row = lane / (N / Rows);
        Own::add(states[row], element(piece, lane, rows[row], index + lane % (N / Rows)));
    }
{% if formula is defined and formula.picks %}
    #pragma unroll
    for (int row = 0; row < Rows; ++row) {
        const auto at = [&](int lane) { return element(piece, row * (N / Rows) + lane, rows[row], index + lane); };
        if (!Op::is_near_pick(at(0), N / Rows)) continue;
        #pragma unroll
        for (int lane = 0; lane < N / Rows; ++lane) Op::add_picks(states[row], at(lane));
    }
{% endif %}
}

{% include "kernels/rescaling.hip" %}

template <int Rows, int N, class Cursor, class Result>
DEVICE void apply(const Arguments& a, const Cursor& cursor, const Piece<N>& piece, const Element* rows,
                  Result* results, Index index = 0, Real (*sums)[N] = nullptr) {
{% if operator.copies_if and dtypes[streamed[0].role] == dtypes[outputs[0].role] not in floats %}
    if (const Element& e = rows[0]; {{ operator.copies_if }}) {  // a conversion would saturate, or change a NaN
        return cursor.template write<tensor_{{ outputs[0].field }}>(a.{{ members[outputs[0].field] }}, piece.{{ streamed[0].field }});
    }
{% endif %}
{% for o in outputs %}
    decltype(Element::{{ o.field }}) values_{{ o.field }}[N];
{% endfor %}
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        const int row = lane / (N / Rows);
        Element e = element(piece, lane, rows[row], index + lane % (N / Rows));
        Op::apply(e, results[row]);
{% for o in outputs %}
        values_{{ o.field }}[lane] = e.{{ o.field }};
{% endfor %}
{% for o in summed %}
        if (sums) sums[{{ loop.index0 }}][lane] += e.{{ o.field }};
{% endfor %}
    }
{% if packed %}
    if constexpr (N > 1) {
{% for o in packed %}
        write_nibbles<tensor_{{ o.field }}, N>(cursor, {{ access[o.field].tensor }}, values_{{ o.field }});
{% endfor %}
    } else if (index % 2 == 0) {  // No two threads can share a byte, so this one computes its neighbour too.
        Piece<1> next;
        read_streamed(next, a, cursor.next());
        read_early(next, a, cursor.next());
        read_late(next, a, cursor.next());
        read_entries(next, a, cursor.next(), rows[0], index + 1);
        Element e = element(next, 0, rows[0], index + 1);
        Op::apply(e, results[0]);
{% for o in packed %}
        const Real pair_{{ o.field }}[] = {values_{{ o.field }}[0], e.{{ o.field }}};
        write_nibbles<tensor_{{ o.field }}, 2>(cursor, {{ access[o.field].tensor }}, pair_{{ o.field }});
{% endfor %}
    }
{% endif %}
{% for o in outputs if not o.is_packed %}
{% if o.addressing.part == "even" %}
    {{ if_written(o) }}write_paired<tensor_{{ o.field }}, N>(
        cursor, {{ access[o.field].tensor }}, a.{{ loop.nextitem.field }}_start, values_{{ o.field }}, values_{{ loop.nextitem.field }});
{% elif not o.addressing.is_paired %}
    {{ if_written(o) }}cursor.template write<tensor_{{ o.field }}>(
        {{ access[o.field].pointer }}, pack<{{ dtypes[o.role] }}, N>(values_{{ o.field }}));
{% endif %}
{% endfor %}
}
{% if listed or group %}

// Writes one entry of each of a row's lists.
DEVICE void write_entry(const Arguments& a, const Place& row, Index entry, const Element& e) {
{% for o in listed if o.addressing.kind == "swizzled" %}
    // The padding is shared out among the rows and the groups.
    const u32 columns = a.{{ o.field }}_entries, groups = (a.reduced.size + {{ group - 1 }}) / {{ group }};
    auto value = pack<{{ dtypes[o.role] }}, 1>(&e.{{ o.field }});
    #pragma unroll 1
    for (u64 line = e.row_number; line < a.{{ o.field }}_rows; line += a.kept.size) {
        #pragma unroll 1
        for (u32 column = entry; column < columns; column += groups, value = {}) {
            store<1>({{ access[o.field].tensor }} + {{ o.addressing.offset("line", "column", "columns") }}, value);
        }
    }
{% endfor %}
{% for o in listed if o.output and o.addressing.kind == "listed" %}
    store<1>({{ access[o.field].tensor }} + row.offset[tensor_{{ o.field }}::Id] + entry * a.{{ o.field }}_pitch, pack<{{ dtypes[o.role] }}, 1>(&e.{{ o.field }}));
{% endfor %}
}
{% endif %}
{% if group %}

{% include "kernels/groups.hip" %}
{% endif %}

DEVICE void write_sum(const Arguments& a, int which, const Place& place, Real sum) {
{% for o in summed %}
    if (which == {{ loop.index0 }} && {{ access[o.field].tensor }}) {
        store<1>({{ access[o.field].tensor }} + place.offset[tensor_{{ o.field }}::Id], pack<{{ dtypes[o.role] }}, 1>(&sum));
    }
{% endfor %}
}

{% if operator.overlaps %}
template <int N, class Cursor>
DEVICE void write_sums(const Arguments& a, const Cursor& cursor, Real (*sums)[N]) {
{% for o in summed %}
    cursor.template write<tensor_{{ o.field }}>({{ access[o.field].tensor }}, pack<{{ dtypes[o.role] }}, N>(sums[{{ loop.index0 }}]));
{% endfor %}
}

{% endif %}
// Whether `apply` needs the old value of any output.
DEVICE bool blends(const Arguments& a) { return false{% for o in outputs if o.prior %} || a.{{ members[scalar_names[o.prior]] }} != 0{% endfor %}; }

// Applies to the pieces from `from` to `end`. read(piece, i) gives all but old values; cursor(i) and index(i) say where
// piece i is. A batch is read before any of it is written, which the compiler may not do by itself.
template <int Batch, int Rows, int N, class Read, class CursorAt, class IndexAt, class Result>
DEVICE void apply_each(const Arguments& a, int from, int end, Read read, CursorAt cursor, IndexAt index,
                       const Element* rows, Result* results, Real (*sums)[N] = nullptr) {
    #pragma unroll 1
    for (; !blends(a) && from + Batch <= end; from += Batch) {
        Piece<N> pieces[Batch] = {};
        #pragma unroll
        for (int i = 0; i < Batch; ++i) read(pieces[i], from + i);
        #pragma unroll
        for (int i = 0; i < Batch; ++i) {
            apply<Rows>(a, cursor(from + i), pieces[i], rows, results, index(from + i), sums);
        }
    }
    #pragma unroll 1
    for (; from < end; ++from) {
        Piece<N> piece;
        read(piece, from);
        read_prior(piece, a, cursor(from));
        apply<Rows>(a, cursor(from), piece, rows, results, index(from), sums);
    }
}

{% for name, group in [("inputs", streamed), ("outputs", outputs)] %}
// Calls visit(the operand's description, its tensor) for each of the full-size {{ name }} that is present.
template <class Visit>
DEVICE void for_{{ name }}(const Arguments& a, Visit visit) {
{% for o in group %}
    {{ "if (a." ~ members[o.field] ~ ") " if o.optional }}visit(tensor_{{ o.field }}(), {{ access[o.field].tensor }});
{% endfor %}
}

{% endfor %}
// A strip of neighbouring rows. None crosses from one slab of rows into the next.
struct Strip {
    Index first_row;
    int rows;
};

// The arguments give the `strip_rows`, `slab_rows` and `strips_per_slab`.
template <class Arguments>
DEVICE Strip strip_at(const Arguments& a, Index index) {
    const Index slab = divide(index, a.strips_per_slab, a.strips_per_slab_reciprocal);
    const Index within = (index - slab * a.strips_per_slab) * a.strip_rows;
    return {slab * a.slab_rows + within, int(lesser(a.strip_rows, a.slab_rows - within))};
}

// Which part of which rows a block takes. Blocks that hold a row together are neighbours; otherwise the same parts of all rows
// are, since they share their weights or cache lines. The arguments give the `neighbours` of either kind.
// A second read runs backwards, to start on what the cache still holds.
struct Portion {
    Index rows;
    int part;
};

template <class Arguments>
DEVICE Portion portion_of_block(const Arguments& a, Index block, bool together, bool backwards) {
    if (backwards) block = a.blocks - 1 - block;
    const Index outer = divide(block, a.neighbours, a.neighbours_reciprocal);
    const Index inner = block - outer * a.neighbours;
    return {together ? outer : inner, int(together ? inner : outer)};
}
