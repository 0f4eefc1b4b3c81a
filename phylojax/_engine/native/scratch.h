// Working memory that each thread keeps between calls, since fresh pages cost more than pruning.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "simd.h"

namespace phylojax {

// Hands out aligned, uninitialised arrays, which last as long as it does. Of those that a thread
// has, only the latest may hand out more.
class Scratch {
 public:
  PHYLOJAX_APART Scratch() : arena_(arena()), start_(arena_.used) {
    if (arena_.depth == 0 && arena_.wanted > arena_.capacity) {
      arena_.kept = allocate(arena_.wanted);
      arena_.capacity = arena_.wanted;
    }
    ++arena_.depth;
  }
  // One that belongs to no thread, and may outlast any other.
  enum Lasting { kLasting };
  explicit Scratch(Lasting) : arena_(own_), start_(0) { ++arena_.depth; }
  Scratch(const Scratch&) = delete;

  PHYLOJAX_APART ~Scratch() {
    arena_.used = start_;
    if (--arena_.depth > 0) return;
    const size_t most = std::exchange(arena_.most, 0);
    if (most <= arena_.capacity) return;
    arena_.kept.reset();
    arena_.capacity = 0;
    arena_.wanted = most <= kMostKept ? most + most / 4 : 0;
  }

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(take_bytes(count, sizeof(T)));
  }

  template <class T>
  T* zeros(int64_t count) {
    void* array = take<T>(count);
    return static_cast<T*>(std::memset(array, 0, count * sizeof(T)));
  }

  struct Release {
    void operator()(std::byte* p) const { ::operator delete (p, std::align_val_t{kAlignment}); }
  };
  using Memory = std::unique_ptr<std::byte, Release>;

  static Memory allocate(size_t bytes) {
    return Memory(static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kAlignment})));
  }

 private:
  static constexpr size_t kAlignment = 64, kMostKept = size_t{1} << 30;
  static constexpr size_t kMostTaken = size_t{1} << 46;

  struct Arena {
    Memory kept;
    size_t capacity = 0, wanted = 0, used = 0, most = 0, depth = 0;
  };

  static Arena& arena() {
    static thread_local Arena own;
    return own;
  }

  PHYLOJAX_APART std::byte* take_bytes(int64_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > kMostTaken) throw std::bad_alloc();
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    arena_.most = std::max(arena_.most, arena_.used += bytes);
    if (arena_.used <= arena_.capacity) return arena_.kept.get() + arena_.used - bytes;
    return overflow_.emplace_back(allocate(bytes)).get();
  }

  Arena own_;
  Arena& arena_;
  const size_t start_;
  std::vector<Memory> overflow_;
};

}  // namespace phylojax
