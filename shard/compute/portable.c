/* The kernels in plain C. They define the results, and treat NaNs as F16C does. */
#include <math.h>
#include <pthread.h>

#include "shard/compute/kernels.h"

#define SIGN 0x80000000U
#define INFINITE 0x7f800000U
#define QUIET 0x00400000U

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float value_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float get(const uint8_t *floats, size_t i)
{
    float value;
    memcpy(&value, floats + i * sizeof value, sizeof value);
    return value;
}

static void put(uint8_t *floats, size_t i, float value)
{
    memcpy(floats + i * sizeof value, &value, sizeof value);
}

static float half_at(const uint8_t *at)
{
    uint32_t half = bits16_at(at), sign = half << 16 & SIGN, rest = half & 0x7fff;
    if (rest < 0x400)
        return value_of(sign | bits_of((float)rest * 0x1p-24F));
    if (rest < 0x7c00)
        return value_of(sign | ((rest << 13) + ((127 - 15) << 23)));
    return value_of(sign | INFINITE | rest << 13 | (rest > 0x7c00 ? QUIET : 0));
}

static uint32_t round_off(uint32_t bits, unsigned places)
{
    return (bits + (1U << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

static uint16_t half_of(float value)
{
    uint32_t sign = (bits_of(value) & SIGN) >> 16, rest = bits_of(value) & ~SIGN;
    if (rest > INFINITE)
        return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
    if (rest >= bits_of(65536.0F))
        return (uint16_t)(sign | 0x7c00);
    /* The last place of 0.5 is that of a subnormal F16, so the addition does the rounding. */
    if (rest < bits_of(0x1p-14F))
        return (uint16_t)(sign | (bits_of(value_of(rest) + 0.5F) - bits_of(0.5F)));
    return (uint16_t)(sign | round_off(rest - ((127 - 15) << 23), 13));
}

static void widen_f16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put(to, i, half_at(from + 2 * i));
}

static void narrow_f16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half = half_of(get(from, i));
        memcpy(to + 2 * i, &half, sizeof half);
    }
}

static void widen_bf16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put(to, i, value_of((uint32_t)bits16_at(from + 2 * i) << 16));
}

static void narrow_bf16(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(get(from, i));
        uint16_t top =
            (uint16_t)((bits & ~SIGN) > INFINITE ? (bits | QUIET) >> 16 : round_off(bits, 16));
        memcpy(to + 2 * i, &top, sizeof top);
    }
}

static void widen_f64(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, from + i * sizeof value, sizeof value);
        put(to, i, (float)value);
    }
}

void kernel_f64_to_odd(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, from + i * sizeof value, sizeof value);
        float near = (float)value;
        if (isfinite(near) && near != value)
            near = value_of((bits_of(near) - (fabsf(near) > fabs(value))) | 1);
        put(to, i, near);
    }
}

static float byte_values[CODEC_F8_E8M0 - CODEC_F8_E4M3 + 1][256];

static float finite_byte(unsigned byte, unsigned fraction_bits, int bias)
{
    unsigned exponent = (byte & 127) >> fraction_bits, one = 1U << fraction_bits;
    unsigned digits = (byte & (one - 1)) + (exponent ? one : 0);
    float size = ldexpf((float)digits, (exponent ? (int)exponent : 1) - bias - (int)fraction_bits);
    return byte & 128 ? -size : size;
}

static float byte_value(enum dtype_codec codec, unsigned byte)
{
    float nan = value_of(byte << 24 | INFINITE | QUIET);
    switch (codec) {
    case CODEC_F8_E4M3:
        return (byte & 127) == 127 ? nan : finite_byte(byte, 3, 7);
    case CODEC_F8_E5M2:
        return half_at((const uint8_t[]){0, (uint8_t)byte});
    case CODEC_F8_E4M3FNUZ:
        return byte == 128 ? nan : finite_byte(byte, 3, 8);
    case CODEC_F8_E5M2FNUZ:
        return byte == 128 ? nan : finite_byte(byte, 2, 16);
    default:
        return byte == 255 ? NAN : ldexpf(1, (int)byte - 127);
    }
}

static void fill_byte_values(void)
{
    for (unsigned codec = CODEC_F8_E4M3; codec <= CODEC_F8_E8M0; codec++)
        for (unsigned byte = 0; byte < 256; byte++)
            byte_values[codec - CODEC_F8_E4M3][byte] = byte_value((enum dtype_codec)codec, byte);
}

