// Plans a tree inside a compiled program: the order of its steps, and its rows. See plan.py.
#pragma once

#include "problem.h"
#include "repeats.h"
#include "xla/ffi/api/ffi.h"

namespace phylojax {

namespace ffi = xla::ffi;

template <int kRank>
using Indices = ffi::Buffer<ffi::S32, kRank>;
using Shorts = ffi::Buffer<ffi::U16, 2>;

// The new number of each node, depth first and with the larger subtree first, as in ../plan.py.
inline std::vector<int32_t> depth_first(const Children* children, int32_t tips) {
  std::vector<int32_t> sizes(2 * tips - 1, 1), numbers(2 * tips - 1, -1), pending{2 * tips - 2};
  for (int32_t node = tips; node < 2 * tips - 1; ++node) {
    for (int32_t child : {children[node - tips].left, children[node - tips].right}) {
      require(child >= 0 && child < node && numbers[child]++ < 0, "the steps do not form a tree");
      sizes[node] += sizes[child];
    }
  }
  for (int32_t next = 2 * tips - 2; !pending.empty();) {
    const int32_t node = pending.back();
    pending.pop_back();
    numbers[node] = node < tips ? node : next--;
    if (node < tips) continue;
    const auto [a, b] = children[node - tips];
    pending.insert(pending.end(), {sizes[a] > sizes[b] ? a : b, sizes[a] > sizes[b] ? b : a});
  }
  return numbers;
}

inline void plan_tree(Indices<2> given, Indices<1> given_branches, Shorts symbols,
                      Indices<2> blocks, Indices<2> steps, Indices<1> branches, Indices<3> spans,
                      Shorts pairs) {
  const int64_t tips = symbols.dimensions()[0], patterns = symbols.dimensions()[1];
  const int64_t nodes = 2 * tips - 1, count = blocks.dimensions()[0];
  auto has = [](auto array, int64_t cells) { return int64_t(array.element_count()) == cells; };
  require(tips > 1 && has(given, nodes - 1) && has(steps, nodes - 1) &&
              has(given_branches, nodes) && has(branches, nodes) && has(blocks, 3 * count) &&
              has(spans, 2 * count * nodes) && has(pairs, 2 * nodes * patterns),
          "an array has the wrong shape");
  const auto numbers = depth_first(reinterpret_cast<const Children*>(given.typed_data()), tips);
  for (int64_t node = 0; node < nodes; ++node) {
    branches.typed_data()[numbers[node]] = given_branches.typed_data()[node];
    for (int side = 0; node >= tips && side < 2; ++side) {
      steps.typed_data()[2 * (numbers[node] - tips) + side] =
          numbers[given.typed_data()[2 * (node - tips) + side]];
    }
  }
  std::vector<int64_t> own_spans(2 * nodes);
  for (int64_t k = 0, total = 0, covered = 0; k < count; ++k) {
    const Block block = reinterpret_cast<const Block*>(blocks.typed_data())[k];
    require(block.first == covered && block.count > 0 && block.count <= 1 << 16 &&
                (covered += block.count) <= patterns,
            "the blocks do not cover the patterns");
    std::vector<uint16_t> own(tips * block.count);
    for (int64_t tip = 0; tip < tips; ++tip) {
      std::copy_n(symbols.typed_data() + tip * patterns + block.first, block.count,
                  &own[tip * block.count]);
    }
    const int64_t rows = find_rows(own.data(), tips, block.count, steps.typed_data(),
                                   own_spans.data(), pairs.typed_data() + 2 * total);
    for (int64_t i = 0; i < 2 * nodes; ++i) {
      spans.typed_data()[2 * k * nodes + i] = own_spans[i] + (i % 2 ? 0 : total);
    }
    total += rows;
  }
}

}  // namespace phylojax
