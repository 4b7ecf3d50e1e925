/* {{ mark }} for {{ target.name }}.
 *
 * Each function enqueues its work on `stream` ({{ {"hip": "a hipStream_t", "cuda": "a cudaStream_t or CUstream", "cpu": "ignored here"}[driver] }}) on the calling thread's current
 * device, and may be called from any thread. A call that is refused launches nothing. Strides count elements.
 * `workspace` is device memory with any contents, aligned to 16 bytes; it may be null where none is needed.
 * An output may be the very same tensor as a full-size input, and must not otherwise overlap anything.
 */
#ifndef {{ PREFIX }}_EXPORTED_H
#define {{ PREFIX }}_EXPORTED_H

#include <stddef.h>
#include <stdint.h>

#define {{ PREFIX }}_TARGET "{{ target.name }}"
#define {{ PREFIX }}_DRIVER_{{ driver | upper }} 1

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {{ prefix }}_status {
    {{ PREFIX }}_OK = 0,
    {{ PREFIX }}_UNSUPPORTED_SIZE = 1,
    {{ PREFIX }}_NULL_POINTER = 2,
    {{ PREFIX }}_MISALIGNED = 3,
    {{ PREFIX }}_WORKSPACE_TOO_SMALL = 4,
    {{ PREFIX }}_DRIVER_ERROR = 5,
    {{ PREFIX }}_OVERLAP = 6
} {{ prefix }}_status;

/* Such as "{{ PREFIX }}_MISALIGNED". */
const char* {{ prefix }}_status_name({{ prefix }}_status status);

/* Why this thread's last failed call failed. */
const char* {{ prefix }}_last_error(void);

/* Loads every kernel on the current device, which the first call does otherwise. Use it before graph capture. */
{{ prefix }}_status {{ prefix }}_load(void);
{% for function in functions %}
{% set rows = "int64_t rows, " if function.most_rows else "" %}

/*
{% for tensor in function.tensors %}
 * {{ tensor.parameter }}: {{ tensor.description }}
{% endfor %}
{% for scalar, value in function.scalars.items() %}
 * {{ scalar }}: {{ value }} in the workload
{% endfor %}
 * Runs {{ function.usual.tasks | map(attribute="instance.name") | join(", then ") or "nothing" }}.
 */
{{ prefix }}_status {{ prefix }}_{{ function.name }}(
    {{ rows }}{% for tensor in function.tensors %}{{ "const " if not tensor.written }}void* {{ tensor.parameter }}, {% endfor %}
{% for scalar in function.scalars %}{{ function.real }} {{ scalar }}, {% endfor %}
void* workspace, size_t workspace_bytes, void* stream);
{{ prefix }}_status {{ prefix }}_{{ function.name }}_workspace_size({{ rows }}size_t* bytes);
{% endfor %}

#ifdef __cplusplus
}
#endif

#endif
