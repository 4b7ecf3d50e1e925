/* {{ mark }} for {{ target.name }}. It compiles as C99 and as C++, with GCC or Clang. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "{{ prefix }}.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef {{ prefix }}_status Status;
#define OK {{ PREFIX }}_OK
#define DRIVER_ERROR {{ PREFIX }}_DRIVER_ERROR
#define REFUSED {{ PREFIX }}_UNSUPPORTED_SIZE /* from `enqueue`, if a resident launch does not fit the device */

#define TRY(call) \
    do { \
        const Status tried = (call); \
        if (tried != OK) return tried; \
    } while (0)

#define DRIVER(function, ...) \
    do { \
        const int error = function(__VA_ARGS__); \
        if (error) return fail(DRIVER_ERROR, #function " failed with error %d", error); \
    } while (0)

static __thread char message[512];

__attribute__((format(printf, 2, 3))) static Status fail(Status status, const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

typedef struct {
    uint32_t grid[3], block, shared_bytes, cluster, argument_bytes, resident, starts_early;
} Shape;

typedef struct {
    const uint64_t* words;
    size_t bytes;
} Code;

{% for bytes, words in codes %}
__attribute__((aligned(64))) static const uint64_t code{{ loop.index0 }}[] = {
{% for line in words | batch(6) %}
    {{ line | join(",") }},
{% endfor %}
};

{% endfor %}
enum { CODES = {{ codes | length }}, KERNELS = {{ instances | length }} };

static const Code codes[] = {
{% for bytes, words in codes %}
    {code{{ loop.index0 }}, {{ bytes }}},
{% endfor %}
    {NULL, 0},
};

static const struct {
    int code;
    const char* symbol;
    uint32_t awaits_predecessor; /* If so, it may be launched before that ends. */
} kernels[] = {
{% for instance in instances %}
    { {{- code_of[loop.index0] }}, "{{ instance.symbol }}", {{ awaits_predecessor[loop.index0] | int }}},
{% endfor %}
    {0, NULL, 0},
};

{% include "arithmetic.c" %}

{% include driver ~ ".c" %}

{% include "runtime.c" %}
{% for function in functions %}

{% include "workload.c" %}
{% endfor %}
