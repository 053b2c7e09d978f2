/* The kernels in AVX2 and F16C, eight values at a time. Only these functions are compiled for such
 * a processor. Each leaves its last few values to its twin in portable.c, which has the layouts. */
#include "shard/compute/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <pthread.h>

#define VECTOR __attribute__((target("avx2,f16c")))

VECTOR static __m256 get(const uint8_t *floats, size_t i)
{
    return _mm256_loadu_ps((const void *)(floats + i * sizeof(float)));
}

VECTOR static void put(uint8_t *floats, size_t i, __m256 values)
{
    _mm256_storeu_ps((void *)(floats + i * sizeof(float)), values);
}

VECTOR static __m128i sixteen_bytes(const uint8_t *at)
{
    return _mm_loadu_si128((const void *)at);
}

VECTOR static __m128i eight_bytes(const uint8_t *at)
{
    return _mm_loadl_epi64((const void *)at);
}

VECTOR static float half_at(const uint8_t *at)
{
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bits16_at(at))));
}

/* Of the low eight signed bytes. */
VECTOR static __m256 scaled(__m128i bytes, float scale)
{
    return _mm256_mul_ps(_mm256_set1_ps(scale), _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)));
}

VECTOR static void put_sixteen(uint8_t *floats, size_t i, __m128i bytes, float scale)
{
    put(floats, i, scaled(bytes, scale));
    put(floats, i + 8, scaled(_mm_srli_si128(bytes, 8), scale));
}

/* (byte >> shift) & mask, of each. */
VECTOR static __m128i field(__m128i bytes, size_t shift, char mask)
{
    return _mm_and_si128(_mm_srl_epi16(bytes, _mm_cvtsi32_si128((int)shift)), _mm_set1_epi8(mask));
}

VECTOR static void widen_f16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        put(to, i, _mm256_cvtph_ps(sixteen_bytes(from + 2 * i)));
    if (i < count)
        kernels_portable()->widen[CODEC_F16](from + 2 * i, to + 4 * i, count - i);
}

VECTOR static void narrow_f16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + 2 * i),
                         _mm256_cvtps_ph(get(from, i), _MM_FROUND_TO_NEAREST_INT));
    if (i < count)
        kernels_portable()->narrow[CODEC_F16](from + 4 * i, to + 2 * i, count - i);
}

VECTOR static void widen_bf16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i words = _mm256_cvtepu16_epi32(sixteen_bytes(from + 2 * i));
        put(to, i, _mm256_castsi256_ps(_mm256_slli_epi32(words, 16)));
    }
    if (i < count)
        kernels_portable()->widen[CODEC_BF16](from + 2 * i, to + 4 * i, count - i);
}

VECTOR static void narrow_bf16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 values = get(from, i);
        __m256i bits = _mm256_castps_si256(values);
        __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
        __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
        __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x400000));
        __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
        __m256i tops = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, is_nan), 16);
        _mm_storeu_si128((void *)(to + 2 * i), _mm_packus_epi32(_mm256_castsi256_si128(tops),
                                                                _mm256_extracti128_si256(tops, 1)));
    }
    if (i < count)
        kernels_portable()->narrow[CODEC_BF16](from + 4 * i, to + 2 * i, count - i);
}

/* Moved into the places of an F16, its fields give the value over 256. */
VECTOR static void widen_e4m3(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i words = _mm_cvtepu8_epi16(eight_bytes(from + i));
        __m128i rest = _mm_and_si128(words, _mm_set1_epi16(127));
        __m128i sign = _mm_slli_epi16(_mm_xor_si128(words, rest), 8);
        __m128i halves = _mm_blendv_epi8(_mm_slli_epi16(rest, 7), _mm_set1_epi16(0x7e00),
                                         _mm_cmpeq_epi16(rest, _mm_set1_epi16(127)));
        put(to, i, _mm256_mul_ps(_mm256_cvtph_ps(_mm_or_si128(sign, halves)), _mm256_set1_ps(256)));
    }
    if (i < count)
        kernels_portable()->widen[CODEC_F8_E4M3](from + i, to + 4 * i, count - i);
}

