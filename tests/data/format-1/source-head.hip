namespace layernorm_sweep_f16_b64 {

constexpr int BlockSize = 64;
constexpr int MThreadClusterSize = 1;
constexpr int KThreadClusterSize = 64;
constexpr int XYSrcVectorDim = 1;
constexpr int XSrcVectorSize = 1;
constexpr int MThreadSliceSize = 1;
constexpr int KThreadSliceSize = 1;
constexpr int GammaSrcVectorDim = 1;
constexpr int GammaSrcVectorSize = 1;
constexpr int BetaSrcVectorDim = 1;
constexpr int BetaSrcVectorSize = 1;
constexpr int YDstVectorSize = 1;
constexpr int SaveMeanInvStdDstVectorSize = 1;
constexpr int IndexBits = 64;
constexpr int NonTemporal = 0;
constexpr int MinBlocks = 0;

using Real = f32;
using Index = i64;
constexpr int Operands = 6;
using Axes = AxesOf<Operands>;

struct Arguments {
    f16* x;
    f16* gamma;
    f16* beta;
    f16* y;
    f32* mean;
    f32* inv_std;
    char* workspace;
    Real eps;
    i64 step;
    i64 row_tiles;
    i64 tiles;
    i64 chunk;
    i64 parts;
    Axes kept;
    Axes reduced;
};
