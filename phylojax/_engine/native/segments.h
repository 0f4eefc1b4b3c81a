// Cuts the tree of a block into segments, which threads prune side by side. The cuts depend on the
// plan alone, so the results do not depend on the number of threads.
#pragma once

#include <numeric>

#include "problem.h"

namespace phylojax {

constexpr double kRowsPerMatrix = 12;  // what a branch costs before it has any rows

inline int64_t rows_of(const Sizes& n, const Span* spans) {
  return std::accumulate(spans, spans + n.nodes(), int64_t{},
                         [](int64_t sum, Span span) { return sum + span.count; });
}

// How many segments to ask for in each pass of one of so many blocks, or 0 to keep it one job.
inline int64_t segments_for(const Sizes& n, int64_t rows, int64_t passes, int64_t blocks) {
  constexpr int64_t kJobs = 48;                          // in a whole call
  constexpr double kLeastWork = 3e5, kLeastRows = 3000;  // multiply-adds of a job, and its rows
  const double all = (rows + kRowsPerMatrix * n.nodes()) * n.classes;
  const double jobs = all / std::max(kLeastRows, kLeastWork / (n.states * n.states));
  if (jobs < 6 || kJobs / blocks < 2) return 0;
  return std::max<int64_t>(std::min<double>(kJobs / blocks, jobs) / passes, 1);
}

// A segment is some small clades, or a stretch of the spine that joins them.
struct Segments {
  struct Link {
    int32_t node, lower, upper;  // a node, its segment, and the other segment of its parent
  };

  std::vector<Link> links;                  // from the root downward
  std::vector<std::vector<int32_t>> nodes;  // [segment], each after its children
  std::vector<double> work;                 // [segment], in rows
  std::vector<double> places;  // [segment], the share of all rows that come before its last node

  // There will be somewhat more than `wanted`, unless that is 1.
  Segments(const Plan& plan, const Sizes& n, const Order& order, const Span* spans, int64_t wanted)
      : work(1) {
    std::vector<double> below(n.nodes());
    for (int64_t node = 0; node < n.nodes(); ++node) {
      below[node] = spans[node].count + kRowsPerMatrix;
      if (node < n.tips) continue;
      const auto [left, right] = plan.children[node - n.tips];
      below[node] += below[left] + below[right];
    }
    const double quota = below[n.root()] / wanted;
    std::vector<int32_t> of(n.nodes());
    auto start = [&] { return work.push_back(0), static_cast<int32_t>(work.size() - 1); };
    int32_t clades = -1;
    if (wanted == 1) work[0] = quota;
    for (int32_t node = n.root(); node >= n.tips; --node) {
      const auto [left, right] = plan.children[node - n.tips];
      of[left] = of[right] = of[node];
      if (below[node] <= quota) continue;
      work[of[node]] += below[node] - below[left] - below[right];
      for (int32_t child : {left, right}) {
        if (below[child] > quota) {
          const bool is_fork = std::min(below[left], below[right]) > quota;
          if (is_fork || work[of[node]] > quota / 2) of[child] = start();
        } else {
          if (below[child] > quota / 32) {
            if (clades < 0 || work[clades] + below[child] > quota) clades = start();
            of[child] = clades;
          }
          work[of[child]] += below[child];
        }
        if (of[child] != of[node]) links.push_back({child, of[child], of[node]});
      }
    }
    nodes.resize(work.size());
    places.resize(work.size());
    double before = 0;
    for (int32_t node : order.nodes) {
      nodes[of[node]].push_back(node);
      places[of[node]] = before / below[n.root()];
      before += spans[node].count + kRowsPerMatrix;
    }
  }

  // For each segment, the most work that must be done in turn from its start: on the way up to the
  // root, or on the way down to the tips.
  std::vector<double> longest_paths(bool is_upward) const {
    std::vector<double> paths = work;
    for (size_t k = 0; k < links.size(); ++k) {
      const Link link = links[is_upward ? k : links.size() - 1 - k];
      const int32_t from = is_upward ? link.lower : link.upper;
      paths[from] = std::max(paths[from], work[from] + paths[link.lower + link.upper - from]);
    }
    return paths;
  }
};

}  // namespace phylojax
