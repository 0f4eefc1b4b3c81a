// The pruning of one block of patterns: what it takes, and where its results go.
#pragma once

#include "problem.h"

namespace phylojax {

// Copies of every node's rows, for a plan that has one row for each pattern.
struct Vectors {
  double *inside, *exponents, *outside;  // [node, pattern, class, state]
};

struct Task {
  const Sizes& n;
  const Plan& plan;
  const Slots& slots;
  int64_t block;
  Parameters<const double> parameters;  // of the block's part
  double* log_likelihoods;              // [pattern]
  const double* weights;                // [pattern]; null, with `gradient`, for the value alone
  const Parameters<double>* gradient;   // added to
  const Vectors* vectors;               // null unless wanted
  const double* tips;                   // [tip, pattern, state], or null
  double* by_tips;                      // added to

  bool has_tip_vectors() const { return tips || parameters.table; }

  // The number of rows in a tip's table, which its pairs choose from.
  int64_t symbols() const { return tips ? plan.blocks[block].count : n.symbols; }

  const double* table(int64_t tip) const {
    return tips ? tips + tip_at(tip) : parameters.table ? parameters.table : plan.table;
  }

  // The gradient by a tip's table, or null if its rows are sets of states.
  double* by_table(int64_t tip) const { return tips ? by_tips + tip_at(tip) : gradient->table; }

  int64_t tip_at(int64_t tip) const {
    return (tip * n.patterns + plan.blocks[block].first) * n.states;
  }

  // Where the states of a node start among the vectors. The row counts from the block's first.
  int64_t vector_at(int64_t node, int64_t row, int64_t c) const {
    return ((node * n.patterns + plan.blocks[block].first + row) * n.classes + c) * n.states;
  }
};

}  // namespace phylojax
