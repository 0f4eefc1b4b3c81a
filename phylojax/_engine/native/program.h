// Runs a program over the messages of all blocks. ../operations.py explains it, and
// ../jax/operations.py the steps on a branch's length.
#pragma once

#include <cmath>
#include <memory>

#include "problem.h"

namespace phylojax {

struct Instruction {
  enum Operation : int32_t { kSend, kScore, kFit } operation;
  int32_t out, a, b, c, d, length;
};

struct Room {
  int64_t light, slots;  // where the light messages end, and the others
};

struct Curve {
  double value = 0, first = 0, second = 0;

  void operator+=(Curve x) { *this = {value + x.value, first + x.first, second + x.second}; }
};

struct AnyMessages {
  int64_t column = 0;            // among the lengths
  bool has_underflowed = false;  // on the way to any score

  virtual ~AnyMessages() = default;
  virtual void send(const Instruction& at, double length) = 0;
  virtual double score(const Instruction& at) = 0;
  virtual Curve begin(const Instruction& at, double length) = 0;
  virtual Curve at(double length) = 0;
};

using Blocks = std::vector<std::unique_ptr<AnyMessages>>;

inline void check(const Instruction& at, int64_t tips, Room room, int64_t lengths) {
  for (int32_t slot : {at.a, at.b, at.c, at.d}) {
    require(slot >= 0 && slot < room.slots, "a slot is out of range");
  }
  require(at.length >= (at.operation == Instruction::kFit ? 0 : -1) && at.length < lengths,
          "a length is out of range");
  if (at.operation != Instruction::kSend) return;
  require(at.out >= tips + 2 && at.out < room.slots && at.out != at.a && at.out != at.b,
          "a message cannot be kept there");
  require(at.out >= room.light || (at.a < tips && at.b == tips), "a light slot is for one tip");
}

inline double newton_step(double length, Curve at) {
  constexpr double kShortest = 1e-8, kLongest = 100;
  const double pull = -length * at.second;
  const double next = pull <= 0             ? (at.first > 0 ? kLongest : length / 4)
                      : pull > 2 * at.first ? length * pull / (pull - at.first)
                                            : length + 3 * length * at.first / pull;
  return std::clamp(next, kShortest, std::min(4 * length + 0.02, kLongest));
}

inline double fit(const Blocks& blocks, int64_t column, const Instruction& at, double& length) {
  constexpr int kSteps = 10;
  constexpr double kEnough = 1e-3;
  auto sum = [&](auto of_block) {
    Curve total;
    for (const auto& block : blocks) {
      if (block->column == column) total += of_block(*block);
    }
    return total;
  };
  Curve best = sum([&](AnyMessages& x) { return x.begin(at, length); });
  double next = newton_step(length, best);
  for (int step = 0; step < kSteps && (next - length) * best.first > kEnough; ++step) {
    const Curve found = sum([&](AnyMessages& x) { return x.at(next); });
    if (found.value > best.value) {
      best = found, length = next, next = newton_step(length, best);
    } else {
      next = std::sqrt(length * next);
    }
  }
  return best.value;
}

// Up to the next fit, each block follows all instructions while its messages are in the cache.
inline void follow(const Blocks& blocks, const Instruction* program, int64_t count, double* lengths,
                   int64_t columns, double* scores) {
  for (int64_t first = 0, end = 0; first < count; first = ++end) {
    while (end < count && program[end].operation != Instruction::kFit) ++end;
    for (const auto& block : blocks) {
      for (int64_t k = first; k < end; ++k) {
        const Instruction& at = program[k];
        if (at.operation == Instruction::kSend) {
          block->send(at, at.length < 0 ? 0 : lengths[at.length * columns + block->column]);
        } else {
          scores[k] += block->score(at);
        }
      }
    }
    for (int64_t column = 0; end < count && column < columns; ++column) {
      const Instruction& at = program[end];
      scores[end] += fit(blocks, column, at, lengths[at.length * columns + column]);
    }
  }
}

}  // namespace phylojax
