// RUN: %alone %s --narrow-integers | FileCheck %s

tile.kernel @k {
  %n = tile.size "N"
  %any = tile.scalar "any" : i64
  %x = tile.tensor inout "x"[%n] facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true> : <1, i64>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 8192} {
    %eight = arith.constant 8 : i64
    // A small extent leaves room to add to it, but not to square it.
    // CHECK: arith.addi %{{.*}} : i32
    %sum = arith.addi %n, %eight : i64
    // CHECK: arith.muli %{{.*}} : i64
    %square = arith.muli %n, %n : i64
    // CHECK: arith.addi %{{.*}} : i64
    %unknown = arith.addi %any, %eight : i64
    // CHECK: tile.floordiv unsigned %{{.*}} : i32
    %natural = tile.floordiv %sum, %eight : i64
    // CHECK: tile.floordiv %{{.*}} : i64
    %signed = tile.floordiv %unknown, %eight : i64
    tile.store %square, %x[%natural] : i64 -> <1, i64>
    tile.store %signed, %x[%n] : i64 -> <1, i64>
  }
}
