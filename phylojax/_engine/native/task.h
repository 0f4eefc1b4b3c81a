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

  // Where the states of a node start among the vectors. The row counts from the block's first.
  int64_t vector_at(int64_t node, int64_t row, int64_t c) const {
    return ((node * n.patterns + plan.blocks[block].first + row) * n.classes + c) * n.states;
  }
};

}  // namespace phylojax
