// Vector types of the target that is being compiled, and the few operations beyond arithmetic.
// Each operation takes a double or a vector of doubles alike.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#define PHYLOJAX_INLINE inline __attribute__((always_inline))
#define PHYLOJAX_UNROLL _Pragma("GCC unroll 32")

namespace phylojax {

#if defined(__AVX512F__)
constexpr int kLanes = 8, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 4, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 2, kRegisters = 32;
#else
constexpr int kLanes = 2, kRegisters = 16;
#endif

// The widest vector of the target, and the vector that holds one value for each class of a pass.
constexpr int kClassLanes = kLanes < 4 ? kLanes : 4;
using Vector = double __attribute__((vector_size(8 * kLanes)));
using ClassVector = double __attribute__((vector_size(8 * kClassLanes)));

// 64-bit integers of the same shape as T.
template <class T>
using Integers = std::conditional_t<std::is_same_v<T, double>, int64_t, decltype(T{} < T{})>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class To, class From>
PHYLOJAX_INLINE To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
PHYLOJAX_INLINE T splat(double x) {
  return x - T{};
}

template <class T>
PHYLOJAX_INLINE T load(const double* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
PHYLOJAX_INLINE void store(double* to, T x) {
  std::memcpy(to, &x, sizeof x);
}

template <class T>
PHYLOJAX_INLINE auto lane(const T& x, [[maybe_unused]] int i) {
  if constexpr (std::is_arithmetic_v<T>) {
    return x;
  } else {
    return x[i];
  }
}

// The T whose lane i is value(i).
template <class T, class F>
PHYLOJAX_INLINE T by_lane(F value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value(0);
  } else {
    T x{};
    PHYLOJAX_UNROLL
    for (int i = 0; i < int{sizeof(T) / 8}; ++i) x[i] = value(i);
    return x;
  }
}

template <class T>
PHYLOJAX_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
PHYLOJAX_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

PHYLOJAX_INLINE double sum_of_lanes(Vector x) {
  PHYLOJAX_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    x += by_lane<Vector>([&](int i) { return x[i ^ half]; });
  }
  return x[0];
}

// A number with the exponent of the larger of two that are not negative. Integers compare faster.
template <class T>
PHYLOJAX_INLINE T larger_exponent(T a, T b) {
  typedef int32_t Halves __attribute__((vector_size(sizeof(T))));
  return reinterpret<T>(larger(reinterpret<Halves>(a), reinterpret<Halves>(b)));
}

PHYLOJAX_INLINE double largest_exponent(Vector x) {
  PHYLOJAX_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    x = larger_exponent(x, by_lane<Vector>([&](int i) { return x[i ^ half]; }));
  }
  return x[0];
}

// The power of two that brings a non-negative `size` into [1, 2). Zero is left as it is, so that
// derivatives pass through a row of zeros unharmed.
//
// A row's size is its largest entry. The reverse sweep finds it again, and a sum might round
// differently there.
template <class T>
struct Rescaling {
  T factor;
  Integers<T> exponent;  // size = rescaled size * 2^exponent

  PHYLOJAX_INLINE explicit Rescaling(T size) {
    Integers<T> bits = reinterpret<Integers<T>>(size) & (int64_t{2047} << 52);
    bits = bits == 0 ? bits + (int64_t{1023} << 52) : bits;
    factor = reinterpret<T>((int64_t{2046} << 52) - bits);
    exponent = reinterpret<Integers<T>>(reinterpret<Unsigned>(bits) >> 52) - 1023;
  }

 private:
  typedef uint64_t Unsigned __attribute__((vector_size(sizeof(T))));  // AVX2 has no signed shift
};

// Adding this to a small whole number leaves that number in the low bits of the sum.
constexpr double kIntegerShift = 0x1.8p52;

// 2^exponent for whole exponents up to 1023; zero where that would be subnormal.
PHYLOJAX_INLINE Vector power_of_two(Vector exponent) {
  Vector biased = larger(exponent + 1023, Vector{}) + kIntegerShift;
  return reinterpret<Vector>((reinterpret<Integers<Vector>>(biased) & 2047) << 52);
}

// log(x * 2^exponent) for x >= 0. Taking the C library's log of each pattern in turn would cost as
// much as the pruning of a small tree.
PHYLOJAX_INLINE Vector scaled_log(Vector x, Vector exponent) {
  Rescaling<Vector> scale(x * 1.4142135623730951);  // leaves x between sqrt(1/2) and sqrt(2)
  Vector mantissa = x * scale.factor;
  Vector s = (mantissa - 1) / (mantissa + 1), series{};
  PHYLOJAX_UNROLL
  for (int k = 21; k > 0; k -= 2) series = series * (s * s) + 2.0 / k;  // 2 atanh(s) / s
  Vector shift = reinterpret<Vector>(scale.exponent + reinterpret<int64_t>(kIntegerShift));
  Vector result = (exponent + (shift - kIntegerShift)) * 0.6931471805599453 + s * series;
  return x == 0 ? splat<Vector>(-kInfinity) : result;
}

// While it lives, subnormal numbers count as zero, as they do in XLA. They are slow on x86.
class FlushSubnormals {
#if defined(__SSE2__)
 public:
  FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

}  // namespace phylojax
