// Runs programs outside XLA, on messages that last as long as it does. runner.py opens it.
#pragma once

#include <deque>
#include <optional>

#include "messages.h"

namespace phylojax {

class ProgramRunner {
 public:
  struct Settings {
    int64_t tips, first_spare, slots, most_outward, lengths, columns, threads, groups;
  };
  struct GroupSizes {
    int64_t blocks, patterns, symbols, parts, components, classes, states, tables;
  };
  struct GroupArrays {
    const uint16_t* symbols;
    const double* table;
    const int32_t* constant;
    const Block* blocks;
    const double* weights;
    const int32_t* columns;
    const double *rates, *times, *root, *invariant, *tip_tables;
    double* log_likelihoods;
  };

  // The arrays and the lengths must outlive it.
  ProgramRunner(const Settings& own, const GroupSizes* sizes, const GroupArrays* arrays,
                double* lengths)
      : settings_(own), lengths_(lengths) {
    for (int64_t g = 0; g < own.groups; ++g) {
      const GroupSizes& n = sizes[g];
      const GroupArrays& x = arrays[g];
      const Group& group =
          groups_.emplace_back(Group{{own.tips, 1, n.blocks, n.patterns, 0, n.symbols, n.parts,
                                      n.components, 1, n.classes, n.states},
                                     n.tables,
                                     x.symbols,
                                     x.table,
                                     x.constant,
                                     x.blocks,
                                     x.weights,
                                     x.columns,
                                     {x.rates, x.times, x.root, x.invariant, nullptr, x.tip_tables},
                                     x.log_likelihoods});
      add_blocks(group, own.columns, blocks_, memory_, [&](size_t, size_t) {
        return std::make_unique<ForgetfulStore>(own.slots, own.first_spare, own.most_outward);
      });
    }
    interpreter_.emplace(blocks_, own.columns, std::min<int64_t>(own.threads, blocks_.size()));
  }

  void run(const Instruction* program, int64_t count, double least, double* scores) {
    for (int64_t k = 0; k < count; ++k)
      check(program[k], settings_.tips, {settings_.tips + 2, settings_.slots}, settings_.lengths);
    interpreter_->run(program, count, least, lengths_, scores);
  }

 private:
  const Settings settings_;
  double* const lengths_;
  Scratch memory_{Scratch::kLasting};
  std::deque<Group> groups_;
  Blocks blocks_;
  std::optional<Interpreter> interpreter_;
};

}  // namespace phylojax