VECTOR static void widen_e5m2(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        put(to, i, _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), eight_bytes(from + i))));
    if (i < count)
        kernels_portable()->widen[CODEC_F8_E5M2](from + i, to + 4 * i, count - i);
}

VECTOR static void widen_q8_0(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; at += 32, from += 34) {
        float scale = half_at(from);
        for (size_t i = 0; i < 32; i += 8)
            put(to, at + i, scaled(eight_bytes(from + 2 + i), scale));
    }
}

VECTOR static void widen_q4_0(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; at += 32, from += 18) {
        float scale = half_at(from);
        __m128i bytes = sixteen_bytes(from + 2), eight = _mm_set1_epi8(8);
        put_sixteen(to, at, _mm_sub_epi8(field(bytes, 0, 15), eight), scale);
        put_sixteen(to, at + 16, _mm_sub_epi8(field(bytes, 4, 15), eight), scale);
    }
}

VECTOR static void widen_q4_k(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; from += 144) {
        float scales = half_at(from), minimums = half_at(from + 2);
        for (size_t group = 0; group < 8; group++, at += 32) {
            int scale, minimum;
            q4_k_group(from, group, &scale, &minimum);
            float step = scales * (float)scale;
            __m256 base = _mm256_set1_ps(minimums * (float)minimum);
            const uint8_t *values = from + 16 + group / 2 * 32;
            for (size_t i = 0; i < 32; i += 8) {
                __m128i bytes = field(eight_bytes(values + i), group % 2 * 4, 15);
                put(to, at + i, _mm256_sub_ps(scaled(bytes, step), base));
            }
        }
    }
}

VECTOR static void widen_q6_k(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; from += 210) {
        float scales = half_at(from + 208);
        for (size_t group = 0; group < 16; group++, at += 16) {
            size_t half = group / 8, run = group / 2 % 4, within = group % 2 * 16;
            __m128i low = sixteen_bytes(from + half * 64 + run % 2 * 32 + within);
            __m128i high = sixteen_bytes(from + 128 + half * 32 + within);
            __m128i values = _mm_or_si128(field(low, run / 2 * 4, 15),
                                          _mm_slli_epi16(field(high, run * 2, 3), 4));
            put_sixteen(to, at, _mm_sub_epi8(values, _mm_set1_epi8(32)),
                        scales * (float)(int8_t)from[192 + group]);
        }
    }
}

VECTOR static void accumulate(const uint8_t *restrict from, float weight, uint8_t *restrict sums,
                              size_t count)
{
    __m256 weights = _mm256_set1_ps(weight);
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        put(sums, i, _mm256_add_ps(get(sums, i), _mm256_mul_ps(weights, get(from, i))));
    if (i < count)
        kernels_portable()->accumulate(from + 4 * i, weight, sums + 4 * i, count - i);
}

VECTOR static void divide(uint8_t *sums, float divisor, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        put(sums, i, _mm256_div_ps(get(sums, i), _mm256_set1_ps(divisor)));
    if (i < count)
        kernels_portable()->divide(sums + 4 * i, divisor, count - i);
}

static bool supported;

/* Once, because CPUID traps in a virtual machine. */
static void detect(void)
{
    unsigned eax, ebx, ecx, edx;
    supported = __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
                (ecx & bit_F16C);
}

const struct kernels *kernels_vector(void)
{
    static const struct kernels kernels = {
        .widen =
            {
                [CODEC_F16] = widen_f16,
                [CODEC_BF16] = widen_bf16,
                [CODEC_F8_E4M3] = widen_e4m3,
                [CODEC_F8_E5M2] = widen_e5m2,
                [CODEC_Q8_0] = widen_q8_0,
                [CODEC_Q4_0] = widen_q4_0,
                [CODEC_Q4_K] = widen_q4_k,
                [CODEC_Q6_K] = widen_q6_k,
            },
        .narrow = {[CODEC_F16] = narrow_f16, [CODEC_BF16] = narrow_bf16},
        .accumulate = accumulate,
        .divide = divide,
    };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return supported ? &kernels : NULL;
}

#else

const struct kernels *kernels_vector(void)
{
    return NULL;
}

#endif
