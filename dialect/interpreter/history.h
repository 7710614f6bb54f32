// Which accesses are certain to happen before which, although programs may run in any order.
//
// A segment is a stretch of one program that ends with it or with one of its `acq_rel` atomics.
// Segments are numbered as they run. One precedes the running code if it belongs to an earlier grid
// or to the same program, or if a chain of `acq_rel` atomics leads from it to this program.
#pragma once

#include <cstdint>
#include <queue>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace kiln::interpreter {

/// Zero stands for no segment, and precedes everything.
using Segment = uint64_t;

class History {
public:
  void beginGrid();
  void beginProgram();
  Segment now() const { return current; }

  /// Makes a released segment precede the running one.
  void acquire(Segment segment);
  /// Ends the running segment, which others may then acquire.
  void release();

  bool precedes(Segment segment) {
    return segment < gridStart || segment >= programStart || wasHandedOver(segment);
  }

private:
  bool wasHandedOver(Segment segment);

  Segment current = 0, gridStart = 1, programStart = 1;
  /// What the running segment directly follows, and the same for each released one.
  std::vector<Segment> follows;
  std::unordered_map<Segment, std::vector<Segment>> released;
  /// The chains are walked back only as far as a question needs, so that many programs can count
  /// on one element in linear time.
  std::unordered_set<Segment> reached;
  std::priority_queue<Segment> frontier;
};

} // namespace kiln::interpreter
