// Runs a program over the messages of all blocks. ../operations.py explains it, and
// ../jax/operations.py the steps on a branch's length.
#pragma once

#include <cmath>
#include <memory>

#include "problem.h"
#include "team.h"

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
  const int64_t column;          // among the lengths
  bool has_underflowed = false;  // on the way to any score

  explicit AnyMessages(int64_t column) : column(column) {}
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

// The blocks' results are summed in order, so they do not depend on the threads.
class Interpreter {
 public:
  Interpreter(const Blocks& blocks, int64_t columns, int64_t threads)
      : blocks_(blocks), own_(blocks.size()), fits_(columns), team_(threads, blocks.size()) {}

  // Up to the next fit, each block follows all instructions while its messages are in the cache.
  // A rough fit takes a short last step unchecked, and ends if it plainly cannot reach `least`.
  void run(const Instruction* program, int64_t count, double least, double* lengths,
           double* scores) {
    const int64_t columns = fits_.size();
    for (int64_t first = 0, end = 0; first < count; first = ++end) {
      while (end < count && program[end].operation != Instruction::kFit) ++end;
      each_block([=](AnyMessages& block, Results& own) {
        auto length = [&](const Instruction& at) {
          return at.length < 0 ? 0 : lengths[at.length * columns + block.column];
        };
        own.scores.clear();
        for (const Instruction* at = program + first; at < program + end; ++at) {
          if (at->operation == Instruction::kSend) {
            block.send(*at, length(*at));
          } else {
            own.scores.push_back(block.score(*at));
          }
        }
        if (end < count) own.curve = block.begin(program[end], length(program[end]));
      });
      for (int64_t k = first, scored = 0; k < end; ++k) {
        scores[k] = 0;
        if (program[k].operation == Instruction::kSend) continue;
        for (const Results& own : own_) scores[k] += own.scores[scored];
        ++scored;
      }
      if (end == count) break;
      const Instruction& at = program[end];
      scores[end] = fit(lengths + at.length * columns, at.out, least);
    }
  }

 private:
  struct alignas(64) Results {
    Curve curve;
    std::vector<double> scores;
  };

  // That of one column of the lengths.
  struct Fit {
    Curve best, found;
    double trial;
    bool is_open;
  };

  template <class F>
  void each_block(F visit) {
    team_.run([this, visit](int64_t k) {
      [[maybe_unused]] FlushSubnormals flush;
      visit(*blocks_[k], own_[k]);
    });
  }

  // Goes on from the curves at the given lengths.
  double fit(double* lengths, bool is_rough, double least) {
    constexpr int kSteps = 10;
    constexpr double kEnough = 1e-3, kTrusted = 1;
    for (int step = 0;; ++step) {
      for (Fit& own : fits_) own.found = {};
      for (size_t k = 0; k < own_.size(); ++k) fits_[blocks_[k]->column].found += own_[k].curve;
      double value = 0, hope = 0;
      bool is_open = false;
      for (size_t column = 0; column < fits_.size(); ++column) {
        Fit& own = fits_[column];
        double& length = lengths[column];
        if (step == 0 || (own.is_open && own.found.value > own.best.value)) {
          length = step ? own.trial : length;
          own.best = own.found, own.trial = newton_step(length, own.best);
        } else if (own.is_open) {
          own.trial = std::sqrt(length * own.trial);
        }
        double gain = (own.trial - length) * own.best.first;
        if (is_rough && gain < kTrusted && own.trial < 2 * length && length < 2 * own.trial)
          length = own.trial, own.best.value += std::exchange(gain, 0) / 2;
        is_open |= own.is_open = gain > kEnough;
        value += own.best.value;
        hope += own.best.first < 0 ? -1.5 * own.best.first * length : 4 * gain;
      }
      if (!is_open || step == kSteps || (is_rough && value + hope < least)) return value;
      each_block([this](AnyMessages& block, Results& own) {
        if (const Fit& fit = fits_[block.column]; fit.is_open) own.curve = block.at(fit.trial);
      });
    }
  }

  const Blocks& blocks_;
  std::vector<Results> own_;
  std::vector<Fit> fits_;
  Team team_;
};

}  // namespace phylojax
