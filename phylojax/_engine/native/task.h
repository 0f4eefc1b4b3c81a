// The pruning of one block of patterns: what it takes, and where its results go.
#pragma once

#include "problem.h"

namespace phylojax {

// Copies of every node's rows, for a plan that has one row for each pattern.
struct Vectors {
  double *inside, *exponents, *outside;  // [node, pattern, class, state]
};

struct Task {
  Sizes n;
  Plan plan;
  const Order& order;
  int64_t block;
  Parameters<const double> parameters;  // of the block's part
  double* log_likelihoods;              // [pattern]
  // With a direction, the log-likelihoods and the gradient are their derivatives along it.
  const Parameters<const double>* direction = nullptr;
  const double* weights = nullptr;               // [pattern]; null for the value alone
  const Parameters<double>* gradient = nullptr;  // added to; its rates may be null
  const Vectors* vectors = nullptr;              // null unless wanted

  bool has_tip_vectors() const { return parameters.tips || parameters.table; }

  // The number of rows in a tip's table, which its pairs choose from.
  int64_t symbols() const { return parameters.tips ? plan.blocks[block].count : n.symbols; }

  const double* table(int64_t tip) const {
    return has_tip_vectors() ? table(tip, parameters) : plan.table;
  }

  // A tip's table among parameters, their direction or their gradient. It must have vectors.
  template <class T>
  T* table(int64_t tip, const Parameters<T>& of) const {
    return of.tips ? of.tips + (tip * n.patterns + plan.blocks[block].first) * n.states : of.table;
  }

  // Where the states of a node start among the vectors. The row counts from the block's first.
  int64_t vector_at(int64_t node, int64_t row, int64_t c) const {
    return ((node * n.patterns + plan.blocks[block].first + row) * n.classes + c) * n.states;
  }
};

}  // namespace phylojax
