// Vector types of the target that is being compiled, and the few operations beyond arithmetic.
#pragma once

#include <cfenv>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#define PHYLOJAX_INLINE inline __attribute__((always_inline))
// One copy, however often it is called. With KERNEL, all that it calls is inlined in it.
#define PHYLOJAX_APART __attribute__((noinline))
#define PHYLOJAX_KERNEL __attribute__((noinline, flatten))
#define PHYLOJAX_LAMBDA __attribute__((always_inline))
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

template <class T, int kCount>
struct SeveralOf {
  typedef T type __attribute__((vector_size(sizeof(T) * kCount)));
};
template <class T>
struct SeveralOf<T, 1> {
  using type = T;
};
template <class T, int kCount>
using Several = typename SeveralOf<T, kCount>::type;

// The widest vector of the target, and the vector that holds one value for each class of a pass.
template <class Real>
constexpr int kLanesOf = kLanes * 8 / sizeof(Real);
template <class Real>
using VectorOf = Several<Real, kLanesOf<Real>>;
using Vector = VectorOf<double>;
constexpr int kClassLanes = kLanes < 4 ? kLanes : 4;
using ClassVector = Several<double, kClassLanes>;

// Integers of the same shape as T.
template <class T>
using Integers =
    std::conditional_t<std::is_arithmetic_v<T>,
                       std::conditional_t<sizeof(T) == 8, int64_t, int32_t>, decltype(T{} < T{})>;

template <class T>
constexpr int kCountOf = sizeof(T) / sizeof(T{}[0]);
template <class Real>
constexpr int kMantissa = std::numeric_limits<Real>::digits - 1;
template <class Real>
constexpr int kExponentBias = std::numeric_limits<Real>::max_exponent - 1;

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

template <class T, class Real>
PHYLOJAX_INLINE T load(const Real* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T, class Real>
PHYLOJAX_INLINE void store(Real* to, T x) {
  typedef T Unaligned __attribute__((aligned(sizeof(Real))));  // memcpy might alias anything
  *reinterpret_cast<Unaligned*>(to) = x;
}

// The same, between floats and doubles.
template <class T, class Real>
PHYLOJAX_INLINE T load_as(const Real* from) {
  return __builtin_convertvector((load<Several<Real, kCountOf<T>>>(from)), T);
}

template <class T, class Real>
PHYLOJAX_INLINE void store_as(Real* to, T x) {
  using Converted = Several<Real, kCountOf<T>>;
  store(to, __builtin_convertvector(x, Converted));
}

// GCC would load it again for each of two uses, and loads are what a product runs short of.
template <class T>
PHYLOJAX_INLINE T in_register(T x) {
#if defined(__AVX2__)
  asm("" : "+v"(x));
#endif
  return x;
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
    for (int i = 0; i < kCountOf<T>; ++i) x[i] = value(i);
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

// Lane i of the result is lane source(i) of a and then b. `source` must fold to constants.
template <class T, class F>
PHYLOJAX_INLINE T shuffle(T a, T b, F source) {
#if defined(__clang__)
  return by_lane<T>(
      [&](int i) { return source(i) < kCountOf<T> ? a[source(i)] : b[source(i) - kCountOf<T>]; });
#else
  return __builtin_shuffle(a, b, by_lane<Integers<T>>(source));
#endif
}

// Lanes i and i ^ k change places.
template <class T>
PHYLOJAX_INLINE T swap_lanes(T x, int k) {
  return k ? shuffle(x, x, [&](int i) { return i ^ k; }) : x;
}

template <class T, class F>
PHYLOJAX_INLINE auto fold_lanes(T x, F combine) {
  PHYLOJAX_UNROLL
  for (int half = kCountOf<T> / 2; half > 0; half /= 2) x = combine(x, swap_lanes(x, half));
  return x[0];
}

template <class T>
PHYLOJAX_INLINE auto sum_of_lanes(T x) {
  return fold_lanes(x, [](T a, T b) { return a + b; });
}

template <class T>
PHYLOJAX_INLINE auto least_of_lanes(T x) {
  return fold_lanes(x, smaller<T>);
}

template <class T>
PHYLOJAX_INLINE auto greatest_of_lanes(T x) {
  return fold_lanes(x, larger<T>);
}

inline double greatest(const double* values, int64_t count) {
  Vector most{};
  for (; count >= kLanes; count -= kLanes, values += kLanes)
    most = larger(load<Vector>(values), most);
  for (; count > 0; --count) most = larger(splat<Vector>(*values++), most);
  return greatest_of_lanes(most);
}

// A number with the exponent of the smaller of two that are not negative. Integers compare on ports
// that the arithmetic leaves free.
template <class T>
PHYLOJAX_INLINE T smaller_size(T a, T b) {
  using Words = Several<int32_t, sizeof(T) / 4>;
  return reinterpret<T>(smaller(reinterpret<Words>(a), reinterpret<Words>(b)));
}

// The power of two that brings a non-negative `size` into [1, 2). Zero is left as it is.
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

PHYLOJAX_INLINE Vector as_doubles(Integers<Vector> small) {
  return reinterpret<Vector>(small + reinterpret<int64_t>(kIntegerShift)) - kIntegerShift;
}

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
  const Vector s = (mantissa - 1) / (mantissa + 1), square = s * s;
  Vector even{}, odd{};  // 2 atanh(s) / s, in two chains that run side by side
  PHYLOJAX_UNROLL
  for (int k = 21; k > 0; k -= 4) {
    even = even * (square * square) + 2.0 / k;
    odd = odd * (square * square) + 2.0 / (k + 2);
  }
  const Vector series = even + odd * square;
  Vector result = (exponent + as_doubles(scale.exponent)) * 0.6931471805599453 + s * series;
  return x == 0 ? splat<Vector>(-kInfinity) : result;
}

// Whether any operation of this thread has underflowed since the last call.
inline bool take_underflow_flag() {
  if (!std::fetestexcept(FE_UNDERFLOW)) return false;
  std::feclearexcept(FE_UNDERFLOW);
  return true;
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