static void widen_bytes(enum dtype_codec codec, const uint8_t *restrict from, uint8_t *restrict to,
                        size_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_byte_values);
    for (size_t i = 0; i < count; i++)
        put(to, i, byte_values[codec - CODEC_F8_E4M3][from[i]]);
}

#define BYTE_KERNEL(name, codec)                                                       \
    static void name(const uint8_t *restrict from, uint8_t *restrict to, size_t count) \
    {                                                                                  \
        widen_bytes(codec, from, to, count);                                           \
    }
BYTE_KERNEL(widen_e4m3, CODEC_F8_E4M3)
BYTE_KERNEL(widen_e5m2, CODEC_F8_E5M2)
BYTE_KERNEL(widen_e4m3fnuz, CODEC_F8_E4M3FNUZ)
BYTE_KERNEL(widen_e5m2fnuz, CODEC_F8_E5M2FNUZ)
BYTE_KERNEL(widen_e8m0, CODEC_F8_E8M0)

/* An F16 scale, and 32 signed bytes. */
static void widen_q8_0(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; at += 32, from += 34) {
        float scale = half_at(from);
        for (size_t i = 0; i < 32; i++)
            put(to, at + i, scale * (float)(int8_t)from[2 + i]);
    }
}

/* An F16 scale, and 16 bytes whose low halves come before their high ones. */
static void widen_q4_0(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; at += 32, from += 18) {
        float scale = half_at(from);
        for (size_t i = 0; i < 16; i++) {
            put(to, at + i, scale * (float)((from[2 + i] & 15) - 8));
            put(to, at + 16 + i, scale * (float)((from[2 + i] >> 4) - 8));
        }
    }
}

/* Two groups share 32 bytes. */
static void widen_q4_k(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; from += 144) {
        for (size_t group = 0; group < 8; group++, at += 32) {
            int scale, minimum;
            q4_k_group(from, group, &scale, &minimum);
            float step = half_at(from) * (float)scale, base = half_at(from + 2) * (float)minimum;
            const uint8_t *values = from + 16 + group / 2 * 32;
            for (size_t i = 0; i < 32; i++)
                put(to, at + i, step * (float)(values[i] >> (group % 2 * 4) & 15) - base);
        }
    }
}

/* 128 bytes of low four bits, 64 of high two bits, a signed scale for each group of 16 values, and
 * an F16 factor. Each half of the values has its half of the bytes, in four runs of 32. */
static void widen_q6_k(const uint8_t *restrict from, uint8_t *restrict to, size_t count)
{
    for (size_t at = 0; at < count; from += 210) {
        for (size_t group = 0; group < 16; group++, at += 16) {
            size_t half = group / 8, run = group / 2 % 4, within = group % 2 * 16;
            const uint8_t *low = from + half * 64 + run % 2 * 32 + within;
            const uint8_t *high = from + 128 + half * 32 + within;
            float step = half_at(from + 208) * (float)(int8_t)from[192 + group];
            for (size_t i = 0; i < 16; i++) {
                int value = (low[i] >> (run / 2 * 4) & 15) | (high[i] >> (run * 2) & 3) << 4;
                put(to, at + i, step * (float)(value - 32));
            }
        }
    }
}

static void accumulate(const uint8_t *restrict from, float weight, uint8_t *restrict sums,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        put(sums, i, get(sums, i) + weight * get(from, i));
}

static void divide(uint8_t *sums, float divisor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put(sums, i, get(sums, i) / divisor);
}

const struct kernels *kernels_portable(void)
{
    static const struct kernels kernels = {
        .widen =
            {
                [CODEC_F64] = widen_f64,
                [CODEC_F16] = widen_f16,
                [CODEC_BF16] = widen_bf16,
                [CODEC_F8_E4M3] = widen_e4m3,
                [CODEC_F8_E5M2] = widen_e5m2,
                [CODEC_F8_E4M3FNUZ] = widen_e4m3fnuz,
                [CODEC_F8_E5M2FNUZ] = widen_e5m2fnuz,
                [CODEC_F8_E8M0] = widen_e8m0,
                [CODEC_Q8_0] = widen_q8_0,
                [CODEC_Q4_0] = widen_q4_0,
                [CODEC_Q4_K] = widen_q4_k,
                [CODEC_Q6_K] = widen_q6_k,
            },
        .narrow = {[CODEC_F16] = narrow_f16, [CODEC_BF16] = narrow_bf16},
        .accumulate = accumulate,
        .divide = divide,
    };
    return &kernels;
}
