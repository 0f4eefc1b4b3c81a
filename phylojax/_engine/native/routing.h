// Plans a tree that is not known until run time: its steps, and their route. See ../plan.py.
#pragma once

#include <memory>

#include "problem.h"

namespace phylojax {

// Sets the steps of a tree from its parents. If those form no tree, it sets others and says so.
inline bool find_steps(const int32_t* parents, int32_t root, int32_t tips, Children* children,
                       int32_t* branches) {
  std::vector<int32_t> waiting(root + 1), joined(root + 1, -1);
  auto is_inner = [&](int32_t node) { return node >= tips && node <= root; };
  bool is_tree = std::all_of(parents, parents + root, is_inner);
  for (int32_t node = 0; is_tree && node < root; ++node) ++waiting[parents[node]];
  is_tree &= std::all_of(waiting.begin() + tips, waiting.end(), [](int32_t n) { return n > 1; });
  std::fill_n(branches, 2 * tips - 1, -1);
  int32_t made = 0;
  for (int32_t tip = 0; is_tree && tip < tips; ++tip) {
    for (int32_t node = tip, position = tip; node != root; position = joined[node]) {
      branches[position] = node;
      node = parents[node];
      if (joined[node] >= 0) {
        children[made] = {joined[node], position};
        position = tips + made++;
      }
      joined[node] = position;
      if (--waiting[node]) break;
    }
  }
  if (made == tips - 1) return true;  // or else there is a cycle
  for (int32_t k = 0; k < tips - 1; ++k) children[k] = {k ? tips + k - 1 : 0, k + 1};
  return false;
}

// Checked steps, hung from the middle of the tree and in depth-first order, as by `plan_route`.
class Route {
 public:
  Route(const Plan& steps, const Sizes& n)
      : children_(n.tips), branches_(n.nodes() + 2, -1), flipped_(new bool[n.branches]()) {
    // Until they are numbered anew, the prior and the new root follow the old nodes.
    const int32_t tips = n.tips, prior = n.nodes(), root = prior + 1;
    std::vector<Children> below(root + 1);
    std::vector<int32_t> above(steps.branches, steps.branches + prior), sizes(root + 1, 1);
    above.insert(above.end(), {kPrior, -1});
    for (int32_t node = tips; node < prior; ++node) {
      const auto [left, right] = below[node] = steps.children[node - tips];
      sizes[node] = sizes[left] + sizes[right];
    }
    for (int32_t node = prior - 1, behind = prior;;) {
      auto& [left, right] = below[node];
      int32_t& larger = sizes[left] > sizes[right] ? left : right;
      const int32_t next = std::exchange(larger, behind);
      sizes[node] = sizes[left] + sizes[right];
      if (next < tips ||
          std::max(sizes[below[next].left], sizes[below[next].right]) < sizes[node]) {
        above[node] = -1, below[root] = {node, next};
        break;
      }
      if ((above[node] = above[next]) >= 0) flipped_[above[node]] = true;
      behind = std::exchange(node, next);
    }
    // The larger subtree comes first, so that few rows are live at once.
    std::vector<std::pair<int32_t, int32_t>> pending{{root, root}};
    while (!pending.empty()) {
      const auto [node, number] = pending.back();
      pending.pop_back();
      auto [first, second] = below[node];
      if (sizes[first] < sizes[second]) std::swap(first, second);
      auto number_of = [&](int32_t child) {
        if (sizes[child] == 1) return std::min(child, tips);
        return number - (child == first ? sizes[second] : 1);
      };
      children_[number - tips - 1] = {number_of(first), number_of(second)};
      for (int32_t child : {first, second}) {
        branches_[number_of(child)] = above[child];
        if (sizes[child] > 1) pending.emplace_back(child, number_of(child));
      }
    }
  }

  void replace(Plan& plan, Sizes& n) const {
    plan.children = children_.data(), plan.branches = branches_.data();
    plan.flipped = flipped_.get(), ++n.tips;
  }

 private:
  std::vector<Children> children_;
  std::vector<int32_t> branches_;
  std::unique_ptr<bool[]> flipped_;
};

}  // namespace phylojax
