namespace {{ name }} {

{% for parameter, value in params.items() %}
{% if value is sequence %}
constexpr int {{ parameter }}[] = { {{ value | join(", ") }} };
{% else %}
constexpr int {{ parameter }} = {{ value }};
{% endif %}
{% endfor %}

using Real = {{ dtypes.compute }};
using Index = {{ "int" if params.get("IndexBits") == 32 else "i64" }};
constexpr int Operands = {{ operands | length }};
using Axes = AxesOf<Operands>;

// How each operand is moved: Width elements in an access, along axis Direction (-1: the kernel decides), with
// Values distinct ones in a vector (0: unknown). kernels/operands.hip and axes.hip read these.
{% for operand in operands %}
struct tensor_{{ operand.field }} {
    using Type = {{ dtypes[operand.role] }};
    static constexpr int Id = {{ loop.index0 }}, Width = {{ widths.get(operand.field, 1) }};
    static constexpr int Direction = {{ directions.get(operand.field, -1) }};
    static constexpr int Values = {{ distinct.get(operand.field, params.get("WeightsPerVector", 0) * (operand.spans == "weights")) }};
    static constexpr bool Contiguous = {{ 1 if operand.field in distinct and operand.access and operand.access.stride == 1 else 0 }};  // along the fastest axis
    static constexpr bool Full = {{ (operand.spans == "all") | lower }}, Output = {{ operand.output | lower }};
    static constexpr bool NonTemporal = Full && {{ params.get("NonTemporalStores" if operand.output else "NonTemporalLoads", params.get("NonTemporal", 0)) }};
    // Whether its vectors lie at any address, and whether the aligned vectors around them may be read.
    static constexpr bool Unaligned = Values && {{ params.get("EdgeElements", 0) }};
    static constexpr bool Margins = {{ params.get("SharedKB", 0) }} > 0 && !{{ params.get("RunByRun", 0) }};
};
{% endfor %}

struct Arguments {
{% for operand in operands %}
    {{ dtypes[operand.role] }}* {{ members[operand.field] }};
{% endfor %}
    char* workspace;
{% for scalar in scalars %}
    {{ "f64" if operator.integer_scalars else "Real" }} {{ members[scalar] }};
{% endfor %}
    i64 step;
{% for argument, expression in arguments.items() %}
{% set is_index = index_arguments and not argument.endswith(("_reciprocal", "_bytes")) %}
    {{ "Axes" if expression.endswith(".axes") else "alignas(8) Index" if is_index else "i64" }} {{ argument }};
{% endfor %}
};

// Some libraries' matrix products read their scales before they wait for the launch that wrote them.
// A resident launch may share the driver's barrier with its successor.
constexpr bool ReleasesEarly = {{ (not writes_scales and not params.get("Resident")) | lower }};

// Where launches overlap, this waits for the memory of the launch before. Elsewhere that has ended already.
DEVICE void await_predecessor() {
#ifdef AWAIT_PREDECESSOR
    AWAIT_PREDECESSOR
#endif
}

{% include kernel_template %}

{# Before Hopper, a row of runs needs a few more registers, and would spill them. #}
{% set spared = 1 if params.get("RunByRun") and target.cluster_size == 1 else 0 %}
KERNEL({{ symbol }}, run, {{ params.get("BlockSize", 1024) }}, {{ [params.get("MinBlocks", 0) - spared, 0] | max }})

}  // namespace {{ name }}
