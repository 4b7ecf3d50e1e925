{# A functor, a formula or a declared operator's body. builder/formula_code.py gives its steps; no name in them is the user's. #}
{% macro statements(lines) %}
{% for line in lines %}
        {{ line }}
{% endfor %}
{% endmacro %}
{% include "ops/shortcuts.hip" %}

{% if operator.program.seeds %}
{% include "ops/random.hip" %}
{% endif %}
{% if formula.states %}
{% include "ops/reductions.hip" %}
{% endif %}

// Whether e.index is `place`. A vector's lanes share the difference, which saves each an addition.
DEVICE bool is_at(const Element& e, Index place) { return advance(place, e.index - e.lane, -1) == e.lane; }

struct Op : Steps {
{% if formula.states %}
{% set lone = formula.states | rejectattr("member") | first | default(none) %}
{% if lone %}
    using State = {{ lone.family }}::State;
{% else %}
    struct State {
{% for state in formula.states %}
        {{ state.family }}::State {{ state.member[1:] }};
{% endfor %}
    };
{% endif %}
    static constexpr bool AnchorsAll = false{% for state in formula.states %} || {{ state.family }}::AnchorsAll{% endfor %};
{% if formula.scaled %}
    static constexpr int Scaled = {{ formula.scaled | length }};

    template <class Visit>
    static DEVICE void for_scaled(State& state, Visit visit) {
{% for state in formula.scaled %}
        visit({{ state.family }}(), state{{ state.member }}, {{ loop.index0 }});
{% endfor %}
    }

    static DEVICE Real floor_of(const Element& e, int which) {
{{ statements(formula.floors) }}    }
{% endif %}
{% if operator.streams %}
    using Row = State;
{% elif formula.kept and formula.stages | length == 1 %}

    struct Row {
{% for member in formula.kept %}
        {{ member }};
{% endfor %}
    };
{% endif %}
{% for hook in ("anchor", "add") %}

    static DEVICE void {{ hook }}(State& state, const Element& e) {
{% for stage in formula.stages %}
        if (stage_of(e) == {{ loop.index0 }}) {
{{ statements(stage.terms) | indent(first=true) | trim("\n") }}
{% for state in stage.states %}
            {{ state.family }}::{{ hook }}(state{{ state.member }}, {{ state.term }});
{% endfor %}
        }
{% endfor %}
    }
{% endfor %}
{% if formula.picks %}

    // A pick is a sum whose terms are 0 at all places but one. This says whether `count` elements from e on may hold one.
    static DEVICE bool is_near_pick(const Element& e, u32 count) {
        if (stage_of(e) > 0) return false;
{{ statements(formula.is_near_pick) }}    }

    static DEVICE void add_picks(State& state, const Element& e) {
{{ statements(formula.picks) }}    }
{% endif %}

    static DEVICE void count(State& state, int added) {
{% for state in formula.states %}
        {{ state.family }}::count(state{{ state.member }}, added);
{% endfor %}
    }

    static DEVICE State merge(const State& a, const State& b) {
{% if lone %}
        return {{ lone.family }}::merge(a, b);
{% else %}
        return {
{% for state in formula.states %}
            {{ state.family }}::merge(a{{ state.member }}, b{{ state.member }}),
{% endfor %}
        };
{% endif %}
    }
{% else %}
    static DEVICE void add(State&, const Element&) {}
    static DEVICE State merge(const State& a, const State&) { return a; }
{% endif %}

    static DEVICE Row finish(const State& state, Element& e) {
        Row row = {};
{% for stage in formula.stages %}
        if (stage_of(e) == {{ loop.index0 }}) {
{{ statements(stage.finish) | indent(first=true) | trim("\n") }}
        }
{% endfor %}
        return row;
    }
{% if formula.passes.terms %}

    static DEVICE void keep_terms(const Element& e, Real* terms) {
{% for stage in formula.stages %}
        if (stage_of(e) == {{ loop.index0 }}) {
{{ statements(stage.keep_terms) | indent(first=true) | trim("\n") }}
        }
{% endfor %}
    }
{% endif %}
{% if formula.peaks %}

    static DEVICE void peak_terms(const Element& e, const Row& row, Real* terms) {
{{ statements(formula.peak_terms) }}    }

    static DEVICE void finish_group(Element& e, const Row& row) {
{{ statements(formula.finish_group) }}    }
{% endif %}
{% if formula.look_up %}

    static DEVICE void look_up(const Arguments& a, const Element& e, Place& place) {
{{ statements(formula.look_up) }}    }
{% endif %}
{% for field, lines in formula.gathers.items() %}

    static DEVICE Index entry_in_{{ field }}(const Arguments& a, const Element& e) {
{{ statements(lines) }}    }
{% endfor %}
{% for field, lines in formula.has_entry.items() %}

    static DEVICE bool has_entry_in_{{ field }}(const Element& e) {
{{ statements(lines) }}    }
{% endfor %}

    static DEVICE void apply(Element& e, {{ "State& state" if operator.streams else "const Row& row" }}) {
{{ statements(formula.apply) }}    }
};
{% if stages > 1 %}

// The merge across lanes for one stage. Only the first can have scaled states.
template <int Which>
struct StageMerge : Op {
    static constexpr int Stage = Which;
    static constexpr int Scaled = Stage == 0 ? scaled_states<Op> : 0;

    template <int Step>
    static DEVICE State merge_across(State state) {
{% for stage in formula.stages %}
{% set which = loop.index0 %}
{% for own in stage.states + (formula.picked if loop.first else []) %}
        if (Stage == {{ which }}) state{{ own.member }} = {{ own.family }}::merge(state{{ own.member }}, exchanged<Step>(state{{ own.member }}));
{% endfor %}
{% endfor %}
        return state;
    }
};
{% endif %}
