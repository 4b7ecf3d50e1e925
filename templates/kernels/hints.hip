// Hints for AMD's compiler, which change no result. Each of a thread's vectors has a guard, and the compiler repeats
// under every guard what no code outside them has done. The other preludes define none of these macros.

// Loads the tensors' addresses once.
DEVICE void hoist_addresses(const Arguments& a) {
#ifdef USE_ARGUMENT
{% for o in by_element %}
    USE_ARGUMENT(a.{{ members[o.field] }});
{% endfor %}
#endif
}

// Computes once the values of a row that a formula's elements need.
DEVICE void hoist_values(const Element& e) {
#ifdef USE_VALUE
{% for line in (formula.hoisted if formula is defined else []) %}
    {{ line }}
{% endfor %}
#endif
}

// Waits once for the pieces' loads. A wait under a guard would also be for the accesses under the guard before.
template <int Count, int N>
DEVICE void await_streamed(const Piece<N>* pieces) {
#ifdef USE_VALUE
    #pragma unroll
    for (int i = 0; i < Count; ++i) {
{% for o in streamed %}
        USE_VALUE(pieces[i].{{ o.field }}.word[0]);
{% endfor %}
    }
#endif
}

// Drops what has been unpacked of a piece, which the compiler would keep in registers for the next pass.
template <int N>
DEVICE void forget_unpacked(Piece<N>& piece) {
#ifdef RENEW_VALUE
{% for o in streamed %}
    #pragma unroll
    for (u32& word : piece.{{ o.field }}.word) RENEW_VALUE(word);
{% endfor %}
#endif
}
