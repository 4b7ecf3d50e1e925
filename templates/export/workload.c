{% macro enqueued(task) %}
{% set double = task.instance.scalar_dtype == "f64" %}
{% set scalar_words = task.scalars | batch(1 if double else 2) | list %}
{ /* {{ task.instance.name }} */
{% for variable, value in task.variables.items() %}
    const Int {{ variable }} = {{ value }};
{% endfor %}
{% for text, broken in task.rules.items() %}
    if ({{ broken }}) return refuse(rows, "{{ task.instance.name }} needs {{ text }}");
{% endfor %}
    job->workspace_bytes = greater(job->workspace_bytes, {{ task.workspace }});
    __attribute__((unused)) Int arguments[] = {
{% for pointer in task.pointers %}
        {{ pointer }},
{% endfor %}
{% for word in scalar_words %}
{% if double %}
        double_bits({{ word[0] }}),
{% else %}
        float_pair({{ word[0] }}, {{ word[1] if word[1:] else "0" }}),
{% endif %}
{% endfor %}
        /* step */ 0,
{% for argument, words in task.arguments.items() %}
        /* {{ argument }} */ {{ words | join(", ") | wordwrap(90, false, break_on_hyphens=false) | indent(12) }},
{% endfor %}
    };
{% set step_word = task.pointers | length + scalar_words | length %}
{% for step, words in task.steps.items() %}
    arguments[{{ step_word }}] = {{ step }};
    {{ "if (%s) " % words[0] if words[0] != "1" }}TRY(launch(job, {{ instances.index(task.instance) }}, arguments, sizeof arguments, arguments + {{ step_word }}, {{ words[1:] | join(", ") }}));
{% endfor %}
}
{%- endmacro %}
{% set names = function.tensors | map(attribute="parameter") | list + ["workspace"] %}
{% macro performed(case) %}
{% for overlap in case.overlaps %}
if (job->tensors) {
    const Axis axes[] = { {% for axis in overlap.axes %}{ {{- axis | join(", ") }}}, {% endfor %}{0, 0} };
    const Int distance = address(job, {{ overlap.other }}) - address(job, {{ overlap.written }});
    if ({{ "distance && " if overlap.same_view }}reaches(axes, distance + {{ overlap.reach }})) {
        return fail({{ PREFIX }}_OVERLAP, "{{ names[overlap.written] }} overlaps {{ names[overlap.other] }}");
    }
}
{% endfor %}
{% for task in case.tasks %}
{{ enqueued(task) }}
{% endfor %}
return OK;
{%- endmacro %}
{% set work = "work%d" % functions.index(function) %}
{% set rows = "rows" if function.most_rows else "1" %}
static Status {{ work }}(Job* job, Int rows) {
    (void)job;
{% if function.most_rows %}
    if (rows < 0 || rows > {{ function.most_rows }}) return refuse(rows, "the count must be from 0 to {{ function.most_rows }}");
{% else %}
    (void)rows;
{% endif %}
{% for count, case in function.special.items() %}
{% if case is none %}
    if (rows == {{ count }}) return refuse(rows, "no instance that was built can");
{% else %}
    if (rows == {{ count }}) {
        {{ performed(case) | indent(8) }}
    }
{% endif %}
{% endfor %}
    {{ performed(function.usual) | indent(4) }}
}

Status {{ prefix }}_{{ function.name }}(
    {{ "int64_t rows, " if function.most_rows }}{% for tensor in function.tensors %}{{ "const " if not tensor.written }}void* t{{ loop.index0 }}, {% endfor %}
{% for _ in function.scalars %}{{ function.real }} s{{ loop.index0 }}, {% endfor %}
void* workspace, size_t workspace_bytes, void* stream) {
    static const Tensor expected[] = {
{% for tensor in function.tensors %}
        {"{{ tensor.parameter }}", {{ tensor.alignment }}, {{ tensor.least_rows | int }}},
{% endfor %}
        {NULL, 0, 0},
    };
    const void* const tensors[] = { {% for _ in function.tensors %}t{{ loop.index0 }}, {% endfor %}workspace };
    const double scalars[] = { {% for _ in function.scalars %}s{{ loop.index0 }}, {% endfor %}0 };
    Job job = {tensors, scalars, stream, NULL, 0};
    return perform({{ work }}, {{ rows }}, expected, &job, workspace_bytes);
}

Status {{ prefix }}_{{ function.name }}_workspace_size({{ "int64_t rows, " if function.most_rows }}size_t* bytes) {
    return measure({{ work }}, {{ rows }}, bytes);
}
