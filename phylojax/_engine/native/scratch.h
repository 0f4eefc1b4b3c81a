// Working memory that each thread keeps between calls, since fresh pages cost more than pruning.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace phylojax {

// Hands out aligned, uninitialised arrays, which last as long as it does. One at a time per thread.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;

  ~Scratch() {
    if (overflow_.empty()) return;
    kept_.reset();
    capacity_ = 0;
    wanted_ = used_ <= kMostKept ? used_ + used_ / 4 : 0;
  }

  template <class T>
  T* take(int64_t count) {
    size_t bytes;
    if (__builtin_mul_overflow(count, sizeof(T), &bytes) || bytes > kMostTaken) {
      throw std::bad_alloc();
    }
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (!kept_ && wanted_) {
      size_t wanted = std::exchange(wanted_, 0);
      kept_ = allocate(wanted);
      capacity_ = wanted;
    }
    used_ += bytes;
    if (used_ <= capacity_) return reinterpret_cast<T*>(kept_.get() + used_ - bytes);
    return reinterpret_cast<T*>(overflow_.emplace_back(allocate(bytes)).get());
  }

  template <class T>
  T* zeros(int64_t count) {
    T* array = take<T>(count);
    std::fill_n(array, count, T{});
    return array;
  }

 private:
  static constexpr size_t kAlignment = 64, kMostKept = size_t{1} << 30;
  static constexpr size_t kMostTaken = size_t{1} << 46;

  struct Release {
    void operator()(std::byte* p) const { ::operator delete (p, std::align_val_t{kAlignment}); }
  };
  using Memory = std::unique_ptr<std::byte, Release>;

  static Memory allocate(size_t bytes) {
    return Memory(static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kAlignment})));
  }

  static inline thread_local Memory kept_;
  static inline thread_local size_t capacity_ = 0, wanted_ = 0;
  std::vector<Memory> overflow_;
  size_t used_ = 0;
};

}  // namespace phylojax
