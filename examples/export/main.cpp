// Runs an exported layernorm and softmax, and checks them against double precision. See docs/export.md.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>

#include "buffer.h"
#include "ckgen.h"

namespace {

constexpr double Tolerance = 1e-5;

void require(ckgen_status status) {
    if (status != CKGEN_OK) throw std::runtime_error(std::string(ckgen_status_name(status)) + ": " + ckgen_last_error());
}

std::vector<float> random_values(size_t count) {
    static std::mt19937 engine;
    std::normal_distribution<float> normal(0.5f, 2.0f);
    std::vector<float> values(count);
    for (float& value : values) value = normal(engine);
    return values;
}

bool close(double found, double expected, double scale = 1) {
    return std::abs(found - expected) <= Tolerance * (scale + std::abs(expected));
}

// The number of rows was left open, so it is an argument.
bool layernorm(int64_t rows) {
    constexpr int Length = 1024;
    constexpr float Eps = 1e-4f;
    const std::vector<float> x = random_values(rows * Length), gamma = random_values(Length), beta = random_values(Length);

    size_t bytes = 0;
    require(ckgen_layernorm_f32_nx1024_save_stats_workspace_size(rows, &bytes));
    const Buffer d_x(x), d_gamma(gamma), d_beta(beta), d_y(x.size()), d_mean(rows), d_inv_std(rows), workspace(bytes / 4);
    require(ckgen_layernorm_f32_nx1024_save_stats(rows, d_x.pointer, d_gamma.pointer, d_beta.pointer, d_y.pointer,
                                                  d_mean.pointer, d_inv_std.pointer, Eps, workspace.pointer, bytes, nullptr));

    const std::vector<float> y = d_y.read(), means = d_mean.read(), inv_stds = d_inv_std.read();
    bool right = true;
    for (int64_t row = 0; row < rows; ++row) {
        const float* in = &x[row * Length];
        double mean = 0, variance = 0;
        for (int i = 0; i < Length; ++i) mean += double(in[i]) / Length;
        for (int i = 0; i < Length; ++i) variance += (in[i] - mean) * (in[i] - mean) / Length;
        const double inv_std = 1 / std::sqrt(variance + Eps);
        right &= close(means[row], mean) && close(inv_stds[row], inv_std);
        for (int i = 0; i < Length; ++i) right &= close(y[row * Length + i], (in[i] - mean) * inv_std * gamma[i] + beta[i]);
    }
    return right;
}

// Rows so long that several blocks share each: as a cluster, or through the workspace. It runs in place.
bool softmax() {
    constexpr int Rows = 3, Length = 256000;
    const std::vector<float> x = random_values(Rows * Length);

    size_t bytes = 0;
    require(ckgen_softmax_f32_3x256000_workspace_size(&bytes));
    const Buffer d_x(x), workspace(bytes / 4);
    require(ckgen_softmax_f32_3x256000(d_x.pointer, d_x.pointer, 1.0f, 0.0f, workspace.pointer, bytes, nullptr));

    const std::vector<float> y = d_x.read();
    bool right = true;
    for (int row = 0; row < Rows; ++row) {
        const float* in = &x[row * Length];
        const double largest = *std::max_element(in, in + Length);
        double sum = 0;
        for (int i = 0; i < Length; ++i) sum += std::exp(in[i] - largest);
        for (int i = 0; i < Length; ++i) right &= close(y[row * Length + i], std::exp(in[i] - largest) / sum, 1 / sum);
    }
    return right;
}

bool refuses_a_misaligned_tensor() {
    const Buffer buffer(4), workspace(1 << 16);
    void* odd = static_cast<float*>(buffer.pointer) + 1;
    return ckgen_softmax_f32_3x256000(odd, odd, 1.0f, 0.0f, workspace.pointer, 4 << 16, nullptr) == CKGEN_MISALIGNED;
}

int report(const std::string& what, bool right) {
    std::printf("%s on %s: %s\n", what.c_str(), CKGEN_TARGET, right ? "ok" : "WRONG");
    return !right;
}

}  // namespace

int main() {
    try {
        require(ckgen_load());  // on CUDA this also gives the thread a context, which the buffers need
        int wrong = 0;
        for (int rows : {0, 1, 7, 600}) wrong += report("layernorm of " + std::to_string(rows) + " rows", layernorm(rows));
        wrong += report("softmax", softmax());
        wrong += report("a misaligned call is refused", refuses_a_misaligned_tensor());
        return wrong != 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 2;
    }
}
